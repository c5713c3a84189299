//! `--profile`, and `--only` and `--skip` with lists from files.

use padfn_tests::Scratch;

fn sample() -> Scratch {
    let scratch = Scratch::default();
    scratch.write(
        "in.cc",
        "extern \"C\" { int hot() { return 1; } int warm() { return 2; } int cold() { return 3; } }
         namespace geo { template <class T> T same(T it) { return it; } template int same(int); }",
    );
    scratch.ok("g++ -O2 -c in.cc");
    scratch
}

/// The functions that a rewrite with these flags leaves short.
fn unpadded(scratch: &Scratch, flags: &str) -> String {
    scratch.ok(&format!("padfn in.o -o out.o {flags}"));
    let audit: serde_json::Value =
        serde_json::from_str(&scratch.run("padfn audit out.o --format json").stdout).unwrap();
    let names = audit["findings"].as_array().unwrap().iter().map(|finding| finding["symbol"].as_str().unwrap());
    names.map(|name| if name.contains("same") { "same" } else { name }).collect::<Vec<_>>().join(" ")
}

#[test]
fn lists_come_from_files() {
    let scratch = sample();
    scratch.write("list", "hot\n# a note\nc*d\n");
    assert_eq!(unpadded(&scratch, "--skip @list"), "hot cold");
    assert_eq!(unpadded(&scratch, "--only=@list --only warm"), "same");
    assert_eq!(unpadded(&scratch, "--skip @fast@8 --skip @/dev/null"), "");
    scratch.says("padfn in.o -o out.o --skip @missing", 2, "missing: No such file");
    scratch.says("padfn in.o -o out.o --only @/dev/null", 2, "the list is empty");
    scratch.says("padfn in.o -o out.o --skip @in.o", 2, "in.o: not a list of names");
    scratch.says("echo 'a[' > list; padfn in.o -o out.o --skip @list", 2, "list: the pattern `a[` is invalid");
}

#[test]
fn a_profile_leaves_cold_functions_alone() {
    let scratch = sample();
    scratch.write("counts", "hot 90000\nwarm 500\ncold 1\n_ZN3geo4sameIiEET_S1_ 0\n");
    assert_eq!(unpadded(&scratch, "--profile counts"), "cold same");
    assert_eq!(unpadded(&scratch, "--profile counts --profile-cutoff 90"), "warm cold same");
    assert_eq!(unpadded(&scratch, "--profile counts --profile-cutoff 100 --skip hot"), "hot same");
    scratch.ok("padfn in.o -o out.o --profile counts; padfn audit out.o --profile - < counts");
    scratch.write(
        "script",
        "app 81 7.25: 250000 cpu-clock:u: \n\t            1139 geo::same<int>+0x2 (/app)\n\t            1200 cold+0x9 (/app)\n\n",
    );
    assert_eq!(unpadded(&scratch, "--profile script"), "hot warm cold");
}

#[test]
fn a_selection_of_nothing_is_said_and_passes_no_gate() {
    let scratch = sample();
    scratch.ok("echo 'elsewhere 12' > other; echo 'hot 12' > own; echo 'int f() { return 1; }' > f.c; gcc -O2 -c f.c");
    for flags in ["--only hto", "--profile other", "--only warm --profile own", "--only hot --skip hot"] {
        let words = format!("no function is selected by {flags}");
        scratch.says(&format!("padfn in.o -o out.o {flags}; cmp in.o out.o"), 0, &words);
        assert!(scratch.says(&format!("padfn audit in.o {flags} --format json"), 2, &words).stdout.contains(&words));
        scratch.says(&format!("padfn counters in.o {flags}"), 0, &words);
        scratch.says(&format!("padfn counters in.o {flags} --limit atomic=0"), 2, &words);
    }
    scratch.says("padfn in.o -o out.o --only hot --only 'h*' --only hto", 0, "no function matches --only hto\n");
    // One object of a build may have no hot function.
    let script = "padfn f.o in.o --in-place --profile own; padfn audit f.o in.o --profile own
                  padfn cc --strict --profile own gcc -O2 -c f.c";
    assert_eq!(scratch.says(script, 0, "").stderr, "");
}

#[test]
#[ignore = "needs perf, and the right to use it"]
fn each_function_that_perf_names_is_found() {
    let scratch = Scratch::default();
    scratch.ok("g++ -w -g -O2 -fno-omit-frame-pointer -c \"$ROOT\"/tests/inspect/profiled.cc -o in.o; g++ in.o -o app
                perf record -q -e cpu-clock -o flat ./app; perf record -q -e cpu-clock -g -o chains ./app");
    let counted = |flags: &str| scratch.ok(&format!("padfn counters in.o --skip main {flags}"));
    for command in [
        "script -i flat --show-task-events",
        "script -i flat --no-demangle -F comm,ip,sym",
        "script -i flat -F sym,ip | cut -c18- | sort | uniq -c",
        "script -i chains",
        "report -i flat --stdio",
        "report -i chains --stdio -n",
    ] {
        scratch.ok(&format!("perf {command} > profile"));
        assert_eq!(counted("--profile profile --profile-cutoff 100"), counted(""), "{command}");
    }
}

#[test]
fn a_bad_profile_is_named() {
    let scratch = sample();
    for (contents, words) in [
        ("hot 5\nwarm many\n", "profile: line 2 is neither"),
        ("hot 0\n", "profile: the profile has no sample"),
        ("PERFILE2h\0\0", "pass the output of `perf script`"),
    ] {
        scratch.write("profile", contents);
        scratch.says("padfn in.o -o out.o --profile profile", 2, words);
    }
    assert!(!scratch.path("out.o").exists());
}
