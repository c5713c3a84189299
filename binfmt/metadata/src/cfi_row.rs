//! What a linked file's unwind tables say at an address, so that code is put only where they are true of it.

use std::hash::{BuildHasher, Hash};
use std::num::Wrapping;

use foldhash::quality::FixedState;
use gimli::{
    BaseAddresses, CfaRule, DebugFrame, EhFrame, LittleEndian, Register, RegisterRule, UnwindContext, UnwindSection,
    X86, X86_64,
};
use padfn_format::bytes::Slice;
use padfn_format::model::{Object, Role};

use crate::Frame;
use crate::win64::RuntimeFunction;

/// How to find the caller's frame at one address. Two that are equal say the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CfiRow {
    /// No table covers the address.
    Unknown,
    /// As at a function's entry: the return address is on top of the stack, and no register is saved.
    Entry,
    /// A digest of any other rules.
    Other(u64),
}

fn digest(value: impl Hash) -> CfiRow {
    CfiRow::Other(FixedState::default().hash_one(value))
}

/// The offset at which each row of a frame starts, and the row. The last would go on if the frame grew.
/// `None` if the rules cannot be followed.
pub fn rows(object: &Object, frame: &Frame) -> Option<Vec<(u32, CfiRow)>> {
    let table = object.section(frame.record.section);
    match table.role {
        Role::FunctionTable => win64(object, frame),
        Role::EhFrame => {
            let mut section = EhFrame::new(&table.data, LittleEndian);
            section.set_address_size(object.pointer_size());
            dwarf(object, frame, &section, &BaseAddresses::default().set_eh_frame(table.address)).ok()
        }
        _ => {
            let mut section = DebugFrame::new(&table.data, LittleEndian);
            section.set_address_size(object.pointer_size());
            dwarf(object, frame, &section, &BaseAddresses::default()).ok()
        }
    }
}

fn win64(object: &Object, frame: &Frame) -> Option<Vec<(u32, CfiRow)>> {
    let entry = RuntimeFunction::read(object, frame.record).ok()??;
    // Version 2 says where its epilogs are, so none may move.
    let info = entry.info.as_ref().filter(|info| !info.lists_epilogs())?;
    let is_bare = entry.ancestors(object).all(|info| info.step_offsets().next().is_none());
    let mut offsets: Vec<_> = info.step_offsets().collect();
    offsets.sort_unstable();
    let first = (frame.range.start, if is_bare { CfiRow::Entry } else { digest(frame.start()) });
    let later =
        offsets.into_iter().map(|offset| (frame.range.start + u32::from(offset), digest((frame.start(), offset))));
    Some([first].into_iter().chain(later).collect())
}

fn dwarf<'a, S: UnwindSection<Slice<'a>>>(
    object: &Object,
    frame: &Frame,
    section: &S,
    bases: &BaseAddresses,
) -> gimli::Result<Vec<(u32, CfiRow)>> {
    let entry = section.fde_from_offset(bases, (frame.record.offset as usize).into(), S::cie_from_offset)?;
    let (stack, word) = if object.bitness == 64 { (X86_64::RSP, 8) } else { (X86::ESP, 4) };
    let return_address = (entry.cie().return_address_register(), RegisterRule::Offset(-word));
    let mut context = UnwindContext::new();
    let mut table = entry.rows(section, bases, &mut context)?;
    let mut rows = Vec::new();
    while let Some(row) = table.next_row()? {
        let rules = || row.registers().filter(|(_, rule)| *rule != RegisterRule::SameValue);
        let is_entry =
            *row.cfa() == CfaRule::RegisterAndOffset { register: stack, offset: word } && rules().eq([&return_address]);
        let offset = frame.start().plus(row.start_address().wrapping_sub(entry.initial_address())).offset;
        // Rules with an expression count as unlike all others.
        let kind = if is_entry {
            CfiRow::Entry
        } else {
            plain_digest(row.cfa(), rules()).unwrap_or_else(|| digest((frame.section, offset)))
        };
        rows.push((offset, kind));
    }
    Ok(rows)
}

/// A digest of a row, whatever the order of its rules. `None` if one holds an expression.
fn plain_digest<'r>(
    frame: &CfaRule<usize>,
    rules: impl Iterator<Item = &'r (Register, RegisterRule<usize>)>,
) -> Option<CfiRow> {
    let &CfaRule::RegisterAndOffset { register, offset } = frame else { return None };
    let digests = rules.map(|(register, rule)| {
        let number = match *rule {
            RegisterRule::Undefined => 0,
            RegisterRule::Offset(offset) | RegisterRule::ValOffset(offset) => offset,
            RegisterRule::Register(other) => other.0.into(),
            _ => return None,
        };
        Some(Wrapping(FixedState::default().hash_one((register, std::mem::discriminant(rule), number))))
    });
    Some(digest((register, offset, digests.sum::<Option<Wrapping<u64>>>()?)))
}
