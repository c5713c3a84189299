//! `padfn verify` objects to each kind of damage that a wrong rewrite could do to a good output.

use std::ops::Range;

use object::{Object, ObjectSection};
use padfn_tests::{MACHINE, SHAPES, Scratch};

const PROGRAM: &str = "
    .text
    .p2align 4
    .type leaf, @function
leaf:
    mov $0x11111111, %eax
    ret
    .size leaf, . - leaf
    .globl caller
    .type caller, @function
caller:
    test %edi, %edi
    jne 1f
    ret
1:  mov $0x22222222, %eax
    call leaf
    mov $0x33333333, %eax
    movdqa .Lconstant(%rip), %xmm0
    mov $0x44444444, %eax
    nop
    call elsewhere
    ret
    .size caller, . - caller
    .p2align 4
.Lconstant:
    .fill 16, 1, 0x06
    .data
    .quad 1b, 0x5555555555555555
";

fn section(file: &[u8], name: &str) -> Range<usize> {
    let parsed = object::File::parse(file).unwrap();
    let (start, length) = parsed.section_by_name(name).expect(name).file_range().unwrap();
    start as usize..(start + length) as usize
}

/// An input and its good output.
struct Pair {
    scratch: Scratch,
    input: Vec<u8>,
    output: Vec<u8>,
}

impl Pair {
    fn new(build: &str) -> Self {
        Self::with_threshold(build, 4)
    }

    fn with_threshold(build: &str, cycles: u32) -> Self {
        let scratch = Scratch::default();
        scratch.write("in.s", PROGRAM);
        scratch.ok(&format!(
            "{build} -o in.o; padfn --strict --threshold {cycles} in.o -o out.o; padfn verify in.o out.o"
        ));
        Self { input: scratch.read("in.o"), output: scratch.read("out.o"), scratch }
    }

    /// Damages a section of the output.
    #[track_caller]
    fn objects(&self, name: &str, damage: impl FnOnce(&mut [u8]), words: &str) {
        let mut damaged = self.output.clone();
        damage(&mut damaged[section(&self.output, name)]);
        self.scratch.write("damaged.o", damaged);
        let ran = self.scratch.says("padfn verify in.o damaged.o", 1, words);
        assert!(ran.stderr.starts_with("padfn: damaged.o: "), "{ran:?}");
    }

    /// Adds to the byte that lies `distance` behind the first four bytes of `mark`.
    #[track_caller]
    fn objects_to_code(&self, mark: u8, distance: isize, change: i8, words: &str) {
        let damage = |code: &mut [u8]| {
            let at = code.windows(4).position(|bytes| bytes == [mark; 4]).unwrap().strict_add_signed(distance);
            code[at] = code[at].wrapping_add_signed(change);
        };
        self.objects(".text", damage, words);
    }
}

#[test]
fn damaged_code() {
    let pair = Pair::new("as in.s");
    pair.objects_to_code(0x11, 0, 1, "the instruction differs");
    // A NOP becomes `xchg`, and another becomes a trap.
    pair.objects_to_code(0x11, 4, 1, "the instruction differs");
    pair.objects_to_code(0x44, 4, 0x3c, "a trap comes or goes");
    // The `jne` becomes `je`, and then lands one instruction late.
    pair.objects_to_code(0x22, -8, -1, "the instruction differs");
    pair.objects_to_code(0x22, -7, 5, "reaches another target");
    // The call, and the RIP-relative operand.
    pair.objects_to_code(0x22, 5, 5, "reaches another target");
    pair.objects_to_code(0x33, 8, 1, "reaches another target");
    pair.objects_to_code(0x06, 3, 1, "the data here differs");
}

#[test]
fn damaged_data_relocations_and_symbols() {
    let pair = Pair::new("as in.s");
    pair.objects(".data", |data| data[8] += 1, "the contents of .data differ");
    pair.objects(".rela.data", |entry| entry[16] += 5, "the relocation reaches another target");
    pair.objects(".rela.text", |entry| entry[16] += 1, "the relocation reaches another target");
    pair.objects(".rela.text", |entry| entry[0] -= 6, "the relocation applies to other bytes");
    pair.objects(".rela.text", |entry| entry[8] = 2, "the relocation has another type or symbol");
    pair.objects(".rela.text", |entry| entry[12] -= 1, "the relocation has another type or symbol");
    // The last symbols are `caller` and `elsewhere`.
    let caller = |symbols: &[u8]| symbols.len() - 48;
    pair.objects(".symtab", |symbols| symbols[caller(symbols) + 8] += 2, "symbol caller names another instruction");
    pair.objects(".symtab", |symbols| symbols[caller(symbols) + 16] -= 1, "symbol caller has a wrong size");
    pair.objects(".symtab", |symbols| symbols[caller(symbols) + 4] &= 0xf, "symbol caller differs");
}

#[test]
fn an_undefined_symbol_that_becomes_absolute() {
    let section_of_last =
        |symbols: &mut [u8]| symbols.rchunks_mut(24).next().unwrap()[6..8].copy_from_slice(&[0xf1, 0xff]);
    Pair::new("as in.s").objects(".symtab", section_of_last, "symbol elsewhere differs");
}

#[test]
fn a_reference_into_debug_information_that_has_not_changed() {
    let pair = Pair::new(&format!("gcc -O2 -g3 -c {MACHINE}"));
    pair.objects(".rela.debug_macro", |entries| entries[24 + 16] += 1, "reaches another target");
}

#[test]
#[ignore = "needs LLVM"]
fn damaged_linkage_in_coff() {
    let scratch = Scratch::default();
    scratch.write("in.c", "__attribute__((weak)) int weak(int x) { return x; } int own(int x) { return x; }");
    scratch.ok("clang-22 --target=x86_64-pc-windows-msvc -O2 -ffunction-sections -c in.c -o in.o; padfn in.o -o out.o");
    let sound = scratch.read("out.o");
    let table = u32::from_le_bytes(sound[8..12].try_into().unwrap()) as usize;
    // A section's symbol is static, and a weak one has a class of its own. The selection and the default follow them.
    for (class, field) in [(3, 14), (105, 0)] {
        let symbol = sound[table..].chunks(18).position(|record| record[16..] == [class, 1]).unwrap();
        let mut damaged = sound.clone();
        damaged[table + 18 * (symbol + 1) + field] ^= 1;
        scratch.write("damaged.o", damaged);
        scratch.says("padfn verify in.o damaged.o", 1, "symbol");
    }
}

#[test]
fn damaged_structure() {
    let scratch = Pair::new("as in.s").scratch;
    for (change, words) in [
        ("-R .bss", "the number of sections differs"),
        ("--add-symbol extra=1", "the number of symbols differs"),
        ("--rename-section .data=.date", "section .data has another name or kind"),
        ("--set-section-alignment .text=4", "section .text has lost its alignment"),
    ] {
        scratch.says(&format!("objcopy {change} out.o damaged.o; padfn verify in.o damaged.o"), 1, words);
    }
}

#[test]
fn damaged_headers() {
    let scratch = Pair::new("as in.s").scratch;
    let sound = scratch.read("out.o");
    let text_header = u64::from_le_bytes(sound[0x28..0x30].try_into().unwrap()) as usize + 64;
    let (abi, flags, link, entry_size) = (7, 0x30, text_header + 0x28, text_header + 0x38);
    for (fields, words) in [([abi, flags], "different formats"), ([link, entry_size], "section .text has other links")]
    {
        for field in fields {
            let mut damaged = sound.clone();
            damaged[field] += 1;
            scratch.write("damaged.o", damaged);
            scratch.says("padfn verify in.o damaged.o", 1, words);
        }
    }
}

#[test]
fn damaged_archives() {
    let scratch = Pair::new("as in.s").scratch;
    scratch.ok("echo one > notes; cp in.o a.o; ar rcs in.a a.o notes; cp out.o a.o");
    let verify = |script: &str, status, words| {
        scratch.says(&format!("rm -f out.a; {script}; padfn verify in.a out.a"), status, words)
    };
    verify("ar rcs out.a a.o notes", 0, "");
    verify("ar rcs out.a notes a.o", 1, "the members differ");
    verify("ar rcs out.a a.o", 1, "the members differ");
    verify("ar rcS out.a a.o notes", 1, "the symbol index differs");
    verify("cp out.o out.a", 1, "the contents differ");
    verify("echo two > notes; ar rcs out.a a.o notes", 1, "out.a(notes): the contents differ");
}

/// Puts back the input's bytes in one section at a time, as if padfn had forgotten it.
fn objects_to_stale(build: &str, sections: &[(&str, &str)]) {
    let pair = Pair::with_threshold(build, 12);
    for &(name, words) in sections {
        let old = &pair.input[section(&pair.input, name)];
        pair.objects(name, |new| new.iter_mut().zip(old).for_each(|(new, old)| *new = *old), words);
    }
}

#[test]
fn stale_unwind_and_exception_tables() {
    let sections = [
        (".eh_frame", "unwind tables differ"),
        (".rela.eh_frame", "another target"),
        (".gcc_except_table", "exception tables differ"),
    ];
    objects_to_stale(
        &format!("g++ -O2 -fno-align-{{jumps,labels}} -fno-reorder-blocks-and-partition -c {SHAPES}"),
        &sections,
    );
    let build = format!("gcc -O2 -g -fno-asynchronous-unwind-tables -c {MACHINE}");
    objects_to_stale(&build, &[(".debug_frame", "unwind tables differ")]);
}

#[test]
fn stale_debug_information() {
    let build =
        format!("gcc -O2 -fno-align-functions -fno-reorder-functions -fno-reorder-blocks-and-partition -c {MACHINE}");
    let entries = "debug entries differ";
    let common =
        [(".debug_info", entries), (".debug_line", "line tables differ"), (".debug_aranges", "address ranges differ")];
    objects_to_stale(
        &format!("{build} -gdwarf-5"),
        &[common.as_slice(), &[(".debug_loclists", entries), (".debug_rnglists", entries)]].concat(),
    );
    objects_to_stale(&format!("{build} -gdwarf-4"), &[(".debug_loc", entries), (".debug_ranges", entries)]);
}

#[test]
fn damaged_debug_information_that_names_no_code() {
    let pair = Pair::new(&format!("gcc -O2 -g -c {MACHINE}"));
    pair.objects(".debug_loclists", |header| header[0] ^= 1, "headers of debug lists differ");
    pair.objects(".debug_str", |text| text[0] ^= 1, "differ");
    pair.objects(
        ".debug_line_str",
        |text| text.iter_mut().rev().filter(|byte| **byte == b'c').take(1).for_each(|byte| *byte = b'h'),
        "differ",
    );
}
