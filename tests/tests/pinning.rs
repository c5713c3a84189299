//! Programs that know more of their own code than its addresses. Each is run before and after a rewrite, as an object and
//! linked, with its symbols and stripped.

use padfn_tests::Scratch;

const STACK_NOTE: &str = "\n.section .note.GNU-stack, \"\", @progbits\n";
const LINKS: [&str; 4] = ["-O2", "-O0", "-Os -fno-pie -no-pie", "-O2 -static"];

/// The program of `main.c` and `code.s` exits 0 however it is linked, and whatever is rewritten. The object's statistics hold `reason`.
fn holds(main: &str, code: &str, passes: &str, reason: Option<&str>) {
    let scratch = Scratch::default();
    scratch.write("main.c", main);
    scratch.write("code.s", [code, STACK_NOTE].concat());
    for flags in LINKS {
        let statistics = scratch.ok(&format!(
            "gcc {flags} -w -c main.c code.s; gcc {flags} main.o code.o -o plain; ./plain
             rm -f both.a; ar rc both.a main.o code.o; padfn both.a --in-place {passes} --stats; gcc {flags} -Wl,--whole-archive both.a -Wl,--no-whole-archive -o archived; ./archived
             padfn main.o code.o --out-dir padded {passes}; gcc {flags} padded/*.o -o together; ./together
             padfn plain -o linked {passes}; ./linked
             padfn plain -o shuffled --passes shuffle; ./shuffled
             strip plain; padfn plain -o stripped {passes}; ./stripped
             padfn plain -o shuffled --passes shuffle; ./shuffled"
        ));
        assert!(reason.is_none_or(|reason| statistics.contains(&format!(" {reason}: "))), "{flags}: {statistics}");
    }
}

/// Resumes at `failed` if the fault is at `ADDRESS`.
const HANDLER: &str = "
    #define _GNU_SOURCE
    #include <signal.h>
    #include <ucontext.h>
    #include <unistd.h>
    int probe(int *, int);
    extern char load[], failed[], *table[];
    static void on_fault(int number, siginfo_t *info, void *context) {
        char **pc = (char **)&((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
        if (*pc != ADDRESS) _exit(1);
        *pc = failed;
    }
    int main(void) {
        struct sigaction action = { .sa_sigaction = on_fault, .sa_flags = SA_SIGINFO };
        sigaction(SIGSEGV, &action, 0);
        sigaction(SIGFPE, &action, 0);
        return probe(0, 42) != 42;
    }";

#[test]
fn an_instruction_that_may_fault_stays_at_its_address() {
    for (address, ahead, access) in [
        ("load", "", "movl (%rdi), %eax"),
        ("table[0]", "", "movl %esi, (%rdi)"),
        ("load", "xorl %edx, %edx", "movl 200(%rdi), %eax"),
    ] {
        let code = format!(
            ".globl probe, load, failed, table; .type probe, @function
             probe: .cfi_startproc; {ahead}
             load: {access}; ret
             failed: movl %esi, %eax; ret; .cfi_endproc; .size probe, . - probe; .p2align 4; .fill 64, 1, 0xcc
             .data; table: .quad load"
        );
        holds(&HANDLER.replace("ADDRESS", address), &code, "", None);
    }
}

#[test]
fn a_table_of_distances_names_an_instruction_that_may_fault() {
    let code = ".globl probe, failed, table; .type probe, @function; .type failed, @function
        probe: .cfi_startproc; movl 256(%rdi), %eax; ret; .cfi_endproc; .size probe, . - probe
        failed: .cfi_startproc; movl %esi, %eax; ret; .cfi_endproc; .size failed, . - failed; .p2align 5
        .section .rodata; .p2align 2; table: .long probe - ., failed - .";
    let within_one_function = ".globl probe, table; .type probe, @function
        probe: .cfi_startproc; xorl %eax, %eax
        1: movl %esi, 64(%rdi); ret
        2: movl %esi, %eax; ret; .cfi_endproc; .size probe, . - probe; .p2align 5
        .section .rodata; table: .long 1b - ., 2b - .";
    let handler = HANDLER.replace("ADDRESS", "(char *)table + ((int *)table)[0]");
    let handler = handler.replace("= failed", "= (char *)table + 4 + ((int *)table)[1]");
    holds(&handler, code, "", None);
    holds(&handler, within_one_function, "", None);
}

#[test]
fn a_compiled_template_keeps_the_length_that_its_table_gives_it() {
    let main = "
        #include <string.h>
        #include <sys/mman.h>
        int first(int *p) { return p[40]; }
        int second(int *p) { return p[41]; }
        struct { void *code; long length; } templates[] = { { first, 7 }, { second, 7 } };
        int numbers[64] = { [40] = 42 };
        int main(int count) {
            char *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            memset(page, 0xcc, 4096);
            memcpy(page, templates[count - 1].code, templates[count - 1].length);
            return ((int (*)(int *))page)(numbers) != 42;
        }";
    let scratch = Scratch::default();
    scratch.write("main.c", main);
    scratch.ok("gcc -O2 -fcf-protection=none -w -c main.c; gcc main.o -o plain; ./plain
        padfn main.o -o padded.o --stats | grep measured-code; gcc padded.o -o padded; ./padded");
}

#[test]
fn a_table_of_offsets_from_one_base_leaves_a_block_that_nothing_reaches() {
    let main = HANDLER
        .replace("ADDRESS", "offsets + ((int *)offsets)[0]")
        .replace("*pc = failed", "*pc = offsets + ((int *)offsets)[1]");
    let code = ".globl probe, offsets; .type probe, @function
        probe: .cfi_startproc; xorl %eax, %eax
        1: movl 200(%rdi), %eax; ret
        2: movl %esi, %eax; ret; .cfi_endproc; .size probe, . - probe; .p2align 4; .fill 64, 1, 0xcc
        .section .rodata; .p2align 2; offsets: .long 1b - offsets, 2b - offsets";
    holds(&main.replace("load[], failed[]", "offsets[]"), code, "", None);
}

#[test]
fn no_fill_goes_between_an_entry_and_its_labelled_access() {
    let code = ".p2align 5; .fill 30, 1, 0xcc; .globl probe, load, failed; .type probe, @function
        probe: load: cmpl $0, (%rdi); je failed
        failed: movl %esi, %eax; ret; .size probe, . - probe";
    holds(&HANDLER.replace("ADDRESS", "load"), code, "--passes align-branches", None);
}

/// Copies `LENGTH` bytes from `thunk` by `COPY`, and calls the copy.
const JIT: &str = "
    #include <string.h>
    #include <sys/mman.h>
    extern const char thunk[], thunk_end[];
    extern const unsigned word;
    extern const struct { const char *code; long length; } row;
    unsigned getter(void);
    __attribute__((noipa)) void install(char *to, const char *from, long length) { while (length--) *(volatile char *)to++ = *from++; }
    const char *volatile hidden = thunk;
    int main(void) {
        char *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        memset(page, 0xcc, 4096);
        COPY;
        return ((int (*)(int))page)(41) != 42;
    }";

fn template(frame: bool, rest: &str) -> String {
    let (open, close) = if frame { (".cfi_startproc", ".cfi_endproc") } else { ("", "") };
    format!(
        ".globl thunk, word, row, getter; .type thunk, @function
         thunk: {open}; leal 1(%rdi), %eax; ret; {close}
         .Lend: .size thunk, . - thunk; .p2align 4
         {rest}"
    )
}

#[test]
fn a_template_keeps_the_length_that_a_number_gives_it() {
    let word = ".section .rodata; word: .long .Lend - thunk";
    let row = ".data; row: .quad thunk, .Lend - thunk";
    let getter = ".type getter, @function; getter: movl $(.Lend - thunk), %eax; ret; .size getter, . - getter";
    for (copy, frame, rest) in [
        ("install(page, hidden, word)", false, word),
        ("install(page, hidden, getter())", false, getter),
        ("install(page, row.code, row.length)", true, row),
    ] {
        holds(&JIT.replace("COPY", copy), &template(frame, rest), "", Some("measured-code"));
    }
}

#[test]
fn code_that_is_copied_stays_as_it_is() {
    for copy in ["volatile int n = 4; memcpy(page, thunk, n)", "install(page, thunk, 4)", "memcpy(page, thunk, 4)"] {
        holds(&JIT.replace("COPY", copy), &template(true, ""), "", Some("copied-code"));
    }
}

#[test]
fn a_section_whose_bounds_are_taken_stays_as_it_is() {
    let main = "
        extern char __start_slots[], __stop_slots[];
        int main(void) {
            int sum = 0;
            for (char *slot = __start_slots; slot < __stop_slots; slot += 6) sum += ((int (*)(void))slot)();
            return sum != 3;
        }";
    let code = ".section slots, \"ax\", @progbits
        .type one, @function; one: movl $1, %eax; ret; .size one, . - one
        .type two, @function; two: movl $2, %eax; ret; .size two, . - two";
    holds(main, code, "", Some("copied-code"));
}

const CASES: &str = ".globl cases; .type cases, @function; cases: movl $1, %eax; ret; .size cases, . - cases";

#[test]
fn a_relocation_past_another_objects_symbol_holds() {
    let code = format!(
        "{CASES}\n.globl second; .type second, @function; second: movl $42, %eax; ret; .size second, . - second"
    );
    for main in [
        "extern char cases[]; int main(void) { return ((int (*)(void))(cases + 6))() != 42; }",
        "extern char cases[]; char *volatile entry = cases + 6; int main(void) { return ((int (*)(void))entry)() != 42; }",
    ] {
        let scratch = Scratch::default();
        scratch.write("main.c", main);
        scratch.write("code.s", [&code, STACK_NOTE].concat());
        scratch.ok("gcc -O2 -fno-pie -c main.c code.s; ar rc both.a main.o code.o");
        assert!(scratch.ok("padfn both.a -o padded.a --stats").contains(" symbol-offset: "));
        scratch.ok(
            "gcc -no-pie padded.a && ./a.out; padfn main.o code.o --out-dir padded; gcc -no-pie padded/*.o && ./a.out",
        );
        assert!(scratch.run("padfn audit padded.a").stdout.contains("symbol-offset"));
    }
}

#[test]
fn unreached_code_keeps_its_distance_from_a_global_symbol() {
    let scratch = Scratch::default();
    scratch.write("main.c", "extern char cases[]; int main(void) { return ((int (*)(void))(cases + 6))() != 42; }");
    for second in [".type second, @function; second:", ""] {
        scratch.write("code.s", format!("{CASES}\n{second} movl $42, %eax; ret{STACK_NOTE}"));
        assert!(scratch.ok("as code.s -o code.o; padfn code.o --in-place --stats").contains(" symbol-offset: "));
        scratch.ok("gcc main.c code.o && ./a.out");
    }
}

#[test]
fn objects_are_refused_as_linked_files_are() {
    let scratch = Scratch::default();
    for (mark, reason) in [
        (".globl BORINGSSL_bcm_text_start; BORINGSSL_bcm_text_start:", "[self-checking]"),
        (".section .gopclntab, \"a\"; .long 0", "[own-tables]"),
    ] {
        scratch.write("marked.s", mark);
        scratch.write("code.s", CASES);
        scratch.ok("gcc -c marked.s code.s; rm -f lib.a; ar rc lib.a code.o marked.o");
        scratch.fails("padfn marked.o -o out.o", reason);
        scratch.fails("padfn lib.a -o out.o", reason);
    }
}

/// A callback's address is live across a switch and a tail call, and other paths use its register for sums.
#[test]
fn compiled_code_that_only_passes_addresses_on_is_padded() {
    let scratch = Scratch::default();
    scratch.write(
        "code.s",
        ".ident \"GCC: (GNU)\"
         .type callback, @function; callback: ret; .size callback, . - callback
         .globl user; .type user, @function
         user: lea .Lfirst(%rip), %rdx; movslq (%rdx,%rdi,4), %rax; add %rdx, %rax; jmp *%rax
         .Lsum: add %rdi, %r10; mov (%r10), %eax; ud2
         .Ltake: lea callback(%rip), %r10
         lea .Lsecond(%rip), %rdx; movslq (%rdx,%rsi,4), %rax; add %rdx, %rax; jmp *%rax
         .Lstore: mov %r10, (%rcx); ud2
         .Ltail: mov %r10, %rdi; mov (%rcx), %rax; jmp *%rax
         .size user, . - user
         .section .rodata
         .Lfirst: .long .Lsum - .Lfirst, .Ltake - .Lfirst
         .Lsecond: .long .Lstore - .Lsecond, .Ltail - .Lsecond
         ",
    );
    scratch.ok("as code.s -o code.o; padfn code.o -o out.o --strict; padfn audit out.o");
}
