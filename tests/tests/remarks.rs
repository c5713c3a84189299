//! `--remarks`.

#[path = "../inspect/samples.rs"]
mod samples;

use samples::{hostile, samples};

const REFUSED: &str = "echo '.type f, @function; f: ret; .type g, @function; g: .byte 0x06' | as -o odd.o";

#[test]
fn each_kind_of_remark_is_written_with_its_line() {
    let scratch = samples();
    scratch.ok(&format!("{REFUSED}; padfn short.o odd.o --out-dir out --passes pad-short,counters --remarks all.yaml"));
    let text = scratch.ok("tr -s ' ' < all.yaml | sed 's/Column: [0-9]*/Column: N/'");
    let first = "\
--- !Passed
Pass: pad-short
Name: ShortReturn
DebugLoc: { File: short.c, Line: 1, Column: N }
Function: zero
Args:
 - String: 'returns after '
 - Cycles: '1'
 - String: ' of 4 cycles, and takes '
 - NOPs: '6'
 - String: ' NOPs'
...
";
    assert!(text.starts_with(first), "{text}");
    assert_eq!(["!Passed", "!Missed", "!Analysis"].map(|tag| text.matches(tag).count()), [2, 1, 5]);
    assert!(text.contains("- Reason: undecodable\n"), "{text}");
}

#[test]
fn remarks_never_take_the_place_of_a_binary() {
    let scratch = samples();
    scratch.ok("cp short.o copy.o");
    scratch.says("padfn short.o -o out.o --remarks ./short.o", 2, "would overwrite");
    scratch.says("padfn short.o -o out.o --remarks out.o", 2, "would overwrite");
    scratch.says("padfn short.o -o out.o --remarks absent/all.yaml", 2, "absent/all.yaml");
    scratch.ok("cmp short.o copy.o && test ! -e out.o");
}

#[test]
#[ignore = "needs LLVM 22"]
fn llvm_reads_the_remarks() {
    let scratch = hostile();
    scratch.ok(&format!(
        "{REFUSED}; padfn short.o odd.o hostile.o --out-dir out --passes counters,pad-short --remarks all.yaml"
    ));
    let counts = scratch.ok("llvm-remarkutil-22 count --parser=yaml --group-by=total --remark-type=passed all.yaml");
    assert_eq!(counts, "Total,Count\nTotal,9\n");
    let sums =
        scratch.ok("llvm-remarkutil-22 count --parser=yaml --count-by=arg --args=NOPs --group-by=source all.yaml");
    assert_eq!(sums, "Source,NOPs\nshort.c,10\n");
    scratch.ok("llvm-remarkutil-22 yaml2bitstream all.yaml -o all.bitstream");
    // LLVM keeps a doubled quote doubled.
    assert_eq!(
        scratch.ok("padfn opt-report all.bitstream").replace("''", "'"),
        scratch.ok("padfn opt-report all.yaml")
    );
}
