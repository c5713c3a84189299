//! The MCA report of a rewrite.

use padfn_tests::Scratch;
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
