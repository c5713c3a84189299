//! Debug and unwind information stays true, in each form that compilers write.
//!
//! The judge is the assembler. A sample is compiled to assembly, assembled and padded. The same NOPs are then written
//! into the assembly, and readelf must show the same code, symbols, entries, lists and rows for both objects.

use padfn_tests::{MACHINE, SHAPES, Scratch, assert_same_lines};

/// An object does not record its alignment requests, so only without them is there just one right layout.
const GCC: &str = "gcc -O2 -fno-align-functions -fno-align-jumps -fno-align-loops -fno-align-labels";
const CLANG: &str = "clang-22 -Os -falign-functions=1";
/// So many NOPs widen jumps, and make variable-length numbers grow.
const PAD: &str = "padfn --strict --threshold 32";

const READELF: &str = "readelf -W --debug-dump=info,loc,Ranges,aranges,addr,decodedline,frames-interp,no-follow-links";
const DWARFDUMP: &str = "llvm-dwarfdump-22 --debug-{info,line,aranges,addr,ranges,rnglists,frame} --eh-frame";

/// Gives each return a symbol of its own, with `nops(symbol)` NOPs ahead of the return. Its size tells their number.
fn mark_returns(assembly: &str, nops: impl Fn(&str) -> usize) -> String {
    let mark = |(number, line): (usize, &str)| {
        if !matches!(line.trim(), "ret" | "retq" | "retl") {
            return format!("{line}\n");
        }
        let name = format!("return_{number}");
        format!("{name}:\n{}ret\n.size {name}, . - {name}\n", "nop\n".repeat(nops(&name)))
    };
    assembly.lines().enumerate().map(mark).collect()
}

fn agrees_with_the_assembler(compiler: &str, flags: &str, source: &str) {
    let scratch = Scratch::default();
    let assembly = scratch.ok(&format!("{compiler} {flags} -S {source} -o unit.s && cat unit.s"));
    let for_assembler =
        flags.split(' ').filter(|flag| ["-m", "-gz", "-gs", "-Wa"].iter().any(|to| flag.starts_with(to)));
    let mut assemble = format!("{compiler} -w {} -c unit.s -o unit.o", for_assembler.collect::<Vec<_>>().join(" "));
    if compiler == CLANG {
        assemble += "; llvm-objcopy-22 --set-section-alignment .text=1 unit.o";
    }
    // A reader of a lone `.dwo` file complains of the tables that the object holds.
    // The identifier of a split pair is new, and a line or frame program may spell the same rows in other bytes.
    let dump = format!(
        "objdump -dr unit.o; nm -S unit.o; objdump -s -j .text -j .gcc_except_table unit.o
         ({} unit.*o 2>&1 || true) | grep -viE 'dwo.?id|total_length|_loc[124]?:|_nop:' | sed -E 's/^([0-9a-f]{{8,}} ){{3}}(FDE|CIE)//'",
        if compiler == CLANG || flags.contains("split") { DWARFDUMP } else { READELF }
    );

    scratch.write("unit.s", mark_returns(&assembly, |_| 0));
    scratch
        .ok(&format!("{assemble}; mkdir old; cp unit.*o old; {PAD} unit.o --in-place; padfn verify old/unit.o unit.o"));
    scratch.says("cmp old/unit.o unit.o", 1, "");
    let (found, symbols) = (scratch.ok(&dump), scratch.ok("nm -P -t d unit.o"));

    let size = |name: &str| {
        let row = symbols.lines().find(|row| row.split(' ').next() == Some(name)).unwrap();
        row.split_whitespace().last().unwrap().parse::<usize>().unwrap()
    };
    scratch.write("unit.s", mark_returns(&assembly, |name| size(name) - 1));
    scratch.ok(&assemble);
    assert!(found.contains("DW_AT_high_pc"), "{found}");
    assert_same_lines(&scratch.ok(&dump), &found, &format!("{compiler} {flags} {source}"));
}

fn each_agrees(compiler: &str, forms: &[&str]) {
    for flags in forms {
        agrees_with_the_assembler(compiler, flags, MACHINE);
    }
    agrees_with_the_assembler(compiler, forms[0], SHAPES);
}

#[test]
fn dwarf_2_to_5() {
    each_agrees(GCC, &["-gdwarf-5", "-gdwarf-4", "-gdwarf-3", "-gdwarf-2 -gstrict-dwarf", "-g3 -ffunction-sections"]);
}

#[test]
fn lists_that_count_from_the_unit() {
    let one_section = "-fno-reorder-functions -fno-reorder-blocks-and-partition";
    each_agrees(GCC, &[&format!("-gdwarf-5 {one_section}"), &format!("-gdwarf-4 {one_section}")]);
}

#[test]
fn dwarf_in_64_bit_form() {
    each_agrees(GCC, &["-gdwarf-5 -gdwarf64", "-gdwarf-4 -gdwarf64"]);
}

#[test]
fn tables_that_the_compiler_writes_itself() {
    each_agrees(GCC, &["-g -fno-dwarf2-cfi-asm", "-g -gno-as-loc-support", "-g -fno-asynchronous-unwind-tables"]);
}

#[test]
fn type_units() {
    each_agrees(GCC, &["-gdwarf-5 -fdebug-types-section", "-gdwarf-4 -fdebug-types-section"]);
}

#[test]
fn sections_compressed_with_zlib() {
    each_agrees(GCC, &["-g -gz=zlib", "-g -gz=zlib-gnu"]);
}

#[test]
#[ignore = "needs LLVM"]
fn split_dwarf() {
    each_agrees(GCC, &["-gdwarf-5 -gsplit-dwarf", "-gdwarf-4 -gsplit-dwarf"]);
}

#[test]
#[ignore = "needs LLVM, and a compiler for i386 and x32"]
fn addresses_of_32_bits() {
    each_agrees(
        GCC,
        &["-m32 -fno-pic -g", "-m32 -fno-pic -gdwarf-3 -gz", "-m32 -fno-pic -g -gsplit-dwarf", "-mx32 -g"],
    );
}

#[test]
#[ignore = "needs LLVM"]
fn dwarf_as_clang_writes_it() {
    let split =
        [5, 4].map(|version| format!("-gdwarf-{version} -gsplit-dwarf -Xclang -split-dwarf-file -Xclang unit.dwo"));
    each_agrees(CLANG, &["-gdwarf-5", "-gdwarf-4", "-gdwarf-2", "-g -gdwarf64", "-g -gz=zstd", &split[0], &split[1]]);
}

#[test]
#[ignore = "needs LLVM"]
fn compressed_sections_keep_their_method() {
    let scratch = Scratch::default();
    for (method, name) in [("zlib", "ZLIB"), ("zstd", "ZSTD")] {
        scratch.ok(&format!("clang-22 -O2 -g -gz={method} -c {MACHINE} -o in.o; {PAD} in.o -o out.o"));
        let count = |file| scratch.ok(&format!("readelf -Wt {file} | grep -c {name},"));
        assert_eq!(count("in.o"), count("out.o"));
    }
}

fn with_split_object() -> Scratch {
    let scratch = Scratch::default();
    scratch.ok(&format!("gcc -O2 -g -gsplit-dwarf -c {MACHINE} -o in.o; cp in.dwo kept"));
    scratch
}

#[test]
fn a_new_output_gets_a_dwo_file_of_its_own() {
    let scratch = with_split_object();
    scratch.ok("padfn --strict in.o -o out.o; cmp in.dwo kept; test -s out.dwo; padfn verify in.o out.o");
    scratch.ok("readelf --debug-dump=info,no-follow-links out.o | grep 'DW_AT_dwo_name.*: out.dwo$'");
    scratch.ok("padfn --strict in.o --out-dir new; cmp in.dwo kept; test -s new/in.dwo; padfn verify in.o new/in.o");
    scratch.ok("ar rc in.a in.o; padfn --strict in.a -o out.a; cmp in.dwo kept; padfn verify in.a out.a");
    scratch.says("cp in.dwo out.dwo; padfn verify in.o out.o", 1, "debug entries differ");
}

#[test]
fn no_other_objects_dwo_file_is_replaced() {
    let scratch = with_split_object();
    let check = |output: &str| _ = scratch.ok(&format!("cmp in.dwo kept; padfn verify in.o {output}"));
    scratch.ok("padfn --strict in.o -o out.v1; padfn --strict in.o -o out.v2 --threshold 8; padfn in.o -o in.padded");
    ["out.v1", "out.v2", "in.padded"].into_iter().for_each(check);
    scratch.ok("mkdir both alone; cp in.o in.dwo both; cp in.o alone; cp in.o copy.o; cp in.o in.bak");
    for copy in ["both/in.o", "alone/in.o", "copy.o", "in.bak"] {
        scratch.ok(&format!("padfn --strict {copy} --in-place; padfn --strict {copy} --in-place --threshold 8"));
        check(copy);
    }
    assert_eq!(scratch.ok("ls both/*.dwo alone/*.dwo copy*dwo"), "alone/in.dwo\nboth/in.dwo\ncopy.dwo\n");
}

#[test]
fn a_member_keeps_its_dwo_file_when_others_come_and_go() {
    with_split_object().ok(&format!(
        "gcc -O2 -g -gsplit-dwarf -c {MACHINE} -Dmain=one -o one.o; gcc -O2 -g -gsplit-dwarf -c {MACHINE} -Dmain=two -o two.o
         ar rc lib.a one.o in.o; padfn --strict lib.a --in-place; ar d lib.a one.o; ar r lib.a two.o
         padfn --strict lib.a --in-place; ar rc plain.a in.o two.o; padfn verify plain.a lib.a"
    ));
}

#[test]
fn no_dwo_file_goes_beside_a_pipe() {
    with_split_object().says("padfn in.o -o /dev/fd/1 > out.o; cmp in.o out.o", 0, "split-dwarf");
    let script = "mkfifo pipe; cat pipe > out.o & padfn in.o -o pipe; wait; cmp in.o out.o; test ! -e pipe.dwo";
    with_split_object().says(script, 0, "split-dwarf");
}

#[test]
fn each_unit_of_a_merged_object_gets_its_dwo_file() {
    let scratch = with_split_object();
    scratch.ok(&format!("g++ -O2 -gdwarf-4 -gsplit-dwarf -Dmain=other -c {SHAPES}; ld -r in.o shapes.o -o both.o"));
    scratch.ok("padfn --strict both.o -o out.o; padfn verify both.o out.o; test -s out.dwo -a -s out.o.1.dwo");
}

#[test]
fn a_skeleton_follows_a_unit_that_grows_ahead_of_it() {
    let scratch = with_split_object();
    // The length of this code takes one byte, and two once it is padded.
    scratch.write(
        "first.s",
        ".type f, @function\nf: ret\n.size f, 1\n.type g, @function\ng:\n.rept 125\nclc\n.endr\nret\n.size g, .-g\n",
    );
    scratch.ok("as --gdwarf-5 first.s -o first.o; ld -r first.o in.o -o both.o; padfn --strict both.o -o out.o");
    let size = |file: &str| scratch.ok(&format!("size -A {file} | grep debug_info"));
    assert_ne!(size("both.o"), size("out.o"));
    scratch.ok("padfn verify both.o out.o; readelf -wi -wN out.o | grep 'DW_AT_dwo_name.*: out.dwo$'");
}

#[test]
fn a_dwo_file_is_found_beside_an_object_that_has_moved() {
    with_split_object().ok("mkdir moved; mv in.o in.dwo moved; padfn --strict moved/in.o -o out.o; test -s out.dwo");
}

#[test]
fn code_whose_dwo_file_is_missing_or_stale_is_left_alone() {
    let stale = format!("gcc -O1 -g -gsplit-dwarf -c {MACHINE} -o other.o; mv other.dwo in.dwo");
    for harm in ["rm in.dwo", "truncate -s 100 in.dwo", &stale] {
        let scratch = with_split_object();
        scratch.says(&format!("{harm}; padfn in.o -o out.o; cmp in.o out.o; test ! -e out.dwo"), 0, "split-dwarf");
    }
}

/// What gdb shows at each step through a program, without the addresses.
fn debugging_session(scratch: &Scratch, program: &str) -> String {
    let script = "
        set debug-file-directory nowhere
        set width 0
        set confirm off
        define look
            backtrace
            info args
            info locals
        end
        tbreak machine.c:27
        tbreak rotated
        run
        look
        continue
        look
        finish
        look
        set $printing = 0
        break printf if $printing = 1
        start
        while !$printing
            look
            step
        end";
    scratch.write("script", script);
    scratch.ok(&format!("cp {program} debugged; gdb -nx -batch -x script debugged 2>&1 | sed -E 's/0x[0-9a-f]+/0x/g'"))
}

#[test]
#[ignore = "needs gdb and LLVM"]
fn gdb_stops_at_the_same_lines_and_shows_the_same_variables_and_backtraces() {
    for compiler in ["gcc -g", "gcc -gdwarf-4 -gsplit-dwarf", "gcc -g -gsplit-dwarf", "clang-22 -g"] {
        let scratch = Scratch::default();
        scratch.ok(&format!("{compiler} -O2 -c {MACHINE} -o in.o; padfn --strict --threshold 12 in.o -o out.o"));
        scratch.ok(&format!("{compiler} in.o -o plain; {compiler} out.o -o padded"));
        let wanted = debugging_session(&scratch, "plain");
        assert!(wanted.matches("\n#1 ").count() > 100 && wanted.contains("right = "), "{wanted}");
        assert_same_lines(&wanted, &debugging_session(&scratch, "padded"), compiler);
    }
}
