//! The DWARF of a linked file follows its code to the copies. gdb, LLVM and binutils are the judges.

use padfn_format::move_map::{MoveMap, Part, RunKind};
use padfn_tests::{MACHINE, SHAPES, Scratch, assert_same_lines, seeds};

/// Builds `in` by a script, in which `$C` and `$CXX` name the sample programs.
fn built(script: &str) -> Scratch {
    let scratch = Scratch::default();
    scratch.ok(&format!("C={MACHINE}; CXX={SHAPES}; {script}"));
    scratch
}

fn last_map(scratch: &Scratch, file: &str) -> MoveMap {
    MoveMap::all(&padfn::Object::read(&scratch.read(file)).unwrap()).unwrap().pop().expect("code has moved")
}

/// The inline stack at each address, with lines and columns.
fn sources(scratch: &Scratch, file: &str, addresses: impl Iterator<Item = u64>) -> Vec<String> {
    scratch.write("addresses", addresses.map(|address| format!("{address:#x}\n")).collect::<String>());
    // LLVM no longer reads sections that are compressed in GNU's way.
    let stacks = scratch.ok(&format!(
        "if grep -qF .zdebug_info {file}; then objcopy --decompress-debug-sections {file} read; else cp {file} read; fi
         llvm-symbolizer-22 --obj=read --functions=short < addresses"
    ));
    stacks.trim().split("\n\n").map(|stack| stack.replace('\n', " ")).collect()
}

fn has_no_line(source: &str) -> bool {
    source.ends_with("??:0:0")
}

/// Each byte of a copy has the source of the instruction that it stands for, and superseded code has none.
#[track_caller]
fn assert_sources_follow(scratch: &Scratch, input: &str, output: &str, context: &str) {
    let map = last_map(scratch, output);
    let mut pairs = Vec::new();
    for fragment in &map.fragments {
        for (start, run) in fragment.parts.iter().flat_map(Part::placed_runs) {
            let old = (fragment.old.start + u64::from(run.old)).min(fragment.old.end - 1);
            let step = u64::from(run.kind == RunKind::Copied);
            pairs.extend((0..run.new_size.into()).map(|offset: u64| (old + step * offset, start + offset)));
        }
    }
    let wanted = sources(scratch, input, pairs.iter().map(|pair| pair.0));
    let found = sources(scratch, output, pairs.iter().map(|pair| pair.1));
    assert!(wanted.iter().filter(|source| !has_no_line(source)).count() > 50, "{context}");
    for ((wanted, found), pair) in wanted.iter().zip(&found).zip(&pairs) {
        assert!(
            wanted == found || has_no_line(wanted) && has_no_line(found),
            "{context}: {pair:x?}: {wanted}, {found}"
        );
    }
    let superseded = map.fragments.iter().filter(|fragment| fragment.is_superseded);
    for source in sources(scratch, output, superseded.flat_map(|fragment| fragment.old.clone())) {
        assert!(has_no_line(&source), "{context}: old code has {source}");
    }
}

/// The kinds of fault that a reader finds in a file.
fn complaints(scratch: &Scratch, reader: &str, file: &str) -> String {
    let ran = scratch.run(&format!("{reader} {file}"));
    assert!(matches!(ran.status, Some(0 | 1)), "{reader} {file}: {:?}", ran.status);
    let lines = ran.stdout.lines().chain(ran.stderr.lines());
    let faults = lines.filter(|line| line.starts_with("error: ") || line.starts_with("readelf: "));
    faults.map(|line| line.replace(|it: char| it.is_ascii_hexdigit(), "") + "\n").collect()
}

#[track_caller]
fn assert_no_new_complaints(scratch: &Scratch, reader: &str, context: &str) {
    let known = complaints(scratch, reader, "in");
    for complaint in complaints(scratch, reader, "out").lines() {
        assert!(known.contains(complaint), "{context}: {reader}: {complaint}");
    }
}

const VERIFIER: &str = "timeout 60 llvm-dwarfdump-22 --verify";
const READELF: &str = "readelf --debug-dump=info,abbrev,rawline,loc,Ranges,aranges,macro,gdb_index";

#[test]
#[ignore = "needs LLVM and dwz"]
fn each_byte_keeps_its_source_in_every_kind_of_dwarf() {
    // LLVM 22's verifier never ends on GCC's call sites within blocks, so it judges only builds that have none.
    let verified = [
        "gcc -O0 -g3 -no-pie $C -o in",
        "gcc -O2 -g -gdwarf64 -fno-var-tracking $C -o in",
        "gcc -O2 -gdwarf-3 -gstrict-dwarf -gz=zlib-gnu $C -o in",
        "g++ -O2 -gdwarf-4 -gstrict-dwarf -fdebug-types-section -gz $CXX -o in",
        "clang-22 -O2 -g -gpubnames $C -o in",
        "clang-22 -O1 -gdwarf-4 -ffunction-sections -fuse-ld=lld -Wl,--gc-sections $C -o in",
        "clang++-22 -O2 -g -fdebug-types-section -gdwarf-aranges $CXX -o in",
        "clang++-22 -O2 -g -flto -fuse-ld=lld -Wl,--compress-debug-sections=zstd $CXX -o in",
    ];
    let others = [
        "gcc -O2 -g3 $C -o in",
        "gcc -O2 -gdwarf-2 $C -o in",
        "g++ -O2 -g -flto -ffunction-sections -Wl,--gc-sections $CXX -o in",
        "g++ -O2 -g -fuse-ld=gold -Wl,--gdb-index $CXX -o in",
        "g++ -O2 -g $CXX -o in; dwz in",
    ];
    for (seed, build) in verified.iter().chain(&others).enumerate() {
        let scratch = built(build);
        scratch.ok(&format!("padfn in -o out --passes shuffle --seed {seed}; cmp <(./in) <(./out)"));
        assert_sources_follow(&scratch, "in", "out", build);
        assert_no_new_complaints(&scratch, READELF, build);
        if verified.contains(build) {
            assert_no_new_complaints(&scratch, VERIFIER, build);
        }
    }
}

#[test]
#[ignore = "needs LLVM"]
fn sources_follow_edits_and_a_second_rewrite_on_any_number_of_threads() {
    for build in ["gcc -O2 -g $C -o in", "clang-22 -O2 -g $C -o in"] {
        let scratch = built(build);
        for flags in ["--passes harden-sls,align-branches", "--passes pad-short --move always", "--passes shuffle"] {
            scratch.ok(&format!("padfn in -o out {flags}; padfn in -o alone {flags} -j 1; cmp out alone"));
            assert_sources_follow(&scratch, "in", "out", &format!("{build} {flags}"));
            assert_no_new_complaints(&scratch, READELF, build);
        }
        scratch.ok("padfn out -o again --passes shuffle --seed 2");
        assert_sources_follow(&scratch, "out", "again", build);
    }
}

#[test]
#[ignore = "needs LLVM"]
fn a_rust_program_keeps_its_sources_and_prints_the_same_backtrace() {
    let scratch = Scratch::default();
    scratch.write(
        "in.rs",
        "#[inline(never)] fn pick(all: &[usize]) -> usize { all.iter().map(|&nth| all[nth]).sum() }
        fn main() { println!(\"{}\", pick(std::hint::black_box(&[1, 0, 7]))); }",
    );
    scratch.ok("rustc -O -g in.rs; padfn in -o out --passes shuffle");
    let backtrace = |file| scratch.ok(&format!("RUST_BACKTRACE=1 ./{file} 2>&1 | grep '^ *at ' || true"));
    assert!(backtrace("in").contains("in.rs:1"));
    assert_same_lines(&backtrace("in"), &backtrace("out"), "the backtrace");
}

/// The stacks and variables at each breakpoint of `locations`, and how often each is hit.
fn session(scratch: &Scratch, file: &str) -> String {
    let said = scratch
        .ok(&format!("cp {file} app; gdb -q -nx -batch -x $ROOT/tests/debugging/session.py app > log; cat session"));
    assert!(said.contains("exit code 0") && said.lines().count() > 100, "{file}: {said}");
    said
}

fn assert_gdb_sees_the_same(build: &str, source: &str) {
    let scratch = built(&format!(
        "{build} -o in; objdump -w --dwarf=decodedline in |
        awk '$1 ~ /{source}$/ && $2 ~ /^[1-9]/ {{ print \"{source}:\" $2 }}' | sort -u > locations"
    ));
    let wanted = session(&scratch, "in");
    for seed in seeds(2) {
        scratch.ok(&format!("padfn in -o out --passes shuffle --seed {seed}"));
        assert_same_lines(&wanted, &session(&scratch, "out"), &format!("{build}, seed {seed}"));
    }
}

#[test]
#[ignore = "needs gdb"]
fn gdb_stops_as_often_and_sees_the_same_in_gccs_code() {
    assert_gdb_sees_the_same("gcc -O2 -g $C", "machine.c");
    assert_gdb_sees_the_same("g++ -O2 -gdwarf-4 -fuse-ld=gold -Wl,--gdb-index $CXX", "shapes.cc");
}

#[test]
#[ignore = "needs gdb and LLVM"]
fn gdb_stops_as_often_and_sees_the_same_in_clangs_code() {
    assert_gdb_sees_the_same("clang-22 -O2 -g $C", "machine.c");
    assert_gdb_sees_the_same("clang++-22 -O2 -g $CXX", "shapes.cc");
}

#[test]
fn code_stays_if_its_debug_information_cannot_follow() {
    let address = |scratch: &Scratch, file: &str, name: &str| scratch.ok(&format!("nm {file} | grep ' T {name}$'"));
    let line = |scratch: &Scratch, file: &str, name: &str| {
        scratch.ok(&format!("addr2line -e {file} {}", &address(scratch, file, name)[..16]))
    };
    for version in [4, 5] {
        let scratch = built(&format!(
            "echo 'int other(int x) {{ return x * x / 7; }}' > other.c
            gcc -O2 -gdwarf-{version} -gsplit-dwarf -c $C; gcc -O2 -gdwarf-{version} other.c machine.o -o in"
        ));
        scratch.says("padfn in -o out --passes shuffle", 0, "split-dwarf");
        assert_eq!(address(&scratch, "in", "checksum"), address(&scratch, "out", "checksum"));
        assert_ne!(address(&scratch, "in", "other"), address(&scratch, "out", "other"));
        assert!(line(&scratch, "out", "other").ends_with("other.c:1\n"));
        assert_eq!(line(&scratch, "in", "checksum"), line(&scratch, "out", "checksum"));
    }
    // The version follows the unit's length.
    let scratch = built(
        "gcc -O2 -g $C -o in; objcopy --dump-section .debug_info=info in
        printf '\\x09' | dd of=info bs=1 seek=4 conv=notrunc; objcopy --update-section .debug_info=info in",
    );
    scratch.says("padfn in -o out --passes shuffle; cmp in out", 0, "debug-info");
}
