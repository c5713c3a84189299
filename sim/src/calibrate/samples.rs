//! Builds the blocks that are timed.

use super::Block;
use crate::Statement;
use crate::form::{self, Role, Shape};
use iced_x86::{Code, Encoder, EncodingKind, FlowControl, Instruction, Mnemonic, OpKind, Register};

/// A block of these calls of iced's assembler.
macro_rules! block {
    ($($name:ident($($operand:expr),*));*) => {{
        #[allow(unused_imports)]
        use iced_x86::code_asm::*;
        let mut code = CodeAssembler::new(64).expect("a valid mode");
        $(code.$name($($operand),*).expect("operands that padfn chose");)*
        $crate::calibrate::samples::encode(code.instructions()).expect("instructions that padfn chose")
    }};
}
pub(super) use block;

/// The copies in a block that has no chain but through each copy's own destination.
pub(super) const COPIES: usize = 8;
/// The numbers of the destinations, and of the sources that nothing writes. No instruction uses them unasked, `%rdi` is
/// left for addresses, and `%rsi` and the last two vector registers for the blocks that are mixed in. Two sources
/// differ, as `cmp` of a register with itself is an idiom on Zen.
const GENERAL: ([u32; COPIES], [u32; 4]) = ([3, 5, 8, 9, 10, 11, 12, 13], [15, 14, 15, 14]);
const VECTOR: ([u32; COPIES], [u32; 4]) = ([1, 2, 3, 4, 5, 6, 7, 8], [9, 10, 11, 12]);
const FEW: ([u32; COPIES], [u32; 4]) = ([1, 2, 3, 4, 5, 1, 2, 3], [6, 7, 6, 7]);

pub(super) fn encode(instructions: &[Instruction]) -> Option<Block> {
    let mut address = 0;
    let statement = |instruction: &Instruction| {
        let mut encoder = Encoder::new(64);
        let next = address + encoder.encode(instruction, address).ok()? as u64;
        let mut statement = Statement::decode(64, &encoder.take_buffer(), std::mem::replace(&mut address, next))?;
        statement.spelling.is_unplaced = true;
        (statement.instruction.code() == instruction.code()).then_some(statement)
    };
    instructions.iter().map(statement).collect()
}

/// Long ones, since a line of the micro-op cache holds only so many instructions.
pub(super) fn nops(count: usize) -> Block {
    vec![Statement::decode(64, &[0x0f, 0x1f, 0x44, 0, 0], 0).expect("nopl 0(%rax,%rax)"); count]
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Bank {
    General,
    Vector,
    Mmx,
    Mask,
}

impl Bank {
    fn of(register: Register) -> Option<Bank> {
        let banks = [
            (register.is_gpr(), Bank::General),
            (register.is_vector_register(), Bank::Vector),
            (register.is_mm(), Bank::Mmx),
            (register.is_k(), Bank::Mask),
        ];
        banks.into_iter().find(|bank| bank.0).map(|bank| bank.1)
    }

    fn numbers(self) -> ([u32; COPIES], [u32; 4]) {
        match self {
            Bank::General => GENERAL,
            Bank::Vector => VECTOR,
            Bank::Mmx | Bank::Mask => FEW,
        }
    }
}

/// The register of this number that is of the same kind and width as `like`.
fn renumbered(like: Register, number: u32) -> Register {
    // The four high bytes come between `%bl` and `%spl`.
    like.base() + if like.is_gpr8() && number >= 4 { number + 4 } else { number }
}

/// One form, from which blocks are made.
pub(super) struct Sample {
    pub code: Code,
    pub shape: Shape,
    pub instruction: Instruction,
    /// The operands whose register can be chosen, by what is done with them. One can be in both.
    written: Vec<u32>,
    read: Vec<u32>,
    chosen: Vec<u32>,
}

/// A chain through one source of a form.
pub(super) struct Link {
    pub block: Block,
    /// The copies of the form in it.
    pub copies: usize,
    /// Another form leads the result back to the source.
    pub is_closed_by_another: bool,
}

impl Sample {
    /// `None` for a form whose time depends on more than its registers: jumps, the stack, x87, strings and the system.
    pub fn new(code: Code, shape: Shape) -> Option<Sample> {
        let info = code.op_code();
        let is_plain =
            info.is_instruction() && info.mode64() && !code.is_privileged() && code.flow_control() == FlowControl::Next;
        (is_plain
            && !code.is_stack_instruction()
            && !code.is_string_instruction()
            && !code.is_save_restore_instruction())
        .then_some(())?;
        // The time of these is that of the memory behind the cache, or of a page that they do not make padfn map.
        let name = format!("{:?}", code.mnemonic()).to_lowercase();
        (!info.is_non_temporal() && !["maskmov", "prefetch", "movdir"].iter().any(|word| name.contains(word)))
            .then_some(())?;
        let (mut instruction, chosen) = form::build(code, shape, 64);
        if shape.0 & Shape::RELATIVE != 0 {
            instruction.set_memory_base(Register::RIP);
            instruction.set_memory_displ_size(8);
        }
        if code.mnemonic() != Mnemonic::Lea || shape.0 & Shape::RELATIVE != 0 {
            (!instruction.is_vsib()).then_some(())?;
            instruction.set_memory_index(Register::None);
        } else {
            instruction.set_memory_base(Register::R14);
            instruction.set_memory_index(Register::R14);
        }
        let operands = form::operands(&instruction).filter(|_| Shape::of(&instruction) == shape)?;
        let is_x87 = |role: &Role| role.to_string().starts_with("fp");
        let has_bank =
            |at| instruction.op_kind(at) != OpKind::Register || Bank::of(instruction.op_register(at)).is_some();
        (!operands.writes.iter().any(is_x87) && (0..instruction.op_count()).all(has_bank)).then_some(())?;
        let among =
            |roles: &[Role]| chosen.iter().copied().filter(|&at| roles.contains(&Role::Operand(at as u8))).collect();
        Some(Sample {
            code,
            shape,
            instruction,
            written: among(&operands.writes),
            read: among(&operands.reads),
            chosen,
        })
    }

    fn bank(&self, operand: u32) -> Bank {
        Bank::of(self.instruction.op_register(operand)).unwrap_or(Bank::General)
    }

    pub fn has_vectors(&self) -> bool {
        (0..self.instruction.op_count()).any(|at| self.bank(at) != Bank::General)
    }

    pub fn has_general_register(&self) -> bool {
        (0..self.instruction.op_count()).any(|at| self.instruction.op_register(at).is_gpr())
    }

    pub fn is_512_bits_wide(&self) -> bool {
        (0..self.instruction.op_count()).any(|at| self.instruction.op_register(at).is_zmm())
    }

    /// The destination, if the form does not read it.
    pub fn pure_destination(&self) -> Option<Role> {
        let is_whole = |at: u32| self.instruction.op_register(at).size() >= 4;
        self.written.first().filter(|&&at| !self.read.contains(&at) && is_whole(at)).map(|&at| Role::Operand(at as u8))
    }

    /// The destination, if the form reads it too.
    pub fn updated(&self) -> Option<Role> {
        self.written.first().filter(|at| self.read.contains(at)).map(|&at| Role::Operand(at as u8))
    }

    /// The operands that `+same` makes one register.
    pub fn twins(&self) -> Vec<Role> {
        self.chosen.iter().rev().take(2).map(|&at| Role::Operand(at as u8)).collect()
    }

    /// The copy that writes destination number `nth`. `fed` is an operand that reads the destination of another copy.
    fn copy(&self, nth: usize, fed: Option<(u32, usize)>) -> Instruction {
        let mut instruction = self.instruction;
        for (order, &at) in self.chosen.iter().enumerate() {
            let (destinations, sources) = self.bank(at).numbers();
            let number = match self.written.iter().position(|&written| written == at) {
                _ if self.shape.0 & Shape::SAME != 0 => destinations[nth],
                Some(second) => destinations[(nth + second * COPIES / 2) % COPIES],
                None => fed.filter(|fed| fed.0 == at).map_or(sources[order % sources.len()], |fed| destinations[fed.1]),
            };
            instruction.set_op_register(at, renumbered(instruction.op_register(at), number));
        }
        if self.code.mnemonic() != Mnemonic::Lea {
            let size = instruction.memory_size().size().max(8) as u64;
            instruction.set_memory_displacement64(instruction.memory_displacement64() + nth as u64 * size);
        }
        instruction
    }

    /// [`COPIES`] copies, each followed by `filler`.
    pub fn spread(&self, filler: &[Statement]) -> Option<Block> {
        let copies = encode(&(0..COPIES).map(|nth| self.copy(nth, None)).collect::<Vec<_>>())?;
        Some(copies.into_iter().flat_map(|copy| [copy].into_iter().chain(filler.iter().cloned())).collect())
    }

    /// For a division, whose copies wait for each other through the dividend, the same with that set afresh.
    pub fn unchained(&self) -> Option<Block> {
        let divides = matches!(self.code.mnemonic(), Mnemonic::Div | Mnemonic::Idiv);
        divides.then(|| self.spread(&block!(mov(eax, 1000); mov(edx, 0))))?
    }

    /// One copy, so that whatever it both reads and writes makes a chain.
    pub fn alone(&self) -> Option<Block> {
        encode(&[self.copy(0, None)])
    }

    /// A chain from the result to each source that can be reached.
    pub fn links(&self) -> Vec<Link> {
        let result = self.written.first().map(|&at| self.bank(at));
        let own = |instructions: &[Instruction]| {
            Some(Link { block: encode(instructions)?, copies: instructions.len(), is_closed_by_another: false })
        };
        if self.code.mnemonic() == Mnemonic::Lea {
            let mut fed = self.copy(0, None);
            fed.set_memory_index(Register::RBX);
            return own(&[fed]).into_iter().collect();
        }
        let link = |&source: &u32| {
            let is_legacy = self.code.encoding() == EncodingKind::Legacy;
            let sets_flags = self.instruction.rflags_written() != 0;
            let closer = match (result, self.bank(source)) {
                (Some(result), bank) if result == bank => {
                    return own(&[self.copy(0, Some((source, 1))), self.copy(1, Some((source, 0)))]);
                }
                // Legacy vector instructions are slow among wide ones.
                (Some(Bank::General), Bank::Vector) if !is_legacy => block!(vmovq(xmm2, rbx)),
                (Some(Bank::Vector), Bank::General) if !is_legacy => block!(vmovq(rbp, xmm1)),
                (Some(Bank::General), Bank::Vector) => block!(movq(xmm2, rbx)),
                (Some(Bank::Vector), Bank::General) => block!(movq(rbp, xmm1)),
                (None, Bank::General) if sets_flags => block!(cmovb(rbp, r14)),
                _ => return None,
            };
            let block = [encode(&[self.copy(0, Some((source, 1)))])?, closer].concat();
            Some(Link { block, copies: 1, is_closed_by_another: true })
        };
        self.read.iter().filter(|at| !self.written.contains(at)).filter_map(link).collect()
    }
}
