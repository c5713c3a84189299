//! Turns LLVM's answer about one sample into lines that hold for every instruction of its form.

use crate::llvm::{Answer, Timing};
use crate::operand;
use crate::sample::Sample;
use iced_x86::{FlowControl, OpKind, Register};

/// Where each register that LLVM names comes from: an operand, a part of the address, or the opcode itself.
#[derive(Clone)]
pub struct Roles {
    writes: Vec<String>,
    reads: Vec<String>,
    effects: Vec<String>,
}

impl Roles {
    pub fn new(sample: &Sample, timing: &Timing) -> Roles {
        Roles {
            writes: roles(sample, timing.writes.iter().map(|(register, _)| register), false),
            reads: roles(sample, timing.reads.iter().map(|read| &read.register), true),
            effects: timing.effects.clone(),
        }
    }

    pub fn fit(&self, timing: &Timing) -> bool {
        (self.writes.len(), self.reads.len()) == (timing.writes.len(), timing.reads.len())
    }

    pub fn line(&self) -> String {
        [&self.writes, &self.reads, &self.effects].map(|words| words.join(" ")).join("|")
    }

    pub fn timing_line(&self, timing: &Timing) -> String {
        let list = |key: &str, items: Vec<String>| (!items.is_empty()).then(|| format!("{key}={}", items.join(",")));
        // llvm-mca gives a call, and so its results, a latency that is not the model's.
        let call = self.effects.iter().any(|effect| effect == "call");
        let early = self.writes.iter().zip(&timing.writes).filter(|(_, write)| !call && write.1 != timing.latency);
        let reads = || self.reads.iter().zip(&timing.reads);
        let late = reads().filter(|(_, read)| read.advance != 0);
        let lists = [
            list("uses", timing.uses.clone()),
            list("results", early.map(|(role, write)| format!("{role}:{}", write.1)).collect()),
            list("late", late.map(|(role, read)| format!("{role}:{}", read.advance)).collect()),
            list("ignores", reads().filter(|(_, read)| read.ignored).map(|(role, _)| role.clone()).collect()),
        ];
        let head = format!("timing uops={} latency={}", timing.uops, timing.latency);
        let rest = lists.into_iter().flatten().chain(timing.idioms.iter().cloned());
        rest.fold(head, |line, word| line + " " + &word)
    }
}

/// LLVM lists the registers of the operands first, each once. A later mention is one that the opcode fixes.
fn roles<'a>(sample: &Sample, names: impl Iterator<Item = &'a String>, reading: bool) -> Vec<String> {
    let instruction = &sample.instruction;
    let mut free: Vec<(Register, String)> =
        sample.chosen.iter().map(|&operand| (instruction.op_register(operand), format!("op{operand}"))).collect();
    free.push((instruction.op_mask(), "mask".into()));
    if reading {
        free.extend([(instruction.memory_base(), "base".into()), (instruction.memory_index(), "index".into())]);
    }
    let role = |name: &String| {
        let register = Register::values().skip(1).find(|register| format!("{register:?}") == *name);
        let found = register.and_then(|register| {
            free.iter().position(|(candidate, _)| candidate.full_register() == register.full_register())
        });
        found.map_or_else(|| name.to_lowercase(), |at| free.remove(at).1)
    };
    names.map(role).collect()
}

/// LLVM's AT&T and Intel text with a placeholder for each operand. `form/text.rs` describes them.
pub fn templates(sample: &Sample, answer: &Answer) -> [String; 2] {
    [(&answer.att, false), (&answer.intel, true)].map(|(text, intel)| template(sample, text, intel))
}

fn template(sample: &Sample, text: &str, intel: bool) -> String {
    let instruction = &sample.instruction;
    let mut text = text.strip_prefix('~').unwrap_or(text).to_string();
    let near = matches!(instruction.op0_kind(), OpKind::NearBranch16 | OpKind::NearBranch32 | OpKind::NearBranch64);
    if near && instruction.flow_control() != FlowControl::Next {
        return format!("{}~@t", text.rsplit_once('~').map_or(&text[..], |(mnemonic, _)| mnemonic));
    }
    let displacement = match instruction.memory_displacement64() {
        0 => String::new(),
        value => value.to_string(),
    };
    if instruction.op_kinds().any(|kind| kind == OpKind::Memory) {
        replace(&mut text, &operand::memory(instruction, &displacement, intel), "@m");
    }
    replace(&mut text, operand::rounding(instruction), "@r");
    replace(&mut text, &operand::register(Register::K7, intel), "@k");
    for at in 0..instruction.op_count() {
        let spellings = match operand::immediate(instruction, at) {
            Some((1, _)) => Vec::new(),
            Some((signed, unsigned)) => vec![('i', signed.to_string()), ('u', unsigned.to_string())],
            None if sample.chosen.contains(&at) => {
                let register = instruction.op_register(at);
                let resized = "wdq".chars().filter(|_| register.is_gpr()).map(|c| (c, operand::resized(register, c)));
                let all = [('o', register)].into_iter().chain(resized);
                all.map(|(letter, register)| (letter, operand::register(register, intel))).collect()
            }
            None => Vec::new(),
        };
        spellings.iter().any(|(letter, spelling)| replace(&mut text, spelling, &format!("@{letter}{at}")));
    }
    text
}

/// Replaces the first whole word `from`.
fn replace(text: &mut String, from: &str, to: &str) -> bool {
    let in_word = |c: char| c.is_ascii_alphanumeric();
    let whole = |&at: &usize| !text[..at].ends_with(in_word) && !text[at + from.len()..].starts_with(in_word);
    let found = text.match_indices(from).map(|(at, _)| at).find(whole);
    found.inspect(|&at| text.replace_range(at..at + from.len(), to)).is_some()
}
