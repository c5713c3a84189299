//! The flags of the main job, and what it promises of its output files.

use padfn_tests::listing::{GNU_OBJDUMP, Listing};
use padfn_tests::{MACHINE, Scratch, with_object};

/// `quick` and `quicker` can be padded, `fork` has two paths to its return, and `frozen` is read as data.
const FUNCTIONS: &str = "
    .macro function name, body:vararg
    .globl \\name; .type \\name, @function
    \\name: .irp line, \\body; \\line; .endr
    .size \\name, . - \\name
    .endm
    function quick, \"mov %edi, %eax\", ret
    .globl rapid; .type rapid, @function; .set rapid, quick
    function quicker, ret
    function fork, \"test %edi, %edi\", \"je 1f\", \"mov %edi, (%rsi)\", \"1: ret\"
    function slow, \"imul %eax, %eax\", ret
    .ifdef FROZEN
    function frozen, \"2: ret\"
    function reader, \"movzbl 2b(%rip), %eax\", \"imul %eax, %eax\", ret
    .endif
";

fn with_functions() -> Scratch {
    let scratch = Scratch::default();
    scratch.write("in.s", FUNCTIONS);
    scratch.ok("as in.s -o in.o; as --defsym FROZEN=1 in.s -o frozen.o");
    scratch
}

/// The NOPs that `quick`, `quicker`, `fork` and `slow` get.
fn nops(scratch: &Scratch, flags: &str) -> [usize; 4] {
    scratch.ok(&format!("padfn in.o -o out.o {flags}; padfn verify in.o out.o"));
    let listing = Listing::new(scratch, GNU_OBJDUMP, "out.o");
    ["quick", "quicker", "fork", "slow"].map(|name| listing.nops(name)[0])
}

#[test]
fn policy_threshold_and_passes() {
    let scratch = with_functions();
    for flags in ["", "--policy shortest", "--threshold 4", "--passes pad-short", "--passes pad-short,pad-short"] {
        assert_eq!(nops(&scratch, flags), [6, 8, 4, 0], "{flags}");
    }
    assert_eq!(nops(&scratch, "--policy llvm"), [6, 8, 2, 0]);
    assert_eq!(nops(&scratch, "--threshold 2"), [2, 4, 0, 0]);
    assert_eq!(nops(&scratch, "--threshold 7"), [12, 14, 10, 4]);
    scratch.ok("padfn in.o -o out.o --threshold 0; cmp in.o out.o");
}

#[test]
fn only_and_skip() {
    let scratch = with_functions();
    assert_eq!(nops(&scratch, "--only 'quick*'"), [6, 8, 0, 0]);
    assert_eq!(nops(&scratch, "--only quicker --only 'f[a-z]r?'"), [0, 8, 4, 0]);
    assert_eq!(nops(&scratch, "--skip quick --skip fork"), [0, 8, 0, 0]);
    assert_eq!(nops(&scratch, "--only 'q*' --skip '*er'"), [6, 0, 0, 0]);
    assert_eq!(nops(&scratch, "--skip rapid"), [0, 8, 4, 0], "an alias names its function");
}

#[test]
fn wrong_usage_is_exit_2_with_the_cause() {
    let scratch = with_functions();
    for (arguments, words) in [
        ("", "Usage"),
        ("in.o", "--in-place"),
        ("-o out.o", "<IN>"),
        ("in.o -o out.o --in-place", "cannot be used with"),
        ("in.o frozen.o -o out.o", "--out-dir"),
        ("in.o -o out.o --passes pad-shrot", "pad-short"),
        ("in.o -o out.o --policy longest", "shortest"),
        ("in.o -o out.o --threshold 33", "33"),
        ("in.o -o out.o --only '['", "pattern `[`"),
        ("in.o -o out.o -j 0", "--jobs"),
        ("verify in.o", "<OUT>"),
    ] {
        scratch.says(&format!("padfn {arguments}"), 2, words);
    }
    assert!(!scratch.path("out.o").exists());
    assert_eq!(scratch.ok("padfn --version"), format!("padfn {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn success_is_silent_but_for_what_was_left_alone() {
    let scratch = with_functions();
    assert_eq!(scratch.ok("padfn in.o -o out.o 2>&1"), "");
    assert_eq!(
        scratch.ok("padfn frozen.o -o out.o 2>&1"),
        "padfn: frozen.o: left frozen alone: its bytes are read as data [read-as-data]\n"
    );
}

#[test]
fn stats_add_up_over_the_inputs() {
    let text = with_functions().ok("padfn in.o frozen.o --out-dir new --stats");
    let wanted = [
        "10  functions",
        "6  functions changed",
        "36  NOPs (pad-short)",
        "6  blocks padded (pad-short)",
        "36  bytes added",
        "0  branches widened",
        "1  functions left alone",
        "1    read-as-data: its bytes are read as data",
        "frozen.o: frozen",
    ];
    assert_eq!(text.lines().map(str::trim).collect::<Vec<_>>(), wanted);
}

#[test]
fn strict_withholds_only_the_incomplete_output() {
    let scratch = with_functions();
    scratch.says("padfn --strict in.o frozen.o --out-dir new", 1, "nothing written");
    assert_eq!(scratch.ok("ls -A new"), "in.o\n");
    scratch.says("cp frozen.o kept; padfn --strict frozen.o --in-place", 1, "read-as-data");
    scratch.ok("cmp frozen.o kept; padfn --strict frozen.o --skip frozen --in-place");
}

#[test]
fn each_destination_gets_the_same_bytes() {
    let scratch = with_object();
    scratch.says("padfn in.o -o out.o; cmp in.o out.o", 1, "");
    scratch.ok("padfn in.o --out-dir new/deep; cmp out.o new/deep/in.o");
    scratch.ok("cp in.o a.o; cp in.o b.o; padfn a.o b.o ./a.o --in-place; cmp out.o a.o; cmp out.o b.o");
    scratch.ok("cp in.o c.o; padfn c.o -o c.o; cmp out.o c.o");
    scratch.ok("padfn in.o -o /dev/stdout | cmp - out.o; padfn in.o -o /dev/null; test -c /dev/null");
    scratch.ok("cat in.o | padfn /dev/stdin -o piped.o; cmp out.o piped.o");
}

#[test]
fn two_inputs_of_one_name_cannot_share_a_folder() {
    let scratch = with_object();
    scratch.says("mkdir other; cp in.o other; padfn in.o other/in.o --out-dir new", 2, "both in.o and other/in.o");
    assert!(!scratch.path("new/in.o").exists());
}

#[test]
fn a_symbolic_link_is_followed() {
    let scratch = with_object();
    scratch.ok("padfn in.o -o out.o; cp in.o real.o; ln -s real.o link.o");
    scratch.ok("padfn link.o --in-place; test -L link.o; cmp real.o out.o");
    scratch.ok("ln -s future.o dangling.o; padfn in.o -o dangling.o; test -L dangling.o; cmp future.o out.o");
    scratch.ok("ln -s in.o input.o; padfn in.o -o input.o; test -L input.o; cmp in.o out.o");
    scratch.fails("ln -s loop.o loop.o; padfn in.o -o loop.o", "loop.o: Too many levels of symbolic links");
}

#[test]
fn a_file_with_nothing_to_change_is_not_touched() {
    let scratch = with_object();
    let identity = "stat -c '%i %Y' in.o";
    let before = scratch.ok(&format!("padfn in.o --in-place; touch -d 2001-01-01 in.o; {identity}"));
    assert_eq!(scratch.ok(&format!("padfn in.o --in-place; {identity}")), before);
}

#[test]
fn the_output_has_the_inputs_permissions() {
    let scratch = with_object();
    for mode in ["600", "444", "755", "664"] {
        let script = format!("umask 077; chmod {mode} in.o; padfn in.o -o out.o; stat -c %a out.o");
        assert_eq!(scratch.ok(&script).trim(), mode);
    }
    assert_eq!(scratch.ok("padfn in.o --in-place; stat -c %a in.o"), "664\n");
}

#[test]
#[ignore = "needs root"]
fn set_user_id_never_passes_to_another_owner() {
    let scratch = with_object();
    scratch.ok("chown 1234:5678 in.o; chmod 6755 in.o; padfn in.o -o out.o; padfn in.o --in-place; cmp in.o out.o");
    assert_eq!(scratch.ok("stat -c '%u:%g %a' in.o out.o"), "1234:5678 6755\n0:0 755\n");
}

#[test]
fn a_new_file_needs_no_temporary_folder_and_heeds_the_mask() {
    let script = "umask 027; TMPDIR=/nowhere padfn - -o out.o --report report < in.o; stat -c %a out.o report";
    assert_eq!(with_object().ok(script), "640\n640\n");
}

#[test]
fn a_descriptor_is_written_to_and_not_replaced() {
    let script = "echo first > log; { padfn in.o -o out.o --remarks /dev/stdout; echo last; } >> log; cat log";
    let log = with_object().ok(script);
    assert!(log.starts_with("first\n--- !Passed") && log.ends_with("...\nlast\n"), "{log}");
}

#[test]
fn a_report_replaces_no_code_and_no_other_file_of_the_run() {
    let scratch = with_object();
    scratch.ok("mkdir built new; cp in.o built; echo main > list");
    scratch.fails("padfn audit built --report built/in.o", "would overwrite an object");
    scratch.fails("padfn in.o -o out.o --remarks built/in.o", "would overwrite an object");
    scratch.fails("padfn in.o --out-dir new --report new/../new/in.o", "another file of this run");
    scratch.fails("padfn in.o -o out.o --only @list --report list", "another file of this run");
    scratch.fails("padfn audit in.o --skip @list --report list", "another file of this run");
    scratch.fails("padfn audit in.o --report -", "two outputs");
    let ran = scratch.says("padfn in.o -o out.o --remarks - --stats", 0, "functions changed");
    assert!(ran.stdout.starts_with("--- !Passed"), "{ran:?}");
}

#[test]
fn an_input_that_is_named_twice_is_rewritten_once() {
    let totals = |inputs| with_functions().ok(&format!("ln -s in.o link.o; padfn {inputs} --in-place --stats"));
    assert_eq!(totals("in.o ./in.o link.o"), totals("in.o"));
}

#[test]
fn a_name_that_looks_like_a_glob_is_a_name_too() {
    let scratch = Scratch::default();
    scratch.write("in.s", ".type \"-[Foo bar]\", @function\n\"-[Foo bar]\": ret\n");
    scratch.says("as in.s -o in.o; padfn in.o -o out.o; cmp in.o out.o", 1, "");
    scratch.ok("padfn in.o -o out.o --skip='-[Foo bar]'; cmp in.o out.o");
}

#[test]
fn code_that_a_pass_cannot_see_or_trust_is_reported() {
    let scratch = Scratch::default();
    let (head, fine) =
        (".type f, @function\nf: ", "\n.section .text.g, \"ax\"\n.type g, @function\ng: ret\n.size g, 1\n");
    // The first instruction is one of APX.
    for (code, reason) in
        [(".byte 0xd5, 0x10, 0x89, 0xf8; ret", "[undecodable]"), ("ret; mov %rsi, %rax; ret", "[unproved-code]")]
    {
        scratch.write("in.s", format!("{head}{code}{fine}"));
        scratch.says("as in.s -o in.o; padfn in.o -o out.o --passes harden-sls", 0, reason);
        scratch.says("padfn in.o -o out.o --passes harden-sls --strict", 1, "left f alone");
        scratch.ok("padfn in.o -o out.o --passes harden-sls --strict --skip f");
    }
    scratch.write("in.s", format!("{head}.byte 0xd5, 0x10, 0x89, 0xf8; ret{fine}"));
    scratch.says("as in.s -o in.o; padfn counters in.o", 0, "in.o: f: not all counted");
    scratch.says("padfn in.o -o out.o --passes align-branches --strict", 1, "[undecodable]");
}

#[test]
fn a_limit_on_counters_does_not_pass_for_want_of_code() {
    let scratch = with_object();
    scratch.says(&format!("gcc -flto -c {MACHINE} -o lto.o; padfn counters lto.o"), 0, "not counted");
    scratch.says("padfn counters lto.o --limit avx2=0", 2, "nothing to compare");
    scratch.says("padfn counters --diff in.o lto.o", 2, "nothing to compare");
}

#[test]
fn each_command_describes_itself_as_the_list_does() {
    let scratch = Scratch::default();
    for command in ["audit", "counters", "cfg", "opt-report", "verify", "cc", "passes", "completions", "man"] {
        let listed = scratch.ok(&format!("padfn --help | sed -n 's/^  {command}  *//p'"));
        assert_eq!(scratch.ok(&format!("padfn {command} --help | sed -n 1p")), listed);
    }
}

#[test]
fn the_output_is_the_same_for_any_number_of_threads() {
    let scratch = with_functions();
    // Enough members and functions for both to be shared out.
    let many = ".macro f; .type f\\@, @function; f\\@: mov $\\@, %eax; ret; .size f\\@, . - f\\@; .endm\n.rept 3000; f; .endr\n";
    scratch.write("many.s", many);
    scratch.ok(&format!(
        "as many.s -o many.o; gcc -O2 -g -c {MACHINE}; ar qc in.a $(yes machine.o many.o frozen.o | head -6)"
    ));
    let run = |jobs| scratch.ok(&format!("padfn -j {jobs} in.a many.o --out-dir new --stats 2>&1; cat new/* | cksum"));
    let alone = run(1);
    for jobs in [2, 7] {
        assert_eq!(run(jobs), alone);
    }
}

#[test]
fn control_characters_in_names_do_not_reach_the_terminal() {
    let scratch = with_functions();
    let text =
        scratch.ok("objcopy --redefine-sym frozen=$'a\\e[2Jb' frozen.o $'x\\n.o'; padfn x*.o -o out.o --stats 2>&1");
    assert!(text.contains("x\\n.o: left a\\u{1b}[2Jb alone") && !text.contains('\x1b'), "{text}");
}
