//! Moved code unwinds as the old code did, and debuggers, profilers and tracers know it. Each test shuffles a program and runs it.

use object::{Object as _, ObjectSection, ObjectSymbol};
use padfn_tests::{Scratch, assert_same_lines};

const SOURCES: &str = "$ROOT/tests/unwinding";
const KINDS: [&str; 5] = ["-pie", "-no-pie", "-static", "-static-pie", "-shared"];
const SHUFFLE: &str = "padfn --passes shuffle";
/// Those of unwinds.cc that take part in unwinding.
const UNWOUND: [&str; 8] =
    ["fail", "filter", "specified", "catches", "promises", "pushes_arguments", "waits", "traces"];

/// Compiles unwinds.cc for a kind of file, links it as `in`, and makes `app`, which is `file` or loads it.
fn build(scratch: &Scratch, compiler: &str, linker: &str, kind: &str) {
    // Code that is not position-independent has absolute pointers in its type tables.
    let model = if matches!(kind, "-no-pie" | "-static") { "-fno-pic" } else { "-fPIC" };
    let link = match kind {
        "-shared" => format!("g++ {linker} -shared unwinds{model}.o -o file; g++ main{model}.o ./file -o app"),
        _ => format!("g++ {linker} {kind} unwinds{model}.o main{model}.o -o file; ln -s file app"),
    };
    scratch.ok(&format!(
        "for name in main unwinds; do
            test -e $name{model}.o || {compiler} -std=c++14 -w -fno-jump-tables {model} -c {SOURCES}/$name.cc -o $name{model}.o
        done
        rm -f app; {link}; cp file in"
    ));
}

/// What `app` prints with `in` as it is.
fn expected(scratch: &Scratch) -> String {
    let printed = scratch.says("cp in file; ./app", 0, "in place").stdout;
    for words in ["caught -1", "ended with 7", "grew by 0", "cancelled\nleft thread\njoined 1", "lost at 0"] {
        assert!(printed.contains(words), "{words}: {printed}");
    }
    printed
}

#[track_caller]
fn assert_runs_moved(scratch: &Scratch, wanted: &str, context: &str) {
    let ran = scratch.run("./app");
    assert_eq!((ran.status, &*ran.stderr), (Some(0), "moved\n"), "{context}");
    assert_same_lines(wanted, &ran.stdout, context);
}

#[track_caller]
fn assert_named_in_copies(scratch: &Scratch, file: &str, names: &[&str]) {
    let bytes = scratch.read(file);
    let file = object::File::parse(&*bytes).unwrap();
    for name in names {
        let symbol = file.symbol_by_name(name).expect(name);
        let section = file.section_by_index(symbol.section_index().unwrap()).unwrap();
        assert_eq!(section.name(), Ok(".padfn.text"), "{name}");
        assert!(section.data_range(symbol.address(), symbol.size()).unwrap().is_some_and(|code| !code.is_empty()));
    }
}

fn unwinds_in_every_kind_of_file(compiler: &str, linker: &str, kinds: &[&str]) {
    let scratch = Scratch::default();
    scratch.ok("if lld=$(command -v ld.lld-22); then ln -s $lld ld.lld; fi");
    for (seed, kind) in kinds.iter().enumerate() {
        build(&scratch, compiler, &format!("-B. -fuse-ld={linker}"), kind);
        let wanted = expected(&scratch);
        scratch.ok(&format!("{SHUFFLE} --seed {seed} in -o file"));
        assert_runs_moved(&scratch, &wanted, kind);
        assert_named_in_copies(&scratch, "file", &UNWOUND);
        scratch.ok("strip file");
        assert_runs_moved(&scratch, &wanted, kind);
    }
}

#[test]
fn exceptions_cancellation_backtraces_and_steps_with_bfd() {
    unwinds_in_every_kind_of_file("g++ -O2", "bfd", &KINDS);
}

#[test]
fn exceptions_cancellation_backtraces_and_steps_with_gold() {
    // gold makes no static PIE.
    unwinds_in_every_kind_of_file("g++ -Os", "gold", &["-pie", "-no-pie", "-static", "-shared"]);
}

#[test]
#[ignore = "needs LLVM"]
fn exceptions_cancellation_backtraces_and_steps_with_lld() {
    unwinds_in_every_kind_of_file("clang++-22 -O2", "lld", &KINDS);
}

#[test]
#[ignore = "needs mold"]
fn exceptions_cancellation_backtraces_and_steps_with_mold() {
    unwinds_in_every_kind_of_file("g++ -O3 -fcf-protection", "mold", &KINDS);
}

#[test]
fn a_stripped_program_unwinds_in_many_orders_and_when_it_is_shuffled_again() {
    let scratch = Scratch::default();
    build(&scratch, "g++ -O2", "", "-pie");
    let wanted = expected(&scratch);
    for seed in padfn_tests::seeds(8) {
        for script in [
            format!("strip in -o bare; {SHUFFLE} --seed {seed} bare -o file"),
            format!("{SHUFFLE} --seed {seed} in -o once; {SHUFFLE} once -o file"),
        ] {
            scratch.ok(&script);
            assert_runs_moved(&scratch, &wanted, &script);
        }
        // The exception tables of the first run were read and copied again.
        scratch.ok("readelf -SW file | grep .padfn.except_table.2");
    }
}

#[test]
#[ignore = "needs LLVM"]
fn landing_pads_in_another_section_than_their_calls_are_reached() {
    let scratch = Scratch::default();
    for kind in ["-pie", "-no-pie"] {
        build(&scratch, "clang++-22 -O2 -fbasic-block-sections=all", "", kind);
        let wanted = expected(&scratch);
        let said = scratch.says(&format!("strip in -o bare; {SHUFFLE} bare -o file"), 0, "").stderr;
        assert!(!said.contains("unwind-info"), "{said}");
        assert_runs_moved(&scratch, &wanted, kind);
        // The landing pads move without their calls, and then the calls without their landing pads.
        for choice in ["--only '*.eh'", "--skip '*.eh'"] {
            assert_eq!(scratch.ok(&format!("{SHUFFLE} {choice} in -o file; ./app")), wanted, "{kind} {choice}");
        }
    }
}

#[test]
fn rust_panics_run_their_destructors_and_are_caught() {
    let scratch = Scratch::default();
    let wanted = scratch.ok(&format!("rustc -O -Cstrip=debuginfo {SOURCES}/panics.rs -o in; ./in"));
    assert!(wanted.starts_with("4 frames\npanicked\nleft 0\nleft 1\nleft 2\nleft 3\nSome(7)"), "{wanted}");
    assert_eq!(scratch.ok(&format!("{SHUFFLE} in -o out; ./out")), wanted);
    scratch.ok("nm out | grep 'padfn.old.*descend'");
}

fn shuffled_tools(flags: &str) -> Scratch {
    let scratch = Scratch::default();
    scratch.ok(&format!("gcc -O2 {flags} {SOURCES}/tools.c -o in; {SHUFFLE} in -o out; ./out"));
    scratch
}

#[test]
fn names_go_to_the_copies_and_dynamic_symbols_stay() {
    for flags in ["-rdynamic", "-rdynamic -s"] {
        let scratch = shuffled_tools(flags);
        assert_named_in_copies(&scratch, "out", &["spin", "middle", "outer", "main"]);
        assert_eq!(scratch.ok("nm -DS in"), scratch.ok("nm -DS out"));
        let address = |script: &str| scratch.ok(&format!("{script} | cut -d' ' -f1,2"));
        assert_eq!(address("nm -DS in | grep ' spin$'"), address("nm -S out | grep ' padfn.old.spin$'"));
        assert_eq!(address("nm -DS in | grep ' sink$'"), address("nm -S out | grep ' sink$'"));
        assert_eq!(scratch.run("readelf -aW out").stderr, "");
    }
}

#[test]
fn the_output_no_longer_claims_the_inputs_debug_file_or_relocations() {
    let scratch = Scratch::default();
    scratch.ok(&format!(
        "gcc -O2 -g -Wl,--emit-relocs {SOURCES}/tools.c -o in; objcopy --only-keep-debug in in.debug
        objcopy --strip-debug --add-gnu-debuglink=in.debug in; readelf -SW in | grep .rela.text"
    ));
    let said = scratch.says(&format!("{SHUFFLE} --seed 1 in -o one"), 0, "separate").stderr;
    assert_eq!(said.matches("separate").count(), 1);
    scratch.ok(&format!("{SHUFFLE} --seed 1 -j1 in -o same; cmp one same; {SHUFFLE} --seed 2 in -o other; ./one"));
    let sections = scratch.ok("readelf -SW one");
    assert!(sections.contains(".rela.dyn") && !sections.contains(".rela.text") && !sections.contains("debuglink"));
    let ids = ["in", "one", "other"].map(|file| scratch.ok(&format!("readelf -n {file} | grep 'Build ID'")));
    assert!(ids[0] != ids[1] && ids[1] != ids[2] && ids[0].len() == ids[1].len(), "{ids:?}");
}

/// The functions in the backtraces that gdb prints, but for the C library's.
fn callers(scratch: &Scratch, commands: &str, file: &str) -> Vec<String> {
    let printed = scratch.ok(&format!("gdb -q -batch {commands} ./{file} 2> said"));
    let frames = printed.lines().filter(|line| line.starts_with('#'));
    let name = |frame: &str| Some(frame.split(" (").next()?.rsplit(' ').next()?.split(".cold").next()?.to_owned());
    // gdb ends a backtrace only in the first part of `main`.
    frames.filter_map(name).filter(|name| !name.starts_with('_') && name != "??").collect()
}

#[test]
#[ignore = "needs gdb"]
fn gdb_stops_at_names_and_probes_and_finds_the_callers() {
    let debug_frame = "-g -fno-asynchronous-unwind-tables";
    for flags in
        ["-pie", "-no-pie", "-static", "-static-pie", "-rdynamic -s", debug_frame, &format!("{debug_frame} -gz")]
    {
        let scratch = shuffled_tools(flags);
        let stops = "-ex 'break -probe-stap app:here' -ex 'break spin' -ex run -ex bt -ex continue -ex bt";
        assert_eq!(
            callers(&scratch, stops, "out").join(" "),
            "probed middle outer main spin middle outer main",
            "{flags}"
        );
        let argument =
            scratch.ok("gdb -q -batch -ex 'break -probe-stap app:here' -ex run -ex 'print $_probe_arg0' out");
        assert!(argument.ends_with("= 41\n"), "{argument}");
    }
}

#[test]
#[ignore = "needs gdb"]
fn gdb_learns_of_libraries_from_a_shuffled_loader() {
    let scratch = Scratch::default();
    let printed = scratch.ok(&format!(
        "{SHUFFLE} /lib64/ld-linux-x86-64.so.2 -o ld.so; strip ld.so
        gcc -O2 {SOURCES}/tools.c -Wl,-dynamic-linker=$PWD/ld.so -o app
        gdb -q -batch -ex 'set breakpoint pending on' -ex 'break exit' -ex run app"
    ));
    assert!(printed.contains("Breakpoint 1, "), "{printed}");
}

#[test]
#[ignore = "needs perf"]
fn perf_names_moved_code_and_its_callers() {
    let scratch = shuffled_tools("");
    let stacks = scratch
        .ok("perf record -q -N -e cpu-clock:u -F 500 --call-graph dwarf,1024 -o samples ./out 100000000
        perf script -i samples -F ip,sym");
    let in_loop: Vec<_> = stacks.split("\n\n").filter(|stack| stack.contains(" spin")).collect();
    assert!(in_loop.len() * 2 > stacks.split("\n\n").count(), "{stacks}");
    for stack in in_loop {
        assert!([" middle", " outer", " main"].iter().all(|caller| stack.contains(caller)), "{stack}");
    }
}

#[test]
#[ignore = "needs LLVM, elfutils, patchelf and dwz"]
fn shuffled_files_survive_the_packaging_tools() {
    let tools = [
        "strip file",
        "strip --strip-debug file",
        "llvm-strip-22 file",
        "eu-strip file",
        "objcopy file",
        "objcopy --only-keep-debug file debug; objcopy --strip-all --add-gnu-debuglink=debug file",
        "dwz file",
        "patchelf --set-rpath /opt/app/lib file",
    ];
    let scratch = Scratch::default();
    for (kind, flags) in [("-pie", "-Wl,-q"), ("-no-pie", ""), ("-shared", ""), ("-shared", "-s")] {
        build(&scratch, "g++ -O2 -g", flags, kind);
        let wanted = expected(&scratch);
        scratch.ok(&format!("{SHUFFLE} in -o shuffled"));
        for tool in tools {
            let [before, after] = ["in", "shuffled"].map(|file| scratch.run(&format!("cp {file} file; {tool}")));
            assert_eq!((before.status, before.stderr), (after.status, after.stderr), "{kind} {flags}: {tool}");
            assert_runs_moved(&scratch, &wanted, &format!("{kind} {flags}: {tool}"));
        }
    }
}
