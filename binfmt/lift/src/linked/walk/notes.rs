//! Notes the addresses that an instruction holds.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::{CALLEES, Reference, Walker};
use crate::decode::{is_direct_branch, is_operand_nop};
use crate::mark;

impl Walker<'_> {
    /// Notes the addresses in an instruction. False if it is a call over data.
    pub(super) fn note(&mut self, instruction: &Instruction, region: &Range<u32>, is_proved: bool) -> bool {
        if is_direct_branch(instruction) {
            let reference = match instruction.is_call_near() {
                true => Reference::Called,
                false if instruction.is_jcc_short_or_near() => Reference::BranchedTo,
                false => Reference::JumpedTo,
            };
            return self.note_branch(
                reference,
                instruction.near_branch_target(),
                instruction.next_ip(),
                region,
                is_proved,
            );
        }
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        let reference = || match instruction.mnemonic() {
            Mnemonic::Lea => Reference::Taken,
            _ if is_operand_nop(instruction) => Reference::Taken,
            _ if index != Register::None => Reference::Tabled,
            _ => Reference::Read(instruction.memory_size().size().clamp(1, 64) as u8),
        };
        if base == Register::RIP {
            self.note_operand(instruction, instruction.memory_displacement64(), reference);
        } else {
            if instruction.memory_displ_size() >= 4 {
                let (absolute, rebased) = (self.origins.has_absolute.then_some(0), self.origins.base);
                // 64-bit code reaches only tables from the image's base.
                let rebased = rebased
                    .filter(|_| base != Register::None && (index != Register::None || self.object.bitness == 32));
                for origin in [absolute, rebased].into_iter().flatten() {
                    let address = origin.wrapping_add(instruction.memory_displacement64())
                        & u64::MAX >> (64 - self.object.bitness);
                    let is_plain = origin == 0 && base == Register::None || instruction.mnemonic() == Mnemonic::Lea;
                    self.note_operand(instruction, address, || if is_plain { reference() } else { Reference::Tabled });
                }
            }
            if instruction.flow_control() == FlowControl::IndirectBranch
                && (instruction.op0_kind() == OpKind::Register || base != Register::None || index != Register::None)
            {
                self.found.dispatches.push(self.id.at(instruction.ip().wrapping_sub(self.address) as u32));
            }
        }
        if self.origins.has_absolute
            && let Ok(number) = instruction.try_immediate(instruction.op_count().saturating_sub(1))
        {
            match instruction.mnemonic() {
                Mnemonic::Mov | Mnemonic::Push | Mnemonic::Add => {
                    self.note_operand(instruction, number, || Reference::Taken)
                }
                Mnemonic::Cmp | Mnemonic::Sub if self.code.contains(&number) => self.note_mention(instruction),
                _ => {}
            }
        }
        true
    }

    fn note_mention(&mut self, instruction: &Instruction) {
        self.found.mentions.push(self.id.at(instruction.ip().wrapping_sub(self.address) as u32));
    }

    fn note_operand(&mut self, instruction: &Instruction, address: u64, reference: impl Fn() -> Reference) {
        self.operands.push(address);
        if self.code.contains(&address) || self.got.contains(&address) {
            self.note_mention(instruction);
        }
        if self.code.contains(&address) {
            self.operands_in_code.insert(address);
            self.found.references.push((address, reference()));
        }
    }

    /// `next` is the address of the instruction behind the branch.
    #[inline(always)]
    pub(super) fn note_branch(
        &mut self,
        reference: Reference,
        address: u64,
        next: u64,
        region: &Range<u32>,
        is_proved: bool,
    ) -> bool {
        let offset = u32::try_from(address.wrapping_sub(self.address)).ok().filter(|offset| region.contains(offset));
        // `call 1f; 1: pop` learns its own address, and may jump over data to do so.
        let pops = reference == Reference::Called
            && offset
                .is_some_and(|at| address == next || address > next && matches!(self.data[at as usize], 0x58..=0x5f));
        match offset.filter(|_| pops || reference != Reference::Called) {
            Some(at) if is_proved => self.pending.push(at),
            Some(at) => self.marks[(at - self.base) as usize] |= mark::TARGET,
            None if reference == Reference::Called && self.was_called(address) => {}
            None => self.found.references.push((address, reference)),
        }
        !pops || address == next
    }

    /// Most calls go to a few functions, which need to be noted only once.
    fn was_called(&mut self, address: u64) -> bool {
        let slot = self.callees.get_mut((address >> 4) as usize % CALLEES);
        slot.is_some_and(|slot| std::mem::replace(slot, address) == address)
    }
}
