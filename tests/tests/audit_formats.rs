//! The read-only commands and the reports, on COFF objects and on linked files.

#[path = "../inspect/samples.rs"]
mod samples;

use padfn_tests::Scratch;
use samples::{json, samples};
use serde_json::{Value, json};

/// The finding in `geo::zero`, which is on line 6.
#[track_caller]
fn finding(scratch: &Scratch, file: &str) -> Option<Value> {
    let audit = json(scratch, &format!("padfn audit {file} --format json"), 1);
    audit["findings"]
        .as_array()
        .unwrap()
        .iter()
        .find(|finding| finding["function"].as_str().unwrap().contains("geo::zero("))
        .cloned()
}

/// `build` makes `in` from `formats.cc`. Its function `both` has these static and thread-local accesses.
#[track_caller]
fn assert_understood(scratch: &Scratch, build: &str, accesses: [u32; 2]) {
    scratch.ok(build);
    let found = finding(scratch, "in").expect(build);
    assert!(found["source"]["file"].as_str().unwrap().ends_with("formats.cc"), "{build}: {found}");
    assert_eq!((&found["source"]["line"], &found["fixable"]), (&json!(6), &json!(true)), "{build}");
    assert!(scratch.ok("padfn cfg in --function geo::zero").contains("formats.cc:6"), "{build}");

    let counters = json(scratch, "padfn counters in --format json", 0);
    let is_both = |function: &&Value| matches!(function["name"].as_str(), Some("both" | "_both"));
    let both = &counters["functions"].as_array().unwrap().iter().find(is_both).expect(build)["counters"];
    assert_eq!([&both["static_ldst"], &both["tls_ldst"]], accesses, "{build}");

    scratch.ok("padfn in -o out --remarks out.yaml --report out.html; grep -q 'formats.cc, Line: 6,' out.yaml");
    scratch.ok("grep -q 'geo::zero(' out.html; padfn cfg out --function both");
    // A linked file may keep findings in its start-up code.
    let ran = scratch.run("padfn audit out --format json");
    assert!(matches!(ran.status, Some(0 | 1)), "{build}: {ran:?}");
    let audit: Value = serde_json::from_str(&ran.stdout).expect(build);
    assert!(audit["findings"].is_array() && !audit["findings"].to_string().contains("geo::zero"), "{build}: {audit}");
}

#[test]
fn linked_elf() {
    let scratch = samples();
    // A shared library loads the address of `global` from the GOT.
    for (flags, accesses) in [("", [1, 1]), ("-no-pie -fno-pie", [1, 1]), ("-shared -fPIC", [2, 1])] {
        assert_understood(&scratch, &format!("g++ -O2 -g {flags} formats.cc -o in"), accesses);
    }
    assert!(scratch.ok("padfn cfg in --function both").contains("call __tls_get_addr@plt"));
}

#[test]
fn a_stripped_program_keeps_its_baseline_when_its_code_moves() {
    let scratch = samples();
    scratch.says("g++ -O2 -s formats.cc -o in && padfn audit in --format json > base.json", 1, "");
    scratch.ok("echo 'int ahead(int a) { return 9 / a; }' > ahead.cc && g++ -O2 -s ahead.cc formats.cc -o in");
    scratch.ok("padfn audit in --baseline base.json");
    scratch.says(
        "echo 'void *same(void *p) { return p; }' >> ahead.cc && g++ -O2 -s ahead.cc formats.cc -o in
                  padfn audit in --baseline base.json",
        1,
        "",
    );
}

#[test]
#[ignore = "needs clang 22, MinGW and g++-multilib"]
fn coff_pe_and_i386() {
    let scratch = samples();
    // On Windows a thread's variable takes its module's index, the thread's array and that array's entry.
    for (build, accesses) in [
        ("clang++-22 --target=x86_64-pc-windows-msvc -c", [2, 3]),
        ("clang++-22 --target=i686-pc-windows-msvc -c", [2, 3]),
        ("x86_64-w64-mingw32-g++ -c", [1, 1]),
        ("x86_64-w64-mingw32-g++", [1, 1]),
        ("g++ -m32 -fPIC -c", [2, 1]),
        ("g++ -m32 -fPIC -shared", [2, 1]),
    ] {
        assert_understood(&scratch, &format!("{build} -O2 -g formats.cc -o in.bin && mv in.bin in"), accesses);
    }
}

#[test]
#[ignore = "needs clang 22 and lld"]
fn an_image_has_its_names_and_lines_in_its_pdb() {
    let scratch = samples();
    let link = "clang++-22 --target=x86_64-pc-windows-msvc -g -c formats.cc -o in.obj
                echo 'unsigned _tls_index;' | clang-22 --target=x86_64-pc-windows-msvc -xc -c - -o tls.obj
                lld-link-22 /debug /entry:main /subsystem:console in.obj tls.obj /out:in.exe && mv in.exe in";
    assert_understood(&scratch, link, [2, 3]);
    scratch.ok("mkdir moved && mv in in.pdb moved");
    assert!(finding(&scratch, "moved/in").is_some());
    // The PDB of another link is not used.
    scratch.ok(&format!("echo 'int other;' >> formats.cc; {link}; mv in.pdb moved"));
    assert_eq!(finding(&scratch, "moved/in"), None);
}
