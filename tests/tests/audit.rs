//! `padfn audit`.

#[path = "../inspect/samples.rs"]
mod samples;

use padfn_tests::MACHINE;
use samples::{HOSTILE, column, hostile, json, samples, short_functions};
use serde_json::json;

/// `stuck` shares its section with bytes that are no instruction, so it cannot be padded.
const UNDECODABLE: &str = "
    .type stuck, @function; stuck: ret; .size stuck, 1
    .type odd, @function; odd: mov %edi, %eax; .byte 0x06, 0xff, 0xff; .size odd, . - odd
    .section .text.free, \"ax\"
    .type free, @function; free: ret; .size free, 1
";

#[test]
fn a_finding_has_its_place_its_path_and_its_remedy() {
    let scratch = samples();
    let audit = json(&scratch, "padfn audit short.o --format json", 1);
    assert_eq!(column(&audit["findings"], "function"), ["zero", "set_if"]);
    let finding = &audit["findings"][0];
    assert_eq!(finding["path"], json!([{"address": 0, "text": "xor %eax, %eax"}, {"address": 2, "text": "ret"}]));
    assert_eq!([&finding["address"], &finding["cycles"], &finding["nops"]], [2, 1, 6]);
    assert_eq!((&finding["source"]["file"], &finding["source"]["line"]), (&json!("short.c"), &json!(1)));
    assert_eq!(finding["fixable"], true);
    assert_eq!(audit["findings"][1]["path"].as_array().unwrap().len(), 3, "the path that skips the store");

    let text = scratch.says("padfn audit short.o", 1, "").stdout;
    assert!(text.starts_with("short.o: zero at 0x2 (short.c:1:"), "{text}");
    assert!(text.ends_with("2 short returns in 2 of 3 functions, 2 fixable\n"), "{text}");
    scratch.ok("padfn audit short.o --threshold 1; padfn audit short.o --skip zero --skip 'set_*'");
}

#[test]
fn source_lines_are_those_of_addr2line() {
    let scratch = samples();
    for flags in
        ["-gdwarf-4", "-gdwarf-5 -ffunction-sections", "-g -gz", "-gdwarf-4 -gsplit-dwarf", "-g -fdebug-types-section"]
    {
        scratch.ok(&format!("cp {MACHINE} . && gcc -O2 {flags} -c machine.c"));
        let audit = json(&scratch, "padfn audit machine.o --format json", 1);
        for finding in audit["findings"].as_array().unwrap() {
            let (section, address) = (&finding["section"], finding["address"].as_u64().unwrap());
            let wanted = scratch.ok(&format!("addr2line -s -e machine.o -j {section} {address:#x} | cut -d' ' -f1"));
            assert_eq!(wanted.trim(), format!("machine.c:{}", finding["source"]["line"]), "{flags}: {finding}");
        }
    }
}

#[test]
fn a_padded_file_is_clean_but_for_what_was_left_alone() {
    let scratch = samples();
    for policy in ["shortest", "llvm"] {
        scratch
            .ok(&format!("padfn short.o -o out.o --policy {policy} && padfn audit out.o --strict --policy {policy}"));
    }
    scratch.write("odd.s", UNDECODABLE);
    let before = json(&scratch, "as odd.s -o odd.o && padfn audit odd.o --format json", 1);
    assert_eq!(column(&before["findings"], "fixable"), [false, true]);
    assert_eq!(before["findings"][0]["reason"]["code"], "undecodable");
    scratch.says("padfn odd.o -o out.o", 0, "left stuck alone");
    assert_eq!(column(&json(&scratch, "padfn audit out.o --format json", 1)["findings"], "function"), ["stuck"]);
}

#[test]
fn code_that_cannot_be_analysed_is_listed_and_fails_under_strict() {
    let scratch = samples();
    scratch.write("odd.s", UNDECODABLE);
    scratch.ok("as odd.s -o odd.o && gcc -O2 -flto -c short.c -o lto.o && ar rc both.a odd.o lto.o");
    let audit = json(&scratch, "padfn audit both.a --only odd --format json", 0);
    assert_eq!(column(&audit["unanalysed"], "member"), ["odd.o", "lto.o"]);
    assert_eq!([&audit["unanalysed"][0]["address"], &audit["unanalysed"][0]["size"]], [3, 3]);
    assert!(
        scratch.says("padfn audit odd.o --only odd --strict", 1, "").stdout.contains("not analysed: 3 bytes at 0x3")
    );
    scratch.says("padfn audit lto.o && padfn audit lto.o --strict", 1, "");
}

#[test]
fn a_baseline_survives_a_rebuild_and_excuses_nothing_new() {
    let scratch = samples();
    scratch.says("padfn audit short.o --format json > base.json", 1, "");
    scratch.ok("(echo 'int ahead(int a) { return 9 / a; }'; cat short.c) > moved.c && gcc -O2 -g -c moved.c");
    assert!(scratch.ok("padfn audit moved.o --baseline base.json").ends_with("0 new, 2 in the baseline\n"));
    scratch.ok("(printf '\\xff\\xfe'; sed 's/$/\\r/' base.json | iconv -t utf-16le) > wide.json; padfn audit moved.o --baseline wide.json");

    scratch.ok("echo 'int one(void) { return 1; }' >> moved.c && gcc -O2 -c moved.c");
    let text = scratch.says("padfn audit moved.o --baseline base.json", 1, "").stdout;
    assert!(text.contains(": one at") && !text.contains("zero"), "{text}");
    let twice = json(&scratch, "cp short.o copy.o; padfn audit copy.o short.o --baseline base.json --format json", 1);
    assert_eq!(column(&twice["findings"], "known"), [false, false, true, true]);

    scratch.says("padfn audit short.o --baseline short.c", 2, "short.c: not a baseline");
    scratch.says("echo '{\"version\": 99}' > next.json; padfn audit short.o --baseline next.json", 2, "version 99");
}

#[test]
fn a_damaged_file_in_a_folder_is_named_and_the_rest_are_audited() {
    let scratch = samples();
    scratch.ok("mkdir -p tree/sub empty && cp short.o short.c tree && ar rc tree/sub/lib.a short.o short.c
                ln -s short.o tree/link.o && ln -s .. tree/sub/loop && echo 'GROUP ( libc.so.6 )' > tree/libc.so");
    let files = |status| json(&scratch, "padfn audit tree --format json", status)["findings"].clone();
    let wanted = ["tree/short.o", "tree/short.o", "tree/sub/lib.a", "tree/sub/lib.a"];
    assert_eq!(column(&files(1), "file"), wanted);
    scratch.ok("head -c 200 short.o > tree/cut.o && : > tree/nothing.o && ar rcS tree/bad.a tree/cut.o");
    assert_eq!(column(&files(2), "file"), wanted);
    for name in ["tree/cut.o: damaged", "tree/nothing.o: not an object", "tree/bad.a(cut.o): damaged"] {
        scratch.says("padfn audit tree", 2, name);
    }
    scratch.says("padfn audit empty", 2, "hold no object");
    scratch.says("padfn audit short.c", 2, "short.c: not an object");
    scratch.says("padfn audit absent.o", 2, "absent.o");
}

#[test]
fn an_audit_of_a_folder_opens_with_a_line_for_each_file() {
    let scratch = samples();
    scratch.write("odd.s", UNDECODABLE);
    scratch.ok("mkdir tree && cp short.o tree && padfn short.o -o tree/padded.o && as odd.s -o odd.o && ar rc tree/lib.a odd.o short.o");
    let files = "\
findings  fixable  functions  not analysed  file
       4        3          6             1  tree/lib.a
       0        0          3             0  tree/padded.o
       2        2          3             0  tree/short.o

";
    let total = "6 short returns in 6 of 12 functions, 5 fixable; 1 part not analysed\n";
    assert_eq!(scratch.says("padfn audit tree --summary", 1, "").stdout, [files, total].concat());
    let text = scratch.says("padfn audit tree", 1, "").stdout;
    assert!(text.starts_with(files) && text.contains("tree/short.o: zero at") && text.ends_with(total), "{text}");

    scratch.says("padfn audit tree/short.o --format json > base.json", 1, "");
    let audit = json(&scratch, ": > tree/cut.o; padfn audit tree --baseline base.json --format json", 2);
    assert_eq!(column(&audit["files"], "errors"), [1, 0, 0, 0]);
    assert_eq!(column(&audit["files"], "known"), [0, 0, 0, 2]);
}

#[test]
fn names_are_demangled_and_stay_text() {
    let scratch = hostile();
    assert_eq!(column(&json(&scratch, "padfn audit hostile.o --format json", 1)["findings"], "function"), HOSTILE);
    let text = scratch.says("padfn audit hostile.o", 1, "").stdout;
    assert!(!text.contains('\x1b') && text.contains("\\u{1b}[31mred"), "{text}");
    let symbols = ["_ZN3geo4areaEii", "_ZN3geo4area17h0123456789abcdefE", "\"?area@geo@@YAHHH@Z\""];
    scratch.write("mangled.s", short_functions(symbols.into_iter().map(String::from)));
    let audit = json(&scratch, "as mangled.s -o mangled.o && padfn audit mangled.o --format json", 1);
    assert_eq!(column(&audit["findings"], "function"), ["geo::area(int, int)", "geo::area", "int geo::area(int, int)"]);
}

#[test]
fn colour_follows_the_terminal_and_no_color() {
    let scratch = samples();
    let on_terminal = |setting: &str| {
        let script =
            format!("env -u NO_COLOR -u CLICOLOR TERM=xterm {setting} script -qec 'padfn audit short.o' /dev/null");
        scratch.says(&script, 1, "").stdout.contains('\x1b')
    };
    assert!(on_terminal("") && !on_terminal("NO_COLOR=1"));
}

#[test]
fn a_reader_that_stops_early_is_no_error() {
    let scratch = samples();
    scratch.write("many.s", short_functions((0..5000).map(|nth| format!("f{nth}"))));
    scratch.ok("as many.s -o many.o && padfn many.o -o out.o --remarks many.yaml");
    for (command, status) in
        [("audit many.o", 1), ("counters many.o", 0), ("cfg many.o", 0), ("opt-report many.yaml --kind passed", 0)]
    {
        let ran = scratch.says(&format!("padfn {command} | head -1"), status, "");
        assert_eq!((ran.stderr.as_str(), ran.stdout.lines().count()), ("", 1), "{command}");
    }
}

#[test]
#[ignore = "needs python3-jsonschema, and the crate serde-sarif for its copy of OASIS's schema"]
fn sarif_passes_the_schema() {
    let scratch = hostile();
    scratch.write("odd.s", UNDECODABLE);
    scratch.ok("as odd.s -o odd.o && mv short.c 'ä #1.c' && gcc -O2 -g -c ä*.c -o short.o && head -c 99 odd.o > cut.o");
    scratch.says("padfn audit short.o --format json > base.json", 1, "");
    let log = json(
        &scratch,
        "padfn audit *.o --passes pad-short,harden-sls --baseline base.json --format sarif | tee log.sarif",
        2,
    );
    let check = "/usr/bin/python3 -m jsonschema \"${CARGO_HOME:-$HOME/.cargo}\"/registry/src/*/serde-sarif-0.8.0/src/schema.json";
    scratch.ok(&format!("{check} -i log.sarif"));
    scratch.says(&format!("sed s/warning/alarm/ log.sarif > bad.sarif; {check} -i bad.sarif"), 1, "alarm");

    let run = &log["runs"][0];
    assert_eq!(run["invocations"][0]["executionSuccessful"], false);
    let known: Vec<_> =
        run["results"].as_array().unwrap().iter().filter(|result| result["baselineState"] == "unchanged").collect();
    let place = &known[0]["locations"][0]["physicalLocation"];
    assert_eq!(
        (&place["artifactLocation"]["uri"], &place["region"]["startLine"]),
        (&json!("%C3%A4%20%231.c"), &json!(1))
    );
}

#[test]
fn other_passes_report_what_a_rewrite_changes() {
    let scratch = samples();
    let passes = "--passes pad-short,harden-sls,align-functions,align-branches";
    let audit = json(&scratch, &format!("padfn audit short.o {passes} --format json | tee base.json"), 1);
    let of = |pass: &str| audit["findings"].as_array().unwrap().iter().filter(|one| one["pass"] == pass).count();
    assert_eq!([of("pad-short"), of("harden-sls"), of("align-functions")], [2, 3, 3]);
    assert_eq!(audit["summary"]["fixable"], audit["summary"]["findings"]);
    let stats = scratch.ok(&format!("padfn short.o -o out.o {passes} --stats; padfn audit out.o {passes}"));
    assert!(stats.contains(" 3  traps") && stats.contains("no findings in 3 functions"), "{stats}");
    scratch
        .ok(&format!("padfn audit short.o {passes} --baseline base.json --report page.html; grep -q int3 page.html"));
    scratch.says("padfn audit short.o --format json > short.json", 1, "");
    let text = scratch.says("padfn audit short.o --passes harden-sls --baseline short.json", 1, "").stdout;
    assert!(text.contains("zero at 0x2 (short.c:1:28): takes an int3 behind it; fixable by harden-sls"), "{text}");

    let run = &json(&scratch, "padfn audit short.o --passes harden-sls --format sarif", 1)["runs"][0];
    assert_eq!(column(&run["results"], "ruleId"), ["harden-sls"; 3]);
    assert_eq!(run["tool"]["driver"]["rules"][2]["id"], "harden-sls");

    scratch.ok("gcc -shared short.o -o short.so");
    let audit = "padfn audit short.so --passes align-functions --function-alignment 4096 --only slow --format json";
    assert_eq!(json(&scratch, audit, 1)["findings"][0]["fixable"], true);
    let linked = json(&scratch, &format!("{audit} --move never"), 1);
    assert_eq!(
        (&linked["findings"][0]["fixable"], &linked["findings"][0]["reason"]["code"]),
        (&json!(false), &json!("no-room"))
    );
}
