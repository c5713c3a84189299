//! Random snippets for a [random program](crate::random_assembly), written twice: with padfn's assembler, and as source.

use fastrand::Rng;
use padfn::iced_x86::code_asm::{dword_ptr, ebx, rbx};
use padfn::iced_x86::{FlowControl, IcedError, Instruction};
use padfn::{Assembler, Inst, InstId, Target};

use crate::random_assembly::{byte_directive, straight_code};

/// What stands at a site after the edits, as source.
#[derive(Debug, Clone)]
pub(crate) struct Source {
    /// `None` is the instruction that the site had.
    pub instructions: Vec<Option<String>>,
    /// Those ahead of each instruction, and those at the end.
    pub labels: Vec<Vec<String>>,
}

impl Source {
    pub fn of(instructions: impl IntoIterator<Item = Option<String>>) -> Self {
        let instructions = Vec::from_iter(instructions);
        Self { labels: vec![Vec::new(); instructions.len() + 1], instructions }
    }

    pub fn of_bytes(instructions: &[Vec<u8>]) -> Self {
        Self::of(instructions.iter().map(|bytes| Some(byte_directive(bytes))))
    }

    /// Puts new code ahead of the instruction at a position. If it `takes_over`, the labels there come to name it.
    pub fn insert(&mut self, at: usize, mut new: Self, takes_over: bool) {
        let taker = if takes_over { 0 } else { new.instructions.len() };
        new.labels[taker].append(&mut self.labels[at]);
        self.labels.splice(at..=at, new.labels);
        self.instructions.splice(at..at, new.instructions);
    }

    pub fn remove(&mut self, at: usize) {
        self.instructions.remove(at);
        let labels = self.labels.remove(at);
        self.labels[at].extend(labels);
    }

    pub fn text(&self, old: &str) -> String {
        let instructions = self.instructions.iter().map(|it| it.as_deref().unwrap_or(old)).chain([""]);
        let line = |(labels, instruction): (&Vec<String>, &str)| {
            labels.iter().map(|label| format!("{label}:\n")).collect::<String>() + instruction + "\n"
        };
        self.labels.iter().zip(instructions).map(line).collect()
    }
}

/// Whether control never comes out of an instruction's end.
pub(crate) fn stops(instruction: &Instruction) -> bool {
    use FlowControl::*;
    matches!(instruction.flow_control(), Return | UnconditionalBranch | IndirectBranch)
}

/// How the labels start that a snippet keeps to itself.
pub(crate) const OWN_LABEL: &str = ".Lown";

pub(crate) struct Writer<'w> {
    pub random: &'w mut Rng,
    /// The instructions that a jump may lead to, each with its label.
    pub targets: &'w [(InstId, String)],
    pub source: Source,
    /// What it has drawn.
    pub kinds: &'w mut Vec<&'static str>,
}

impl Writer<'_> {
    fn note(&mut self, text: Option<String>) {
        self.source.instructions.push(text);
        self.source.labels.push(Vec::new());
    }

    fn line(&mut self, text: &str) {
        self.note(Some(text.into()));
    }

    fn straight(&mut self, code: &mut Assembler) -> Result<(), IcedError> {
        let most = self.random.choice([3, 8, 8, 8, 140]).unwrap();
        let size = self.random.usize(1..most);
        straight_code(self.random, size).iter().try_for_each(|bytes| {
            self.line(&byte_directive(bytes));
            code.db(bytes)
        })
    }

    fn symbol(&mut self) -> &'static str {
        self.random.choice(["f0", "f1", "elsewhere"]).unwrap()
    }

    /// Some code that falls through, with the stack pointer where it was.
    pub fn statements(&mut self, code: &mut Assembler) -> Result<(), IcedError> {
        (0..self.random.usize(1..4)).try_for_each(|_| self.statement(code, true))
    }

    fn statement(&mut self, code: &mut Assembler, is_outermost: bool) -> Result<(), IcedError> {
        let is_wide = code.bitness() == 64;
        match self.random.u8(..7) {
            0 if is_outermost => {
                let (id, name) = self.random.choice(self.targets).unwrap();
                let label = code.label(Target::code(*id));
                self.kinds.push(if name.starts_with(".Lsite") { "jump to a block" } else { "jump into added code" });
                self.line(&format!("js {name}"));
                code.js(label)
            }
            1 => {
                let name = self.symbol();
                let label = code.label(Target::symbol(name));
                self.kinds.push("call");
                self.line(&format!("call {name}"));
                code.call(label)
            }
            2 => {
                let (name, offset) = (self.symbol(), self.random.i32(-9..9));
                // The test compares an address of code by the instruction that it names.
                let offset = if name == "elsewhere" { offset } else { 0 };
                let memory = dword_ptr(code.memory(Target::symbol(name)) + offset);
                self.kinds.push("operand");
                self.line(&format!("cmpl $7, {name} + {offset}{}", if is_wide { "(%rip)" } else { "" }));
                code.cmp(memory, 7)
            }
            3 => self.own_label(code),
            4 => {
                let (register, size) = if is_wide { ("%rbx", 8) } else { ("%ebx", 4) };
                self.kinds.push("push");
                self.line(&format!("push {register}\n.cfi_adjust_cfa_offset {size}"));
                if is_wide { code.push(rbx) } else { code.push(ebx) }?;
                self.statement(code, false)?;
                self.line(&format!("pop {register}\n.cfi_adjust_cfa_offset -{size}"));
                if is_wide { code.pop(rbx) } else { code.pop(ebx) }
            }
            _ => self.straight(code),
        }
    }

    /// A jump over some code, or back to its start.
    fn own_label(&mut self, code: &mut Assembler) -> Result<(), IcedError> {
        let (mut label, name) = (code.create_label(), format!("{OWN_LABEL}{}", self.random.u64(..)));
        self.kinds.push("label");
        let is_forward = self.random.bool();
        if is_forward {
            self.line(&format!("jo {name}"));
            code.jo(label)?;
            self.straight(code)?;
        }
        self.source.labels.last_mut().unwrap().push(name.clone());
        // iced takes one label for an instruction.
        code.set_label(&mut label)?;
        code.zero_bytes()?;
        if !is_forward {
            self.straight(code)?;
            self.line(&format!("jo {name}"));
            code.jo(label)?;
        }
        Ok(())
    }

    /// Code in place of an instruction, whose source is `text`.
    pub fn replacement(&mut self, code: &mut Assembler, old: &Inst, text: Option<String>) -> Result<(), IcedError> {
        let decoded = old.decoded();
        if self.random.bool() {
            self.statements(code)?;
        }
        // iced makes three instructions of a jump that has no long form.
        let has_copy = !decoded.is_loop() && !decoded.is_jcx_short() && text.iter().all(|it| !it.contains(OWN_LABEL));
        let moves_stack = decoded.is_stack_instruction() && decoded.flow_control() == FlowControl::Next;
        if moves_stack || has_copy && self.random.u8(..4) > 0 {
            self.kinds.push("copy");
            self.note(text);
            code.copy(old)
        } else if stops(decoded) {
            let label = code.label(Target::symbol("elsewhere"));
            self.line("jmp elsewhere");
            code.jmp(label)
        } else {
            Ok(())
        }
    }
}
