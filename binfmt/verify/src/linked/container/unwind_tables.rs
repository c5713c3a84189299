//! Checks the unwind tables of an ELF file that has gained sections: the copy of `.eh_frame`, and its index.

use std::ops::Range;

use gimli::{
    BaseAddresses, CallFrameInstructionIter, CieOrFde, CommonInformationEntry, EhFrame, EhFrameHdr,
    FrameDescriptionEntry, LittleEndian, Pointer, UnwindSection,
};
use padfn_format::bytes::Slice;
use padfn_format::model::{Object, Role, Section};

use super::{Mismatch, require};

type Fde<'t> = FrameDescriptionEntry<Slice<'t>>;

struct Table<'t> {
    section: &'t Section<'t>,
    frames: EhFrame<Slice<'t>>,
    bases: BaseAddresses,
}

impl<'t> Table<'t> {
    fn new(object: &Object, section: &'t Section) -> Self {
        let mut frames = EhFrame::new(&section.data, LittleEndian);
        frames.set_address_size(object.pointer_size());
        Self { section, frames, bases: BaseAddresses::default().set_eh_frame(section.address) }
    }

    fn entries(&self) -> impl Iterator<Item = gimli::Result<Fde<'t>>> {
        let mut last: Option<CommonInformationEntry<Slice<'t>>> = None;
        Iterator::filter_map(self.frames.entries(&self.bases), move |entry| match entry {
            Ok(CieOrFde::Cie(_)) => None,
            Ok(CieOrFde::Fde(partial)) => Some(partial.parse(|frames, bases, offset| {
                let cie = last.take().filter(|cie| cie.offset() == offset.0);
                Ok(last.insert(cie.map_or_else(|| frames.cie_from_offset(bases, offset), Ok)?).clone())
            })),
            Err(error) => Some(Err(error)),
        })
    }

    /// What an entry says apart from its rules. A relative pointer of zero leads into the table, and means none.
    fn facts(&self, entry: &Fde) -> impl PartialEq + use<'t> {
        let is_set =
            |pointer: &Pointer| pointer.pointer().wrapping_sub(self.section.address) >= self.section.len().into();
        let pointers = [Some(Pointer::Direct(entry.initial_address())), entry.personality(), entry.lsda()];
        let cie = entry.cie();
        let factors = (cie.code_alignment_factor(), cie.data_alignment_factor(), cie.return_address_register());
        (entry.offset(), entry.len(), cie.offset(), factors, pointers.map(|pointer| pointer.filter(is_set)))
    }

    fn rules<'r>(&'r self, entry: &Fde<'t>) -> impl Iterator<Item: PartialEq> + use<'r, 't> {
        let own: CallFrameInstructionIter<_> = entry.instructions(&self.frames, &self.bases);
        Iterator::chain(entry.cie().instructions(&self.frames, &self.bases), own)
    }
}

/// `new` has the twins of the input's sections first. The copy has to say what the old table does, which the caller has compared
/// with the input's. Any further entries cover new code or one of the sorted `trampolines`, and none covers the same byte as
/// another.
pub(crate) fn same_unwind_tables(old: &Object, new: &Object, trampolines: &[Range<u64>]) -> Result<(), Mismatch> {
    if !old.is_elf() {
        return Ok(());
    }
    let added = new.sections.get(old.sections.len()..).unwrap_or_default();
    let named = |name: &[u8]| added.iter().find(|section| section.name == name);
    let original = old.sections_with(Role::EhFrame).next().map(|(id, _)| new.section(id));
    let mut stubs = added.iter().filter(|section| section.holds_stubs() && original.is_some());
    let (Some(copy), Some(index)) = (named(b".eh_frame"), named(b".eh_frame_hdr")) else {
        let is_unneeded = stubs.next().is_none() && original.is_none_or(|original| original.name == b".eh_frame");
        require(is_unneeded && named(b".eh_frame_hdr").is_none(), || Mismatch::NoUnwindTables)?;
        return Ok(());
    };
    let empty = Section::new(b"", Role::EhFrame, Vec::new().into());
    let (retired, copy) = (Table::new(new, original.unwrap_or(&empty)), Table::new(new, copy));
    let addresses = |section: &Section| section.address..section.address + u64::from(section.len());
    // The index would give the trampoline's entry for all that follows it in the other.
    let covers_trampoline = |entry: &Fde| {
        let next = trampolines.get(trampolines.partition_point(|jump| jump.end <= entry.initial_address()));
        next.is_some_and(|jump| jump.start < entry.end_address())
    };
    let mut rows = || {
        let mut rows = Vec::new();
        let mut originals = retired.entries();
        let mut extra = Vec::new();
        for entry in copy.entries() {
            let entry = entry?;
            match originals.next().transpose()? {
                Some(original) => {
                    if retired.facts(&original) != copy.facts(&entry)
                        || covers_trampoline(&entry)
                        || !retired.rules(&original).eq(copy.rules(&entry))
                    {
                        return Ok(None);
                    }
                }
                None => extra.push(entry.initial_address()..entry.end_address()),
            }
            let row = (entry.initial_address(), copy.section.address.wrapping_add(entry.offset() as u64));
            rows.extend(new.locate_code(row.0).map(|_| row));
        }
        extra.sort_unstable_by_key(|range| range.start);
        let code: Vec<_> = added.iter().filter(|section| section.role == Role::Code).map(addresses).collect();
        let is_new_code =
            |range: &Range<u64>| code.iter().any(|code| code.start <= range.start && range.end <= code.end);
        let is_trampoline = |range: &Range<u64>| {
            trampolines.binary_search_by_key(&(range.start, range.end), |it| (it.start, it.end)).is_ok()
        };
        let is_sound = originals.next().is_none()
            && extra.is_sorted_by(|one, next| one.end <= next.start)
            && extra.iter().all(|range| is_new_code(range) || is_trampoline(range))
            && stubs.all(|stubs| extra.contains(&addresses(stubs)));
        gimli::Result::Ok(is_sound.then_some(rows))
    };
    let mut rows = rows().ok().flatten().ok_or(Mismatch::UnwindTableCopy)?;
    rows.sort_unstable();

    let bases = BaseAddresses::default().set_eh_frame_hdr(index.address);
    let is_true = EhFrameHdr::new(&index.data, LittleEndian).parse(&bases, new.pointer_size()).is_ok_and(|index| {
        let wanted = rows.iter().map(|&(function, entry)| Ok((Pointer::Direct(function), Pointer::Direct(entry))));
        index.eh_frame_ptr() == Pointer::Direct(copy.section.address)
            && index.table().is_some_and(|table| Iterator::eq(table.iter(&bases), wanted))
    });
    require(is_true, || Mismatch::UnwindIndex)?;
    Ok(())
}
