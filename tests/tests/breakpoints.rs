//! A breakpoint on any line of a linked file is hit as often as before, and corrupts nothing.

use padfn_tests::{MACHINE, SHAPES, Scratch, assert_same_lines};

const SPLIT: &str = "objcopy --only-keep-debug app app.debug; strip -g app; objcopy --add-gnu-debuglink=app.debug app";

/// Writes gdb's commands to `breakpoints`: one breakpoint for each line of `app`, and one for each row's address.
fn break_on_every_line(scratch: &Scratch, source: &str) {
    scratch.ok(&format!(
        "objdump --dwarf=decodedline app | awk '$2 ~ /^[0-9]+$/ && $3 ~ /^0x/ {{
            if ($1 == \"{source}\") print \"break \" $1 \":\" $2; print \"break *\" $3 }}' | sort -u > breakpoints"
    ));
}

/// What a program prints under gdb, how it ends, and how often each breakpoint is hit.
fn session(scratch: &Scratch, file: &str) -> String {
    let count = scratch.ok("wc -l < breakpoints").trim().parse().unwrap();
    scratch.write("ignore", (1..=count).map(|nth: u32| format!("ignore {nth} 1000000\n")).collect::<String>());
    let said = scratch.ok(&format!(
        "gdb -q -nx -batch -ex 'set breakpoint always-inserted on' -x breakpoints -x ignore -ex 'run > printed' \
         -ex 'info breakpoints' {file} | awk '/^[0-9]+ +breakpoint/ {{ nth = $1 }} /already hit/ {{ print nth, $4 }}
         /exited normally/ {{ print \"exited\" }}'; cat printed"
    ));
    assert!(said.starts_with("exited\n") && said.lines().count() > 10, "{file}: {said}");
    said
}

fn detours(scratch: &Scratch, command: &str) -> u32 {
    scratch.ok(&format!("{command} --stats | awk '$2 ~ /^detour/ {{ print $1 }}'")).trim().parse().unwrap()
}

#[test]
#[ignore = "needs gdb"]
fn every_line_of_a_program_is_hit_as_often_as_before() {
    let builds = [
        (format!("gcc -O2 {MACHINE}"), "machine.c"),
        (format!("gcc -Os {MACHINE}"), "machine.c"),
        (format!("gcc -O2 -m32 {MACHINE}"), "machine.c"),
        (format!("g++ -O2 {SHAPES}"), "shapes.cc"),
        (format!("g++ -Os {SHAPES}"), "shapes.cc"),
    ];
    let mut total = 0;
    for (build, source) in builds {
        let scratch = Scratch::default();
        scratch.ok(&format!("{build} -g -no-pie -o app; mkdir away; cp app whole"));
        break_on_every_line(&scratch, source);
        scratch.ok(&format!("{SPLIT}; cp app away/"));
        let wanted = session(&scratch, "app");
        for threshold in [4, 16] {
            // The lines are in the file, beside it, and nowhere to be found while it is padded.
            for input in ["whole", "app", "away/app"] {
                total += detours(&scratch, &format!("padfn --threshold {threshold} {input} -o out"));
                assert_same_lines(&wanted, &session(&scratch, "out"), &format!("{build} {input} {threshold}"));
            }
        }
    }
    assert!(total > 30, "{total}");
}

#[test]
#[ignore = "needs gdb"]
fn with_no_line_table_every_instruction_is_hit_as_often_as_before() {
    for flags in ["", "-DCRAMPED"] {
        let scratch = Scratch::default();
        scratch.write("main.c", "#include \"calls.h\"\nint main(void) { return call_all(); }");
        scratch.ok(&format!(
            "gcc -O1 -no-pie {flags} -I $ROOT/tests/linked main.c $ROOT/tests/linked/detours.S -o app
            objdump -d --no-show-raw-insn -j .text app | awk '/^ +[0-9a-f]+:/ && !/nop|xchg/ {{
                sub(/:/, \"\"); print \"break *0x\" $1 }}' > breakpoints"
        ));
        assert!(detours(&scratch, "padfn app -o out") >= 2);
        assert_same_lines(&session(&scratch, "app"), &session(&scratch, "out"), flags);
    }
}

/// Two getters of five bytes with no fill near them. A jump takes a whole one, so only that with one line can be padded.
const GETTERS: &str = r#"
    .file 1 "in.c"
    .macro function name
    .globl \name; .type \name, @function; \name: .cfi_startproc
    .endm
    .macro end name
    .cfi_endproc; .size \name, . - \name
    .endm
    function one_line; .loc 1 1; mov 8(%rdi), %rax; ret; end one_line
    function two_lines; .loc 1 2; mov 8(%rdi), %rax; .loc 1 3; ret; end two_lines
    function last; .loc 1 4; div %edi; ret; end last
    .section .note.GNU-stack, "", @progbits
"#;

/// The functions that a rewrite leaves alone for the sake of a line. An audit has to expect the same.
#[track_caller]
fn left_for_lines(scratch: &Scratch, input: &str) -> Vec<String> {
    let said = scratch.ok(&format!("padfn {input} -o out --stats; padfn verify {input} out"));
    let names = said.lines().skip_while(|line| !line.contains("line-start:")).skip(1);
    let names: Vec<String> = names.filter_map(|line| Some(line.rsplit_once(": ")?.1.into())).collect();
    assert_eq!(scratch.run(&format!("padfn audit {input}")).stdout.matches("[line-start]").count(), names.len());
    names
}

#[test]
fn a_debug_file_is_read_where_a_debugger_finds_it_and_only_if_it_matches() {
    for compression in ["none", "zlib", "zlib-gnu"] {
        let scratch = Scratch::default();
        scratch.write("in.s", GETTERS);
        scratch.ok("gcc -shared -nostdlib in.s -o app");
        assert_eq!(left_for_lines(&scratch, "app"), ["two_lines"]);
        scratch.ok(&SPLIT.replacen("app", &format!("--compress-debug-sections={compression} app"), 1));
        assert_eq!(left_for_lines(&scratch, "app"), ["two_lines"]);
        scratch.ok("mkdir .debug links; mv app.debug .debug/; ln -s ../app links/");
        assert_eq!(left_for_lines(&scratch, "app"), ["two_lines"]);
        assert_eq!(left_for_lines(&scratch, "links/app"), ["two_lines"]);
        for spoil in ["echo >> .debug/app.debug", "rm -r .debug", "mkfifo app.debug", "objcopy -R .gnu_debuglink app"] {
            scratch.ok(spoil);
            assert_eq!(left_for_lines(&scratch, "app"), ["one_line", "two_lines"], "{spoil}");
        }
    }
}

#[test]
fn a_debug_file_with_another_build_id_is_not_read() {
    use padfn_binfmt::source::DebugLink;
    let scratch = Scratch::default();
    scratch.write("in.s", GETTERS);
    scratch.ok("for id in 11223344 11223355; do gcc -shared -nostdlib -Wl,--build-id=0x$id in.s -o app
        objcopy --only-keep-debug app $id.debug; done; strip app");
    let bytes = scratch.read("app");
    let object = padfn::Object::read(&bytes).unwrap();
    let program = padfn::Program::lift(&object).unwrap();
    let [link @ DebugLink::BuildId([0x11, 0x22, 0x33, 0x55])] = &DebugLink::all(&object)[..] else {
        panic!("one link")
    };
    assert!(!program.attach_lines(link, &scratch.read("11223344.debug")));
    assert!(program.attach_lines(link, &scratch.read("11223355.debug")));
}

#[test]
#[ignore = "needs LLVM"]
fn a_pdb_is_read_if_it_is_of_the_same_link() {
    let scratch = Scratch::default();
    scratch.write(
        "in.c",
        "__declspec(dllexport) long long one_line(long long *p) { return p[1]; }
        __declspec(dllexport) void two_lines(long long *p, long long v) {
            p[1] = v;
        }
        __declspec(dllexport) int last(int x) { return 7 / x; }",
    );
    let build = "clang-22 --target=x86_64-pc-windows-msvc -Oz -g -gcodeview -gno-column-info -c in.c -o in.obj
        lld-link-22 /dll /noentry /debug in.obj";
    scratch.ok(build);
    assert_eq!(left_for_lines(&scratch, "in.dll"), ["two_lines"]);
    scratch.ok(&format!("mv in.dll old.dll; echo 'int more;' >> in.c; {build}"));
    assert_eq!(left_for_lines(&scratch, "old.dll"), ["one_line", "two_lines"]);
}

/// Each function needs another kind of detour, none of which may overwrite or bypass a second instruction.
#[test]
fn detours_that_come_back_pad_enough_and_only_once() {
    let scratch = Scratch::default();
    scratch.write(
        "main.c",
        "int early(int), hops(int); int main(void) { return early(5) + early(6) - 1 + hops(0) + hops(3) - 1; }",
    );
    scratch.write(
        "in.s",
        r#".macro function name; .globl \name; .type \name, @function; \name: .cfi_startproc; .endm
        .macro end name; .cfi_endproc; .size \name, . - \name; .endm
        .macro far; function far\@; .fill 150, 1, 0xf8; ret; end far\@; .endm
        far
        # Only the comparison is long enough for a jump.
        function early; xor %eax, %eax; .byte 0x81, 0xff, 5, 0, 0, 0; sete %al; ret; end early
        far
        # The only caves near it take a short jump each.
        .p2align 4; function spacer; .fill 153, 1, 0xf8; ret; end spacer
        function host1; .fill 3, 1, 0xf8; ret; end host1; .p2align 4
        function hops; mov %edi, %eax; test %edi, %edi; jz 1f; xor %edx, %edx; div %edi; 1: ret; end hops
        function host2; div %edi; ret; end host2; .p2align 4
        far
        .section .note.GNU-stack, "", @progbits"#,
    );
    scratch.ok("gcc -O1 main.c in.s -o app; ./app");
    for flags in ["--only early --only hops", "--only early --threshold 9"] {
        scratch.ok(&format!(
            "padfn --strict {flags} app -o out; ./out; padfn verify app out
            padfn audit {flags} out; padfn {flags} out -o again; cmp out again"
        ));
    }
}

#[test]
#[ignore = "needs LLVM"]
fn the_fill_behind_a_call_that_does_not_return_takes_a_stub_on_win64() {
    let scratch = Scratch::default();
    scratch.write(
        "in.s",
        ".text; .globl dies, get, last; .p2align 4
        .seh_proc dies; dies: push %rax; .seh_stackalloc 8; .seh_endprologue; call last; int3; .seh_endproc
        .p2align 4, 0xcc
        get: mov 8(%rcx), %eax; ret
        last: div %ecx; ret",
    );
    scratch.ok("clang-22 --target=x86_64-pc-windows-msvc -c in.s -o in.obj
        lld-link-22 /dll /noentry /export:dies /export:get /export:last in.obj
        padfn --strict in.dll -o out.dll; padfn verify in.dll out.dll; padfn audit out.dll
        llvm-objdump-22 -d out.dll | grep -A2 callq | cut -f2 | xargs | grep -x 'callq int3 movl'");
}

/// A compiler leaves such a row for a statement that it dropped. Its breakpoint would hit a NOP, or the inside of a jump.
#[test]
fn fill_that_a_row_names_takes_no_code() {
    let scratch = Scratch::default();
    scratch.write(
        "in.s",
        ".file 1 \"in.c\"; .globl f, g; .type f, @function; .type g, @function
        f: .loc 1 1; ret; .loc 1 2 view -0; .size f, . - f; .p2align 4
        g: .loc 1 3; div %edi; ret; .size g, . - g",
    );
    scratch.says("gcc -shared -nostdlib in.s -o in; padfn in -o out; cmp in out", 0, "left f alone");
    scratch.ok("sed -i 's/.loc 1 2 view -0;//' in.s; gcc -shared -nostdlib in.s -o in; padfn --strict in -o out");
}
