//! Random programs: assembly with random insertions, judged by the assembler, and Csmith's C, judged by running it.
//!
//! `PADFN_SEEDS=FIRST..END` chooses other seeds than the few of the default run.

use std::collections::HashMap;
use std::ops::Range;

use fastrand::Rng;
use object::{Object as _, ObjectSection, ObjectSymbol};
use padfn_binfmt::{Edit, Object, Program};
use padfn_tests::listing::{GNU_OBJDUMP, Listing};
use padfn_tests::random_assembly::{Assembly, TABLE_ENTRIES, byte_directive, straight_code};
use padfn_tests::{Scratch, assert_same_lines};

/// Where linked code lies. No other number in a program does.
const CODE: Range<u64> = 0x10_0000..0x20_0000;

fn seeds(default: u64) -> Range<u64> {
    let Ok(text) = std::env::var("PADFN_SEEDS") else { return 0..default };
    let (first, end) = text.split_once("..").expect("PADFN_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

/// The label of each instruction, by its section and offset.
fn sites(object: &[u8]) -> HashMap<(String, u32), String> {
    let file = object::File::parse(object).unwrap();
    let sites = file.symbols().filter(|symbol| symbol.name().unwrap().starts_with(".Lsite")).map(|symbol| {
        let section = file.section_by_index(symbol.section_index().unwrap()).unwrap();
        ((section.name().unwrap().to_owned(), symbol.address() as u32), symbol.name().unwrap().to_owned())
    });
    sites.collect()
}

/// Edits `in.o` at random into `ours.o`. Returns the bytes that went in at each label, and how many edits were refused.
fn edit(scratch: &Scratch, random: &mut Rng) -> (HashMap<String, Vec<u8>>, usize) {
    let (input, sites) = (scratch.read("in.o"), sites(&scratch.read("labelled.o")));
    let object = Object::read(&input).unwrap();
    let program = Program::lift(&object).unwrap();
    let mut functions = program.functions();
    let (rarity, mut wanted) = (random.choice([4, 30, 100]).unwrap(), Vec::new());
    for (index, function) in functions.iter_mut().enumerate() {
        let mut edits = Vec::new();
        for before in function.cfg().blocks().iter().flat_map(|block| block.instructions()).map(|inst| inst.id()) {
            let place = before.place();
            let is_own = place.section == function.entry().place().section && function.range().contains(&place.offset);
            let site = sites.get(&(function.section_name().into_owned(), place.offset));
            if let Some(site) = site.filter(|_| is_own && random.u32(0..rarity) == 0) {
                let most = random.choice([1, 4, 8, 8, 20, 150]).unwrap();
                let size = random.usize(1..=most);
                let bytes = straight_code(random, size).concat();
                wanted.push((index, site.clone(), bytes.clone()));
                edits.push(Edit::Insert { before, bytes });
            }
        }
        function.apply(edits).unwrap();
    }
    let rewritten = program.rewrite(&functions, &[]).unwrap();
    scratch.write("ours.o", rewritten.bytes.as_ref().unwrap_or(&input));
    let asked = wanted.len();
    wanted.retain(|(index, ..)| rewritten.refused.iter().all(|(refused, _)| refused != index));
    let refused = asked - wanted.len();
    (wanted.into_iter().map(|(_, site, bytes)| (site, bytes)).collect(), refused)
}

/// Links an object, and tells all that its code, symbols, tables and rows say. Each address of code is given as the
/// number of instructions ahead of it, NOPs aside, so that neither fill nor the width of jumps counts.
fn meaning(scratch: &Scratch, assembly: &Assembly, stem: &str) -> String {
    let emulation = if assembly.bitness == 64 { "elf_x86_64" } else { "elf_i386" };
    let mut text = scratch.ok(&format!(
        "ld -m {emulation} -e0 --defsym elsewhere=0x900000 -Ttext={:#x} -Tdata=0x400000 \\
             --section-start=.rodata=0x300000 {stem}.o -o {stem}
         readelf -W --debug-dump=frames-interp {stem} | sed -E 's/^(\\w+ ){{3}}(FDE|CIE)//; /ZERO/d'
         readelf -W --debug-dump=decodedline {stem} | awk '{{ print $1, $2, $3 }}'",
        CODE.start
    ));
    let listing = Listing::new(scratch, &format!("{GNU_OBJDUMP} -D -j .text"), stem);
    let code: Vec<_> = listing.instructions().filter(|inst| !inst.is_nop()).collect();
    // Long fill for i386 starts with a jump over the rest.
    let is_fill = |nth: usize| {
        let next = code.get(nth + 1).map(|next| format!("{:x}", next.address));
        code[nth].mnemonic.starts_with("jmp") && Some(&code[nth].operands) == next.as_ref()
    };
    let code: Vec<_> = (0..code.len()).filter(|&nth| !is_fill(nth)).map(|nth| code[nth]).collect();
    text.extend(code.iter().map(|inst| format!("{} {}\n", inst.mnemonic.trim_end_matches(['l', 'q']), inst.operands)));

    let bytes = scratch.read(stem);
    let file = object::File::parse(&*bytes).unwrap();
    for symbol in file.symbols().filter(|symbol| symbol.kind() == object::SymbolKind::Text) {
        let (name, start) = (symbol.name().unwrap(), symbol.address());
        assert!(!assembly.is_aligned || start % 16 == 0, "{stem}: {name} has lost its alignment");
        text += &format!("{name} {start:x} {:x}\n", start + symbol.size());
    }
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
    words.collect()
}

#[test]
fn insertions_come_out_as_the_assembler_would_make_them() {
    let (mut made, mut refused) = (0, 0);
    for seed in seeds(40) {
        println!("seed {seed}");
        let (scratch, assembly) = (Scratch::default(), Assembly::new(seed));
        let assemble = format!("as --{} --gdwarf-4 random.s", assembly.bitness);
        scratch.write("random.s", &assembly.text);
        scratch.ok(&format!("{assemble} -o in.o; {assemble} --keep-locals -o labelled.o"));
        let (insertions, refusals) = edit(&scratch, &mut Rng::with_seed(seed));
        (made, refused) = (made + insertions.len(), refused + refusals);

        let lines = assembly.text.lines().map(|line| {
            let bytes = line.strip_suffix(':').and_then(|label| insertions.get(label));
            format!("{line}\n{}", bytes.map_or_else(String::new, |bytes| format!("{}\n", byte_directive(bytes))))
        });
        scratch.write("random.s", lines.collect::<String>());
        scratch.ok(&format!("{assemble} -o theirs.o"));
        let [theirs, ours] = ["theirs", "ours"].map(|stem| meaning(&scratch, &assembly, stem));
        assert_same_lines(&theirs, &ours, &format!("seed {seed}"));
        if !assembly.is_aligned {
            scratch.ok("strip theirs ours; cmp theirs ours");
        }
    }
    println!("{made} insertions made, {refused} refused");
    assert!(made > 2 * refused, "{made} insertions made, {refused} refused");
}

#[test]
#[ignore = "needs Csmith, LLVM, MinGW, Wine and 32-bit libraries"]
fn random_c_prints_the_same_checksum() {
    let (mut compared, mut changed) = (0, 0);
    for seed in seeds(6) {
        let mut random = Rng::with_seed(seed);
        let choices: [&[&str]; 7] = [
            &["gcc", "gcc", "clang-22", "clang-22", "x86_64-w64-mingw32-gcc"],
            &["-O0", "-O1", "-O2", "-O3", "-Os"],
            &["-m64", "-m32"],
            &["-fPIC", "-fno-pic -no-pie"],
            &["", "-g", "-gdwarf-4", "-g -gsplit-dwarf"],
            &["", "-ffunction-sections", "-falign-functions=1", "-fcf-protection=full"],
            &["", "-fno-inline", "-fno-inline -fno-omit-frame-pointer"],
        ];
        let mut compiler = choices.map(|choices| *random.choice(choices).unwrap()).join(" ");
        let is_windows = compiler.contains("mingw");
        if is_windows {
            compiler = compiler.replace("-m32", "-m64").replace("-gsplit-dwarf", "");
        }
        let threshold = random.choice([4, 10, 32]).unwrap();
        let others = ["", "", "align-branches,", "harden-sls,", "harden-sls,align-functions,align-branches,"];
        let pad = format!("padfn --threshold {threshold} --passes {}pad-short", random.choice(others).unwrap());
        println!("seed {seed}: {compiler}, {pad}");
        let scratch = Scratch::default();
        scratch.ok(&format!(
            "csmith --seed {seed} --max-funcs 5 > random.c; {compiler} -w -I/usr/include/csmith -c random.c -o in.o
             {pad} in.o -o out.o; padfn verify in.o out.o
             {compiler} -w in.o -o plain.exe; {compiler} -w out.o -o padded.exe
             {pad} plain.exe -o patched.exe; padfn verify plain.exe patched.exe"
        ));
        // Some of Csmith's programs never end.
        let (runner, patience) = if is_windows { ("wine", 15) } else { ("", 1) };
        let plain = scratch.run(&format!("timeout {patience} {runner} ./plain.exe"));
        if plain.status == Some(0) {
            for program in ["padded.exe", "patched.exe"] {
                assert_eq!(scratch.ok(&format!("timeout 60 {runner} ./{program}")), plain.stdout, "{program}");
            }
            compared += 1;
            changed += usize::from(scratch.read("in.o") != scratch.read("out.o"));
        }
    }
    println!("{compared} programs compared, {changed} of them padded");
    assert!(changed > 0);
}
