//! Moving the code of linked files: what moves and what stays, and that the programs still work.

use padfn_tests::{MACHINE, SHAPES, Scratch};

const STACK_NOTE: &str = "\n.section .note.GNU-stack, \"\", @progbits\n";

/// The number in a row of `--stats`.
fn statistic(statistics: &str, name: &str) -> usize {
    let row = statistics.lines().find(|row| row.ends_with(name)).unwrap_or_else(|| panic!("{name}: {statistics}"));
    row.split_whitespace().next().unwrap().parse().unwrap()
}

/// A scratch folder with the C sample as the program `in`, and what it prints as `wanted`.
fn with_program(flags: &str) -> Scratch {
    let scratch = Scratch::default();
    scratch.ok(&format!("gcc {flags} {MACHINE} -o in; ./in > wanted"));
    scratch
}

#[test]
fn shuffled_programs_print_the_same_and_can_be_shuffled_again() {
    for flags in
        ["-O0", "-O2 -s", "-Os -fno-pie -no-pie -s", "-O2 -fcf-protection=full", "-O2 -static -s", "-O2 -static-pie"]
    {
        for (compiler, source) in [("gcc", MACHINE), ("g++", SHAPES)] {
            let scratch = Scratch::default();
            let statistics = scratch.ok(&format!(
                "{compiler} {flags} {source} -o in; ./in > wanted
                 padfn in -o once --passes shuffle --seed 1 --stats; ./once | cmp - wanted; padfn verify in once
                 padfn once -o twice --passes shuffle --seed 2; ./twice | cmp - wanted; padfn verify once twice
                 strip twice; ./twice | cmp - wanted"
            ));
            let (moved, all) = (statistic(&statistics, " functions moved"), statistic(&statistics, "  functions"));
            assert!(moved + 3 >= all - all / 25, "{compiler} {flags}: {statistics}");
        }
    }
}

#[test]
fn the_output_depends_on_the_seed_and_not_on_the_threads() {
    with_program("-O2 -static")
        .ok("for threads in 1 2 5; do padfn in -o $threads --passes shuffle,harden-sls -j $threads; done
        cmp 1 2; cmp 1 5; padfn in -o other --passes shuffle,harden-sls --seed 1; if cmp -s 1 other; then false; fi");
}

#[test]
fn every_pass_gets_its_edits_and_the_output_audits_clean() {
    let scratch = with_program("-Os -s");
    for passes in [
        "harden-sls",
        "align-branches",
        "align-functions",
        "pad-short --move always",
        "pad-short,harden-sls,align-branches",
    ] {
        let statistics = scratch.ok(&format!(
            "padfn in -o out --passes {passes} --stats; ./out | cmp - wanted
             padfn out -o again --passes {passes}; cmp out again"
        ));
        assert!(statistic(&statistics, " functions moved") > 0, "{passes}: {statistics}");
        let audit = scratch.run(&format!("padfn audit out --passes {passes}")).stdout;
        assert!(!audit.contains("fixable by"), "{passes}: {audit}");
    }
}

#[test]
fn padding_alone_and_move_never_keep_the_code_and_the_build_id() {
    let scratch = with_program("-Os -Wl,--build-id");
    let id = |file: &str| scratch.ok(&format!("readelf -n {file} | grep 'Build ID'"));
    for options in ["", "--passes harden-sls --move never"] {
        assert_eq!(statistic(&scratch.ok(&format!("padfn in -o out {options} --stats")), " functions moved"), 0);
        assert_eq!(id("in"), id("out"));
    }
    scratch.ok("padfn in -o out --passes harden-sls");
    assert_ne!(id("in"), id("out"));
}

#[test]
fn a_function_that_is_skipped_keeps_its_bytes() {
    let scratch = with_program("-O2");
    let main =
        |file: &str| scratch.ok(&format!("objdump -d --disassemble=main {file} | grep -P '^ +[0-9a-f]+:' | cut -f1,2"));
    scratch.ok("padfn in -o out --passes shuffle --skip main; ./out | cmp - wanted");
    assert_eq!(main("in"), main("out"));
}

#[test]
fn what_cannot_move_gets_a_message() {
    let scratch = with_program("-O2");
    scratch.ok(&format!("gcc -O2 -c {MACHINE} -o in.o"));
    scratch.fails("padfn in.o -o out.o --passes shuffle", "only linked files");
    scratch.fails("padfn in -o out.o --passes shuffle --move never", "moving is turned off");
}

#[test]
#[ignore = "needs the 32-bit libraries and MinGW"]
fn i386_and_pe_stay_in_place() {
    let scratch = Scratch::default();
    for compiler in ["gcc -m32", "x86_64-w64-mingw32-gcc"] {
        scratch.ok(&format!("{compiler} -O2 {MACHINE} -o in.exe"));
        scratch.fails("padfn in.exe -o out.o --passes shuffle", "only in x86-64 ELF");
        scratch.fails("padfn in.exe -o out.o --move always", "only in x86-64 ELF");
        assert_eq!(
            statistic(&scratch.ok("padfn in.exe -o out.exe --passes harden-sls --stats"), " functions moved"),
            0
        );
    }
}

#[test]
fn a_crash_in_a_stripped_program_can_be_looked_up() {
    let scratch = Scratch::default();
    scratch.write(
        "in.c",
        "#define _GNU_SOURCE
         #include <signal.h>
         #include <stdio.h>
         #include <stdlib.h>
         static void report(int number, siginfo_t *info, void *context) {
             printf(\"%llx\\n\", ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP]);
             exit(0);
         }
         int *volatile nowhere;
         int main(int count, char **words) {
             sigaction(SIGSEGV, &(struct sigaction){ .sa_sigaction = report, .sa_flags = SA_SIGINFO }, 0);
             for (int i = 0; i < count; i++) if (words[i][0] == '.') *nowhere = i;
             return 1;
         }",
    );
    scratch
        .ok("gcc -O2 -no-pie -s in.c -o in; padfn in -o once --passes shuffle; padfn once -o twice --passes shuffle");
    let original = scratch.ok("./in");
    for file in ["once", "twice"] {
        assert_ne!(scratch.ok(&format!("./{file}")), original);
        assert_eq!(scratch.ok(&format!("padfn original-address {file} $(./{file})")), format!("0x{original}"));
    }
    scratch.says("padfn original-address once 7f0000001000", 2, "no address of this file");
}

#[test]
fn code_that_knows_its_own_address_stays() {
    for (reason, code) in [
        ("own-address", "call 1f; 1: pop %rax; movl 2f - 1b(%rax), %eax; ret; 2: .long 42"),
        ("own-address", "call base; 1: movl 2f - 1b(%rax), %eax; ret; 2: .long 42"),
        ("own-address", "call skip; ud2; movl $42, %eax; ret"),
        (
            "known-address",
            "call whence; inner: lea inner(%rip), %rcx; xor %eax, %eax; cmp %rcx, seen(%rip); jne 1f; mov $42, %eax; 1: ret",
        ),
    ] {
        let scratch = Scratch::default();
        let function = |name: &str, body: &str| {
            format!(
                ".type {name}, @function; {name}: .cfi_startproc; {body}; .cfi_endproc; .size {name}, . - {name}; .p2align 4\n"
            )
        };
        let functions = [
            function("answer", code),
            function("base", "mov (%rsp), %rax; ret"),
            function("skip", "addq $2, (%rsp); ret"),
            function("whence", "mov (%rsp), %rax; mov %rax, seen(%rip); xor %eax, %eax; ret"),
        ];
        scratch.write("code.s", format!(".globl answer\n{}.lcomm seen, 8{STACK_NOTE}", functions.concat()));
        scratch.write("main.c", "int answer(void); int main(void) { return answer() != 42; }");
        let statistics =
            scratch.ok("gcc -O2 main.c code.s -o in; ./in; padfn in -o out --passes shuffle --stats; ./out");
        let left = statistics.split(&format!(" {reason}: ")).nth(1).unwrap_or_else(|| panic!("{code}: {statistics}"));
        assert!(left.contains("in: answer"), "{code}: {statistics}");
        scratch.ok("strip in; padfn in -o out --passes shuffle; ./out");
    }
}

#[test]
fn an_entry_with_no_room_for_a_jump_is_reported_if_its_edits_are_passed_by() {
    let scratch = Scratch::default();
    let tight: String =
        (0..100).map(|nth| format!(".type f{nth}, @function; f{nth}: ret; .size f{nth}, 1\n")).collect();
    scratch.write("code.s", format!(".ident \"GCC: (GNU)\"; .globl f50\n{tight}{STACK_NOTE}"));
    scratch.write("main.c", "void f50(void), (*volatile pointer)(void) = f50; int main(void) { pointer(); }");
    let statistics = scratch.ok("gcc -O2 -fno-asynchronous-unwind-tables main.c code.s -o in; padfn in -o out --passes harden-sls --stats; ./out");
    assert!(statistics.split(" old-code-runs: ").nth(1).is_some_and(|left| left.contains("in: f50")), "{statistics}");
}

#[test]
#[ignore = "needs perl and git"]
fn installed_programs_and_libraries_work_once_shuffled() {
    Scratch::default().ok(r#"mkdir lib bin
        for name in libc.so.6 ld-linux-x86-64.so.2 libm.so.6 libstdc++.so.6; do
            padfn "$(realpath "$(gcc -print-file-name=$name)")" -o lib/$name --passes shuffle
        done
        padfn /usr/bin/{bash,perl,git} --out-dir bin --passes shuffle
        g++ -O2 "$ROOT"/tests/programs/shapes.cc -o bin/shapes; cp bin/shapes shapes
        work() {
            "$@"bash -c 'f() { (($1 < 2)) && echo $1 || echo $(($(f $(($1 - 1))) + $(f $(($1 - 2))))); }; f 9; trap "echo caught" USR1; kill -USR1 $$'
            "$@"perl -e 'my %h; $h{$_ % 97} .= sprintf("%x", $_ ** 2) for 1 .. 9999; eval { die "thrown\n" }; print $@, map { $h{$_} =~ s/a+/_/gr } sort keys %h'
            "$@"git diff --no-index --patience "$ROOT"/tests/programs/{machine.c,shapes.cc} || test $? = 1
        }
        work /usr/bin/ > wanted; ./shapes >> wanted
        loader=(lib/ld-linux-x86-64.so.2 --library-path lib)
        { work "${loader[@]}" bin/; "${loader[@]}" bin/shapes; } | cmp - wanted"#);
}
