//! The verifier accepts moved code, and objects to each way in which a good output can be damaged.

use std::ops::Range;

use object::{Object as _, ObjectSection, ObjectSymbol};
use padfn::{Edit, Function, InstId, Object, Program};
use padfn_binfmt::Moving;
use padfn_format::move_map::{CODE_SECTION, MAP_SECTION, MoveMap, MovedFragment, Part, Run, RunKind};
use padfn_tests::Scratch;

const NOP: u8 = 0x90;
const INT3: u8 = 0xcc;
const CLC: u8 = 0xf8;
const STC: u8 = 0xf9;
const JMP_SHORT: u8 = 0xeb;
const JMP_NEAR: u8 = 0xe9;
const NEAR_SIZE: u64 = 5;
const ENDBR_SIZE: u64 = 4;
const ELF_HEADER_SIZE: usize = 64;

/// A function for each thing that the back end does. `stays` has a jump that cannot be followed, so it cannot move.
const SOURCE: &str = r#"
    .macro function name
        .p2align 5, 0xcc
        .globl \name; .protected \name; .type \name, @function
    \name:
        .cfi_startproc
    .endm
    .macro end name
        .cfi_endproc
        .size \name, . - \name
    .endm

    function branches
        endbr64
        push %rbx; .cfi_adjust_cfa_offset 8; .cfi_offset %rbx, -16
        mov number(%rip), %ebx
        test %edi, %edi
        jz 2f
    1:  call leaf
        addl $1, number(%rip)
        dec %ebx
        jnz 1b
        jrcxz 3f
    2:  inc %eax
        jmp 4f
    3:  dec %eax
    4:  pop %rbx; .cfi_adjust_cfa_offset -8; .cfi_restore %rbx
        ret
    end branches

    function leaf
        cld
        mov $1, %eax
    probe:
        nop
        cmc
        ret
    end leaf

    # The loop's head lies under a near jump at the entry, so the entry hops.
    function tight
        xor %eax, %eax
    head:
        dec %edi
        jnz head
        ret
    end tight

    function guarded
        test %edi, %edi
        jz 1f
        mov $1, %eax
    guarded_return:
        ret
        int3
    1:  mov $2, %eax
        ret
        int3
    end guarded

    function switch
        cmp $2, %edi
        ja 3f
        lea table(%rip), %rdx
        mov %edi, %edi
        movslq (%rdx,%rdi,4), %rax
        add %rdx, %rax
        jmp *%rax
    0:  mov $10, %eax; ret
    1:  mov $11, %eax; ret
    2:  mov $12, %eax; ret
    3:  mov $13, %eax; ret
    end switch
    .section .rodata
    .p2align 2
    table: .long 0b - table, 1b - table, 2b - table
    .text

    function catches
        .cfi_personality 0x9b, personality
        .cfi_lsda 0x1b, lsda
        sub $8, %rsp; .cfi_adjust_cfa_offset 8
        mov $7, %edi
    0:  call leaf
    1:  add $8, %rsp; .cfi_adjust_cfa_offset -8
        ret; .cfi_adjust_cfa_offset 8
    2:  mov %edx, %eax
        jmp 1b
    end catches
    .section .gcc_except_table, "a"
    lsda:
        .byte 0xff, 0x9b; .uleb128 5f - 3f
    3:  .byte 1; .uleb128 4f - 6f
    6:  .uleb128 0b - catches, 1b - 0b, 2b - catches, 1
    4:  .byte 1, 0
        .long type - .
    5:
    .text

    function stays
    caller:
        call leaf
        lea 1f(%rip), %rax
        imul $16, %rdi
        add %rdi, %rax
        jmp *%rax
    1:  ret
    end stays

    .data
    number: .quad 3
    personality: .quad __gxx_personality_v0
    type: .quad _ZTIi

    .section .note.stapsdt, "", @note
        .p2align 2
        .long 8, 2f - 1f, 3
        .asciz "stapsdt"
    1:  .quad probe, 0, 0
        .asciz "test", "probe", ""
    2:  .p2align 2
    .section .note.GNU-stack, "", @progbits
"#;

/// The library, and a good output.
struct Sample {
    input: Vec<u8>,
    output: Vec<u8>,
    map: MoveMap,
}

fn library(scratch: &Scratch) -> Vec<u8> {
    scratch.write("in.s", SOURCE);
    scratch.ok("gcc -shared -nostdlib -Wl,--build-id in.s -o in");
    scratch.read("in")
}

/// A section's address, and its offsets in the file.
fn section(file: &[u8], name: &str) -> (u64, Range<usize>) {
    let file = object::File::parse(file).unwrap();
    let section = file.section_by_name(name).unwrap_or_else(|| panic!("there is no {name}"));
    let (offset, size) = section.file_range().unwrap();
    (section.address(), offset as usize..(offset + size) as usize)
}

impl Sample {
    fn new(input: Vec<u8>, output: Vec<u8>) -> Self {
        let map = MoveMap::decode(&output[section(&output, MAP_SECTION).1]).unwrap();
        Self { input, output, map }
    }

    fn shuffled(seed: u32) -> Self {
        let scratch = Scratch::default();
        let input = library(&scratch);
        scratch.ok(&format!("padfn in -o out --passes shuffle --seed {seed} && padfn verify in out"));
        Self::new(input, scratch.read("out"))
    }

    /// The address of a symbol in the input.
    fn address(&self, name: &str) -> u64 {
        object::File::parse(&*self.input).unwrap().symbol_by_name(name).unwrap().address()
    }

    /// Where the output holds what is loaded at an address.
    fn offset(&self, address: u64) -> usize {
        let file = object::File::parse(&*self.output).unwrap();
        let holder = file.sections().find(|it| it.address() > 0 && address.wrapping_sub(it.address()) < it.size());
        holder.map(|it| it.file_range().unwrap().0 + address - it.address()).unwrap() as usize
    }

    fn fragment(&self, name: &str) -> &MovedFragment {
        &self.map.fragments[self.map.fragment_at(self.address(name)).unwrap()]
    }

    fn copy_of(&self, name: &str) -> u64 {
        self.fragment(name).forward().address(self.address(name)).unwrap()
    }

    /// The output, with other bytes at an address.
    fn with(&self, address: u64, bytes: &[u8]) -> Vec<u8> {
        let mut output = self.output.clone();
        output[self.offset(address)..][..bytes.len()].copy_from_slice(bytes);
        output
    }

    /// The output, with a near jump at an address.
    fn with_jump(&self, address: u64, target: u64) -> Vec<u8> {
        self.with(address, &[&[JMP_NEAR][..], &rel32(address + NEAR_SIZE, target)].concat())
    }

    fn with_flip(&self, offset: usize, bit: u8) -> Vec<u8> {
        let mut output = self.output.clone();
        output[offset] ^= 1 << bit;
        output
    }

    /// The output, with another map of no greater size.
    fn with_map(&self, change: impl FnOnce(&mut MoveMap)) -> Vec<u8> {
        let (mut map, mut output) = (self.map.clone(), self.output.clone());
        change(&mut map);
        let code = section(&output, CODE_SECTION).0;
        map.fragments.iter_mut().flat_map(|fragment| &mut fragment.parts).for_each(|part| part.start -= code);
        let mut bytes = map.encode();
        map.place(&mut bytes, code);
        let room = section(&output, MAP_SECTION).1;
        output[room][..bytes.len()].copy_from_slice(&bytes);
        output
    }

    fn verdict(&self, output: &[u8]) -> Option<String> {
        let (input, output) = (Object::read(&self.input).unwrap(), Object::read(output));
        let Ok(output) = output else { return Some("unreadable".into()) };
        padfn_binfmt::verify((&input, &[]), (&output, &[])).unwrap().map(|difference| difference.to_string())
    }

    #[track_caller]
    fn assert_objects(&self, output: &[u8], words: &str) {
        let verdict = self.verdict(output);
        assert!(verdict.as_ref().is_some_and(|found| found.contains(words)), "wanted {words:?}, found {verdict:?}");
    }

    /// What the verifier says of each flip of one of some bits, in each byte of a range of the file.
    fn verdicts_on_flips(&self, offsets: Range<usize>, bits: &[u8]) -> Vec<Option<String>> {
        let flips = offsets.flat_map(|offset| bits.iter().map(move |&bit| (offset, bit)));
        flips.map(|(offset, bit)| self.verdict(&self.with_flip(offset, bit))).collect()
    }
}

fn rel32(end: u64, target: u64) -> [u8; 4] {
    (target.wrapping_sub(end) as u32).to_le_bytes()
}

#[track_caller]
fn assert_some_say(verdicts: &[Option<String>], phrases: &[&str]) {
    for words in phrases {
        assert!(verdicts.iter().flatten().any(|found| found.contains(words)), "no verdict says {words:?}");
    }
}

#[test]
fn every_byte_of_the_copies_counts() {
    let mut verdicts = Vec::new();
    for sample in (0..3).map(Sample::shuffled) {
        verdicts.extend(sample.verdicts_on_flips(section(&sample.output, CODE_SECTION).1, &[0, 4]));
    }
    assert!(verdicts.iter().all(Option::is_some));
    assert_some_say(&verdicts, &["differs in its copy", "another target", "goes astray", "does not account for"]);
}

#[test]
fn every_byte_of_the_old_instructions_counts() {
    let sample = Sample::shuffled(1);
    let input = object::File::parse(&*sample.input).unwrap();
    for function in input.symbols().filter(|symbol| symbol.kind() == object::SymbolKind::Text && symbol.size() > 0) {
        let start = sample.offset(function.address());
        let verdicts = sample.verdicts_on_flips(start..start + function.size() as usize, &[4]);
        // Nothing reaches the bytes of a moved function that its planted jump has cut off, but they must stay all the same.
        assert_eq!(verdicts.iter().position(Option::is_none), None, "{:?}", function.name());
    }
}

#[test]
fn a_planted_jump_has_to_lead_to_what_it_overwrites() {
    let sample = Sample::shuffled(1);
    let (leaf, branches) = (sample.address("leaf"), sample.address("branches"));
    assert_eq!(sample.with_jump(leaf, sample.copy_of("leaf")), sample.output);
    sample.assert_objects(&sample.with_jump(leaf, sample.copy_of("tight")), "leads to another instruction");
    sample.assert_objects(&sample.with_jump(leaf, sample.copy_of("leaf") + 1), "leads to another instruction");

    assert_eq!(sample.with_jump(branches + ENDBR_SIZE, sample.copy_of("branches")), sample.output);
    sample.assert_objects(&sample.with_jump(branches, sample.copy_of("branches")), "covers the landing mark");
}

#[test]
fn no_way_in_may_lie_under_a_planted_jump() {
    let sample = Sample::shuffled(1);
    let tight = sample.address("tight");
    assert_eq!(sample.output[sample.offset(tight)], JMP_SHORT);
    let words = format!("{:#x}: control or a read may come here", sample.address("head"));
    sample.assert_objects(&sample.with_jump(tight, sample.copy_of("tight")), &words);
}

#[test]
fn a_hop_has_to_reach_the_copy_from_dead_fill_that_unwinds() {
    let sample = Sample::shuffled(1);
    let (tight, copy) = (sample.address("tight"), sample.copy_of("tight"));
    let cave = (tight + 2).wrapping_add_signed((sample.output[sample.offset(tight) + 1] as i8).into());
    sample.assert_objects(&sample.with_jump(cave, sample.copy_of("leaf")), "leads to another instruction");

    // A byte earlier there is dead fill too, but no unwind entry.
    let mut output = sample.with_jump(cave - 1, copy);
    output[sample.offset(tight) + 1] -= 1;
    sample.assert_objects(&output, "unwind");
}

#[test]
fn a_retargeted_call_has_to_reach_the_copy_of_its_callee() {
    let sample = Sample::shuffled(1);
    let call = sample.address("caller");
    let aimed_at = |target| sample.with(call + 1, &rel32(call + NEAR_SIZE, target));
    assert_eq!(aimed_at(sample.copy_of("leaf")), sample.output);
    assert_eq!(sample.verdict(&aimed_at(sample.address("leaf"))), None);
    sample.assert_objects(&aimed_at(sample.copy_of("tight")), "retargeted to another instruction");
    sample.assert_objects(&aimed_at(sample.address("tight")), "the instruction differs");
}

#[test]
fn a_trap_stays_behind_its_return() {
    for sample in (0..4).map(Sample::shuffled) {
        let trap = sample.copy_of("guarded_return") + 1;
        assert_eq!(sample.output[sample.offset(trap)], INT3);
        assert!(sample.verdict(&sample.with(trap, &[NOP])).is_some());
    }
}

#[test]
fn superseded_code_must_not_run() {
    let sample = Sample::shuffled(1);
    let (leaf, old) = (sample.address("leaf"), &sample.input[sample.offset(sample.address("leaf"))..]);
    assert!(sample.fragment("leaf").is_superseded);
    sample.assert_objects(&sample.with(leaf, &old[..NEAR_SIZE as usize]), "superseded");
}

#[test]
fn every_entry_of_a_cloned_table_counts() {
    let sample = Sample::shuffled(1);
    let start = section(&sample.output, ".padfn.rodata").1.start;
    for verdict in sample.verdicts_on_flips(start..start + 3 * size_of::<i32>(), &[0, 3]) {
        assert!(verdict.as_ref().is_some_and(|found| found.contains("jump table")), "{verdict:?}");
    }
}

/// binutils is the judge of which damage matters: a flip that changes how `readelf` reads the rules must be seen.
#[test]
fn the_rules_of_the_new_unwind_entries_count() {
    let (sample, scratch) = (Sample::shuffled(1), Scratch::default());
    let table = section(&sample.output, ".eh_frame").1;
    let added = table.start + section(&sample.input, ".eh_frame").1.len()..table.end;
    let rules = |file: &[u8]| {
        scratch.write("file", file);
        // The set of the offsets that the rules name.
        scratch.run("readelf --debug-dump=frames-interp file | grep -oE '(rsp|rbp)\\+[0-9]+|c-[0-9]+' | sort -u").stdout
    };
    let (good, verdicts) = (rules(&sample.output), sample.verdicts_on_flips(added.clone(), &[0]));
    for (offset, _) in added.zip(&verdicts).filter(|(_, verdict)| verdict.is_none()) {
        assert_eq!(rules(&sample.with_flip(offset, 0)), good, "at {offset:#x}");
    }
    assert_some_say(&verdicts, &["unwind tables are wrong", "personality", "exception"]);
}

#[test]
fn every_byte_of_the_unwind_index_counts() {
    let sample = Sample::shuffled(1);
    let verdicts = sample.verdicts_on_flips(section(&sample.output, ".eh_frame_hdr").1, &[1]);
    assert_eq!(verdicts.iter().position(Option::is_none), None);
}

#[test]
fn a_call_site_keeps_its_range_its_pad_its_action_and_its_type() {
    let sample = Sample::shuffled(1);
    let tables = section(&sample.output, ".padfn.except_table").1;
    let verdicts = sample.verdicts_on_flips(tables, &[0]);
    assert_eq!(verdicts.iter().position(Option::is_none), None);
    assert_some_say(&verdicts, &["handled otherwise", "cannot be read"]);
}

#[test]
fn the_map_has_to_be_true() {
    let sample = Sample::shuffled(1);
    let position = |name| sample.map.fragment_at(sample.address(name)).unwrap();
    let (branches, leaf) = (position("branches"), position("leaf"));
    assert_eq!(sample.with_map(|_| {}), sample.output);
    sample.assert_objects(&sample.with_map(|map| _ = map.fragments.remove(leaf)), "does not account for");
    sample.assert_objects(&sample.with_map(|map| map.fragments[leaf].old.end -= 1), "no proved instruction");
    let swap = |map: &mut MoveMap| map.fragments[leaf].parts[0].start = map.fragments[branches].parts[0].start;
    assert!(sample.verdict(&sample.with_map(swap)).is_some());

    // Each run that names another instruction, or is of another kind, would mislead whoever looks an address up.
    for (part, runs) in sample.map.fragments[branches].parts.iter().map(|part| &part.runs).enumerate() {
        for (nth, original) in runs.iter().enumerate() {
            let changed = |change: fn(&mut Run)| {
                sample.with_map(|map| change(&mut map.fragments[branches].parts[part].runs[nth]))
            };
            assert!(sample.verdict(&changed(|run| run.old ^= 1)).is_some(), "{original:?}");
            assert!(sample.verdict(&changed(|run| run.kind = RunKind::Inserted)).is_some(), "{original:?}");
        }
    }
    let bytes = section(&sample.output, MAP_SECTION).1;
    sample.assert_objects(&sample.with_flip(bytes.start, 0), "cannot be read");
    // Any damage at all gives a verdict, and no panic.
    assert_some_say(&sample.verdicts_on_flips(bytes, &[0, 2, 6, 7]), &["two copies", "outside the new section"]);
}

#[test]
fn probes_symbols_and_the_build_id_follow_the_code() {
    let sample = Sample::shuffled(1);
    let with_old = |name| {
        let mut output = sample.output.clone();
        output[section(&sample.output, name).1].copy_from_slice(&sample.input[section(&sample.input, name).1]);
        output
    };
    sample.assert_objects(&with_old(".note.stapsdt"), "static probes");
    sample.assert_objects(&with_old(".note.gnu.build-id"), "the build ID is the old one");

    for (table, name, address) in
        [(".symtab", "leaf", sample.copy_of("leaf")), (".dynsym", "leaf", sample.address("leaf"))]
    {
        let symbols = section(&sample.output, table).1;
        let value = sample.output[symbols.clone()].windows(8).rposition(|word| word == address.to_le_bytes()).unwrap();
        assert!(sample.verdict(&sample.with_flip(symbols.start + value, 0)).is_some(), "{name} in {table}");
    }
}

#[test]
fn what_describes_only_the_input_goes_when_code_moves_and_only_then() {
    let scratch = Scratch::default();
    library(&scratch);
    scratch.ok("gcc -shared -nostdlib -Wl,--build-id,--emit-relocs in.s -o in
        objcopy --only-keep-debug in in.debug && objcopy --add-gnu-debuglink=in.debug in
        padfn in -o out --passes shuffle && padfn verify in out");
    scratch.says("objcopy --add-gnu-debuglink=in.debug out stale && padfn verify in stale", 1, ".gnu_debuglink still");
    scratch.says("objcopy -R .gnu_debuglink in unlinked && padfn verify in unlinked", 1, "sections");
    scratch.says("objcopy -R .note.stapsdt out lost && padfn verify in lost", 1, ".note.stapsdt is missing");
}

#[test]
fn data_stays_and_no_segment_gains_rights() {
    const PROGRAM_HEADER_SIZE: usize = 56;
    const FLAGS_FIELD: usize = 4;
    const COUNT_FIELD: usize = 56;
    let sample = Sample::shuffled(1);
    for name in [".data", ".rodata", ".gcc_except_table", ".rela.dyn"] {
        sample.assert_objects(&sample.with_flip(section(&sample.output, name).1.start + 8, 0), name);
    }
    for nth in 0..usize::from(sample.output[COUNT_FIELD]) {
        let flags = ELF_HEADER_SIZE + nth * PROGRAM_HEADER_SIZE + FLAGS_FIELD;
        assert!(sample.verdicts_on_flips(flags..flags + 1, &[0, 1]).iter().all(Option::is_some), "segment {nth}");
    }
}

/// Edits of `leaf`, given its instructions.
type Edits = fn(&[InstId]) -> Vec<Edit>;

#[test]
fn each_edit_is_required_once_at_its_place() {
    let input = library(&Scratch::default());
    let object = Object::read(&input).unwrap();
    let program = Program::lift(&object).unwrap();
    let edited = |edits: Edits| {
        let mut functions = program.functions();
        functions.retain(|function: &Function| function.has_name("leaf"));
        let ids: Vec<_> = functions[0].own_instructions().iter().map(|inst| inst.id()).collect();
        functions[0].apply(edits(&ids)).unwrap();
        functions
    };
    let all: [Edits; 7] = [
        |ids| vec![Edit::Insert { before: ids[3], bytes: vec![CLC] }],
        |ids| vec![Edit::Insert { before: ids[3], bytes: vec![STC] }],
        |ids| vec![Edit::Insert { before: ids[3], bytes: vec![CLC, CLC] }],
        |ids| vec![Edit::Insert { before: ids[4], bytes: vec![CLC] }],
        |ids| vec![Edit::Insert { before: ids[3], bytes: vec![NOP] }],
        |ids| vec![Edit::Append { after: ids[4], bytes: vec![INT3] }],
        |ids| vec![Edit::Delete { id: ids[3] }],
    ];
    let (padding, trap) = (4, 5);
    for (made, &edits) in all.iter().enumerate() {
        let output = padfn_binfmt::rewrite(&program, &edited(edits), &[], Moving::Always).unwrap().bytes.unwrap();
        for (asked, &edits) in all.iter().enumerate() {
            let verdict = padfn_binfmt::verify_edits(&program, &edited(edits), &output);
            assert_eq!(verdict.is_none(), made == asked, "edit {made} taken for {asked}: {verdict:?}");
        }
        let sample = Sample::new(input.clone(), output);
        let runs = sample.fragment("leaf").parts.iter().flat_map(Part::placed_runs);
        assert!(runs.count() > 1);
        // With no edits to go by, only NOPs and the trap behind a return may be added.
        assert_eq!(sample.verdict(&sample.output).is_none(), [padding, trap].contains(&made), "edit {made}");
    }
}
