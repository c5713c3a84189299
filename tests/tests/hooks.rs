//! `hook-entry`, judged by running its output: each call is counted once, and the hook disturbs nothing.

use std::fmt::Write;

use padfn_tests::platforms::{HOOKS, Platform};
use padfn_tests::{MACHINE, SHAPES, Scratch};

const HOOK: &str = "--passes hook-entry --hook on_entry";
const MINGW: &str = "x86_64-w64-mingw32";

/// A scratch folder with `counted.o`, `state.o` and `hook.o`.
fn compiled(compiler: &str) -> Scratch {
    let (scratch, vectors) = (Scratch::default(), if is_x86_feature_detected!("avx512f") { "-DAVX512" } else { "" });
    scratch.ok(&format!("{compiler} {vectors} -c {HOOKS}/{{counted.c,state.S,hook.c}}"));
    scratch
}

/// Hooks the objects, and runs them. A second run hooks nothing more, and the other passes can still edit all of the code.
fn counts_in_objects(platform: Platform) {
    let scratch = compiled(platform.compiler);
    scratch.ok(&format!("padfn {HOOK} --strict counted.o state.o --out-dir once"));
    scratch.ok(&platform.link_and_run("once/*.o hook.o"));
    scratch.ok(&format!(
        "padfn {HOOK} --strict once/*.o --out-dir twice; diff -r once twice; padfn audit {HOOK} once/*.o"
    ));
    let later = "--passes pad-short,harden-sls,align-functions --threshold 20";
    scratch.ok(&format!("padfn {later} --strict once/*.o --out-dir later; ! cmp -s once/counted.o later/counted.o"));
    scratch.ok(&format!("padfn --passes align-branches later/*.o --in-place; padfn {HOOK} later/*.o --in-place"));
    scratch.ok(&platform.link_and_run("later/*.o hook.o"));
}

#[test]
fn elf_objects() {
    for compiler in [
        "gcc -O2 -g",
        "gcc -O0 -fcf-protection -fno-pie -no-pie",
        "gcc -Os -fPIC -ffunction-sections -Wl,--gc-sections",
    ] {
        counts_in_objects(Platform::elf(compiler));
    }
}

#[test]
fn the_program_fails_without_hooks() {
    let ran = compiled(Platform::X86_64.compiler).run(&Platform::X86_64.link_and_run("counted.o state.o hook.o"));
    assert!(ran.status > Some(1) && ran.stderr.is_empty(), "{ran:?}");
}

#[test]
#[ignore = "needs 32-bit libraries"]
fn i386_objects() {
    for platform in [Platform::I386, Platform::elf("gcc -O2 -m32 -fcf-protection -fno-pie -no-pie")] {
        counts_in_objects(platform);
    }
    let scratch = compiled("gcc -O2 -m32 -fPIC");
    scratch.ok(&format!("padfn {HOOK} --strict counted.o state.o --in-place; gcc -m32 -shared hook.o -o libhook.so"));
    scratch.ok(&Platform::I386.link_and_run("counted.o state.o ./libhook.so"));
}

#[test]
#[ignore = "needs MinGW and Wine"]
fn coff_objects() {
    [Platform::WIN64, Platform::WIN32].into_iter().for_each(counts_in_objects);
    let scratch = compiled(&format!("{MINGW}-gcc -O2 -g -Wa,-mbig-obj -ffunction-sections"));
    scratch.ok(&format!(
        "clang-22 --target=x86_64-pc-windows-msvc -O2 -g -ffunction-sections -w -c {HOOKS}/counted.c -o msvc.o"
    ));
    scratch.ok(&format!("padfn {HOOK} --strict counted.o msvc.o state.o --in-place"));
    scratch.ok(&Platform::WIN64.link_and_run("counted.o state.o hook.o -Wl,--gc-sections"));
    scratch.ok("lld-link-22 /entry:run /subsystem:console /opt:ref /alternatename:_fltused=run msvc.o state.o hook.o; wine msvc.exe");
}

#[test]
#[ignore = "needs LLVM and mold"]
fn tables_of_symbols_follow_the_new_ones() {
    counts_in_objects(Platform::elf("clang-22 -w -O2 -g -Wa,--crel,--allow-experimental-crel -fuse-ld=lld"));
    counts_in_objects(Platform::elf("clang-22 -w -O2 -ffunction-sections -fuse-ld=mold -Wl,--icf=safe,--gc-sections"));
    let scratch = Scratch::default();
    scratch.write(
        "in.c",
        "int one(void), two(void); void *both[] = {one, two}; int three(void) { return one(); }
        __asm__(\".cg_profile three, one, 5\");",
    );
    scratch.ok(&format!("clang-22 -O2 -c in.c; padfn {HOOK} --strict in.o -o out.o"));
    let tables = |file| {
        scratch.ok(&format!("llvm-readobj-22 --addrsig --cg-profile {file} | grep -E 'Sym:|From:|To:' | cut -d'(' -f1"))
    };
    assert_eq!(tables("in.o").lines().count(), 4);
    assert_eq!(tables("in.o"), tables("out.o"));
}

#[test]
fn an_archive_that_holds_the_hook() {
    let scratch = compiled(Platform::X86_64.compiler);
    scratch.ok("ar rc lib.a counted.o state.o hook.o");
    let stats = scratch.ok(&format!("padfn {HOOK} lib.a --in-place --stats"));
    assert!(stats.contains("called-by-hook") && stats.contains("slot_of"), "{stats}");
    scratch.ok(&Platform::X86_64.link_and_run("lib.a"));
}

/// The new sections cross the limit of a 16-bit index, or lie wholly beyond it.
#[test]
fn many_sections() {
    let scratch = compiled("gcc -O2");
    scratch.ok(&format!("gcc -O2 -S {HOOKS}/counted.c; padfn {HOOK} state.o --in-place"));
    let own: usize =
        scratch.ok("readelf -h counted.o | awk '/Number of section/ { print $NF }'").trim().parse().unwrap();
    for total in [0xff00 - 1, 0xff00 + 10] {
        let mut source = String::from_utf8(scratch.read("counted.s")).unwrap();
        (own..total).for_each(|nth| writeln!(source, ".section .rodata.{nth}, \"a\"").unwrap());
        scratch.write("many.s", source);
        scratch.ok(&format!("gcc -c many.s; padfn {HOOK} --strict many.o --in-place"));
        scratch.ok(&Platform::X86_64.link_and_run("many.o state.o hook.o -fuse-ld=gold"));
    }
}

/// A scratch folder with `libhook.so`, and with objects that look it up when they run.
fn with_library() -> Scratch {
    let scratch = compiled("gcc -O2 -g -fPIC -fcf-protection -DLOOKUP");
    scratch.ok(&format!("gcc -shared hook.o -o libhook.so; gcc -O2 -c {HOOKS}/main.c"));
    scratch
}

/// Hooks `in`, and runs it by `run`. It has to survive packaging and more runs of padfn.
fn counts_in_linked_file(scratch: &Scratch, flags: &str, run: &str) {
    println!("{flags}");
    scratch.ok(&format!(
        "padfn {HOOK} {flags} in -o once; cp once out; {run}
        padfn {HOOK} {flags} once -o twice; cmp once twice
        strip out; {run}
        padfn {HOOK} {flags} out --in-place; {run}
        padfn once -o out --threshold 20; {run}"
    ));
}

/// The functions that have been hooked can move again, and are not hooked again after that.
fn counts_when_shuffled(scratch: &Scratch, flags: &str, run: &str) {
    let stats = scratch
        .ok(&format!("padfn once -o out --passes shuffle --stats; {run}; padfn {HOOK} {flags} out --in-place; {run}"));
    assert!(!stats.contains("recursive") && !stats.contains("variadic"), "{stats}");
}

#[test]
fn programs_and_libraries_import_the_hook() {
    let scratch = with_library();
    for flags in ["-pie", "-no-pie -s", "-fuse-ld=gold -Wl,--hash-style=sysv,-z,now"] {
        scratch.ok(&format!("gcc {flags} main.o counted.o state.o -o in"));
        counts_in_linked_file(&scratch, "--hook-library libhook.so", "./out");
        counts_when_shuffled(&scratch, "--hook-library libhook.so", "./out");
    }
    scratch.ok("gcc -shared counted.o state.o -o out; gcc main.o ./out -o user; cp out in");
    counts_in_linked_file(&scratch, "--hook-library ./libhook.so", "./user");
    counts_when_shuffled(&scratch, "--hook-library ./libhook.so", "./user");
    // The path does not depend on the folder in which the program starts, and a bare name is left to the loader.
    scratch.ok("gcc main.o counted.o state.o -o in; mkdir elsewhere; cd elsewhere");
    scratch.ok(&format!("padfn {HOOK} --hook-library ./libhook.so in -o out; cd elsewhere; ../out"));
    scratch.ok(&format!("cd elsewhere; padfn {HOOK} --hook-library libhook.so ../in -o out; LD_LIBRARY_PATH=.. ./out"));
}

#[test]
#[ignore = "needs lld, mold, patchelf and elfutils"]
fn other_linkers_and_packaging() {
    let scratch = with_library();
    for linker in ["bfd", "lld", "mold"] {
        scratch.ok(&format!("clang-22 -fuse-ld={linker} main.o counted.o state.o -o in"));
        counts_in_linked_file(&scratch, "--hook-library libhook.so", "./out");
        scratch.ok("cp once out; patchelf --set-rpath /a/long/path/that/needs/room out; patchelf --add-needed libm.so.6 out; ./out
            llvm-strip-22 once -o out; ./out; eu-strip once -o out; ./out; objcopy once out; ./out
            readelf -aW once 2>&1 >/dev/null | (! grep .)");
    }
}

#[test]
#[ignore = "needs lld"]
fn dynamic_entries_that_the_program_reads_stay_where_they_are() {
    let scratch = with_library();
    scratch.write(
        "in.c",
        "#include <link.h>
        int main(void) { ElfW(Dyn) *entry = _DYNAMIC; while (entry->d_tag != DT_DEBUG) entry++; return !entry->d_un.d_ptr; }",
    );
    let padfn = format!("padfn {HOOK} --hook-library libhook.so in -o out.o");
    for flags in ["-pie", "-fno-pie -no-pie"] {
        scratch.ok(&format!("clang-22 -O2 {flags} -fuse-ld=lld in.c -o in"));
        scratch.fails(&padfn, "it may read them as `_DYNAMIC`");
        scratch.ok(&format!("clang-22 -O2 {flags} -fuse-ld=bfd in.c -o in; {padfn}; ./out.o"));
        scratch.ok(&format!("clang-22 -O2 {flags} -fuse-ld=lld in.c $PWD/libhook.so -o in; {padfn}; ./out.o"));
    }
}

#[test]
fn a_program_that_defines_the_hook() {
    let scratch = compiled("gcc -O2");
    scratch.ok(&format!("gcc {HOOKS}/main.c counted.o state.o hook.o -o in; padfn {HOOK} in -o out; ./out"));
    scratch.ok(&format!("padfn {HOOK} out -o again; cmp out again; strip out; ./out"));
    scratch.ok(&format!("gcc -static {HOOKS}/main.c counted.o state.o hook.o -o in; padfn {HOOK} in -o out; ./out"));
}

/// A hook ahead of it, or a jump to its copy, does not hide that a function hands its return address back.
#[test]
fn a_function_that_learns_its_address_from_a_hooked_one_stays() {
    let scratch = with_library();
    scratch.write(
        "in.c",
        "__attribute__((noipa)) char *here(void) { return __builtin_return_address(0); }
        int main(void) { return (unsigned long)(here() - (char *)main) > 100; }",
    );
    let padfn = format!("padfn {HOOK} --hook-library libhook.so");
    scratch.ok(&format!("gcc -O2 in.c -o in; {padfn} in -o once; {padfn} once -o twice; cmp once twice"));
    scratch.ok("padfn --passes shuffle once -o out; ./out");
}

#[test]
fn a_hook_that_cannot_be_reached_is_an_error() {
    let scratch = with_library();
    scratch.write(
        "chosen.c",
        "static void hook(void) {} static void *choose(void) { return hook; }
        void on_entry(void) __attribute__((ifunc(\"choose\"))); int main(void) { on_entry(); }",
    );
    scratch.write("one.c", "__attribute__((used)) static void on_entry(void) {}");
    scratch.ok(&format!(
        "gcc {MACHINE} -o in; gcc -static -nostdlib -e run state.o -o static 2>/dev/null; gcc -c chosen.c; gcc chosen.o -o chosen
        gcc {MACHINE} one.c one.c -o two"
    ));
    for (arguments, words) in [
        ("in", "neither defines nor imports `on_entry`"),
        ("in --hook-library ./missing.so", "missing.so"),
        ("in --hook-library ./state.o", "it is no shared library"),
        ("in --hook-library $(gcc -print-file-name=libm.so.6)", "it does not define on_entry"),
        ("static --hook-library libhook.so", "as no loader binds it"),
        ("chosen.o", "IFUNC"),
        ("chosen", "IFUNC"),
        ("two", "several symbols named `on_entry`"),
    ] {
        scratch.fails(&format!("padfn {HOOK} {arguments} -o out.o"), words);
    }
    scratch.fails("padfn --passes hook-entry in -o out.o", "hook-entry needs --hook SYMBOL");
    scratch.fails("padfn --hook on_entry in -o out.o", "needs --passes hook-entry");
    scratch.says(&format!("padfn {HOOK} --hook-library libhook.so --move never --strict in -o out"), 1, "needs-moving");
}

#[test]
#[ignore = "needs 32-bit libraries and MinGW"]
fn linked_files_whose_code_cannot_move_are_left_alone() {
    let scratch = Scratch::default();
    for compiler in ["gcc -m32".into(), format!("{MINGW}-gcc")] {
        let stats = scratch
            .ok(&format!("{compiler} -O2 {MACHINE} -o in.exe; padfn {HOOK} in.exe -o out --stats; cmp in.exe out"));
        assert!(stats.contains("needs-moving"), "{stats}");
    }
}

/// The functions of `shapes.cc` throw and catch, and its templates are in COMDAT groups, which the second copy brings again.
fn catches(compiler: &str, run: &str) {
    let scratch = Scratch::default();
    scratch.ok(&format!(
        "{compiler} -xc -fPIC -c {HOOKS}/hook.c; {compiler} -c {SHAPES} -o in.o; {compiler} in.o -o in.exe"
    ));
    scratch.ok(&format!("padfn {HOOK} --strict in.o -o out.o; {compiler} out.o hook.o -o out.exe"));
    let wanted = scratch.ok(&format!("{run}in.exe"));
    assert_eq!(scratch.ok(&format!("{run}out.exe")), wanted);
    for order in ["out.o in.o", "in.o out.o", "out.o out.o"] {
        let link = format!("{compiler} -Wl,--allow-multiple-definition,--gc-sections {order} hook.o -o out.exe");
        assert_eq!(scratch.ok(&format!("{link}; {run}out.exe")), wanted, "{order}");
    }
}

#[test]
fn exceptions_pass_through_hooked_frames() {
    ["g++ -O2", "g++ -O0 -g"].into_iter().for_each(|compiler| catches(compiler, "./"));
    let scratch = with_library();
    scratch.ok(&format!(
        "g++ -O2 {SHAPES} -o in; padfn {HOOK} --hook-library libhook.so in -o out; diff <(./in) <(./out)"
    ));
}

#[test]
#[ignore = "needs 32-bit libraries, MinGW and Wine"]
fn exceptions_pass_through_hooked_frames_elsewhere() {
    catches("g++ -O2 -m32", "./");
    catches(&format!("{MINGW}-g++ -O2 -static"), "wine ");
}

/// The steps that `step.c` takes, once the object or the program is hooked.
fn steps_through_call_outs(compiler: &str, in_linked_file: bool) {
    let (scratch, only) = (Scratch::default(), "--only leaf --only framed --only pushes --strict");
    let steps = |script: &str| -> u32 { scratch.ok(script).trim().parse().unwrap() };
    let plain = steps(&format!("{compiler} -c {HOOKS}/step.c; {compiler} step.o -o in; ./in"));
    let hooked = steps(&match in_linked_file {
        true => format!("padfn {HOOK} {only} in -o out; ./out"),
        false => format!("padfn {HOOK} {only} step.o -o out.o; {compiler} out.o -o out; ./out"),
    });
    assert!(hooked > plain + 5 * 40, "{plain} and {hooked} steps");
}

#[test]
fn a_call_out_unwinds_at_each_instruction() {
    [false, true].into_iter().for_each(|in_linked_file| steps_through_call_outs("gcc -O2", in_linked_file));
}

#[test]
#[ignore = "needs 32-bit libraries, MinGW and Wine"]
fn a_call_out_unwinds_at_each_instruction_elsewhere() {
    steps_through_call_outs("gcc -O2 -m32 -fno-pie -no-pie", false);
    let scratch = Scratch::default();
    scratch.ok(&format!(
        "{MINGW}-gcc -c \"$ROOT\"/tests/windows/frames.S -o in.obj
        {MINGW}-gcc -O2 -DCALLS='\"hooked.h\"' -c \"$ROOT\"/tests/windows/step.c"
    ));
    let steps = |flags: &str| -> u32 {
        let script =
            format!("padfn {flags} --strict in.obj -o out.obj; {MINGW}-gcc step.o out.obj -o step.exe; wine step.exe");
        scratch.ok(&script).trim().parse().unwrap()
    };
    let plain = steps("--threshold 0");
    assert!(steps(HOOK) > plain + 7 * 40);
}
