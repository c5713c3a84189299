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
