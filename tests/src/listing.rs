//! A disassembly by objdump, and a judge of short functions that owes nothing to padfn's decoder or model.

use std::collections::BTreeSet;

use crate::Scratch;

/// GNU's disassembler, with the mnemonics that LLVM's prints.
pub const GNU_OBJDUMP: &str = "objdump -M suffix";
pub const LLVM_OBJDUMP: &str = "llvm-objdump-22";

/// Atom's four cycles, in issue slots.
const SLOTS: u32 = 8;
/// With an operand size, these certainly take one cycle.
const ONE_CYCLE: [&str; 11] = ["mov", "xor", "lea", "test", "cmp", "add", "sub", "and", "or", "push", "pop"];

#[derive(Debug)]
pub struct Instruction {
    pub address: u64,
    pub mnemonic: String,
    /// Without spaces. A RIP-relative operand shows the address that it reaches.
    pub operands: String,
    /// The file and line, if the listing was made with `-l`.
    pub source: String,
    is_relocated: bool,
}

#[derive(Debug, Default)]
struct Section {
    code: Vec<Instruction>,
    /// Each with the position of its first instruction.
    labels: Vec<(String, usize)>,
}

#[derive(Debug)]
pub struct Listing(Vec<Section>);

impl Instruction {
    fn parse(address: u64, text: &str, source: &str, is_i386: bool) -> Self {
        let is_prefix = |word: &&str| matches!(*word, "rep" | "repz" | "repne" | "bnd" | "data16" | "cs" | "notrack");
        let mut words = text.split_whitespace().skip_while(is_prefix);
        let mnemonic = words.next().unwrap_or("prefix");
        let mut operands = words.take_while(|word| !word.starts_with(['<', '#'])).collect::<String>();
        if let (Some((ahead, behind)), Some((_, comment))) = (operands.split_once("(%rip)"), text.split_once("# ")) {
            let ahead = ahead.trim_end_matches(|letter: char| letter.is_ascii_hexdigit() || "-x".contains(letter));
            operands = format!("{ahead}{}{behind}", comment.split(' ').next().unwrap());
        }
        // In 64-bit code, a write to half a register clears the other half.
        let moves_nothing = operands.rsplit_once(',').is_some_and(|(from, to)| {
            let from = from.trim_start_matches("0x0").replace(",%eiz,1", "").replace(",%eiz", "");
            let is_same = from == to || from == format!("({to})");
            is_same
                && (matches!((mnemonic, to), ("xchgw", "%ax"))
                    || is_i386 && matches!((mnemonic, to), ("leal" | "movl", "%esi" | "%edi")))
        });
        let mnemonic = if moves_nothing { "nopl" } else { mnemonic }.to_owned();
        Self { address, mnemonic, operands, source: source.to_owned(), is_relocated: false }
    }

    pub fn is_nop(&self) -> bool {
        self.mnemonic.starts_with("nop")
    }

    fn is_return(&self) -> bool {
        matches!(self.mnemonic.as_str(), "retq" | "retl")
    }

    /// The issue slots that it is sure to fill no more than.
    fn slots(&self) -> Option<u32> {
        let mnemonic = self.mnemonic.as_str();
        if self.is_nop() || mnemonic.starts_with("endbr") {
            return Some(1);
        }
        let is_jump = mnemonic.starts_with('j') && !mnemonic.ends_with("cxz") && !self.operands.starts_with('*');
        let is_simple = mnemonic.strip_suffix(['l', 'q']).is_some_and(|stem| ONE_CYCLE.contains(&stem));
        (is_jump || is_simple || matches!(mnemonic, "testb" | "cmpb" | "movzbl" | "movzwl" | "xorps")).then_some(2)
    }
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

impl Section {
    fn returns_early(&self, position: usize, mut slots: u32) -> bool {
        for instruction in &self.code[position..] {
            if instruction.is_return() {
                return true;
            }
            slots += instruction.slots().unwrap_or(SLOTS);
            if slots >= SLOTS {
                break;
            }
            if instruction.mnemonic.starts_with('j') {
                let target = hex(&instruction.operands).filter(|_| !instruction.is_relocated);
                let target = target.and_then(|target| self.code.binary_search_by_key(&target, |at| at.address).ok());
                if target.is_some_and(|target| self.returns_early(target, slots)) {
                    return true;
                }
                if instruction.mnemonic.starts_with("jmp") {
                    break;
                }
            }
        }
        false
    }
}

impl Listing {
    /// Disassembles a file. `objdump` is one of the two constants, and may have more flags.
    #[track_caller]
    pub fn new(scratch: &Scratch, objdump: &str, file: &str) -> Self {
        let mut sections: Vec<Section> = Vec::new();
        let mut source = "";
        let text = scratch.ok(&format!("{objdump} -drz --no-show-raw-insn {file}"));
        let is_i386 = text.lines().any(|line| line.contains("file format") && line.ends_with("i386"));
        for line in text.lines() {
            if line.starts_with("Disassembly of section") {
                sections.push(Section::default());
            }
            let Some(section) = sections.last_mut() else { continue };
            let numbered = line.trim_start().split_once(':').and_then(|(address, rest)| Some((hex(address)?, rest)));
            if let Some((_, label)) = line.strip_suffix(">:").and_then(|line| line.split_once(" <")) {
                section.labels.push((label.to_owned(), section.code.len()));
            } else if let Some((address, rest)) = numbered {
                match section.code.last_mut() {
                    Some(last) if rest.contains(" R_") || rest.contains(" IMAGE_REL") => last.is_relocated = true,
                    _ => section.code.push(Instruction::parse(address, rest, source, is_i386)),
                }
            } else if line.split(':').skip(1).any(|rest| rest.starts_with(|first: char| first.is_ascii_digit())) {
                source = line;
            }
        }
        assert!(!sections.is_empty(), "{file} has no code");
        Self(sections)
    }

    pub fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        self.0.iter().flat_map(|section| &section.code)
    }

    /// Each label, with the instructions up to the next.
    pub fn functions(&self) -> impl Iterator<Item = (&str, &[Instruction])> {
        self.0.iter().flat_map(|section| {
            let ends = section.labels.iter().skip(1).map(|&(_, start)| start).chain([section.code.len()]);
            section.labels.iter().zip(ends).map(|((name, start), end)| (name.as_str(), &section.code[*start..end]))
        })
    }

    /// How many one-byte NOPs stand ahead of each return of a function.
    #[track_caller]
    pub fn nops(&self, function: &str) -> Vec<usize> {
        let (_, code) = self.functions().find(|&(name, _)| name == function).expect(function);
        let ahead = |end: usize| code[..end].iter().rev().take_while(|earlier| earlier.mnemonic == "nop").count();
        (0..code.len()).filter(|&position| code[position].is_return()).map(ahead).collect()
    }

    /// The labels from which a return is surely reached in under four Atom cycles.
    pub fn short_functions(&self) -> BTreeSet<&str> {
        let labels = self.0.iter().flat_map(|section| section.labels.iter().map(move |label| (section, label)));
        let short = labels.filter(|(section, (_, start))| section.returns_early(*start, 0));
        short.map(|(_, (name, _))| name.as_str()).collect()
    }
}
