//! Random assembly with random edits. The judge is the assembler, which gets the same edits in the source.

use std::collections::BTreeMap;
use std::ops::Range;

use object::{Object as _, ObjectSection, ObjectSymbol};
use padfn_tests::listing::{GNU_OBJDUMP, Listing};
use padfn_tests::random_assembly::{Assembly, CALL_SITES, TABLE_ENTRIES};
use padfn_tests::random_edits::{Edited, Request, Sites};
use padfn_tests::{Scratch, assert_same_lines, seeds};

/// Where linked code lies. No other number in a program does.
const CODE: Range<u64> = 0x10_0000..0x20_0000;

fn sites(object: &[u8]) -> Sites {
    let file = object::File::parse(object).unwrap();
    let sites = file.symbols().filter(|symbol| symbol.name().unwrap().starts_with(".Lsite")).map(|symbol| {
        let section = file.section_by_index(symbol.section_index().unwrap()).unwrap();
        ((section.name().unwrap().to_owned(), symbol.address() as u32), symbol.name().unwrap().to_owned())
    });
    sites.collect()
}

/// The ranges and landing pads of each call-site table.
fn call_sites(file: &object::File) -> String {
    let mut text = String::new();
    for table in file.symbols() {
        let Some(function) = table.name().unwrap().strip_suffix(CALL_SITES) else { continue };
        let (base, section) = (file.symbol_by_name(function).unwrap().address(), table.section_index().unwrap());
        let section = file.section_by_index(section).unwrap();
        let mut rest = &section.data().unwrap()[(table.address() - section.address()) as usize + 3..];
        let length = uleb128(&mut rest);
        rest = &rest[..length as usize];
        while !rest.is_empty() {
            let [start, length, pad, action] = [(); 4].map(|()| uleb128(&mut rest));
            text += &format!("site {:x} {:x} {:x} {action}\n", base + start, base + start + length, base + pad);
        }
    }
    text
}

fn uleb128(bytes: &mut &[u8]) -> u64 {
    let own = bytes.split_off(..=bytes.iter().position(|&byte| byte < 0x80).unwrap()).unwrap();
    own.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f))
}

/// All that a program's code, symbols, tables and rows say. Each address of code is given as the number of
/// instructions ahead of it, NOPs aside, so that neither fill nor the width of jumps counts.
struct Meaning {
    text: String,
    /// Where each of those instructions lies.
    code: Vec<Range<u64>>,
}

/// Links an object, and reads the program.
fn meaning(scratch: &Scratch, assembly: &Assembly, stem: &str) -> Meaning {
    let emulation = if assembly.bitness == 64 { "elf_x86_64" } else { "elf_i386" };
    let mut text = scratch.ok(&format!(
        "ld --discard-none -m {emulation} -e0 --defsym elsewhere=0x900000 -Ttext={:#x} -Tdata=0x400000 \\
             --section-start=.rodata=0x300000 {stem}.o -o {stem}
         readelf -W --debug-dump=frames-interp {stem} | sed -E 's/^(\\w+ ){{3}}(FDE cie=\\w+|CIE)//; /ZERO/d'
         readelf -W --debug-dump=decodedline {stem} | awk '{{ print $1, $2, $3 }}'",
        CODE.start
    ));
    let listing = Listing::new(scratch, &format!("{GNU_OBJDUMP} -D -j .text"), stem);
    let code: Vec<_> = listing.instructions().filter(|inst| !inst.is_nop()).collect();
    // Long fill for i386 starts with a jump over the rest.
    let is_fill = |nth: usize| {
        let (target, next) = (u64::from_str_radix(&code[nth].operands, 16).ok(), code.get(nth + 1));
        let skips_only_nops =
            target.zip(next).is_some_and(|(target, next)| code[nth].address < target && target <= next.address);
        code[nth].mnemonic.starts_with("jmp") && skips_only_nops
    };
    let code: Vec<_> = (0..code.len()).filter(|&nth| !is_fill(nth)).map(|nth| code[nth]).collect();
    text.extend(code.iter().map(|inst| format!("{} {}\n", inst.mnemonic.trim_end_matches(['l', 'q']), inst.operands)));

    let bytes = scratch.read(stem);
    let file = object::File::parse(&*bytes).unwrap();
    let mut functions: Vec<_> = file.symbols().filter(|symbol| symbol.kind() == object::SymbolKind::Text).collect();
    functions.sort_by_key(|symbol| symbol.name().unwrap());
    for symbol in functions {
        let (name, start) = (symbol.name().unwrap(), symbol.address());
        assert!(!assembly.is_aligned || start % 16 == 0, "{stem}: {name} has lost its alignment");
        text += &format!("{name} {start:x} {:x}\n", start + symbol.size());
    }
    text += &call_sites(&file);
    for section in [".data", ".rodata"].into_iter().filter_map(|name| file.section_by_name(name)) {
        for (nth, word) in section.data().unwrap().as_chunks().0.iter().enumerate() {
            let table = section.address() + (nth / TABLE_ENTRIES * TABLE_ENTRIES * 4) as u64;
            let base = if section.name() == Ok(".rodata") { table } else { 0 };
            text += &format!("entry {:x}\n", base.wrapping_add_signed(i32::from_le_bytes(*word).into()));
        }
    }
    let words = text.split_inclusive(|letter: char| !letter.is_ascii_alphanumeric()).map(|piece| {
        let (word, end) = piece.split_at(piece.len() - 1);
        match u64::from_str_radix(word.trim_start_matches("0x"), 16).ok().filter(|address| CODE.contains(address)) {
            Some(address) => format!("#{}{end}", code.partition_point(|inst| inst.address < address)),
            None => piece.to_owned(),
        }
    });
    let starts: Vec<_> = listing.instructions().map(|inst| inst.address).collect();
    let text_section = file.section_by_name(".text").unwrap();
    let end = |start| {
        let next = starts.get(starts.partition_point(|&other| other <= start));
        next.copied().unwrap_or(text_section.address() + text_section.size())
    };
    Meaning { text: words.collect(), code: code.iter().map(|inst| inst.address..end(inst.address)).collect() }
}

/// `theirs` has the labels, which tell what instruction of `ours` a request is for.
fn check_requests(scratch: &Scratch, requests: &[Request], theirs: &Meaning, ours: &Meaning) {
    let bytes = scratch.read("theirs");
    let file = object::File::parse(&*bytes).unwrap();
    for request in requests {
        let (Request::Align { site, boundary } | Request::AvoidBoundary { site, boundary }) = request;
        let address = file.symbol_by_name(site).unwrap().address();
        // A jump to the next instruction passes for fill.
        let Ok(nth) = theirs.code.binary_search_by_key(&address, |inst| inst.start) else { continue };
        let Range { start, end } = ours.code[nth];
        let holds = match request {
            Request::Align { .. } => start % boundary == 0,
            Request::AvoidBoundary { .. } => start / boundary == end / boundary,
        };
        assert!(holds, "{request:?}: {start:#x} to {end:#x}");
    }
}

#[test]
fn edits_come_out_as_the_assembler_would_make_them() {
    let mut totals = BTreeMap::<_, usize>::new();
    for seed in seeds(40) {
        println!("seed {seed}");
        let (scratch, assembly) = (Scratch::default(), Assembly::new(seed));
        let assemble = format!("as --{} --gdwarf-{} random.s", assembly.bitness, 3 + seed % 3);
        scratch.write("random.s", &assembly.text);
        scratch.ok(&format!("{assemble} -o in.o; {assemble} --keep-locals -o labelled.o"));
        let edited = Edited::new(&scratch.read("in.o"), &sites(&scratch.read("labelled.o")), seed);
        edited.counts.iter().for_each(|(&kind, count)| *totals.entry(kind).or_default() += count);
        scratch.write("ours.o", &edited.object);
        scratch.write("random.s", edited.source(&assembly.text));
        scratch.ok(&format!("{assemble} --keep-locals -o theirs.o"));

        let [theirs, ours] = ["theirs", "ours"].map(|stem| meaning(&scratch, &assembly, stem));
        assert_same_lines(&theirs.text, &ours.text, &format!("seed {seed}"));
        check_requests(&scratch, &edited.requests, &theirs, &ours);
        if edited.only_adds && !assembly.is_aligned {
            scratch.ok("strip theirs ours; cmp theirs ours");
        }
    }
    println!("{totals:?}");
    let [refused, unmet] = ["refused", "unmet"].map(|outcome| totals.remove(outcome).unwrap_or(0));
    assert_eq!(totals.len(), 18, "a kind of edit was never made: {totals:?}");
    assert!(
        totals.values().sum::<usize>() > 2 * refused && totals["align"] > unmet,
        "{refused} refused, {unmet} unmet"
    );
}
