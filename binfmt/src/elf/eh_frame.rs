//! A copy of a linked file's `.eh_frame` for another address, with an entry for the stubs, and its `.eh_frame_hdr`.

use std::ops::Range;

use gimli::constants::*;

use crate::bytes::{read_uint, write_uint};
use crate::error::Result;
use crate::metadata::cfi;
use crate::model::{Object, SectionId};

const RELATIVE: u8 = DW_EH_PE_pcrel.0 | DW_EH_PE_sdata4.0;

pub(super) struct Copy {
    pub bytes: Vec<u8>,
    address: u64,
    /// The address of each function, and the offset of its entry.
    entries: Vec<(u64, u32)>,
}

impl Copy {
    pub fn new(object: &Object, id: SectionId, mut bytes: Vec<u8>, address: u64, stubs: Range<u64>) -> Result<Self> {
        let cfi::Contents { mut entries, relative_fields, end } = cfi::contents(object, id)?;
        let shift = object.section(id).address.wrapping_sub(address);
        for (field, size) in relative_fields {
            let field = &mut bytes[field as usize..][..size.into()];
            // Zero means no pointer.
            if read_uint(field) != 0 {
                write_uint(field, read_uint(field).wrapping_add(shift));
            }
        }
        bytes.truncate(end as usize);

        // The state at a function's entry holds throughout: the return address is on top of the stack.
        let (stack, return_address, word) = if object.bitness == 64 { (7, 16, 8) } else { (4, 8, 4) };
        let header = [1, b'z', b'R', 0, 1, 0x80 - word, return_address, 1, RELATIVE];
        push_record(
            &mut bytes,
            0,
            &[&header[..], &[DW_CFA_def_cfa.0, stack, word, DW_CFA_offset.0 | return_address, 1]].concat(),
        );
        let entry = bytes.len() as u32;
        let start = stubs.start.wrapping_sub(address + u64::from(entry) + 8) as u32;
        let range = [start.to_le_bytes(), ((stubs.end - stubs.start) as u32).to_le_bytes()].concat();
        push_record(&mut bytes, entry + 4 - end, &[&range[..], &[0]].concat());
        bytes.extend([0; 4]);
        entries.push((stubs.start, entry));
        entries.sort_unstable();
        Ok(Self { bytes, address, entries })
    }

    /// The sorted table by which unwinders find an entry, for loading at `address`.
    pub fn index(&self, address: u64) -> Vec<u8> {
        let mut index = vec![1, RELATIVE, DW_EH_PE_udata4.0, DW_EH_PE_datarel.0 | DW_EH_PE_sdata4.0];
        let rows = self.entries.iter().flat_map(|&(function, entry)| [function, self.address + u64::from(entry)]);
        let head = [self.address.wrapping_sub(address + 4), self.entries.len() as u64];
        let words = head.into_iter().chain(rows.map(|row| row.wrapping_sub(address)));
        index.extend(words.flat_map(|word| (word as u32).to_le_bytes()));
        index
    }
}

fn push_record(out: &mut Vec<u8>, id: u32, body: &[u8]) {
    let length = (4 + body.len()).next_multiple_of(4);
    let end = out.len() + 4 + length;
    out.extend([length as u32, id].map(u32::to_le_bytes).concat().iter().chain(body));
    out.resize(end, DW_CFA_nop.0);
}
