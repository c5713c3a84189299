//! `padfn opt-report`.

#[path = "../inspect/samples.rs"]
mod samples;

use std::collections::BTreeSet;

use padfn_tests::{Scratch, assert_same_lines};
use samples::{hostile, json, samples};
use serde_json::json;

fn remark(kind: &str, pass: &str, (file, line, column): (&str, u32, u32), function: &str, argument: &str) -> String {
    format!(
        "--- !{kind}\nPass: {pass}\nName: Made\nDebugLoc: {{ File: {file}, Line: {line}, Column: {column} }}\n\
         Function: {function}\nArgs:\n  - {argument}\n...\n"
    )
}

#[track_caller]
fn assert_as_llvm(scratch: &Scratch, arguments: &str) -> String {
    let (wanted, found) = (
        scratch.ok(&format!("llvm-opt-report-22 {arguments}")),
        scratch.ok(&format!("padfn opt-report --compat {arguments}")),
    );
    assert_same_lines(&wanted, &found, arguments);
    assert!(wanted == found, "{arguments}: the ends of lines differ");
    found
}

#[test]
#[ignore = "needs clang and LLVM 22"]
fn compat_is_llvm_opt_report_on_c_and_on_templates() {
    let scratch = samples();
    for (compile, stem, signs) in [
        ("clang-22 loops.c", "loops", ["U16", "V4,2", "^\n", "  > float:"]),
        ("clang++-22 -std=c++20 templates.cc", "templates", [" [[", "I ", "weigh<short, 5>", "std::__introsort_loop"]),
    ] {
        let build = |format| {
            format!(
                "{compile} -O3 -c -o {format}.o -fsave-optimization-record={format} -foptimization-record-file={stem}.{format}"
            )
        };
        scratch.ok(&format!("{} & {}; wait $!", build("yaml"), build("bitstream")));
        let report = assert_as_llvm(&scratch, &format!("{stem}.yaml"));
        assert!(signs.iter().all(|sign| report.contains(sign)), "{stem} has to show {signs:?}");
        for flags in ["", "-s", "--no-demangle", "-no-demangle -s -r $PWD"] {
            assert_as_llvm(&scratch, &format!("{flags} --format=bitstream {stem}.bitstream"));
        }
    }
    scratch.ok("mkdir away && cd away && padfn opt-report --compat -r .. -o ours ../loops.yaml -format yaml
                llvm-opt-report-22 -r .. -o theirs ../loops.yaml && cmp ours theirs");
}

#[test]
#[ignore = "needs LLVM 22"]
fn compat_is_llvm_opt_report_on_random_remarks() {
    let scratch = Scratch::default();
    scratch.write("a.c", "\none\r\n\ttwo \x1b\n\nfour\rmore\n6\n7\n8\n9\nten");
    scratch.write("b.c", "\u{feff}one\n\n\0three\n");
    let mut random = fastrand::Rng::with_seed(6);
    for round in 0..40 {
        let mut pick = |words: &[&'static str]| words[random.usize(..words.len())];
        let mut one = || {
            let number = |text: &str| text.parse().unwrap();
            let at = (
                pick(&["a.c", "a.c", "./a.c", "b.c"]),
                number(pick(&["0", "2", "3", "3", "10", "11"])),
                number(pick(&["1", "4"])),
            );
            let argument = format!(
                "{}: '{}'",
                pick(&["UnrollCount", "VectorizationFactor", "InterleaveCount"]),
                pick(&["0", "2", "16", "128", "x"])
            );
            let pass = pick(&["inline", "loop-unroll", "loop-vectorize", "licm"]);
            remark(
                pick(&["Passed", "Passed", "Missed", "Analysis"]),
                pass,
                at,
                pick(&["i", "main", "_Z1fIiEvT_"]),
                &argument,
            )
        };
        scratch.write("random.yaml", (0..1 + 2 * round).map(|_| one()).collect::<String>());
        assert_as_llvm(&scratch, if round % 3 == 0 { "-s random.yaml" } else { "random.yaml" });
    }
}

#[test]
#[ignore = "needs clang and LLVM 22"]
fn names_are_spelled_as_llvm_spells_them() {
    let scratch = samples();
    let symbols = scratch.ok("clang++-22 -std=c++20 -c templates.cc -o clang.o & g++ -std=c++20 -c templates.cc -o gcc.o; wait $!
                              nm -j clang.o gcc.o $(g++ -print-file-name=libstdc++.a) 2>/dev/null | grep ^_Z | sort -u | tee symbols");
    assert!(symbols.lines().count() > 5000);
    let name = |symbol| padfn_binfmt::source::demangle_as_llvm(symbol).unwrap_or_else(|| symbol.into()) + "\n";
    assert_same_lines(
        &scratch.ok("llvm-cxxfilt-22 < symbols"),
        &symbols.lines().map(name).collect::<String>(),
        "symbols",
    );
}

#[test]
#[ignore = "needs LLVM 22"]
fn microsofts_names_are_as_llvm_undname_has_them() {
    let scratch = Scratch::default();
    // padfn shows no string's text.
    let symbols = scratch.ok(
        "for cpu in x86_64 i686; do clang++-22 --target=$cpu-windows-msvc -std=c++20 -c \"$ROOT\"/tests/windows/names.cc -o $cpu.o; done
         llvm-nm-22 -j *.o | grep '^?' | grep -v -e '^??_C' -e '^?dtor' -e '^?catch' | sort -u | tee symbols",
    );
    assert!(symbols.lines().count() > 150);
    let theirs =
        scratch.ok("llvm-undname-22 < symbols | sed -E -n 's/(public|private): |__(cdecl|thiscall) ?//g; 2~3p'");
    let name = |symbol| format!("{}\n", padfn_binfmt::source::demangle(symbol));
    assert_same_lines(&theirs, &symbols.lines().map(name).collect::<String>(), "symbols");
}

/// A folder with padfn's remarks on `short.c`, and a compiler's under another spelling of its path.
fn merged() -> Scratch {
    let scratch = samples();
    scratch.ok("mkdir -p remarks/sub && echo 'jobs: []' > remarks/ci.yaml && padfn short.o -o out.o --remarks remarks/ours.yaml");
    let theirs = [
        remark("Passed", "inline", ("./short.c", 4, 3), "set_if", "Callee: _Z4helpv"),
        remark("Missed", "licm", ("./short.c", 7, 0), "slow", "String: not hoisted"),
        remark("Analysis", "''", ("./short.c", 99, 1), "slow", "String: past the end"),
        remark("Missed", "gvn", ("gone.c", 12, 5), "_ZN3geo4goneEv", "String: load kept"),
    ];
    scratch.write("remarks/sub/short.opt.yaml", theirs.concat());
    scratch
}

#[test]
fn a_folder_is_merged_and_odd_remarks_do_not_stop_it() {
    let ran = merged().says("padfn opt-report remarks | tr -s ' '", 0, "gone.c: No such file");
    let wanted = "\
< gone.c
12 | 
 | - missed gvn: load kept [geo::gone()]

< short.c
 1 | int zero(void) { return 0; }
 | ^ passed pad-short: returns after 1 of 4 cycles, and takes 6 NOPs [zero]
 2 | 
 3 | void set_if(int wanted, int *flag) {
 4 I | if (wanted) *flag = 1;
 | ^ passed inline: help() [set_if]
 5 | }
 | ^ passed pad-short: returns after 2 of 4 cycles, and takes 4 NOPs [set_if]
 6 | 
 7 | int slow(int a, int b) { return a / b; }
 | - missed licm: not hoisted [slow]
99 | 
 | - analysis: past the end [slow]
";
    assert_eq!(ran.stdout, wanted);
}

#[test]
fn remarks_are_filtered() {
    let scratch = merged();
    let notes = |flags: &str| {
        scratch.ok(&format!("padfn opt-report remarks {flags} | grep -o '[a-z-]*: .*\\]$' | cut -d: -f1 | xargs"))
    };
    assert_eq!(notes("--pass 'pad-*,licm'"), "pad-short pad-short licm\n");
    assert_eq!(notes("--function set_if --function geo::gone"), "gvn inline pad-short\n");
    assert_eq!(notes("--kind missed"), "licm gvn\n");
}

#[test]
fn bad_text_is_named() {
    let scratch = merged();
    assert_eq!(scratch.ok(": > none.yaml; padfn opt-report --compat none.yaml"), "");
    scratch.says("padfn opt-report short.c", 2, "short.c: line 1: ");
    let ran = scratch.says(
        "sed 4s/1/one/ remarks/ours.yaml > bad.yaml; padfn opt-report bad.yaml remarks/ours.yaml",
        2,
        "bad.yaml: line 4: `one`",
    );
    assert_eq!(ran.stdout, scratch.ok("padfn opt-report remarks/ours.yaml"));
    scratch.says("padfn opt-report --compat remarks/sub/short.opt.yaml -r away", 2, "away/./short.c");
    scratch.says("padfn opt-report remarks/ours.yaml --format bitstream", 2, "not a bitstream");
}

#[test]
fn names_and_source_stay_text() {
    let scratch = hostile();
    scratch.ok("padfn short.o hostile.o --out-dir out --remarks all.yaml && printf '/* \\033[2J */' >> short.c");
    let text = scratch.ok("padfn opt-report all.yaml --function '*red' --function '\"*' --function zero");
    assert!(
        !text.contains('\x1b') && text.contains("[\"; x, \\u{1b}[31mred]") && text.contains("\\u{1b}[2J"),
        "{text}"
    );
}

#[test]
#[ignore = "needs LLVM 22"]
fn a_scalable_width_is_shown_as_one() {
    let scratch = samples();
    let write = |widths: [&str; 2]| {
        let loop_at = |line, width| {
            remark("Passed", "loop-vectorize", ("short.c", line, 1), "f", &format!("VectorizationFactor: {width}"))
        };
        scratch.write("wide.yaml", loop_at(1, widths[0]) + &loop_at(3, widths[1]));
    };
    for widths in [["vscale x 8", "4"], ["2", "vscale x 16"], ["vscale x 1", "vscale x 2"]] {
        write(widths);
        assert!(assert_as_llvm(&scratch, "wide.yaml").contains("VNx"));
    }
    write(["vscale x 1", "16"]);
    let text = scratch.ok("padfn opt-report wide.yaml");
    assert!(text.contains("1 VNx1,1 | int") && text.contains("3 V16,1  | void"), "{text}");
}

#[test]
fn remarks_are_counted_and_shown_in_their_context() {
    let scratch = merged();
    let wanted = "\
passed  missed  analysis  failure  total  pass
     2       0         0        0      2  pad-short
     0       1         0        0      1  gvn
     1       0         0        0      1  inline
     0       1         0        0      1  licm
     3       2         0        0      5  total

passed  missed  analysis  failure  total  file
     3       1         0        0      4  short.c
     0       1         0        0      1  gone.c
     3       2         0        0      5  total
";
    assert_eq!(scratch.ok("padfn opt-report remarks --kind passed,missed --summary --report all.json"), wanted);
    let all = json(&scratch, "cat all.json", 0);
    assert_eq!((&all["version"], &all["summary"]["files"]["short.c"]["passed"]), (&json!(1), &json!(3)));
    let first = json!({"file": "gone.c", "line": 12, "column": 5, "kind": "missed", "pass": "gvn", "message": "load kept",
                       "hotness": null, "functions": ["geo::gone()"]});
    assert_eq!(all["remarks"][0], first);

    let lines = |context| {
        scratch.ok(&format!("padfn opt-report remarks/ours.yaml --context {context} | grep -oE '^([0-9]+|--)' | xargs"))
    };
    assert_eq!([lines(0), lines(1), lines(2)], ["1 -- 5\n", "1 2 -- 4 5 6\n", "1 2 3 4 5 6 7\n"]);
    scratch.fails("padfn opt-report remarks/ours.yaml --report short.c", "would overwrite");
    scratch.fails("padfn opt-report remarks/ours.yaml --min-hotness 1", "no remark has a hotness");
}

#[test]
fn gccs_records_are_what_its_opt_info_prints() {
    let scratch = samples();
    scratch.ok("mkdir build && gcc -O3 -c loops.c -o build/loops.o -fsave-optimization-record -fopt-info-optimized-missed=info.txt");
    let text = scratch.ok("padfn opt-report build --kind passed,missed --report all.json");
    assert!(text.contains("V |   for (int i = 0; i < n; i++)\n") && text.contains("\n21 I"), "{text}");
    let all = json(&scratch, "cat all.json", 0);
    let as_gcc = |remark: &serde_json::Value| {
        let kind = if remark["kind"] == "passed" { "optimized" } else { "missed" };
        let (file, message) = (remark["file"].as_str()?, remark["message"].as_str()?);
        Some(format!("{file}:{}:{}: {kind}: {message}", remark["line"], remark["column"]))
    };
    let found: BTreeSet<_> = all["remarks"].as_array().unwrap().iter().filter_map(as_gcc).collect();
    // GCC prints a remark that has no location at its function's.
    let printed = scratch.ok("grep ^loops.c info.txt | grep -v 'turned into non-loop' | tr -s ' '");
    let wanted: BTreeSet<_> = printed.lines().map(String::from).collect();
    assert!(wanted.len() > 10);
    assert_eq!(
        found.into_iter().filter(|line| !line.contains("turned into non-loop")).collect::<BTreeSet<_>>(),
        wanted
    );
    assert!(scratch.ok("padfn opt-report build --function steps --pass inline").contains("not inlinable: steps/"));

    scratch.ok("zcat build/*.gz > plain.json && cmp <(padfn opt-report plain.json) <(padfn opt-report build)");
    scratch.ok("head -c 999 build/*.gz > cut.gz; sed 's/\"format\": \"1\"/\"format\": \"2\"/' plain.json > next.json");
    scratch.fails("padfn opt-report cut.gz", "cut.gz: the gzip stream is damaged");
    scratch.fails("padfn opt-report next.json", "format 2");
    scratch.fails("padfn opt-report build --min-hotness 1", "no remark has a hotness");
}

/// `build` compiles `heat.c` with a profile of one run, and saves its remarks.
#[track_caller]
fn assert_only_the_hot_call_is_left(build: &str) {
    let scratch = Scratch::default();
    let source =
        "#include <stdlib.h>\nint main(void) {\n  srand(1);\n  for (int i = 0; i < 5000; i++)\n    rand();\n}\n";
    scratch.write("heat.c", source);
    scratch.ok(build);
    let calls = |flags: &str| {
        scratch.ok(&format!("padfn opt-report . --pass inline --kind missed -C 0 {flags} | grep -oE '^[0-9]+' | xargs"))
    };
    assert_eq!([calls(""), calls("--min-hotness 1000")], ["3 5\n", "5\n"], "{build}");
    assert!(scratch.ok("padfn opt-report .").contains("(hotness 5000)"));
}

#[test]
fn gccs_remarks_are_filtered_by_hotness() {
    assert_only_the_hot_call_is_left(
        "gcc -O2 -fprofile-generate -c heat.c && gcc -fprofile-generate heat.o && ./a.out
         gcc -O2 -fprofile-use -fsave-optimization-record -c heat.c",
    );
}

#[test]
#[ignore = "needs clang"]
fn clangs_remarks_are_filtered_by_hotness() {
    for format in ["yaml", "bitstream"] {
        // A sample profile needs no run-time library: line 1 of `main` ran once, and lines 2 and 3 ran 5,000 times.
        assert_only_the_hot_call_is_left(&format!(
            "printf 'main:10001:1\\n 1: 1\\n 2: 5000\\n 3: 5000\\n' > heat.prof
             clang-22 -O1 -fprofile-sample-use=heat.prof -fdiagnostics-show-hotness -fsave-optimization-record={format} -c heat.c"
        ));
    }
}
