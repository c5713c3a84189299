//! New code, for an address that is not yet known: a stub, or the copy of a function.

use std::ops::Range;

use iced_x86::ConditionCode;
use padfn_format::bytes::write_uint;
use padfn_ir::Constraint;
use padfn_lift::decode::NOP;
use padfn_lift::text::Fixup;

use super::emit::emit;
use super::filler::Filler;
use super::map::{ChangeKind, Map};
use super::opcodes::{ESCAPE, JCC_NEAR, JCC_SHORT, JMP_NEAR, JMP_SHORT};
use super::relax::{Assembly, Item, What};

/// A displacement of one byte reaches this far back, and one less ahead.
const SHORT_REACH: u64 = 128;

/// The size of a displacement: one byte or four.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Jump {
    Short,
    Near,
}

impl Jump {
    pub fn with_displacement(size: usize) -> Option<Self> {
        [Self::Short, Self::Near].into_iter().find(|jump| jump.displacement_size() == size)
    }

    fn displacement_size(self) -> usize {
        if self == Self::Short { 1 } else { 4 }
    }

    /// The length of an unconditional jump.
    pub fn len(self) -> u32 {
        1 + self.displacement_size() as u32
    }

    /// The addresses that a short jump reaches, if it ends at `end`.
    pub fn short_targets(end: u64) -> Range<u64> {
        end.saturating_sub(SHORT_REACH)..end.saturating_add(SHORT_REACH)
    }

    /// The addresses at which `length` bytes may start, if a short jump behind them is to reach `target`.
    pub fn short_sources(target: u64, length: u32) -> Range<u64> {
        let middle = target.saturating_add(1).saturating_sub((length + Self::Short.len()).into());
        Self::short_targets(middle)
    }
}

/// Bytes, and the references in them to addresses outside.
#[derive(Clone, Default)]
pub(crate) struct Code {
    bytes: Vec<u8>,
    references: Vec<Reference>,
}

/// A displacement that depends on where the code stands. Its offsets count from the code's start.
#[derive(Clone, Copy)]
struct Reference {
    field: u32,
    size: Jump,
    operand: Operand,
    instruction_end: u32,
    target: u64,
    /// What is added to the target's final address.
    addend: i32,
}

/// What an instruction does with the address that its displacement reaches.
#[derive(Clone, Copy)]
pub(crate) enum Operand {
    /// It jumps there, or calls it.
    Branch,
    /// It puts it in a register.
    Address,
    /// It reads or writes there.
    Memory,
    /// Anything, and the target is data or code that snippets bring with them.
    Added,
}

/// A short jump to an offset of the same code.
pub(crate) struct LocalJump {
    pub at: u32,
    pub end: u32,
    pub is_conditional: bool,
    pub target: u32,
}

/// The condition of a jump, as the low bits of its opcode give it.
#[derive(Clone, Copy)]
pub(crate) struct Condition(u8);

impl Condition {
    const BITS: u8 = 0x0f;

    /// The prefixes and the condition of a direct jump, from its bytes up to the displacement.
    pub fn of_jump(head: &[u8]) -> (&[u8], Option<Self>) {
        match head {
            [prefixes @ .., JMP_SHORT | JMP_NEAR] => (prefixes, None),
            [prefixes @ .., ESCAPE, opcode] | [prefixes @ .., opcode] => (prefixes, Some(Self(opcode & Self::BITS))),
            [] => (head, None),
        }
    }

    pub fn opposite(self) -> Self {
        Self(self.0 ^ 1)
    }
}

/// A reference does not reach its target from the address that the code was given.
#[derive(Debug)]
pub(crate) struct OutOfReach;

/// iced numbers the conditions as the opcodes do, from one.
fn opcode_bits(condition: ConditionCode) -> u8 {
    condition as u8 - 1
}

impl Code {
    pub fn len(&self) -> u32 {
        self.bytes.len() as u32
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.bytes.extend(bytes);
        self
    }

    pub fn then(mut self, other: &Self) -> Self {
        let start = self.len();
        let shifted = |reference: &Reference| Reference {
            field: start + reference.field,
            instruction_end: start + reference.instruction_end,
            ..*reference
        };
        self.references.extend(other.references.iter().map(shifted));
        self.bytes(&other.bytes)
    }

    pub fn nops(mut self, count: u32) -> Self {
        self.bytes.resize(self.bytes.len() + count as usize, NOP);
        self
    }

    /// Adds an instruction whose 32-bit displacement at the offset `field` is to reach `target`.
    pub fn relative(mut self, instruction: &[u8], field: u32, operand: Operand, target: u64) -> Self {
        let (field, instruction_end) = (self.len() + field, self.len() + instruction.len() as u32);
        self.references.push(Reference { field, size: Jump::Near, operand, instruction_end, target, addend: 0 });
        self.bytes(instruction)
    }

    /// Adds a snippet. `reference` tells what each fixup refers to, with an addend.
    pub fn snippet<'f>(
        mut self,
        (bytes, fixups): (&[u8], impl Iterator<Item = &'f padfn_ir::Fixup>),
        reference: impl Fn(&padfn_ir::Fixup) -> (Operand, u64, i32),
    ) -> Self {
        for fixup in fixups {
            let (field, (operand, target, addend)) =
                (self.len() + fixup.field(bytes.len()).start as u32, reference(fixup));
            let instruction_end = field + u32::from(fixup.tail);
            self.references.push(Reference { field, size: Jump::Near, operand, instruction_end, target, addend });
        }
        self.bytes(bytes)
    }

    pub fn branch(self, opcode: &[u8], size: Jump, target: u64) -> Self {
        let mut code = self.bytes(opcode);
        let field = code.len();
        code.bytes.resize(field as usize + size.displacement_size(), 0);
        code.references.push(Reference {
            field,
            size,
            operand: Operand::Branch,
            instruction_end: code.len(),
            target,
            addend: 0,
        });
        code
    }

    pub fn jump(self, size: Jump, target: u64) -> Self {
        self.branch(&[if size == Jump::Short { JMP_SHORT } else { JMP_NEAR }], size, target)
    }

    pub fn jump_if(self, condition: ConditionCode, target: u64) -> Self {
        self.near_jump(Some(Condition(opcode_bits(condition))), target)
    }

    pub fn jump_to_next_if(self, condition: ConditionCode) -> Self {
        self.short_jump(Some(Condition(opcode_bits(condition))))
    }

    pub fn near_jump(self, condition: Option<Condition>, target: u64) -> Self {
        match condition {
            Some(Condition(bits)) => self.branch(&[ESCAPE, JCC_NEAR + bits], Jump::Near, target),
            None => self.jump(Jump::Near, target),
        }
    }

    /// A jump to the next instruction, until a [`LocalJump`] says otherwise.
    pub fn short_jump(self, condition: Option<Condition>) -> Self {
        self.bytes(&[condition.map_or(JMP_SHORT, |Condition(bits)| JCC_SHORT + bits), 0])
    }

    /// A jump over one that comes next.
    pub fn skip(self, next: Jump) -> Self {
        self.bytes(&[JMP_SHORT, next.len() as u8])
    }

    /// Widens the jumps that do not reach, and adds fill for the constraints, each at the offset that it comes with. The code
    /// has to start on a multiple of their boundaries.
    pub fn assemble(mut self, jumps: &[LocalJump], constraints: &[(u32, Constraint)]) -> (Self, Map) {
        let (mut items, mut fixups) =
            (Vec::with_capacity(jumps.len() + constraints.len()), Vec::with_capacity(jumps.len()));
        for &LocalJump { at, end, is_conditional, target } in jumps {
            let (len, growth) = ((end - at) as u8, Fixup::growth_of(is_conditional));
            let fixup = Fixup { target: target.into(), at, len, field: len - 1, size: 1, growth, beyond: None };
            let mut item = Item::jump(fixup);
            match i8::try_from(i64::from(target) - i64::from(end)) {
                Ok(displacement) => self.bytes[end as usize - 1] = displacement as u8,
                Err(_) => item.new += u32::from(growth),
            }
            items.push(item);
            fixups.push(fixup);
        }
        items.extend(constraints.iter().map(|&(at, constraint)| Item {
            at,
            old: 0,
            new: 0,
            what: What::Constraint(constraint, ChangeKind::Fill),
        }));
        let assembly = Assembly::solve(items, fixups, i64::MAX).expect("there is no limit on its growth");
        if !assembly.map.is_identity() {
            self.bytes = emit(&self.bytes, &assembly, &Filler::LONG_NOPS);
            for reference in &mut self.references {
                let field = assembly.map.byte(reference.field).0;
                (reference.field, reference.instruction_end) =
                    (field, field + reference.instruction_end - reference.field);
            }
        }
        self.bytes.shrink_to_fit();
        self.references.shrink_to_fit();
        (self, assembly.map)
    }

    /// The bytes for an address.
    pub fn at(&self, address: u64) -> Result<Vec<u8>, OutOfReach> {
        let mut bytes = vec![0; self.bytes.len()];
        self.write_at(address, &mut bytes, |_, target| target).map(|()| bytes)
    }

    /// As [`Self::at`], into a buffer of the code's size, and with each reference leading where `resolve` says.
    pub fn write_at(
        &self,
        address: u64,
        out: &mut [u8],
        resolve: impl Fn(Operand, u64) -> u64,
    ) -> Result<(), OutOfReach> {
        out.copy_from_slice(&self.bytes);
        for reference in &self.references {
            let displacement = resolve(reference.operand, reference.target)
                .wrapping_add_signed(reference.addend.into())
                .wrapping_sub(address.wrapping_add(reference.instruction_end.into()))
                as i64;
            let reaches = match reference.size {
                Jump::Short => i8::try_from(displacement).is_ok(),
                Jump::Near => i32::try_from(displacement).is_ok(),
            };
            reaches.then_some(()).ok_or(OutOfReach)?;
            write_uint(&mut out[reference.field as usize..][..reference.size.displacement_size()], displacement as u64);
        }
        Ok(())
    }
}
