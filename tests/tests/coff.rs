//! COFF objects and libraries, judged by Wine's unwinder, by both linkers, by LLVM's readers and by the assembler.

use object::{Object, ObjectSection};
use padfn_tests::listing::{LLVM_OBJDUMP, Listing};
use padfn_tests::{Scratch, assert_same_lines};

const MINGW: &str = "x86_64-w64-mingw32";
const MSVC: &str = "clang-22 --target=x86_64-pc-windows-msvc";
const MSVC_32: &str = "clang-22 --target=i686-pc-windows-msvc";
const INLINED: &str = "-O2 -g -gcodeview -c $ROOT/tests/windows/inlined.cc";

fn short_functions(scratch: &Scratch, file: &str) -> String {
    let listing = Listing::new(scratch, LLVM_OBJDUMP, file);
    // Labels within functions start with a dollar sign.
    Vec::from_iter(listing.short_functions().into_iter().filter(|name| !name.starts_with('$'))).join(" ")
}

/// Pads `in.obj` to `out.obj`, which has to verify, to hold no short function and to stay as it is when padded again.
#[track_caller]
fn pad(scratch: &Scratch) {
    scratch.ok("padfn --strict in.obj -o out.obj; padfn verify in.obj out.obj; padfn out.obj -o again.obj; cmp out.obj again.obj");
    assert_ne!(short_functions(scratch, "in.obj"), "");
    assert_eq!(short_functions(scratch, "out.obj"), "");
}

#[test]
#[ignore = "needs MinGW, lld and Wine"]
fn exceptions_pass_through_padded_frames_with_either_linker() {
    let scratch = Scratch::default();
    scratch.ok(&format!("{MINGW}-g++ -O2 -g -falign-functions=1 -c $ROOT/tests/cases/exceptions.cc -o in.obj"));
    pad(&scratch);
    scratch.ok(&format!(
        "padfn --threshold 32 in.obj -o deep.obj
        libraries=$(dirname $({MINGW}-g++ -print-libgcc-file-name))
        for object in out.obj deep.obj; do
            {MINGW}-g++ -static $object -o gnu.exe; wine gnu.exe
            clang++-22 --target={MINGW} -fuse-ld=lld -static -L$libraries $object -o lld.exe; wine lld.exe
        done"
    ));
}

#[test]
#[ignore = "needs MinGW and Wine"]
fn framed_functions_unwind_at_every_instruction() {
    let scratch = Scratch::default();
    scratch.ok(&format!("{MINGW}-gcc -c $ROOT/tests/windows/frames.S -o in.obj"));
    pad(&scratch);
    let steps = |object: &str| -> u32 {
        let build = format!("{MINGW}-gcc -O2 -DCALLS='\"frames.h\"' $ROOT/tests/windows/step.c {object} -o step.exe");
        scratch.ok(&format!("{build}; wine step.exe")).trim().parse().unwrap()
    };
    // Two NOPs in `framed`, and four on the short path of each of two others. `jrcxz` is slow enough as it is.
    assert_eq!(steps("out.obj"), steps("in.obj") + 10);

    // The judge can fail: NOPs within an epilog lose the caller.
    scratch.ok(&format!("sed 's/^    pop %rsi$/pop %rsi; nop/' $ROOT/tests/windows/frames.S > broken.S; {MINGW}-gcc -c broken.S -o broken.obj"));
    scratch.ok(&format!("{MINGW}-gcc -O2 -DCALLS='\"frames.h\"' $ROOT/tests/windows/step.c broken.obj -o step.exe"));
    let broken = scratch.run("wine step.exe");
    // The count of steps shows that it ran to its verdict.
    assert!(broken.status == Some(1) && broken.stdout.trim().parse::<u32>().is_ok_and(|steps| steps > 0), "{broken:?}");
}

#[test]
#[ignore = "needs LLVM"]
fn msvcs_tables_become_what_the_assembler_makes_of_padded_source() {
    let scratch = Scratch::default();
    scratch.ok(&format!("{MSVC} -c $ROOT/tests/windows/tables.S -o in.obj; {MSVC} -DPADDED -c $ROOT/tests/windows/tables.S -o wanted.obj"));
    pad(&scratch);
    // The symbol table holds each COMDAT's length and checksum.
    let dump = |file: &str| scratch.ok(&format!("llvm-objdump-22 -srt - < {file}"));
    assert_same_lines(&dump("wanted.obj"), &dump("out.obj"), "tables.S");
    scratch.ok(&format!("{MSVC} -DSTRANGER -c $ROOT/tests/windows/tables.S -o in.obj"));
    scratch.says("padfn in.obj -o out.obj", 0, "left strange alone: its unwind or exception tables");
}

#[test]
#[ignore = "needs LLVM"]
fn fpo_records_follow_the_padding() {
    let scratch = Scratch::default();
    scratch.write(
        "in.S",
        ".text; .globl _f; .def _f; .scl 2; .type 32; .endef
        _f: test %ecx, %ecx; jne 1f; .fill NOPS, 1, 0x90; ret
        1: push %esi; 2: call _g; pop %esi; ret; 3:
        .section .debug$F, \"dr\"; .rva _f; .long 3b - _f, 0; .short 0; .byte 2b - _f, 1",
    );
    scratch.ok(&format!("{MSVC_32} -DNOPS=0 -c in.S -o in.obj; {MSVC_32} -DNOPS=4 -c in.S -o wanted.obj"));
    pad(&scratch);
    assert_eq!(scratch.ok("llvm-objdump-22 -srt - < out.obj"), scratch.ok("llvm-objdump-22 -srt - < wanted.obj"));
}

#[test]
#[ignore = "needs LLVM"]
fn a_pdb_gives_each_instruction_its_line_and_inline_stack() {
    for (compiler, threshold) in [(MSVC, 4), (MSVC, 32), (MSVC_32, 4), (MSVC_32, 32)] {
        let scratch = Scratch::default();
        scratch.ok(&format!(
            "{compiler} -fno-exceptions {INLINED} -o in.obj
            padfn --strict --threshold {threshold} in.obj -o out.obj; padfn verify in.obj out.obj; ! cmp -s in.obj out.obj"
        ));
        let stacks = |name: &str| {
            scratch.ok(&format!(
                "lld-link-22 /debug /nodefaultlib /entry:start /subsystem:console {name}.obj
                llvm-objdump-22 -d --no-show-raw-insn {name}.exe | awk '/^ *[0-9a-f]+:/ && !/nop|int3/ {{ print \"0x\" $1 }}' |
                    tr -d : | llvm-symbolizer-22 --obj {name}.exe"
            ))
        };
        let before = stacks("in");
        assert!(before.contains("inner") && before.contains("outer"), "{before}");
        assert_same_lines(&before, &stacks("out"), compiler);
    }
}

#[test]
#[ignore = "needs LLVM, NASM and MinGW"]
fn each_producers_objects_are_padded() {
    let nasm = "printf 'section .text\\nglobal one\\none: xor eax, eax\\nret\\nglobal two\\ntwo: call one\\nret\\n' > in.asm; nasm";
    let builds = [
        format!("{MSVC} {INLINED}"),
        format!(
            "{MSVC} -ffunction-sections -fwinx64-eh-unwindv2=best-effort -Xclang -cfguard -Xclang -ehcontguard {INLINED}"
        ),
        format!("{MSVC_32} -Xclang -cfguard -fomit-frame-pointer {INLINED}"),
        format!("{MINGW}-g++ -Wa,-mbig-obj -ffunction-sections -O2 -g -c $ROOT/tests/windows/inlined.cc"),
        "i686-w64-mingw32-gcc -O2 -g -c $ROOT/tests/cases/jump_table.c".into(),
        format!("{nasm} -f win64 -g in.asm"),
        format!("{nasm} -f win32 -g in.asm"),
    ];
    for build in builds {
        let scratch = Scratch::default();
        scratch.ok(&format!("{build} -o in.obj"));
        pad(&scratch);
        scratch.ok("padfn --threshold 32 in.obj -o deep.obj; padfn verify in.obj deep.obj
            llvm-readobj-22 --all --codeview --addrsig deep.obj > /dev/null");
    }
}

#[test]
#[ignore = "needs LLVM, MinGW and Wine"]
fn more_relocations_than_the_count_holds_and_weak_externals() {
    let scratch = Scratch::default();
    scratch.write(
        "in.s",
        ".text
        .weak add_one
        add_one: lea 1(%rcx), %eax; ret
        .section .text$main, \"xr\"
        .globl main
        identity: mov %ecx, %eax; ret
        .def identity; .scl 3; .type 32; .endef
        main: sub $40, %rsp; xor %eax, %eax
        .rept 70000; mov %eax, %ecx; call add_one; .endr
        addl $2, count(%rip)
        sub count(%rip), %eax; add $40, %rsp; ret
        .data
        count: .long 69998",
    );
    scratch.ok(&format!("clang-22 --target={MINGW} -c in.s -o in.obj; llvm-readobj-22 -S in.obj | grep NRELOC_OVFL"));
    pad(&scratch);
    scratch.ok(&format!("{MINGW}-gcc out.obj -o out.exe; wine out.exe"));
}

#[test]
#[ignore = "needs LLVM"]
fn a_hot_patchable_function_keeps_a_wide_first_instruction() {
    let scratch = Scratch::default();
    scratch.write("in.c", "void __stdcall nothing(int unused) {}");
    let build = |flags: &str| {
        scratch.ok(&format!("{MSVC_32} -O2 -g -gcodeview {flags} -c in.c -o in.obj; padfn in.obj -o out.obj; llvm-objdump-22 -s -j .text out.obj"))
    };
    assert!(build("").contains(" 90909090 90909090 c20400"));
    assert!(build("-fms-hotpatch").contains(" 66909090 90909090 90c20400"));
}

#[test]
#[ignore = "needs LLVM"]
fn a_microsoft_library_keeps_both_indexes_and_passes_other_members_through() {
    let scratch = Scratch::default();
    scratch.write("other.def", "LIBRARY other.dll\nEXPORTS\nimported");
    scratch.write(
        "main.c",
        "int start(void); __declspec(dllimport) int imported(void); int entry(void) { return start() + imported(); }",
    );
    scratch.ok(&format!(
        "{MSVC} -fno-exceptions {INLINED} -o code.obj; {MSVC} -c main.c -o main.obj
        llvm-lib-22 /def:other.def /machine:x64 /out:other.lib; llvm-lib-22 code.obj other.lib /out:in.lib"
    ));
    scratch.says("padfn in.lib -o out.lib", 0, "passed through, nothing padded: an import record");
    assert_eq!(
        scratch.ok("llvm-nm-22 --print-armap out.lib | grep ' in '"),
        scratch.ok("llvm-nm-22 --print-armap in.lib | grep ' in '")
    );
    scratch.ok("padfn verify in.lib out.lib; lld-link-22 /nodefaultlib /entry:entry /subsystem:console main.obj out.lib; llvm-ar-22 x out.lib code.obj");
    assert_eq!(short_functions(&scratch, "code.obj"), "");
}

#[test]
fn an_object_from_whole_program_optimisation_passes_through() {
    let scratch = Scratch::default();
    let class = [0x38, 0xfe, 0xb3, 0x0c, 0xa5, 0xd9, 0xab, 0x4d, 0xac, 0x9b, 0xd6, 0xb6, 0x22, 0x26, 0x53, 0xc2];
    scratch.write("in.obj", [&[0, 0, 0xff, 0xff, 1, 0, 0x64, 0x86, 0, 0, 0, 0][..], &class, &[0; 64]].concat());
    scratch.says("padfn in.obj -o out.obj; cmp in.obj out.obj", 0, "/GL");
    scratch.says("padfn --strict in.obj -o strict.obj", 1, "/GL");
}

/// Each byte of metadata that the rewrite changed is put back as it was, one at a time, and `verify` has to see it.
#[test]
#[ignore = "needs LLVM"]
fn verify_objects_to_each_stale_byte_of_metadata() {
    let inlined = format!("-fno-exceptions -ffunction-sections {INLINED}");
    for (compiler, source) in [(MSVC, "-c $ROOT/tests/windows/tables.S"), (MSVC, &inlined), (MSVC_32, &inlined)] {
        let scratch = Scratch::default();
        scratch.ok(&format!("{compiler} {source} -o in.obj; padfn --threshold 12 in.obj -o out.obj"));
        let (input, output) = (scratch.read("in.obj"), scratch.read("out.obj"));
        let (old, new) = (object::File::parse(&*input).unwrap(), object::File::parse(&*output).unwrap());
        let mut tried = 0;
        for (old, new) in old.sections().zip(new.sections()).filter(|(old, new)| old.size() == new.size()) {
            let (name, before, after) = (old.name().unwrap(), old.data().unwrap(), new.data().unwrap());
            for at in (0..before.len()).filter(|&at| before[at] != after[at] && !name.starts_with(".text")) {
                let mut damaged = output.clone();
                damaged[new.file_range().unwrap().0 as usize + at] = before[at];
                scratch.write("damaged.obj", damaged);
                assert_eq!(
                    scratch.run("padfn verify in.obj damaged.obj").status,
                    Some(1),
                    "{name}+{at:#x} of {source}"
                );
                tried += 1;
            }
        }
        assert!(tried >= 8, "{tried} of {source}");
    }
}

#[test]
#[ignore = "needs MinGW"]
fn verify_objects_to_a_broken_epilog() {
    let scratch = Scratch::default();
    scratch.ok(&format!("{MINGW}-gcc -c $ROOT/tests/windows/frames.S -o in.obj
        sed '0,/^    pop %rsi$/s//pop %rsi; nop/' $ROOT/tests/windows/frames.S > frames.S; {MINGW}-gcc -c frames.S -o out.obj"));
    let ran = scratch.run("padfn verify in.obj out.obj");
    assert!(ran.status == Some(1) && (ran.stdout + &ran.stderr).contains("the epilog is broken"));
}
