//! Static libraries, and the LTO objects that pass through.

use padfn_tests::{MACHINE, SHAPES, Scratch, with_object};

/// A folder with `lib.a`, whose members have a long name, a shared name, an odd size and nothing to pad.
fn with_library(ar: &str) -> Scratch {
    let scratch = with_object();
    scratch.ok(&format!(
        "mkdir other; echo 'int one(void) {{ return 1; }}' | gcc -O2 -xc -c - -o other/in.o
         echo 'int table[3] = {{1}};' | gcc -xc -c - -o data.o
         g++ -O2 -Dmain=shapes -c {SHAPES} -o a_name_that_needs_the_name_table.o
         printf odd > notes.txt
         {ar} lib.a in.o notes.txt data.o a_name_*.o other/in.o"
    ));
    scratch
}

/// The padded archive is what the archiver makes of the padded members, byte for byte.
fn equals_archive_of_padded_members(ar: &str) -> Scratch {
    let scratch = with_library(ar);
    scratch.says("padfn lib.a -o out.a", 0, "lib.a(notes.txt): passed through, nothing padded: not an object");
    scratch.ok("padfn verify lib.a out.a; padfn out.a -o again.a; cmp out.a again.a; padfn *.o other/in.o --in-place");
    scratch.ok(&format!("{ar} wanted.a in.o notes.txt data.o a_name_*.o other/in.o; cmp wanted.a out.a"));
    scratch.says("cmp lib.a out.a", 1, "");
    scratch
}

#[test]
fn order_names_and_index_are_kept() {
    let scratch = equals_archive_of_padded_members("ar qcsD");
    assert_eq!(scratch.ok("gcc out.a -o padded; ./padded"), scratch.ok("gcc lib.a -o plain; ./plain"));
}

#[test]
fn an_archive_with_no_index_gets_none() {
    equals_archive_of_padded_members("ar qcSD");
}

#[test]
fn dates_and_modes_are_kept() {
    let scratch = with_library("chmod 640 in.o; touch -d 2001-02-03 in.o; ar qcU");
    let headers = |archive| scratch.ok(&format!("ar tv {archive} | awk '{{ $3 = \"\"; print }}'"));
    scratch.ok("padfn lib.a -o out.a");
    assert!(headers("out.a").contains("rw-r-----") && headers("out.a").contains("2001"));
    assert_eq!(headers("lib.a"), headers("out.a"));
}

#[test]
#[ignore = "needs LLVM"]
fn bsd_microsoft_and_64_bit_indices() {
    equals_archive_of_padded_members("llvm-ar-22 --format=coff qcsD");
    equals_archive_of_padded_members("SYM64_THRESHOLD=1 llvm-ar-22 --format=gnu qcsD");
    for format in ["bsd", "darwin"] {
        let scratch = with_library(&format!("llvm-ar-22 --format={format} qcsD"));
        scratch.ok("padfn lib.a -o out.a; padfn verify lib.a out.a; clang-22 -fuse-ld=lld out.a -o padded; ./padded");
        let index = |archive| scratch.ok(&format!("llvm-nm-22 --print-armap -j {archive}"));
        assert_eq!(index("lib.a"), index("out.a"));
    }
}

#[test]
fn an_empty_archive_is_copied() {
    Scratch::default().ok("ar rc empty.a; padfn empty.a -o out.a; cmp empty.a out.a; padfn verify empty.a out.a");
}

#[test]
fn a_thin_archive_gets_advice() {
    with_object().says("ar rcT thin.a in.o; padfn thin.a -o out.a", 2, "thin.a: a thin archive only names its members");
}

#[test]
fn foreign_members_pass_through_unless_all_are_foreign() {
    let scratch = with_object();
    scratch.ok("cp in.o arm.o; printf '\\xb7' | dd of=arm.o bs=1 seek=18 conv=notrunc; ar rcS inner.a in.o");
    let ran = scratch.says("ar rcS lib.a arm.o in.o inner.a; padfn --strict lib.a -o out.a", 0, "lib.a(arm.o): passed");
    assert!(ran.stderr.contains("lib.a(inner.a): passed through"), "{ran:?}");
    scratch.ok("ar p out.a arm.o | cmp - arm.o; ar p out.a inner.a | cmp - inner.a; padfn verify lib.a out.a");
    scratch.says("ar rcS arm.a arm.o; padfn arm.a -o out.a", 2, "arm.a: built for another architecture");
}

#[test]
fn a_damaged_member_is_named() {
    let script = "head -c 3000 in.o > cut.o; ar rcS lib.a in.o cut.o; padfn lib.a -o out.a";
    with_object().says(script, 2, "lib.a(cut.o): damaged file");
}

fn lto_passes_through(compiler: &str, ar: &str, words: &str) {
    let scratch = with_object();
    scratch.ok(&format!(
        "echo 'int one(void) {{ return 1; }}' | {compiler} -O2 -xc -c - -o lto.o; {ar} rcs lib.a in.o lto.o"
    ));
    scratch.says("padfn lto.o -o out.o; cmp lto.o out.o; padfn verify lto.o out.o", 0, words);
    scratch.says("padfn lib.a -o out.a; padfn verify lib.a out.a", 0, "lib.a(lto.o): passed through, nothing padded");
    scratch.ok("ar p out.a lto.o | cmp - lto.o; nm -s out.a | grep -x 'one in lto.o'");
    for input in ["lto.o", "lib.a"] {
        scratch.says(&format!("padfn --strict {input} -o strict"), 1, words);
    }
    assert!(!scratch.path("strict").exists());
}

fn fat_lto_is_padded_with_a_warning(compiler: &str) {
    let scratch = Scratch::default();
    scratch.ok(&format!("{compiler} -O2 -g -flto -ffat-lto-objects -c {MACHINE} -o in.o"));
    scratch.says("padfn --strict in.o -o out.o; padfn verify in.o out.o", 0, "in.o: warning: fat LTO object");
    scratch.says("cmp in.o out.o", 1, "");
    let printed = |link| scratch.ok(&format!("{compiler} {link} -o program; ./program"));
    assert_eq!([printed("-fno-lto out.o"), printed("-flto out.o")], [printed("in.o"), printed("in.o")]);
}

#[test]
fn lto_objects_of_gcc() {
    lto_passes_through("gcc -flto", "gcc-ar", "a GCC LTO object (-flto)");
    fat_lto_is_padded_with_a_warning("gcc");
}

#[test]
#[ignore = "needs LLVM"]
fn lto_objects_of_clang() {
    for compiler in ["clang-22 -flto", "clang-22 -flto=thin"] {
        lto_passes_through(compiler, "llvm-ar-22", "LLVM bitcode (-flto)");
    }
    fat_lto_is_padded_with_a_warning("clang-22 -fuse-ld=lld");
}
