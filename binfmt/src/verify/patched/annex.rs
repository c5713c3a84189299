//! Checks the unwind tables of an ELF file that has gained a segment: the copy of `.eh_frame`, and its index.

use gimli::{
    BaseAddresses, CallFrameInstructionIter, CieOrFde, CommonInformationEntry, EhFrame, EhFrameHdr,
    FrameDescriptionEntry, LittleEndian, Pointer, UnwindSection,
};

use crate::bytes::Slice;
use crate::model::{Object, Role, Section};
use crate::verify::{Verdict, require};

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

pub(super) fn same_unwind_tables(old: &Object, new: &Object) -> Verdict {
    let Some((retired, _)) = old.sections_with(Role::EhFrame).next() else { return Ok(()) };
    let Some([stubs, copy, index]) = new.sections.get(old.sections.len()..) else {
        return Err("the added segment lacks its unwind tables".into());
    };
    let (retired, copy) = (Table::new(new, new.section(retired)), Table::new(new, copy));
    let rows = || {
        let mut rows = Vec::new();
        let mut originals = retired.entries();
        let mut extra = Vec::new();
        for entry in copy.entries() {
            let entry = entry?;
            match originals.next().transpose()? {
                Some(original) => {
                    if retired.facts(&original) != copy.facts(&entry)
                        || !retired.rules(&original).eq(copy.rules(&entry))
                    {
                        return Ok(None);
                    }
                }
                None => extra.push((entry.initial_address(), entry.len())),
            }
            let row = (entry.initial_address(), copy.section.address.wrapping_add(entry.offset() as u64));
            rows.extend(new.locate_code(row.0).map(|_| row));
        }
        gimli::Result::Ok((extra == [(stubs.address, stubs.len().into())]).then_some(rows))
    };
    let mut rows = rows().ok().flatten().ok_or("the copy of .eh_frame differs")?;
    rows.sort_unstable();

    let bases = BaseAddresses::default().set_eh_frame_hdr(index.address);
    let is_true = EhFrameHdr::new(&index.data, LittleEndian).parse(&bases, new.pointer_size()).is_ok_and(|index| {
        let wanted = rows.iter().map(|&(function, entry)| Ok((Pointer::Direct(function), Pointer::Direct(entry))));
        index.eh_frame_ptr() == Pointer::Direct(copy.section.address)
            && index.table().is_some_and(|table| Iterator::eq(table.iter(&bases), wanted))
    });
    require!(is_true, "the new .eh_frame_hdr is no index of .eh_frame");
    Ok(())
}
