//! Clones of jump tables, which lead a copy's switch to its own cases.
//!
//! A clone has each entry of the original, and each leads to the same instruction, in its copy or where it stands. So reading
//! either table gives a right target, and nothing has to be known of who else reads the original, which stays as it is.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind, Register};
use object::elf::SHF_WRITE;
use padfn_format::bytes::{usizes, write_uint};
use padfn_format::place::Place;
use padfn_ir::Aim;
use padfn_lift::body::{Body, Flow};
use padfn_lift::jump_table::{EntryKind, JumpTable};
use padfn_lift::{Lifted, mark};

use super::copy::Sources;

/// How many instructions ahead of a jump are searched for the load of its target.
const LOOKBACK: usize = 16;
/// `jmp *table(,%reg,8)` ends in this opcode, ModRM byte, SIB byte and displacement. The SIB byte's index bits vary.
const INDEXED_JUMP: [u8; 3] = [0xff, 0x24, 0xc5];
const SIB_INDEX: u8 = 0x38;
const DISPLACEMENT_SIZE: usize = 4;

/// The offset of the table's address in a `jmp *table(,%reg,8)`, and that address.
pub(super) fn absolute_operand(jump: &[u8]) -> Option<(u32, u64)> {
    let (head, displacement) = jump.split_last_chunk::<DISPLACEMENT_SIZE>()?;
    let &[opcode, modrm, sib] = head.last_chunk()?;
    ([opcode, modrm, sib & !SIB_INDEX] == INDEXED_JUMP)
        .then(|| (head.len() as u32, i32::from_le_bytes(*displacement) as u64))
}

/// Whether the jump at `place` goes through a clone once the copy's operands name that, and not the table.
pub(super) fn can_use_clone(lifted: &Lifted, body: &Body, place: Place, table: &JumpTable) -> bool {
    let object = lifted.object;
    let (data, Some(position)) = (&object.section(place.section).data, body.position(place.offset)) else {
        return false;
    };
    let is_read_only = object.section(table.start.section).attributes & SHF_WRITE.0 == 0;
    let address = object.address(table.start);
    is_read_only
        && match table.entry {
            // A table of labels may have holes, so only a bound tells its length. Only the jump itself may see the clone's
            // entries, as the program could compare one with a label's address.
            EntryKind::Absolute { .. } => {
                let jump = &body.instructions[position];
                table.is_bounded
                    && absolute_operand(&data[usizes(&(jump.at..jump.end()))])
                        .is_some_and(|(_, named)| named == address)
            }
            EntryKind::Relative { base, size: 4, is_signed: true } => {
                base == table.start && has_one_base(lifted, body, position, address)
            }
            _ => false,
        }
}

/// Whether the copy itself takes a table's address. If only other code does, the jump goes on reading the original.
pub(super) fn is_named_by_copy(lifted: &Lifted, body: &Body, uncopied: &[Range<Place>], table: &JumpTable) -> bool {
    let address = lifted.object.address(table.start);
    let mut takers = body.instructions.iter().filter(|it| it.field > 0 && it.target == address);
    matches!(table.entry, EntryKind::Absolute { .. })
        || takers.any(|it| !uncopied.iter().any(|code| code.contains(&body.fragment.section().at(it.at))))
}

/// Whether a snippet takes the place of an instruction that names a table, or names it too. It would not name the clone.
pub(super) fn is_edited(sources: &Sources, body: &Body, jump: Place, table: &JumpTable) -> bool {
    let address = sources.lifted.object.address(table.start);
    sources.patches.range(body.fragment.places()).filter(|(_, patch)| patch.is_snippet).any(|(&place, patch)| {
        let old = body.position(place.offset).map(|position| &body.instructions[position]);
        let names_table = old.is_some_and(|old| old.field > 0 && old.target == address)
            || place == jump && matches!(table.entry, EntryKind::Absolute { .. });
        patch.is_replaced && names_table || patch.fixups.iter().any(|fixup| fixup.aim == Aim::Address(address))
    })
}

/// Whether a switch reads its entry from the very table whose address it then adds. Control may cross between old and new
/// code at a block's start, so two registers that were set in different blocks could hold the table and its clone.
fn has_one_base(lifted: &Lifted, body: &Body, jump: usize, table: u64) -> bool {
    let id = body.fragment.section();
    let (section, text) = (lifted.object.section(id), lifted.analysis().text(id));
    let mut decoder = Decoder::new(lifted.object.bitness, &section.data, DecoderOptions::NONE);
    let (mut added, mut leas) = ([Register::None; 2], 0);
    for pair in body.instructions[jump.saturating_sub(LOOKBACK)..=jump].windows(2).rev() {
        let (earlier, later) = (&pair[0], &pair[1]);
        if text.has(later.at, mark::TARGET)
            || earlier.flow != Flow::Next
            || decoder.set_position(earlier.at as usize).is_err()
        {
            break;
        }
        let decoded = decoder.decode();
        let (first, is_sum_known) = (decoded.op0_register().full_register(), added[0] != Register::None);
        match decoded.mnemonic() {
            Mnemonic::Lea if earlier.field > 0 && earlier.target == table => leas += 1,
            Mnemonic::Add if !is_sum_known && decoded.op1_kind() == OpKind::Register => {
                added = [first, decoded.op1_register()]
            }
            Mnemonic::Movsxd if leas == 0 && added.contains(&first) && decoded.memory_index_scale() == 4 => {
                return added.contains(&decoded.memory_base()) && first != decoded.memory_base();
            }
            _ => {}
        }
    }
    // Unoptimised code takes the address twice, within the block.
    leas == 2
}

/// The tables that are cloned, one behind another.
#[derive(Default)]
pub(super) struct Clones<'l> {
    /// Each table's address, with the table and the offset of its clone. Sorted.
    tables: Vec<(u64, &'l JumpTable, u64)>,
    pub size: u64,
}

impl<'l> Clones<'l> {
    pub const ALIGN: u64 = 8;

    /// `tables` is sorted, and has no table twice.
    pub fn new(lifted: &Lifted, tables: impl Iterator<Item = &'l JumpTable>) -> Self {
        let mut clones = Self::default();
        for table in tables {
            clones.tables.push((lifted.object.address(table.start), table, clones.size));
            clones.size = (clones.size + u64::from(table.entry.size()) * table.targets.len() as u64)
                .next_multiple_of(Self::ALIGN);
        }
        clones.tables.sort_unstable_by_key(|&(address, ..)| address);
        clones
    }

    /// The offset of the clone of the table at an address, if it has one with entries of that kind.
    pub fn offset(&self, table: u64, is_absolute: bool) -> Option<u64> {
        let (_, table, offset) =
            self.tables[self.tables.binary_search_by_key(&table, |&(address, ..)| address).ok()?];
        (matches!(table.entry, EntryKind::Absolute { .. }) == is_absolute).then_some(offset)
    }

    /// The clones' bytes, for an address. `resolve` tells where control has to go for an old instruction.
    pub fn write(&self, address: u64, resolve: impl Fn(Place) -> u64) -> Vec<u8> {
        let mut bytes = vec![0; self.size as usize];
        for &(_, table, offset) in &self.tables {
            let base = if matches!(table.entry, EntryKind::Absolute { .. }) { 0 } else { address + offset };
            for (entry, &target) in
                bytes[offset as usize..].chunks_exact_mut(table.entry.size().into()).zip(&table.targets)
            {
                write_uint(entry, resolve(target).wrapping_sub(base));
            }
        }
        bytes
    }
}
