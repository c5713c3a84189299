//! A seeded generator of assembly: random graphs of blocks, with jumps near the end of their range, tables, cold parts,
//! data in code, unwind rules, call-site tables and line numbers. The programs are for comparing, not for running.
//!
//! Each instruction has the label `.Lsite<N>`, which stands behind all else that names it. Code that is written there
//! is what padfn means by an insertion.

use std::fmt::Write;

use fastrand::Rng;

/// A table of offsets, in `.rodata`, has this many entries of four bytes. Tables of addresses are in `.data`.
pub const TABLE_ENTRIES: usize = 8;

/// Behind the name of a function, the symbol of its call-site table.
pub const CALL_SITES: &str = ".sites";

/// A program, and what it was drawn to be.
pub struct Assembly {
    pub text: String,
    pub bitness: u32,
    /// If so, each function asks for 16 bytes, and some blocks for up to that.
    pub is_aligned: bool,
}

struct Generator {
    random: Rng,
    out: Assembly,
    functions: usize,
    sites: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    FallThrough,
    Return,
    Jump,
    TailCall,
    Switch,
}

/// Straight code of just so many bytes, in either bitness.
pub fn straight_code(random: &mut Rng, mut size: usize) -> Vec<Vec<u8>> {
    let mut instructions = Vec::new();
    while size > 0 {
        let choices =
            [vec![0xfc], vec![0x01, 0xc8], vec![0x83, 0xc1, random.u8(..)], vec![0xba, random.u8(..), 0, 0, 0]];
        let choice =
            random.choice(choices.into_iter().filter(|bytes| bytes.len() <= size).collect::<Vec<_>>()).unwrap();
        size -= choice.len();
        instructions.push(choice);
    }
    instructions
}

pub fn byte_directive(bytes: &[u8]) -> String {
    format!(".byte {}", bytes.iter().map(u8::to_string).collect::<Vec<_>>().join(", "))
}

impl Assembly {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let out = Self {
            text: String::new(),
            bitness: if random.u8(0..4) == 0 { 32 } else { 64 },
            is_aligned: random.bool(),
        };
        let mut generator = Generator { functions: random.usize(2..8), random, out, sites: 0 };
        generator.line(".file 1 \"random.c\"");
        if generator.one_in(3) {
            generator.line(".cfi_sections .eh_frame, .debug_frame");
        }
        (0..generator.functions).for_each(|index| generator.function(index));
        generator.out
    }
}

impl Generator {
    fn line(&mut self, text: &str) {
        writeln!(self.out.text, "{text}").unwrap();
    }

    fn one_in(&mut self, chances: u32) -> bool {
        self.random.u32(0..chances) == 0
    }

    fn instruction(&mut self, text: &str) {
        if self.one_in(3) {
            let line = if self.one_in(4) { self.random.u32(1..2000) } else { self.random.u32(100..106) };
            // With a view, the row stands right here, and not at the next instruction.
            self.line(&format!(".loc 1 {line} view .Lview{}", self.sites));
        }
        self.sites += 1;
        self.line(&format!(".Lsite{}:\n{text}", self.sites));
    }

    fn run(&mut self, size: usize) {
        for bytes in straight_code(&mut self.random, size) {
            self.instruction(&byte_directive(&bytes));
        }
    }

    fn any_function(&mut self) -> String {
        format!("f{}", self.random.usize(..self.functions))
    }

    fn conditional_jump(&mut self, label: &str) {
        let condition = self.random.choice(["e", "ne", "l", "ge", "a", "s", "p", "ne,pt"]).unwrap();
        self.instruction(&format!("j{condition} {label}"));
    }

    fn address_of(&mut self, label: &str) {
        let is_relative = self.out.bitness == 64 && !self.one_in(4);
        self.instruction(&if is_relative { format!("lea {label}(%rip), %rsi") } else { format!("mov ${label}, %esi") });
    }

    /// The directive for a pointer.
    fn word(&self) -> &'static str {
        if self.out.bitness == 64 { ".quad" } else { ".long" }
    }

    fn function(&mut self, index: usize) {
        let name = format!("f{index}");
        let section = self.random.choice([".text", ".text", ".text", ".text.other"]).unwrap();
        let blocks: Vec<_> = (0..self.random.usize(1..12)).map(|block| format!(".L{name}_{block}")).collect();
        let first_cold = if self.one_in(4) { self.random.usize(1..=blocks.len()) } else { blocks.len() };
        let mut endings = Vec::new();
        // For each block, the later ones that only a jump from it makes reachable. A few are left dead.
        let mut owed = vec![Vec::new(); blocks.len()];
        for next in 1..=blocks.len() {
            use Ending::*;
            let may_fall = next != first_cold && next != blocks.len();
            let stops = [Return, Return, Jump, TailCall, Switch];
            endings.push(if may_fall && self.random.bool() { FallThrough } else { self.random.choice(stops).unwrap() });
            if next < blocks.len() && endings[next - 1] != FallThrough && !self.one_in(40) {
                owed[self.random.usize(..next)].push(blocks[next].clone());
            }
        }
        if self.random.bool() {
            self.line(&format!(".globl {name}"));
        }
        let parts = [
            (name.clone(), section, 0..first_cold),
            (format!("{name}.cold"), ".text.unlikely", first_cold..blocks.len()),
        ];
        for (part, section, range) in parts.into_iter().filter(|(_, _, range)| !range.is_empty()) {
            self.line(&format!(".section {section}, \"ax\""));
            if self.out.is_aligned {
                let fill = if self.one_in(8) { ", 0x90" } else { "" };
                self.line(&format!(".p2align 4{fill}"));
            }
            self.line(&format!(".type {part}, @function\n{part}:\n.cfi_startproc"));
            let has_call_sites = self.one_in(3);
            if has_call_sites {
                self.line(&format!(".cfi_personality 3, elsewhere\n.cfi_lsda 3, .L{part}_sites"));
            }
            for block in range.clone() {
                if block != range.start && self.out.is_aligned && self.one_in(3) {
                    let request = self.random.choice(["4", "3", "4,,10"]).unwrap();
                    self.line(&format!(".p2align {request}"));
                }
                self.block(&blocks[block], &owed[block], endings[block], &blocks);
            }
            self.line(&format!(".cfi_endproc\n.size {part}, . - {part}"));
            if has_call_sites {
                self.call_sites(&part, &blocks[range]);
            }
        }
        self.line(&format!(".section {section}, \"ax\""));
        if self.out.text.contains(&format!(".L{name}_data")) {
            self.line(&format!(".type {name}_data, @object\n{name}_data:\n.L{name}_data: .fill 12, 1, 0xf8"));
        }
        self.line(&format!(".data\n{} {name}", self.word()));
    }

    fn block(&mut self, label: &str, owed: &[String], ending: Ending, blocks: &[String]) {
        self.line(&format!("{label}:"));
        self.instruction("cmc");
        for target in owed {
            self.conditional_jump(target);
        }
        for _ in 0..self.random.usize(0..4) {
            self.statement(blocks);
        }
        self.line(&format!("{label}_end:"));
        let (block, function) = (self.random.choice(blocks).unwrap(), self.any_function());
        match ending {
            Ending::FallThrough => {}
            Ending::Return => self.instruction("ret"),
            Ending::Jump => self.instruction(&format!("jmp {block}")),
            Ending::TailCall => self.instruction(&format!("jmp {function}")),
            Ending::Switch => self.switch(&format!("{label}_table"), blocks),
        }
    }

    fn statement(&mut self, blocks: &[String]) {
        let (block, function) = (self.random.choice(blocks).unwrap(), self.any_function());
        let (local, wide) = (format!(".Llocal{}", self.sites), self.out.bitness == 64);
        let (small, edge) = (self.random.usize(1..30), self.random.usize(118..130));
        match self.random.u32(0..20) {
            0..5 => self.run(small),
            5..8 => self.conditional_jump(block),
            8 => self.instruction(&format!("call {function}")),
            9 => self.instruction("call elsewhere"),
            10 | 11 => self.address_of(&function),
            12 | 13 => {
                self.conditional_jump(&local);
                self.run(edge);
                self.line(&format!("{local}:"));
                self.instruction("stc");
            }
            14 => {
                self.line(&format!("{local}:"));
                self.run(edge);
                self.conditional_jump(&local);
            }
            15 => {
                self.instruction(&format!("{} {local}", if wide { "jrcxz" } else { "loop" }));
                self.run(small);
                self.line(&format!("{local}:"));
                self.instruction("stc");
            }
            16 => {
                let data = format!("{}_data", blocks[0].trim_end_matches("_0"));
                self.instruction(&format!("cmpl $7, {data} + 4{}", if wide { "(%rip)" } else { "" }));
            }
            _ => {
                let (register, size) = if wide { ("%rbx", 8) } else { ("%ebx", 4) };
                self.instruction(&format!("push {register}\n.cfi_adjust_cfa_offset {size}"));
                self.run(2 * small);
                self.instruction(&format!("pop {register}\n.cfi_adjust_cfa_offset -{size}"));
            }
        }
    }

    fn switch(&mut self, table: &str, blocks: &[String]) {
        let (section, word, base) = if self.out.bitness == 64 && self.random.bool() {
            for text in
                [&format!("lea {table}(%rip), %rdx"), "movslq (%rdx, %rdi, 4), %rax", "add %rdx, %rax", "jmp *%rax"]
            {
                self.instruction(text);
            }
            (".rodata", ".long", format!(" - {table}"))
        } else {
            self.instruction(&format!(
                "jmp *{table}(, {})",
                if self.out.bitness == 64 { "%rdi, 8" } else { "%edi, 4" }
            ));
            (".data", self.word(), String::new())
        };
        self.line(&format!(".pushsection {section}\n{table}:"));
        for _ in 0..TABLE_ENTRIES {
            let block = self.random.choice(blocks).unwrap();
            self.line(&format!("{word} {block}{base}"));
        }
        self.line(".popsection");
    }

    fn call_sites(&mut self, part: &str, blocks: &[String]) {
        let table = format!(".L{part}_sites");
        self.line(&format!(".section .gcc_except_table, \"a\"\n{part}{CALL_SITES}:\n{table}: .byte 0xff, 0xff, 1"));
        self.line(&format!(".uleb128 {table}_end - {table}_start\n{table}_start:"));
        for block in blocks {
            let pad = self.random.choice(blocks).unwrap();
            self.line(&format!(".uleb128 {block} - {part}, {block}_end - {block}, {pad} - {part}, 0"));
        }
        self.line(&format!("{table}_end:\n.p2align 2"));
    }
}
