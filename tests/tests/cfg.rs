//! `padfn cfg`.

#[path = "../inspect/samples.rs"]
mod samples;

use padfn_tests::SHAPES;
use samples::{HOSTILE, column, hostile, json, samples, short_functions};

const DIAMOND: &str = "
    .type pick, @function
pick: test %edi, %edi; jz 1f
    imul value(%rip), %edi; call elsewhere
1:  ret
";

#[test]
fn text_shows_blocks_latencies_and_the_short_path() {
    let scratch = samples();
    scratch.write("pick.s", DIAMOND);
    let text = scratch.ok("as pick.s -o pick.o && padfn cfg pick.o --function pick | tr -s ' ' | head -n -2");
    let wanted = "\
pick.o: pick at 0x0, 3 blocks
block 0 (entry):
 * 0 1 test %edi, %edi
 * 2 1 je 0x10
 falls to block 1
 * jumps to block 2
block 1:
 4 5 imul value(%rip), %edi
 b 1 call elsewhere
 falls to block 2
block 2:
 * 10 - ret # short: 2 cycles, needs 4 NOPs
";
    assert_eq!(text, wanted);
    assert!(!scratch.ok("padfn pick.o --in-place && padfn cfg pick.o").contains("  * "));
    assert!(scratch.ok("padfn cfg short.o --function zero").contains("# short.c:1"));
}

#[test]
fn a_function_goes_by_symbol_name_or_address() {
    let scratch = samples();
    let symbols = ["_ZN3geo4areaEi", "_ZN3geo4areaEd", "_ZN3geo5area2Ev", "_ZN3geo3maxIiEET_S1_"];
    scratch.write("geo.s", short_functions(symbols.into_iter().map(String::from)));
    scratch.ok("as geo.s -o geo.o && ar rc geo.a geo.o");
    for (name, count) in
        [("_ZN3geo4areaEd", 1), ("geo::area(int)", 1), ("geo::area", 2), ("geo::max<int>", 1), ("0x2", 1)]
    {
        assert_eq!(
            scratch.ok(&format!("padfn cfg geo.a --function '{name}'")).matches("geo.a(geo.o): ").count(),
            count,
            "{name}"
        );
    }
    scratch.says(
        "padfn cfg geo.a --function geo::aera",
        2,
        "geo.a: no function is named `geo::aera`; the nearest is `geo::area(",
    );
}

#[test]
#[ignore = "needs Graphviz"]
fn graphviz_reads_the_graph_and_names_stay_text() {
    let scratch = hostile();
    scratch.write("pick.s", DIAMOND);
    let graph = json(&scratch, "as pick.s -o pick.o && padfn cfg pick.o --format dot | dot -Tjson0", 0);
    let colours: Vec<_> = column(&graph["edges"], "color").iter().map(|colour| colour.as_str()).collect();
    assert_eq!(colours, [None, Some("red"), None]);

    let drawn = json(&scratch, "padfn cfg hostile.o --format dot | dot -Tjson", 0);
    for (cluster, name) in drawn["objects"].as_array().unwrap().iter().zip(HOSTILE) {
        let texts: Vec<_> = column(&cluster["_ldraw_"], "text").iter().filter_map(|text| text.as_str()).collect();
        assert_eq!(texts, [format!("hostile.o: {}", name.replace('\x1b', "\\u{1b}"))]);
    }
    scratch
        .ok(&format!("g++ -O2 -g -c {SHAPES} -o shapes.o && padfn cfg shapes.o --format dot | dot -Tsvg > shapes.svg"));
}
