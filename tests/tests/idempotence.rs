//! A second run of the same passes changes nothing, and an audit of the output finds nothing that padfn could fix.

use padfn_tests::{MACHINE, SHAPES, Scratch};

const FLAGS: [&str; 10] = [
    "--passes pad-short",
    "--passes pad-short --threshold 12",
    "--passes pad-short --policy llvm",
    "--passes harden-sls",
    "--passes align-branches",
    "--passes align-functions",
    "--passes pad-short,harden-sls",
    "--passes harden-sls,pad-short",
    "--passes align-branches,pad-short",
    "--passes pad-short,harden-sls,align-functions,align-branches",
];

#[track_caller]
fn settles(scratch: &Scratch, file: &str, flags: &str) {
    scratch.ok(&format!("padfn {flags} {file} -o once; padfn {flags} once -o twice; cmp once twice"));
    let audit = scratch.run(&format!("padfn audit {flags} once"));
    assert!(matches!(audit.status, Some(0 | 1)), "{file} {flags}: {audit:?}");
    assert!(!audit.stdout.contains("; fixable"), "{file} {flags}:\n{}", audit.stdout);
}

/// Runs a script that makes some files, and tries all the flags on each.
fn all_settle(script: &str, files: &[&str]) {
    let scratch = Scratch::default();
    scratch.ok(script);
    for file in files {
        FLAGS.iter().for_each(|flags| settles(&scratch, file, flags));
        scratch.ok(&format!("padfn {file} -o padded"));
        assert_ne!(scratch.read(file), scratch.read("padded"), "{file}");
        settles(&scratch, "padded", "--passes unpad");
    }
}

#[test]
fn elf_objects_archives_and_programs() {
    let script = format!(
        "gcc -O2 -g -c {MACHINE} -o c.o; g++ -O2 -fcf-protection -c {SHAPES} -o cxx.o; ar rc lib.a c.o cxx.o
        gcc c.o -o program; gcc -O2 -s -shared -fPIC {MACHINE} -o stripped.so"
    );
    all_settle(&script, &["c.o", "lib.a", "program", "stripped.so"]);
}

#[test]
#[ignore = "needs 32-bit libraries, lld and mold"]
fn other_linkers_and_i386() {
    let script = format!(
        "for linker in lld mold; do clang-22 -O2 -fuse-ld=$linker {MACHINE} -o $linker; done
        gcc -m32 -O2 -c {MACHINE} -o i386.o; gcc -m32 i386.o -o i386"
    );
    all_settle(&script, &["lld", "mold", "i386.o", "i386"]);
}

#[test]
#[ignore = "needs LLVM and MinGW"]
fn coff_objects_archives_and_programs() {
    let script = format!(
        "for cpu in x86_64 i686; do clang++-22 --target=$cpu-pc-windows-msvc -O2 -g -c {SHAPES} -o $cpu.obj; done
        x86_64-w64-mingw32-gcc -c \"$ROOT\"/tests/cases/msvc_shared_return.S -o shared.obj
        llvm-lib-22 x86_64.obj shared.obj /out:both.lib; x86_64-w64-mingw32-gcc -O2 {MACHINE} -o program.exe"
    );
    all_settle(&script, &["i686.obj", "both.lib", "program.exe"]);
}

#[test]
#[ignore = "slow without optimisation"]
fn the_systems_maths_library() {
    all_settle("cp $(gcc -print-file-name=libm.so.6) $(gcc -print-libgcc-file-name) .", &["libm.so.6", "libgcc.a"]);
}

/// Its many short paths put stubs into the fill of functions that jump through a register.
#[test]
#[ignore = "slow without optimisation"]
fn the_systems_c_library_at_a_high_threshold() {
    settles(&Scratch::default(), "$(gcc -print-file-name=libc.so.6)", "--threshold 12");
}

#[test]
#[ignore = "needs lld and mold"]
fn a_padded_program_passes_a_strict_audit_whichever_linker_made_its_plt() {
    let scratch = Scratch::default();
    scratch.write("in.c", "int puts(const char *); void exit(int); int main(int n, char **v) { puts(*v); exit(n); }");
    for linker in ["bfd", "gold", "lld", "mold"] {
        for flags in ["", "-fcf-protection -Wl,-z,now"] {
            scratch.ok(&format!(
                "clang-22 -O2 {flags} -fuse-ld={linker} in.c -o in; padfn in -o out; padfn audit --strict out"
            ));
        }
    }
}

#[test]
fn each_pass_reports_its_own_alignments_that_cannot_be_met() {
    let scratch = Scratch::default();
    scratch.ok(&format!("gcc -O2 {MACHINE} -o in"));
    let unaligned = |passes| {
        let audit = scratch.run(&format!("padfn audit --move never --passes {passes} in")).stdout;
        audit.lines().filter(|line| line.contains("is not aligned to 32 bytes; not fixable")).count()
    };
    assert!(unaligned("align-functions") > 0);
    assert_eq!(unaligned("align-functions,align-branches"), unaligned("align-functions"));
}
