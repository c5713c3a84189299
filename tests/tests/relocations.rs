//! Each type of relocation that can name code, assembled, padded, linked and run.
//!
//! Every probe works out the address of a local function that moves, so an assembler names it as its section plus an addend.
//! The probes are short too, so their own fields move. A probe that comes out wrong calls something else.

use padfn_tests::Scratch;

const PASSES: [&str; 2] = ["pad-short", "pad-short,harden-sls,align-functions,align-branches"];

/// A relocation's name, code that leaves the address of `answer` in the accumulator, and the data that it reads.
struct Probe(&'static str, &'static str, &'static str);

struct Target {
    /// Compiles, assembles and links.
    driver: &'static str,
    /// Lists the relocations.
    dumper: &'static str,
    runner: &'static str,
    is_elf: bool,
    /// What stands ahead of each C name.
    prefix: &'static str,
}

const X86_64: Target = Target { driver: "gcc", dumper: "readelf -rW", runner: "", is_elf: true, prefix: "" };
const I386: Target = Target { driver: "gcc -m32", ..X86_64 };

impl Target {
    fn function(&self, name: &str, code: &str) -> String {
        match self.is_elf {
            true => format!(".type {name}, @function\n{name}: {code}\nret\n.size {name}, . - {name}\n"),
            false => format!(".def {name}; .scl 3; .type 32; .endef\n{name}: {code}\nret\n"),
        }
    }

    /// Writes `in.s`, and a `main.c` that prints what the function behind each probe returns.
    fn write(&self, scratch: &Scratch, probes: &[Probe]) {
        let mut assembly = format!(".text\n{}", self.function("first", "xor %eax, %eax"));
        assembly += &self.function("answer", "mov $42, %eax");
        assembly += if self.is_elf { ".section .text.probes, \"ax\"\n" } else { ".section .text$probes, \"xr\"\n" };
        let mut main = String::from("int printf(const char *, ...);\nint main(void) {\n");
        for (nth, Probe(name, code, _)) in probes.iter().enumerate() {
            let symbol = format!("{}probe{nth}", self.prefix);
            assembly += &self.function(&format!("between{nth}"), "");
            assembly +=
                &format!("{}.globl {symbol}\n", self.function(&symbol, &code.replace("DATA", &format!("data{nth}"))));
            main += &format!("int (*probe{nth}(void))(void); printf(\"{name} %d\\n\", probe{nth}()());\n");
        }
        assembly += ".data\n";
        assembly.extend(probes.iter().enumerate().map(|(nth, probe)| format!("data{nth}: {}\n", probe.2)));
        assembly += if self.is_elf { ".section .note.GNU-stack, \"\", @progbits\n" } else { "" };
        scratch.write("in.s", assembly);
        scratch.write("main.c", main + "}\n");
    }

    fn check(&self, probes: &[Probe], links: &[&str]) {
        let (scratch, Self { driver, dumper, runner, .. }) = (Scratch::default(), self);
        self.write(&scratch, probes);
        let listed = scratch.ok(&format!("{driver} -c in.s main.c; {dumper} in.o"));
        for Probe(name, ..) in probes {
            assert!(listed.split_whitespace().any(|word| word == *name), "no {name} in\n{listed}");
        }
        let wanted: String = probes.iter().map(|probe| format!("{} 42\n", probe.0)).collect();
        let address = |file| scratch.ok(&format!("nm {file} | grep -w answer"));
        for passes in PASSES {
            scratch.ok(&format!("padfn --passes {passes} in.o -o out.o; padfn verify in.o out.o"));
            assert_ne!(address("in.o"), address("out.o"), "{passes}");
            for link in links {
                let printed = scratch.ok(&format!("{driver} {link} main.o out.o -o out.exe; {runner} ./out.exe"));
                assert_eq!(printed.replace('\r', ""), wanted, "{passes}, {link}");
            }
        }
    }
}

macro_rules! with_got {
    (64, $code:literal) => {
        concat!("lea _GLOBAL_OFFSET_TABLE_(%rip), %rcx; ", $code)
    };
    (32, $code:literal) => {
        concat!("call 1f; 1: pop %ecx; addl $_GLOBAL_OFFSET_TABLE_ + (. - 1b), %ecx; ", $code)
    };
}

const X86_64_PROBES: &[Probe] = &[
    Probe("R_X86_64_64", "mov DATA(%rip), %rax", ".quad answer"),
    Probe("R_X86_64_PC32", "lea answer(%rip), %rax", ""),
    Probe("R_X86_64_PC32", "lea DATA(%rip), %rcx; movslq (%rcx), %rax; add %rcx, %rax", ".long answer - ."),
    Probe("R_X86_64_PC64", "lea DATA(%rip), %rax; add (%rax), %rax", ".quad answer - ."),
    Probe("R_X86_64_PLT32", "lea 0(%rip), %rax; .reloc . - 4, R_X86_64_PLT32, answer - 4", ""),
    Probe("R_X86_64_GOTOFF64", with_got!(64, "movabs $answer@GOTOFF, %rax; add %rcx, %rax"), ""),
    Probe("R_X86_64_PLTOFF64", with_got!(64, "movabs $answer@PLTOFF, %rax; add %rcx, %rax"), ""),
    Probe("R_X86_64_GOTPC32", with_got!(64, "mov DATA(%rip), %rax; add %rcx, %rax"), ".quad answer@GOTOFF"),
    Probe("R_X86_64_REX_GOTPCRELX", "mov answer@GOTPCREL(%rip), %rax", ""),
    Probe("R_X86_64_GOTPCREL", "push answer@GOTPCREL(%rip); pop %rax", ""),
    Probe(
        "R_X86_64_GOTPC64",
        "1: lea 1b(%rip), %rcx; movabs $_GLOBAL_OFFSET_TABLE_ - 1b, %rax; add %rax, %rcx
        movabs $answer@GOTOFF, %rax; add %rcx, %rax",
        "",
    ),
];

/// For a program at a fixed address.
const X86_64_FIXED_PROBES: &[Probe] = &[
    Probe("R_X86_64_32", "mov $answer, %eax", ""),
    Probe("R_X86_64_32S", "mov $answer, %rax", ""),
    Probe("R_X86_64_64", "movabs $answer, %rax", ""),
    Probe("R_X86_64_GOTPCRELX", "mov answer@GOTPCREL(%rip), %eax", ""),
];

const I386_PROBES: &[Probe] = &[
    Probe("R_386_32", "mov $answer, %eax", ""),
    Probe("R_386_32", "mov DATA, %eax", ".long answer"),
    Probe("R_386_PC32", "mov $DATA, %eax; add (%eax), %eax", ".long answer - ."),
    Probe("R_386_PC32", "call 1f; 1: pop %eax; lea answer - 1b(%eax), %eax", ""),
    Probe("R_386_GOTOFF", with_got!(32, "lea answer@GOTOFF(%ecx), %eax"), ""),
    Probe("R_386_GOTPC", with_got!(32, "mov DATA@GOTOFF(%ecx), %eax; add %ecx, %eax"), ".long answer@GOTOFF"),
    Probe("R_386_GOT32X", with_got!(32, "mov answer@GOT(%ecx), %eax"), ""),
    Probe("R_386_GOT32", with_got!(32, "push answer@GOT(%ecx); pop %eax"), ""),
];

#[test]
fn x86_64_elf() {
    // gold fails on `PLTOFF64` with a local symbol, padded or not.
    X86_64.check(X86_64_PROBES, &["-pie", "-no-pie", "-pie -Wl,--no-relax"]);
    X86_64.check(X86_64_FIXED_PROBES, &["-no-pie", "-no-pie -fuse-ld=gold"]);
}

#[test]
#[ignore = "needs 32-bit libraries, lld and mold"]
fn i386_elf_and_other_linkers() {
    X86_64.check(X86_64_PROBES, &["-fuse-ld=lld -B/usr/lib/llvm-22/bin", "-fuse-ld=mold"]);
    I386.check(I386_PROBES, &["-no-pie", "-no-pie -fuse-ld=gold", "-no-pie -fuse-ld=lld -B/usr/lib/llvm-22/bin"]);
}

#[test]
#[ignore = "needs LLVM, MinGW and Wine"]
fn coff() {
    let amd64 = Target {
        driver: "x86_64-w64-mingw32-gcc",
        dumper: "llvm-readobj-22 -r",
        runner: "wine",
        is_elf: false,
        prefix: "",
    };
    let probes = [
        Probe("IMAGE_REL_AMD64_ADDR64", "mov DATA(%rip), %rax", ".quad answer"),
        Probe("IMAGE_REL_AMD64_ADDR32", "mov DATA(%rip), %eax", ".long answer"),
        Probe("IMAGE_REL_AMD64_REL32", "lea answer(%rip), %rax", ""),
        Probe("IMAGE_REL_AMD64_REL32", "lea DATA(%rip), %rcx; movslq (%rcx), %rax; add %rcx, %rax", ".long answer - ."),
        Probe(
            "IMAGE_REL_AMD64_ADDR32NB",
            "lea __ImageBase(%rip), %rcx; mov DATA(%rip), %eax; add %rcx, %rax",
            ".rva answer",
        ),
        Probe(
            "IMAGE_REL_AMD64_SECREL",
            "mov DATA + 8(%rip), %rcx; mov DATA(%rip), %eax; sub DATA + 4(%rip), %eax; add %rcx, %rax",
            ".secrel32 answer, first; .quad first",
        ),
    ];
    amd64.check(&probes, &["-Wl,--image-base=0x400000,--disable-dynamicbase"]);
}

/// Pads some assembly, and returns the statistics.
fn pad(flags: &str, assembly: &str) -> (Scratch, String) {
    let scratch = Scratch::default();
    scratch.write("in.s", format!("{assembly}\n.section .note.GNU-stack, \"\", @progbits\n"));
    let statistics = scratch.ok(&format!("as {flags} in.s -o in.o; padfn --stats in.o -o out.o"));
    (scratch, statistics)
}

#[test]
fn a_size_follows_its_function_unless_an_addend_counts_back_from_the_end() {
    // Exits with the byte that lies so far ahead of the end of `f`.
    for (back, status) in [(0, 0xcc), (2, 0xfc)] {
        let f = X86_64.function("f", "cld");
        let main = format!("mov $f@SIZE - {back}, %eax; mov pointer(%rip), %rcx; movzbl (%rcx, %rax), %eax");
        let main = X86_64.function("main", &main);
        let data = ".data; pointer: .quad f";
        let (scratch, _) = pad("", &format!(".globl f, main\n{main}.section .text.f, \"ax\"\n{f}.byte 0xcc\n{data}"));
        assert!(scratch.ok("readelf -rW in.o").contains("R_X86_64_SIZE32"));
        assert_eq!(scratch.run("gcc -no-pie out.o -o out; ./out").status, Some(status));
    }
}

#[test]
fn an_addend_that_a_linker_may_add_to_the_symbol_keeps_its_target() {
    let functions = X86_64.function("first", "") + &X86_64.function("second", "");
    let user = X86_64.function("user", "mov first@GOTPCREL + 1(%rip), %rax");
    let (scratch, statistics) = pad("", &(functions + &user));
    assert!(statistics.contains("address-arithmetic"), "{statistics}");
    assert_eq!(scratch.ok("nm out.o | grep -w second"), scratch.ok("nm in.o | grep -w second"));
}

#[test]
fn data_in_code_keeps_its_distance_from_the_label_that_it_counts_from() {
    let main = "lea base(%rip), %rcx; mov %rcx, slot(%rip); movslq distance(%rip), %rax; add slot(%rip), %rax; mov (%rax), %eax";
    let code = X86_64.function("main", main) + &X86_64.function("base", "") + &X86_64.function("between", "");
    let data = ".type distance, @object; distance: .long value - base; .size distance, 4\n.data; value: .long 42; slot: .quad 0";
    let (scratch, _) = pad("", &format!(".globl main\n{code}{data}"));
    assert_eq!(scratch.run("gcc out.o -o out; ./out").status, Some(42));
}

#[test]
fn the_nop_that_ends_a_thread_local_sequence_is_no_fill() {
    // The NOP leads up to an aligned label, and the padding ahead would make it longer.
    let code = "test %eax, %eax; jz 1f; js 2f; ret; 2: .fill 13, 1, 0xfc
        leal x@tlsgd(%ebx), %eax; call ___tls_get_addr@PLT; nop; 1: .fill 8, 1, 0xfc";
    let (scratch, _) = pad("--32", &format!(".p2align 4\n{}", I386.function("f", code)));
    let behind_call = |file| scratch.ok(&format!("objdump -d {file} | grep -A2 call | tail -2 | cut -f3"));
    assert_eq!(behind_call("in.o"), behind_call("out.o"));
}

#[test]
fn a_field_too_narrow_to_grow_stops_the_sections_that_it_touches() {
    for field in [".byte second - .", ".word second - .", ".word second", ".byte second"] {
        let functions = X86_64.function("first", "") + &X86_64.function("second", "");
        let (scratch, statistics) = pad("", &format!("{functions}.data\n{field}"));
        assert!(statistics.contains("unknown-relocation"), "{field}: {statistics}");
        scratch.ok("cmp in.o out.o");
    }
}
