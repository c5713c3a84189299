//! `padfn counters`, and the pass in a rewrite.

#[path = "../inspect/samples.rs"]
mod samples;

use padfn_tests::listing::{LLVM_OBJDUMP, Listing};
use padfn_tests::{MACHINE, SHAPES};
use samples::{HOSTILE, column, hostile, json, samples};
use serde_json::json;

#[test]
fn assembly_with_known_answers() {
    let scratch = samples();
    let found = json(&scratch, "as counted.s -o counted.o && padfn counters counted.o --format json", 0);
    let source = String::from_utf8(scratch.read("counted.s")).unwrap();
    let wants: Vec<_> = source.lines().filter_map(|line| line.strip_prefix("# want: ")).collect();
    let functions = found["functions"].as_array().unwrap();
    assert_eq!(functions.len(), wants.len());
    for (function, want) in functions.iter().zip(wants) {
        let names = want.split(' ').map(|pair| pair.split_once('=').unwrap().0);
        let have: Vec<_> = names.map(|name| format!("{name}={}", function["counters"][name])).collect();
        assert_eq!(have.join(" "), want, "{}", function["name"]);
    }
    for (name, total) in found["total"].as_object().unwrap() {
        assert_eq!(*total, functions.iter().map(|function| function["counters"][name].as_u64().unwrap()).sum::<u64>());
    }
    assert_eq!(found["extensions"], json!({"bmi1": 1, "fma": 1, "fpu": 3, "popcnt": 1, "sse": 5, "sse2": 10}));
    assert!(scratch.ok("padfn counters counted.o").ends_with("extensions that Atom lacks: bmi1 1, fma 1, popcnt 1\n"));
}

#[test]
#[ignore = "needs LLVM 22 and gcc-multilib"]
fn totals_are_those_of_llvm_objdump() {
    let scratch = samples();
    for build in [
        format!("gcc -O2 {MACHINE}"),
        format!("gcc -O0 -m32 -fPIC {MACHINE}"),
        format!("g++ -O2 {SHAPES}"),
        format!("clang++-22 -O3 -march=haswell {SHAPES}"),
    ] {
        // With no alignment there is no fill between functions, which objdump would count.
        scratch.ok(&format!("{build} -ffunction-sections -falign-functions=1 -c -o in.o"));
        let listing = Listing::new(&scratch, LLVM_OBJDUMP, "in.o");
        let count =
            |wanted: &dyn Fn(&str) -> bool| listing.instructions().filter(|inst| wanted(&inst.mnemonic)).count();
        let wanted = json!({
            "insts": count(&|_| true),
            "branches": count(&|name| name.starts_with('j') && !name.starts_with("jmp")),
            "calls": count(&|name| name.starts_with("call")),
            "returns": count(&|name| name.starts_with("ret")),
            "nops": listing.instructions().filter(|inst| inst.is_nop() && !inst.operands.starts_with("%e")).count(),
        });
        let found = json(&scratch, "padfn counters in.o --format json --select insts,branches,calls,returns,nops", 0);
        assert_eq!(found["total"], wanted, "{build}");
    }
}

#[test]
fn counters_are_selected_sorted_and_limited_by_name() {
    let scratch = samples();
    scratch.ok("as counted.s -o counted.o");
    let text = scratch.ok("padfn counters counted.o --select Atomic,fma --sort atomic --only 'fl*' --only ordering");
    assert_eq!(
        text,
        "atomic  fma  function\n     3    0  ordering\n     0    0  flow\n     0    1  floats\n     3    1  total\n"
    );
    scratch.ok("padfn counters counted.o --limit atomic=3,avx2=0 --function-limit insts=18");
    scratch.says("padfn counters counted.o --limit non_atom=0", 1, "non_atom is 2, above the limit of 0");
    scratch.says("padfn counters counted.o --function-limit insts=17", 1, "counted.o: stack: insts is 18");
    scratch.says("padfn counters counted.o --sort brnches", 2, "the nearest is `branches`");
    scratch.says("padfn counters counted.o --limit insts", 2, "COUNTER=N");
}

#[test]
fn a_diff_shows_what_changed() {
    let scratch = samples();
    scratch.ok("sed s/slow/renamed/ short.c > new.c && gcc -O2 -fcf-protection=none -c new.c && padfn new.o --in-place --only zero");
    let diff = json(&scratch, "padfn counters --diff short.o new.o --format json", 0);
    assert_eq!(column(&diff["functions"], "name"), ["zero", "renamed", "slow"]);
    assert_eq!(column(&diff["functions"], "change"), ["changed", "added", "removed"]);
    assert_eq!(
        [&diff["old"]["nops"], &diff["new"]["nops"], &diff["total"]["nops"], &diff["total"]["ints"]],
        [0, 6, 6, 0]
    );
    let text = scratch.ok("padfn counters --diff new.o short.o --select nops");
    assert_eq!(text, "nops  function\n  -6  zero\n   6  old total\n   0  new total\n  -6  change\n");
    scratch.says("padfn counters --diff short.o new.o --limit insts=5", 1, "insts grew by 6");
    assert_eq!(json(&scratch, "padfn counters --diff new.o new.o --format json", 0)["functions"], json!([]));
    scratch.says("padfn counters --diff short.o absent.o", 2, "absent.o");
}

#[test]
fn the_pass_counts_before_and_after_a_rewrite() {
    let scratch = samples();
    let nops = |input: &str| {
        let text = scratch.ok(&format!("padfn {input} -o out.o --passes counters,pad-short,counters"));
        let line = text.lines().find(|line| line.ends_with(" nops")).unwrap();
        line.split_whitespace().filter_map(|word| word.parse().ok()).collect::<Vec<u32>>()
    };
    assert_eq!(nops("short.o"), [0, 10]);
    scratch.ok("padfn short.o -o same.o --passes counters && cmp short.o same.o");
    // An edit that layout refuses is not counted.
    scratch.ok("echo '.type f, @function; f: ret; .type g, @function; g: .byte 0x06' | as -o odd.o");
    assert_eq!(nops("odd.o"), [0, 0]);
}

#[test]
fn names_stay_text_in_csv() {
    let scratch = hostile();
    let text = scratch.ok("padfn counters hostile.o --format csv --select returns");
    let rows: Vec<_> = csv::Reader::from_reader(text.as_bytes()).into_records().map(Result::unwrap).collect();
    let wanted = HOSTILE.map(|name| name.replace("=1", "'=1").replace('\x1b', "\\u{1b}"));
    assert_eq!(rows.iter().map(|row| &row[2]).take(7).collect::<Vec<_>>(), wanted);
    assert_eq!(rows[7], vec!["", "", "total", "", "", "7", ""]);
    assert!(!scratch.ok("padfn counters hostile.o").contains('\x1b'));
}
