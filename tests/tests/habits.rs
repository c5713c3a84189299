//! What any command-line tool is expected to offer, and the aids for a pass's author.

use padfn_tests::Scratch;

const COMMANDS: &str = "audit counters cfg opt-report verify mca cc passes completions man";

fn sample() -> Scratch {
    let scratch = Scratch::default();
    scratch.ok("gcc -O2 -c \"$ROOT\"/tests/inspect/short.c -o in.o; padfn in.o -o wanted.o");
    scratch
}

#[test]
fn each_help_has_examples() {
    let scratch = Scratch::default();
    for command in COMMANDS.split(' ').chain([""]) {
        let help = scratch.ok(&format!("padfn {command} --help"));
        assert!(help.split_once("Examples:").unwrap().1.contains(&format!("padfn {command}")), "{command}");
    }
}

#[test]
fn bash_completes_commands_flags_and_values() {
    let scratch = Scratch::default();
    let complete = |words: &str| {
        scratch.ok(&format!(
            "source <(padfn completions bash); COMP_WORDS=(padfn {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _padfn padfn \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo \"${{COMPREPLY[*]}}\""
        ))
    };
    assert_eq!(complete("aud"), "audit\n");
    assert_eq!(complete("cc --li"), "--links\n");
    assert_eq!(complete("--passes align"), "align-branches align-functions\n");
}

#[test]
#[ignore = "needs groff and zsh"]
fn groff_reads_the_man_pages_and_zsh_the_completions() {
    let scratch = Scratch::default();
    scratch.ok("padfn completions zsh | zsh -n; padfn man --out-dir man1; padfn man | cmp - man1/padfn.1");
    for command in COMMANDS.split(' ') {
        let page = scratch.says(&format!("groff -man -Tascii -P-cbou man1/padfn-{command}.1"), 0, "");
        assert!(page.stdout.split_once("EXAMPLES").unwrap().1.contains(&format!("padfn {command}")), "{command}");
    }
    assert!(scratch.ok("groff -man -Tascii -P-cbou man1/padfn.1").contains("--in-place"));
}

#[test]
fn arguments_come_from_files() {
    let scratch = sample();
    scratch.write("outer", "\u{feff}in.o\r\n\r\n@inner\r\n");
    scratch.write("inner", "-o 'an out.o'");
    scratch.ok("padfn @outer; cmp 'an out.o' wanted.o; padfn audit @<(echo wanted.o)");
    scratch.says("padfn @missing -o out.o", 2, "@missing: No such file");
    scratch.says("echo @self > self; padfn @self", 2, "does one name itself?");
}

#[test]
fn a_dash_is_standard_input_or_output() {
    let scratch = sample();
    scratch.says(
        "cat in.o | padfn - -o - --stats --passes pad-short,counters | cmp - wanted.o",
        0,
        "functions changed",
    );
    scratch.ok("padfn wanted.o -o - | cmp - wanted.o; padfn in.o -o - | padfn verify in.o -; test ! -e ./-");
    scratch.says("padfn audit - < in.o", 1, "");
    assert!(scratch.ok("padfn cfg - < in.o; padfn counters - < in.o").contains("set_if"));
    let modes = "umask 027; gcc -shared in.o -o in.so; cat in.o | padfn - -o out.o; cat in.so | padfn - -o out.so
        cmp out.o wanted.o; stat -c %a out.o out.so";
    assert_eq!(scratch.ok(modes), "640\n750\n");
    scratch.says("padfn - --in-place < in.o", 2, "use -o");
    scratch.says("padfn in.o -o - --remarks -", 2, "two outputs");
}

#[test]
#[ignore = "needs script, from util-linux"]
fn a_terminal_gets_a_bar_for_a_long_run_and_no_binary() {
    let scratch = sample();
    let on_terminal = |command: &str| scratch.run(&format!("TERM=xterm script -qec '{command}' /dev/null")).stdout;
    // The input is held back until the bar is on the screen.
    scratch.write("slow", "for _ in {1..600}; do grep -qs ' of ' screen && break; sleep 0.1; done; cat in.o");
    scratch.ok("TERM=xterm script -qfec 'bash slow | padfn - -o out.o' screen >/dev/null; cmp out.o wanted.o");
    assert!(String::from_utf8_lossy(&scratch.read("screen")).contains("0 B of"));
    assert_eq!(scratch.says("(sleep 1; cat in.o) | padfn - -o out.o", 0, "").stderr, "");
    assert!(on_terminal("padfn in.o -o -").contains("standard output is a terminal"));
}

#[test]
fn passes_are_listed_printed_and_timed() {
    let scratch = sample();
    let list = scratch.ok("padfn passes");
    assert!(
        list.split_once("\nalign-functions ").unwrap().1.lines().nth(1).unwrap().contains("--function-alignment BYTES")
    );

    let run = "padfn in.o -o out.o --passes harden-sls,pad-short --threshold 2 --only zero";
    let printed = scratch.says(&format!("{run} --print-after pad-short,harden-sls"), 0, "").stderr;
    assert_eq!(
        printed.lines().map(str::trim).collect::<Vec<_>>().join("; "),
        "# in.o: zero after harden-sls; 0  xor %eax, %eax; 2  ret; +  int3; \
         # in.o: zero after pad-short; 0  xor %eax, %eax; +  nop; +  nop; 2  ret; +  int3"
    );
    scratch.says("padfn in.o -o out.o --print-after unpad", 2, "not among --passes");

    let times = scratch.says(&format!("{run} --time-passes"), 0, "").stderr;
    let steps: Vec<_> = times.lines().map(|line| line.split_once("%  ").unwrap().1).collect();
    assert_eq!(steps, ["lift", "harden-sls", "pad-short", "layout and verification", "total"]);
    assert!(times.ends_with("100.0%  total\n"));
}
