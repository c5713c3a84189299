//! Programs, shared libraries and PE images, judged by running them, by unwinders and by other people's readers.

use object::{Object, ObjectSection, ObjectSymbol};
use padfn_tests::{Scratch, assert_same_lines};

const DETOURS: &str = "$ROOT/tests/linked/detours.S";
const STEP: &str = "-O2 $ROOT/tests/linked/step.c";
const OURS: &str = "--only grows --only 'leaves*' --only retargets --only 'moves*'";
const MINGW: &str = "x86_64-w64-mingw32-gcc";

/// Pads `name` into the folder `padded`. The output has to verify, and to stay as it is when padded again.
#[track_caller]
fn pad(scratch: &Scratch, name: &str, flags: &str) {
    scratch.ok(&format!(
        "padfn {flags} {name} --out-dir padded; padfn verify {name} padded/{name}
        padfn {flags} padded/{name} -o again; cmp padded/{name} again"
    ));
}

fn number(scratch: &Scratch, script: &str) -> u64 {
    scratch.ok(script).trim().parse().unwrap()
}

/// Steps through a program before and after, and after `strip`. Each run checks its own results and unwinding.
#[track_caller]
fn step_through(scratch: &Scratch, file: &str) {
    pad(scratch, file, &format!("--strict {OURS}"));
    scratch.ok(&format!("padfn audit {OURS} padded/{file}; cp -n app padded/ || true"));
    let (before, after) = (number(scratch, "./app"), number(scratch, "padded/app"));
    assert!(after >= before + 9, "{before} {after}");
    scratch.ok(&format!(
        "objcopy --only-keep-debug padded/{file} debug 2> said; strip padded/{file} 2>> said; test ! -s said"
    ));
    assert_eq!(number(scratch, "padded/app"), after);
}

#[test]
fn every_way_to_make_room_runs_and_unwinds_at_each_instruction() {
    for flags in ["-pie", "-no-pie", "-static", "-g -Wl,-z,noseparate-code"] {
        let scratch = Scratch::default();
        scratch.ok(&format!("gcc {flags} {STEP} {DETOURS} -o app"));
        step_through(&scratch, "app");
    }
}

#[test]
fn a_library_with_no_fill_gets_a_segment() {
    let scratch = Scratch::default();
    scratch.ok(&format!(
        "gcc -DCRAMPED -shared -nostartfiles {DETOURS} -o libcramped.so
        gcc -DCRAMPED {STEP} -L. -lcramped -Wl,-z,now,-rpath,'$ORIGIN' -o app"
    ));
    step_through(&scratch, "libcramped.so");
    let segments = scratch.ok("readelf -lW padded/libcramped.so");
    assert!(segments.contains(".padfn") && !segments.contains("RWE"), "{segments}");
    let identity = |file: &str| scratch.ok(&format!("readelf -n {file} | grep 'Build ID'"));
    assert_eq!(identity("libcramped.so"), identity("padded/libcramped.so"));
}

#[test]
#[ignore = "needs LLVM, mold and elfutils"]
fn other_linkers_outputs_stay_as_sound_as_they_were() {
    for linker in ["gcc", "gcc -static", "gcc -fuse-ld=gold", "clang-22 -fuse-ld=lld", "gcc -fuse-ld=mold"] {
        let scratch = Scratch::default();
        scratch.ok(&format!("gcc -c {DETOURS}; {linker} {STEP} detours.o -o app"));
        pad(&scratch, "app", &format!("--strict {OURS}"));
        // New sections change the numbers of others.
        let faults = |file: &str| scratch.run(&format!("eu-elflint --gnu-ld {file} | tr -d '0-9 '")).stdout;
        assert_same_lines(&faults("app"), &faults("padded/app"), linker);
        scratch.ok("padded/app; eu-strip padded/app -o by_elfutils; ./by_elfutils
            if llvm-strip-22 app -o by_llvm; then llvm-strip-22 padded/app -o by_llvm; ./by_llvm; fi");
        step_through(&scratch, "app");
    }
}

#[test]
#[ignore = "needs gdb"]
fn gdb_finds_the_caller_from_each_instruction() {
    let scratch = Scratch::default();
    scratch.write("main.c", "#include \"calls.h\"\nint main(void) { return call_all(); }");
    scratch.write("steps", "break main\nrun\nset $n = 0\nwhile $n < 60\nstepi\nbacktrace\nset $n++\nend\n");
    scratch.ok(&format!("gcc -O1 -I $ROOT/tests/linked main.c {DETOURS} -o app"));
    pad(&scratch, "app", OURS);
    let trace = scratch.ok("gdb -q -batch -x steps padded/app");
    assert!(trace.contains("in ?? ()"), "{trace}");
    let callers: Vec<_> = trace.lines().filter(|line| line.starts_with("#1")).collect();
    assert!(callers.len() > 30 && callers.iter().all(|line| line.contains(" main ")), "{trace}");
}

#[test]
#[ignore = "needs MinGW and Wine"]
fn a_windows_program_runs_and_unwinds_at_each_instruction() {
    let builds = [("../linked/calls.h", DETOURS), ("frames.h", "$ROOT/tests/windows/frames.S")];
    for (calls, source) in builds {
        let scratch = Scratch::default();
        scratch.ok(&format!("{MINGW} -O2 -DCALLS='\"{calls}\"' $ROOT/tests/windows/step.c {source} -o app.exe"));
        pad(&scratch, "app.exe", "");
        scratch.ok(&format!("padfn audit {OURS} --only framed --only early --only in_prolog padded/app.exe"));
        assert!(number(&scratch, "wine padded/app.exe") >= number(&scratch, "wine app.exe") + 10);
        // binutils works the checksum out anew.
        let checksum = |file: &str| scratch.ok(&format!("objdump -p {file} | grep CheckSum"));
        scratch.ok("x86_64-w64-mingw32-objcopy -p padded/app.exe copy.exe; padfn --in-place --threshold 5 copy.exe
            x86_64-w64-mingw32-strip padded/app.exe; wine padded/app.exe; wine copy.exe");
        assert_ne!(checksum("app.exe"), checksum("copy.exe"));
        assert_eq!(stored_checksum(&scratch.read("copy.exe")), computed_checksum(&scratch.read("copy.exe")));
        assert_eq!(stored_checksum(&scratch.read("app.exe")), computed_checksum(&scratch.read("app.exe")));
    }
}

fn optional_header(image: &[u8]) -> usize {
    u32::from_le_bytes(image[0x3c..0x40].try_into().unwrap()) as usize + 24
}

fn stored_checksum(image: &[u8]) -> u32 {
    u32::from_le_bytes(image[optional_header(image) + 64..][..4].try_into().unwrap())
}

/// The linker's own checksum shows that this is the algorithm.
fn computed_checksum(image: &[u8]) -> u32 {
    let field = optional_header(image) + 64;
    let bytes = image.iter().enumerate().filter(|(at, _)| !(field..field + 4).contains(at));
    let sum: u64 = bytes.map(|(at, &byte)| u64::from(byte) << (at % 2 * 8)).sum();
    ((sum - 1) % 0xffff + 1) as u32 + image.len() as u32
}

#[test]
#[ignore = "needs LLVM"]
fn a_dll_with_no_fill_gets_a_section_and_keeps_its_relocations() {
    for (target, prefix) in [("x86_64", ""), ("i686", "_")] {
        let scratch = Scratch::default();
        let load = if target == "i686" { "mov $_value, %eax" } else { "movabs $value, %rax" };
        scratch.write(
            "in.s",
            format!(
                ".text; .globl {prefix}constant, {prefix}address
            {prefix}constant: mov $1, %eax; ret
            {prefix}address: {load}; ret
            .data; {prefix}value: .long 0"
            ),
        );
        scratch.ok(&format!(
            "clang-22 --target={target}-pc-windows-msvc -c in.s -o in.obj
            lld-link-22 /dll /noentry /safeseh:no /export:constant,@1,NONAME /export:address in.obj"
        ));
        pad(&scratch, "in.dll", "");
        // The instruction that holds a relocated address must not move.
        scratch.says("padfn in.dll -o out.dll", 0, "left address alone");
        scratch.ok("padfn audit --skip address out.dll; llvm-objdump-22 -d -j .padfn out.dll | grep 'movl.*0x1, %eax'");
    }
}

#[test]
#[ignore = "needs MinGW"]
fn a_signed_image_is_refused_unless_its_signature_may_go() {
    let scratch = Scratch::default();
    scratch.write("main.c", "int main(void) { return 0; }");
    scratch.ok(&format!("{MINGW} -O2 -s main.c -o app.exe; padfn app.exe -o unsigned.exe"));
    let mut image = scratch.read("app.exe");
    let (entry, start) = (optional_header(&image) + 144, image.len() as u32);
    image[entry..entry + 8].copy_from_slice(&[start.to_le_bytes(), 16_u32.to_le_bytes()].concat());
    image.extend([16, 0, 0, 0, 0, 2, 2, 0, 1, 2, 3, 4, 5, 6, 7, 8]);
    scratch.write("signed.exe", image);
    scratch.says("padfn signed.exe -o out.exe", 2, "--drop-signature");
    scratch.ok("test ! -e out.exe; padfn --drop-signature signed.exe -o out.exe; padfn verify signed.exe out.exe; cmp out.exe unsigned.exe");
}

#[test]
fn files_that_any_edit_would_break_are_refused_by_name() {
    let marks = [
        ("__attribute__((section(\".gopclntab\"))) const char table[] = \"x\";", "[own-tables]"),
        ("void BORINGSSL_bcm_text_start(void) {}", "[self-checking]"),
        ("const char *OSSL_provider_init(void) { return \"module-mac\"; }", "[self-checking]"),
    ];
    for (mark, code) in marks {
        let scratch = Scratch::default();
        scratch.write("main.c", format!("{mark} int main(void) {{ return 0; }}"));
        scratch.says("gcc -O2 main.c -o app; padfn app -o out", 2, code);
        assert!(!scratch.path("out").exists());
    }
    let scratch = with_program("");
    let mut bare = scratch.read("app");
    bare[0x28..0x30].fill(0);
    bare[0x3c..0x40].fill(0);
    scratch.write("bare", bare);
    scratch.says("padfn bare -o out", 2, "no section headers");
}

#[test]
fn v8s_built_in_functions_are_left_alone() {
    let scratch = Scratch::default();
    scratch
        .write("main.c", "int v8_blob_size = 1; int Builtins_Abort(void) { return 1; } int main(void) { return 0; }");
    scratch.says("gcc -O2 main.c -o app; padfn --only Builtins_Abort app -o out; cmp app out", 0, "[own-tables]");
    scratch.says("gcc -O2 -c main.c; padfn --only Builtins_Abort main.o -o out; cmp main.o out", 0, "[own-tables]");
}

/// A scratch folder with `app`, which holds the functions of detours.S and waits for its input to end.
fn with_program(flags: &str) -> Scratch {
    let scratch = Scratch::default();
    scratch.write("main.c", "#include <stdio.h>\n#include \"calls.h\"\nint main(void) { puts(\"up\"); fflush(stdout); getchar(); return call_all(); }");
    scratch.ok(&format!("gcc -O2 {flags} -I $ROOT/tests/linked main.c {DETOURS} -o app"));
    scratch
}

#[test]
fn a_payload_stays_at_its_offset() {
    let scratch = with_program("");
    scratch.ok("echo payload >> app");
    pad(&scratch, "app", "");
    let (input, output) = (scratch.read("app"), scratch.read("padded/app"));
    assert!(input != output && input.len() == output.len() && output.ends_with(b"payload\n"));
    scratch.ok("padded/app < /dev/null");
}

#[test]
fn a_running_program_is_replaced() {
    with_program("").ok("cp app old; mkfifo in out; ./app < in > out & exec 3> in; read up < out
        padfn --in-place app; exec 3>&-; wait $!; ! cmp -s app old && ./app < /dev/null");
}

#[test]
fn a_stripped_program_is_padded() {
    let scratch = with_program("");
    scratch.ok("strip app -o stripped");
    pad(&scratch, "stripped", "--strict");
    scratch.ok("padded/stripped < /dev/null; padfn audit padded/stripped");
    let address = scratch.ok("nm app | awk '/ grows$/ { print $1 }'");
    let code = scratch
        .ok(&format!("objdump -d --start-address=0x{} padded/stripped | grep -m1 -B6 ret || true", address.trim()));
    assert_eq!(code.matches("nop").count(), 6, "{code}");
    assert!(scratch.ok("padfn --stats stripped -o out").contains("of linked code covered"));
}

#[test]
fn code_with_no_unwind_entry_finds_fill_far_away() {
    let scratch = Scratch::default();
    let functions: String = (0..300).map(|nth| format!("int f{nth}(int x) {{ return {nth} / x; }}\n")).collect();
    scratch.write("main.c", functions + "void last(void); int main(void) { last(); }");
    scratch.write(
        "last.s",
        ".file 1 \"last.c\"; .globl last; .type last, @function; last: .loc 1 1; sub $8, %rsp; add $8, %rsp; ret
        .section .note.GNU-stack, \"\", @progbits",
    );
    scratch.ok("gcc -O2 main.c last.s -o app");
    pad(&scratch, "app", "--strict --only last");
    scratch.ok("padded/app; ! cmp -s app padded/app");
}

#[test]
fn symbols_and_debug_ranges_cover_a_grown_function() {
    for flags in
        ["-gdwarf-4", "-gdwarf-5", "-gdwarf-3", "-g -gz", "-g -ffunction-sections -fno-asynchronous-unwind-tables"]
    {
        let scratch = Scratch::default();
        scratch.write("main.c", "__attribute__((noipa)) int leaf(int x) { return x; }\n__attribute__((noipa)) int next(int x) { return 9 / x; }\nint main(void) { return leaf(next(10)); }");
        scratch.ok(&format!("gcc -O2 {flags} main.c -o app"));
        pad(&scratch, "app", "");
        let output = scratch.read("padded/app");
        let leaf =
            object::File::parse(&*output).unwrap().symbol_by_name("leaf").map(|leaf| (leaf.address(), leaf.size()));
        let (start, size) = leaf.unwrap();
        assert_eq!(size, 9);
        let found = scratch.ok(&format!("padded/app; addr2line -sfe padded/app {:#x}", start + 8));
        assert_eq!(found, "leaf\nmain.c:1\n", "{flags}");
        scratch.ok(&format!("readelf --debug-dump=frames padded/app | grep 'pc=0*{start:x}..0*{:x}$'", start + 9));
    }
}

#[test]
fn data_that_looks_like_code_or_fill_is_never_touched() {
    let scratch = Scratch::default();
    scratch.write(
        "in.s",
        ".text; .p2align 4
        leaf: .cfi_startproc; xor %eax, %eax; ret; .cfi_endproc
        nops: .fill 13, 1, 0x90
        stored: .byte 0x31, 0xc0, 0xc3; .p2align 4
        taken: .byte 0x31, 0xc0, 0xc3; .p2align 4
        # The second case starts within what a detour for the first would overwrite.
        cases: .cfi_startproc; test %edi, %edi; jnz 2f; mov $1, %al
        1: ret
        2: lea cases(%rip), %rcx; add $1b - cases, %rcx; mov $2, %al; jmp *%rcx; .cfi_endproc
        .globl main
        main: .cfi_startproc; call leaf; mov $1, %edi; call cases; sub $2, %al
        lea nops(%rip), %rcx; add 3(%rcx), %al; lea taken(%rip), %rcx; add 2(%rcx), %al
        mov pointer(%rip), %rcx; add 2(%rcx), %al; sub $0x16, %al; movzbl %al, %eax; ret; .cfi_endproc
        .data; .quad 0; pointer: .quad stored; .quad 0
        .section .note.GNU-stack, \"\", @progbits",
    );
    scratch.ok("gcc -s in.s -o app; ./app");
    pad(&scratch, "app", "");
    scratch.ok("padded/app");
    let input = scratch.read("app");
    let start = input.windows(4).position(|bytes| bytes == [0x31, 0xc0, 0xc3, 0x90]).unwrap();
    assert_eq!(input[start..start + 48], scratch.read("padded/app")[start..start + 48]);
    scratch.says("padfn --strict app -o strict", 1, "alone");
}

/// Each byte that the rewrite changed is put back, and `verify` has to object unless the byte is dead.
#[test]
fn verify_objects_to_each_stale_byte_that_matters() {
    let scratch = Scratch::default();
    scratch.ok(&format!(
        "gcc {STEP} {DETOURS} -o app; padfn --only grows --only leaves_at_return --only retargets app -o out"
    ));
    let (input, output) = (scratch.read("app"), scratch.read("out"));
    assert_eq!(input.len(), output.len());
    let file = object::File::parse(&*input).unwrap();
    let (start, size) = file.section_by_name(".text").unwrap().file_range().unwrap();
    let (mut rejected, mut harmless) = (0, 0);
    for at in (0..input.len()).filter(|&at| input[at] != output[at]) {
        let mut damaged = output.clone();
        damaged[at] = input[at];
        scratch.write("damaged", damaged);
        if scratch.run("padfn verify app damaged").status == Some(1) {
            rejected += 1;
        } else {
            assert!((start..start + size).contains(&(at as u64)), "{at:#x}");
            scratch.ok("chmod +x damaged; ./damaged");
            harmless += 1;
        }
    }
    assert!(rejected >= 12, "{rejected} {harmless}");
}

/// Flips a bit in each of some bytes of the output in turn, and `verify` has to object each time.
#[track_caller]
fn assert_noticed(scratch: &Scratch, (input, output): (&str, &str), places: impl Iterator<Item = usize>) {
    let sound = scratch.read(output);
    let passes = |&at: &usize| {
        let mut damaged = sound.clone();
        damaged[at] ^= 1;
        scratch.write("damaged", damaged);
        scratch.run(&format!("padfn verify {input} damaged")).status == Some(0)
    };
    let unnoticed: Vec<_> = places.filter(passes).collect();
    assert!(unnoticed.is_empty(), "{unnoticed:x?}");
}

#[test]
fn verify_objects_to_damage_in_what_the_loader_and_the_unwinder_read() {
    let scratch = Scratch::default();
    scratch.ok(&format!("gcc -DCRAMPED -shared -nostartfiles {DETOURS} -o in; padfn in -o out; padfn verify in out"));
    let output = scratch.read("out");
    let file = object::File::parse(&*output).unwrap();
    let range = |name| {
        let (start, size) = file.section_by_name(name).expect(name).file_range().unwrap();
        start as usize..(start + size) as usize
    };
    let segments = (0..usize::from(output[0x38])).map(|nth| 0x40 + 56 * nth);
    // The type, the flags, the offset and the address.
    let headers = segments.flat_map(|start| [0, 4, 8, 16].map(|field| start + field));
    let copied = range(".eh_frame").take(range(".eh_frame.old").len() - 4).step_by(4);
    let tables = range(".dynamic").step_by(8).chain(range(".eh_frame_hdr").step_by(4)).chain(copied);
    assert_noticed(&scratch, ("in", "out"), headers.chain(tables).chain([7, 0x18, 0x30]));
}

#[test]
#[ignore = "needs MinGW"]
fn verify_objects_to_damage_in_the_headers_of_an_image() {
    let scratch = Scratch::default();
    scratch.ok(
        "echo 'int main(void) { return 0; }' | x86_64-w64-mingw32-gcc -O2 -s -xc - -o in.exe; padfn in.exe -o out.exe",
    );
    let optional = optional_header(&scratch.read("out.exe"));
    // The size of the image, the checksum, the subsystem and the size of the stack.
    assert_noticed(&scratch, ("in.exe", "out.exe"), [56, 64, 68, 72].into_iter().map(|at| optional + at));
}

#[test]
#[ignore = "needs MinGW and Wine"]
fn a_field_that_mingws_start_up_code_patches_stays() {
    let scratch = Scratch::default();
    scratch.write("data.c", "int answer = 42;");
    scratch.write(
        "main.c",
        "extern int answer; int get(void) { return answer; } void set(int x) { answer = x; }
         int main(void) { set(get() + 1); return get() != 43; }",
    );
    scratch.ok("x86_64-w64-mingw32-gcc -shared -Wl,--image-base=0x141000000,--disable-dynamicbase data.c -o data.dll
                x86_64-w64-mingw32-gcc -Os -s -fno-inline -mcmodel=small -Wl,--disable-dynamicbase main.c data.dll -o in.exe
                padfn in.exe -o out.exe; padfn verify in.exe out.exe; wine out.exe");
}

#[test]
fn a_field_with_a_kept_relocation_stays() {
    let scratch = Scratch::default();
    scratch.write(
        "in.c",
        "int answer; __attribute__((noinline)) int get(void) { return answer; } int main(void) { return get(); }",
    );
    let get = |file: &str| scratch.ok(&format!("objdump -d --disassemble=get {file} | grep '<answer>'"));
    scratch.ok("gcc -Os -fno-toplevel-reorder -Wl,-q in.c -o in; padfn in -o out; ./out");
    assert_eq!(get("in"), get("out"));
}

#[test]
fn an_unwind_table_that_cannot_be_copied_only_rules_out_the_added_segment() {
    let scratch = Scratch::default();
    scratch.ok(&format!("gcc -DCRAMPED -shared -nostartfiles {DETOURS} -o in"));
    let mut input = scratch.read("in");
    let factor = input.windows(5).position(|bytes| bytes == b"\x01zR\0\x01").unwrap() + 4;
    input[factor] = 2;
    scratch.write("odd", input);
    scratch.says("padfn odd -o out; padfn verify odd out", 0, "no-room");

    // An empty table, at an offset far past the file's end.
    let mut input = scratch.read("in");
    let index = object::File::parse(&*input).unwrap().section_by_name(".eh_frame").unwrap().index().0;
    let header = u64::from_le_bytes(input[0x28..0x30].try_into().unwrap()) as usize + 64 * index;
    input[header + 24..][..16].copy_from_slice(&(1_u128 << 50).to_le_bytes());
    scratch.write("odd", input);
    scratch.says("padfn odd -o out; padfn verify odd out", 0, "no-room");
}

#[test]
#[ignore = "needs LLVM"]
fn code_that_a_runtimes_table_names_is_left_alone() {
    let scratch = Scratch::default();
    scratch.write("in.c", "int same(int x) { return x; }");
    let flags = ["-fxray-instrument -fxray-instruction-threshold=1", "-fexperimental-sanitize-metadata=covered"];
    for flags in flags {
        let build = format!("clang-22 -O2 -fPIC {flags} -c in.c; gcc -shared -nostdlib in.o -o in");
        scratch.says(&format!("{build}; padfn in -o out --threshold 8; cmp in out"), 0, "unknown-section");
    }
    scratch.write("in.c", "__declspec(dllimport) void g(void); int f(int x) { if (!x) return 0; g(); return 1; }");
    let build = "clang-22 --target=x86_64-pc-windows-msvc -Os -Xclang -import-call-optimization -c in.c -o in";
    scratch.says(&format!("{build}; padfn in -o out --threshold 12; cmp in out"), 0, "unknown-section");
}

#[test]
fn a_jump_from_a_block_that_is_only_reached_by_its_address_is_seen() {
    let scratch = Scratch::default();
    scratch.ok("gcc $ROOT/tests/linked/label.S -o app; padfn app -o padded; ./padded");
}
