//! The report of a rewrite, as JSON and as text.

use padfn_tests::{MACHINE, Scratch};
use serde_json::{Value, json};

fn function(name: &str, body: &str) -> String {
    format!(
        ".globl {name}\n.type {name}, @function\n.p2align 4\n{name}: .cfi_startproc; {body}; .cfi_endproc\n.size {name}, .-{name}\n"
    )
}

fn report(scratch: &Scratch, arguments: &str) -> Value {
    scratch.ok(&format!("padfn {arguments} -o out --report report.json"));
    serde_json::from_slice(&scratch.read("report.json")).unwrap()
}

/// For each path of the first function: cycles and stall before, then after.
fn figures(report: &Value) -> Vec<[u64; 4]> {
    let paths = report["objects"][0]["functions"][0]["paths"].as_array().unwrap();
    let figure = |path: &Value, side: &str, name: &str| path[side][name].as_u64().unwrap();
    let all = |path| {
        [("before", "cycles"), ("before", "stall"), ("after", "cycles"), ("after", "stall")]
            .map(|(side, name)| figure(path, side, name))
    };
    paths.iter().map(all).collect()
}

fn assembled(source: &str, flags: &str) -> Scratch {
    let scratch = Scratch::default();
    scratch.write("in.s", source);
    scratch.ok(&format!("as {flags} in.s -o in.o"));
    scratch
}

#[test]
fn an_empty_function_loses_its_stall() {
    let scratch = assembled(&(function("empty", "ret") + &function("long", "imull %edi, %edi; ret")), "");
    let report = report(&scratch, "in.o");
    // The call, nine cycles of stall and the return; then the call, four cycles of NOPs and the return.
    assert_eq!(figures(&report), [[11, 9, 6, 0]]);
    assert_eq!((&report["format"], &report["version"]), (&json!("padfn-mca-report"), &json!(1)));
    assert_eq!((&report["totals"]["functions_changed"], &report["totals"]["stall_before"]), (&json!(1), &json!(9)));

    scratch.ok("padfn in.o -o out --report report.txt");
    let text = String::from_utf8(scratch.read("report.txt")).unwrap();
    for words in [
        "modelled, not measured",
        "in.o: empty at 0x0",
        "11 -> 6 cycles",
        "0  .ssssssssse  retq",
        "8  .....e.....  retq",
    ] {
        assert!(text.contains(words), "{words}: {text}");
    }
}

#[test]
fn each_path_is_simulated_from_the_bytes_that_were_written() {
    let scratch = assembled(&function("store", "testl %edi, %edi; je 1f; movl $1, (%rsi); 1: ret"), "");
    let stalls_after = |policy| figures(&report(&scratch, policy)).iter().map(|path| path[3]).collect::<Vec<_>>();
    assert_eq!(stalls_after("in.o"), [0, 0]);
    // Too few NOPs cure nothing, and the report must show that.
    let scratch = assembled(&function("empty", "ret"), "");
    assert_eq!(figures(&report(&scratch, "in.o --threshold 1")), [[11, 9, 12, 9]]);
}

#[test]
fn a_load_of_the_return_address_stalls_as_a_return_does() {
    let scratch = assembled(&function("thunk", "movl (%esp), %ebx; ret"), "--32");
    let report = report(&scratch, "in.o");
    assert_eq!(figures(&report), [[12, 9, 7, 0]]);
    let stalled = &report["objects"][0]["functions"][0]["paths"][0]["before"]["steps"][1];
    assert_eq!((&stalled["text"], &stalled["stall"]), (&json!("movl (%esp), %ebx"), &json!(9)));
}

#[test]
fn a_path_is_followed_through_a_widened_branch() {
    let far = "testl %edi, %edi; je 2f; jns 1f; ret; 1: .rept 40; imull %edi, %edi; .endr; 2: ret";
    let scratch = assembled(&function("far", far), "");
    let paths = figures(&report(&scratch, "in.o"));
    assert!(paths[0][1] == 9 && paths.iter().all(|path| path[3] == 0), "{paths:?}");
}

#[test]
fn functions_left_alone_come_with_their_reasons() {
    let scratch = assembled(&(function("empty", "ret") + &function("odd", ".byte 0x06; ret")), "");
    let report = report(&scratch, "in.o");
    let left = &report["objects"][0]["left_alone"][0];
    assert_eq!((&left["function"], &left["code"]), (&json!("empty"), &json!("undecodable")), "{report:#}");
    assert_eq!(report["totals"]["bytes_added"], 0);
}

#[test]
fn a_path_is_followed_through_the_detour_of_a_linked_file() {
    // The next function leaves the first no room for its NOPs.
    let tight = function("tight", "movl $1, %eax; movl $2, %edx; ret") + &function("next", "imull %edi, %edi; ret");
    let scratch = assembled(&tight.replace(".p2align 4", ""), "");
    scratch.ok("cc -shared -nostdlib in.o -o in.so");
    let report = report(&scratch, "in.so");
    assert!(matches!(figures(&report)[..], [[_, 9, _, 0]]), "{report:#}");
    let steps = report["objects"][0]["functions"][0]["paths"][0]["after"]["steps"].as_array().unwrap();
    assert!(steps.iter().any(|step| step["text"].as_str().unwrap().starts_with("jmp")), "{steps:?}");
}

#[test]
fn paths_that_are_not_listed_are_owned_up_to() {
    let says =
        |scratch: &Scratch, words| scratch.ok(&format!("padfn in.o -o out --report r.txt; grep '{words}' r.txt"));
    let scratch = assembled(&function("count", "test %edi, %edi; je 1f; popcnt %edi, %eax; 1: ret"), "");
    let lacking = report(&scratch, "in.o");
    let first = &lacking["objects"][0]["functions"][0];
    assert_eq!([&first["paths_not_simulated"], &lacking["totals"]["paths_not_simulated"]], [1, 1]);
    assert_eq!((figures(&lacking).len(), &first["more_paths"]), (1, &json!(false)));
    says(&scratch, "1 path could not be simulated");

    // Behind the early return lie 65,536 paths.
    let maze = "test %edi, %edi; jne 1f; ret; 1: .rept 16; js .+5; imull %edi, %edi; .endr; ret";
    let scratch = assembled(&function("maze", maze), "");
    let cut_short = report(&scratch, "in.o");
    assert_eq!((figures(&cut_short).len(), &cut_short["objects"][0]["functions"][0]["more_paths"]), (1, &json!(true)));
    says(&scratch, "longer paths are left out");
}

fn list(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().unwrap().iter()
}

fn functions(report: &Value) -> impl Iterator<Item = &Value> {
    list(&report["objects"][0]["functions"])
}

fn mnemonic(instruction: &Value) -> &str {
    instruction["text"].as_str().unwrap().split(' ').next().unwrap()
}

/// The mnemonics that one side of a function has and the other lacks.
fn unpaired<'f>(function: &'f Value, side: &str) -> Vec<&'f str> {
    list(&function[side]).filter(|instruction| instruction["counterpart"].is_null()).map(mnemonic).collect()
}

#[test]
fn the_edit_of_any_pass_is_shown_in_the_whole_function() {
    let body = ".rept 20; imull %edi, %edi; .endr; testl %edi, %edi; je 1f; ret; 1: jmp *%rsi";
    let scratch = assembled(&function("long", body), "");
    let report = report(&scratch, "in.o --passes harden-sls");
    let long = functions(&report).next().unwrap();
    assert_eq!((list(&long["before"]).count(), list(&long["after"]).count()), (24, 26));
    assert_eq!((unpaired(long, "before"), unpaired(long, "after")), (vec![], vec!["int3", "int3"]));
    let remark = json!({"pass": "harden-sls", "kind": "passed", "address": 64, "source": null, "message": "takes an int3 behind it"});
    assert_eq!(long["remarks"][0], remark);
    assert_eq!((&report["simulated"], &long["paths"]), (&json!(false), &json!([])));

    let text = scratch.ok("padfn in.o -o out --passes harden-sls --report -");
    let ending = "    3e  3e  je 0x42\n    40  40  ret\n  +     41  int3\n    41  42  jmp *%rsi\n  +     44  int3\n";
    assert!(
        text.ends_with(ending) && text.contains("0x40: harden-sls: takes an int3") && !text.contains("Atom"),
        "{text}"
    );
    let text = scratch
        .ok(&format!("echo '{}' | as -o in.o; padfn in.o -o out --passes unpad --report -", function("f", "nop; ret")));
    assert!(text.contains("  - 0     nop\n    1  0  ret\n"), "{text}");
}

#[test]
fn the_listings_are_those_of_objdump_and_pair_up_in_moved_code() {
    let scratch = Scratch::default();
    scratch.ok(&format!("gcc -O2 -c {MACHINE} -o in.o && gcc in.o -o app && strip app -o stripped"));
    for (input, flags, moves) in [
        ("in.o", "--passes pad-short,harden-sls,align-branches", false),
        ("app", "--passes pad-short,harden-sls --move never", false),
        ("app", "--passes harden-sls --move always", true),
        ("stripped", "--passes harden-sls,shuffle", true),
    ] {
        let report = report(&scratch, &format!("{input} {flags}"));
        assert!(functions(&report).count() > 5 && functions(&report).all(|one| one["moved"] == moves), "{flags}");
        for (side, file) in [("before", input), ("after", "out")] {
            let dump = scratch.ok(&format!("objdump -d --no-show-raw-insn {file}"));
            for instruction in functions(&report).flat_map(|function| list(&function[side])) {
                let start = format!(" {:x}:\t", instruction["address"].as_u64().unwrap());
                // objdump leaves out more suffixes, and spells out more prefixes.
                let stem = &mnemonic(instruction)[..2];
                assert!(
                    dump.lines().any(|line| line.contains(&start) && line.contains(stem)),
                    "{flags}: {instruction}"
                );
            }
        }
        // A copy reads a clone of its jump table, whose address it takes with `lea`.
        let is_expected = |name: &&str| ["int3", "nop", "xchg", "j", "lea"].iter().any(|start| name.starts_with(start));
        for function in functions(&report).filter(|_| moves || input == "in.o") {
            let edited = [unpaired(function, "before"), unpaired(function, "after")].concat();
            assert!(edited.iter().all(is_expected), "{flags}: {}: {edited:?}", function["name"]);
        }
    }
}

#[test]
fn a_path_is_followed_through_an_inverted_branch() {
    let body = "testl %edi, %edi; je 1f; js 2f; ret; 1: movl $1, %eax; ret; 2: .rept 9; imull %edi, %edi; .endr; ret";
    let scratch = assembled(&function("three", body), "");
    scratch.ok("cc -shared in.o -z noexecstack -o in.so");
    let mut has_inverted = false;
    for seed in 0..8 {
        let report = report(&scratch, &format!("in.so --passes pad-short,shuffle --only three --seed {seed}"));
        let three = functions(&report).next().unwrap();
        has_inverted |= unpaired(three, "after").iter().any(|name| ["jne", "jns"].contains(name));
        assert!(three["paths_not_simulated"] == 0 && list(&three["paths"]).count() >= 2, "{three:#}");
        for path in list(&three["paths"]) {
            let work = |side: &str| {
                let all = list(&path[side]["steps"]).map(mnemonic);
                all.filter(|name| !name.starts_with(['j', 'n'])).collect::<Vec<_>>()
            };
            assert_eq!((work("after"), &path["after"]["stall"]), (work("before"), &json!(0)), "seed {seed}");
        }
    }
    assert!(has_inverted);
}

#[test]
fn the_report_leaves_out_the_cold_code_that_the_pass_and_the_audit_do() {
    let cold = "cold: .cfi_startproc; movl $1, %eax; ret; .cfi_endproc\n";
    let hot = function("hot", "testl %edi, %edi; je cold; movl (%rdi), %eax; ret");
    let scratch = assembled(&(cold.to_owned() + &hot + &function("next", "imull %edi, %edi; ret")), "");
    scratch.ok("cc -shared -nostdlib -s in.o -o in.so");
    let report = report(&scratch, "in.so");
    scratch.ok("padfn audit out");
    assert!(matches!(figures(&report)[..], [[_, 9, _, 0]]), "{report:#}");
}
