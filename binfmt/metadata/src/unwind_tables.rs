//! Builds the unwind tables of a linked ELF file that gains code: a new `.eh_frame`, and a new `.eh_frame_hdr` for it.
//!
//! Debuggers and profilers read the one section that is called `.eh_frame`, so the new table is a copy of the old one with the
//! new entries behind it. Unwinders search the index, which `PT_GNU_EH_FRAME` names. A static program may also register the
//! old table by its address. That one stays where it is, and libgcc goes on to the index for an address that it does not hold.

use std::ops::Range;

use gimli::constants::*;
use gimli::{X86, X86_64};
use padfn_format::bytes::{read_int, write_uint};
use padfn_format::error::{Result, unsupported};
use padfn_format::model::{Object, Role};

use crate::cfi::{self, IndexRow, RelativeField};

/// The encoding of every pointer in a new record.
pub(crate) const RELATIVE: u8 = DW_EH_PE_pcrel.0 | DW_EH_PE_sdata4.0;
/// The data alignment factors that take one byte.
pub(crate) const DATA_ALIGNMENTS: Range<i8> = -64..64;
const VERSION: u8 = 1;
const CODE_ALIGNMENT: u8 = 1;
/// A record of no length ends a table.
const TERMINATOR: [u8; 4] = [0; 4];
/// An index has a version, three encodings, the table's address and a count. Each row has two addresses.
const INDEX_HEAD: u64 = 12;
const INDEX_ROW: u64 = 8;

/// Unwind entries for new code. Their size does not depend on the addresses in them, so room can be reserved before those
/// are known.
#[derive(Debug, Clone, Default)]
pub struct UnwindEntries {
    /// Each CIE, with the FDEs that use it.
    pub groups: Vec<(Cie, Vec<Fde>)>,
}

/// What the entries of many functions share. Advances count in bytes.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Cie {
    /// What the offsets in the rules are multiplied by, from -64 to 63.
    pub data_alignment: i8,
    /// DWARF's number for the register that holds the return address.
    pub return_register: u8,
    /// The routine that reads the FDEs' exception tables.
    pub personality: Option<Personality>,
    /// The return address is that of the next instruction to run, as behind a signal handler.
    pub is_signal_frame: bool,
    /// The call frame instructions that hold at each function's start.
    pub instructions: Vec<u8>,
}

/// Where a personality routine is found.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Personality {
    /// At this address.
    Direct(u64),
    /// Through the pointer at this address.
    Indirect(u64),
}

/// The entry of one stretch of code.
#[derive(Debug, Clone)]
pub struct Fde {
    /// The addresses that it covers.
    pub code: Range<u64>,
    /// The address of its exception table. It needs a CIE with a personality routine.
    pub lsda: Option<u64>,
    /// Call frame instructions, with no `DW_CFA_set_loc`.
    pub instructions: Vec<u8>,
}

impl Cie {
    /// The state at a function's entry: the return address is on top of the stack.
    pub fn at_entry(bitness: u32) -> Self {
        let (stack, return_address) = if bitness == 64 { (X86_64::RSP, X86_64::RA) } else { (X86::ESP, X86::RA) };
        let (word, return_register) = ((bitness / 8) as u8, return_address.0 as u8);
        Self {
            data_alignment: -(word as i8),
            return_register,
            personality: None,
            is_signal_frame: false,
            instructions: vec![DW_CFA_def_cfa.0, stack.0 as u8, word, DW_CFA_offset.0 | return_register, 1],
        }
    }
}

/// What it takes to copy a file's `.eh_frame`.
#[derive(Default)]
pub struct OldTable {
    address: u64,
    contents: cfi::Contents,
}

/// The sizes, addresses or bytes of the two new sections.
pub struct Tables<T> {
    pub frames: T,
    pub index: T,
}

impl OldTable {
    /// `None` if the table may hold a pointer that padfn does not know. A file with no table has an empty one.
    pub fn read(object: &Object) -> Option<Self> {
        let mut tables = object.sections_with(Role::EhFrame);
        let Some((id, table)) = tables.next() else {
            // An index with no table of that name is one of a table that cannot be found.
            return object.sections.iter().all(|section| section.name != b".eh_frame_hdr").then(Self::default);
        };
        let is_known = tables.next().is_none() && cfi::can_be_copied(object);
        Some(Self { address: table.address, contents: is_known.then(|| cfi::contents(object, id))?.ok()? })
    }

    pub fn sizes(&self, new: &UnwindEntries) -> Tables<u64> {
        let mut added = Writer::default();
        added.entries(new);
        Tables {
            frames: u64::from(self.contents.end) + (added.bytes.len() + TERMINATOR.len()) as u64,
            index: INDEX_HEAD + INDEX_ROW * (self.contents.entries.len() + added.rows.len()) as u64,
        }
    }

    /// Builds both tables for their addresses. `bytes` is the old table, with any edits to the lengths of its entries.
    pub fn extend(&self, mut bytes: Vec<u8>, new: &UnwindEntries, at: &Tables<u64>) -> Result<Tables<Vec<u8>>> {
        bytes.truncate(self.contents.end as usize);
        let mut table = Writer { bytes, address: at.frames, rows: self.contents.entries.clone(), is_too_far: false };
        for &RelativeField { offset, size } in &self.contents.relative_fields {
            let field = &mut table.bytes[offset as usize..][..size.into()];
            // Zero means no pointer.
            if read_int(field) != 0 {
                let distance = read_int(field).wrapping_add(self.address.wrapping_sub(at.frames) as i64);
                write_uint(field, distance as u64);
                table.is_too_far |= read_int(field) != distance;
            }
        }
        table.entries(new);
        table.bytes.extend(TERMINATOR);
        table.rows.sort_unstable();

        let mut index = Writer { address: at.index, ..Writer::default() };
        index.bytes.extend([VERSION, RELATIVE, DW_EH_PE_udata4.0, DW_EH_PE_datarel.0 | DW_EH_PE_sdata4.0]);
        index.pointer(at.frames);
        index.bytes.extend((table.rows.len() as u32).to_le_bytes());
        for &IndexRow { function, entry } in &table.rows {
            index.distance(at.index, function);
            index.distance(at.index, at.frames + u64::from(entry));
        }
        if table.is_too_far || index.is_too_far {
            return Err(unsupported!("a pointer of an unwind table does not reach from the table's new address"));
        }
        Ok(Tables { frames: table.bytes, index: index.bytes })
    }
}

/// Appends entries to an object's `.eh_frame`, and tells where each one's pointer to its code stands. Those are left as zeros.
pub fn extend_object(bytes: &mut Vec<u8>, new: &UnwindEntries) -> Vec<u32> {
    /// A record's length and its identifier come ahead of that pointer.
    const POINTER: u32 = 8;
    /// A linker would fill up to this with zeros, which end the table.
    const ALIGN: usize = 8;
    let mut table = Writer { bytes: std::mem::take(bytes), ..Writer::default() };
    table.entries(new);
    *bytes = table.bytes;
    table.rows.iter().for_each(|row| bytes[(row.entry + POINTER) as usize..][..4].fill(0));
    if let Some(last) = table.rows.last() {
        bytes.resize(bytes.len().next_multiple_of(ALIGN), DW_CFA_nop.0);
        let length = bytes.len() - last.entry as usize - 4;
        write_uint(&mut bytes[last.entry as usize..][..4], length as u64);
    }
    table.rows.iter().map(|row| row.entry + POINTER).collect()
}

/// Whether an object's `.eh_frame` ends in the record that ends a whole program's, so that nothing can follow.
pub fn is_terminated(table: &[u8]) -> bool {
    let records = || -> Result<bool> {
        let mut cursor = padfn_format::bytes::Cursor::new(table, 0)?;
        while !cursor.is_empty() {
            if cursor.record()?.body.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    };
    records().unwrap_or(true)
}

/// Appends entries, none with a personality routine, to the bytes of a linked file's `.debug_frame`.
pub(crate) fn extend_debug_frame(bytes: Vec<u8>, new: &UnwindEntries, address_size: u8) -> Vec<u8> {
    const CIE_ID: u32 = u32::MAX;
    let mut table = Writer { bytes, ..Writer::default() };
    for (cie, fdes) in &new.groups {
        let cie_offset = table.bytes.len() as u32;
        table.record(CIE_ID, |writer| {
            writer.cie_head(cie, "");
            writer.bytes.extend(&cie.instructions);
        });
        for Fde { code, instructions, .. } in fdes {
            table.record(cie_offset, |writer| {
                for number in [code.start, code.end - code.start] {
                    writer.bytes.extend(&number.to_le_bytes()[..address_size.into()]);
                }
                writer.bytes.extend(instructions);
            });
        }
    }
    table.bytes
}

#[derive(Default)]
struct Writer {
    bytes: Vec<u8>,
    /// Where `bytes` will be loaded.
    address: u64,
    rows: Vec<IndexRow>,
    /// Some distance did not fit its field.
    is_too_far: bool,
}

impl Writer {
    fn distance(&mut self, from: u64, to: u64) {
        let distance = to.wrapping_sub(from) as i64;
        self.is_too_far |= i32::try_from(distance).is_err();
        self.bytes.extend((distance as i32).to_le_bytes());
    }

    fn pointer(&mut self, target: u64) {
        self.distance(self.address + self.bytes.len() as u64, target);
    }

    /// Writes a record's length, its identifier and what `body` adds, padded to a multiple of four.
    fn record(&mut self, id: u32, body: impl FnOnce(&mut Self)) {
        let start = self.bytes.len();
        self.bytes.extend([0, id].into_iter().flat_map(u32::to_le_bytes));
        body(self);
        let size = (self.bytes.len() - start).next_multiple_of(4);
        self.bytes.resize(start + size, DW_CFA_nop.0);
        write_uint(&mut self.bytes[start..][..4], size as u64 - 4);
    }

    fn entries(&mut self, entries: &UnwindEntries) {
        for (cie, fdes) in &entries.groups {
            let cie_offset = self.bytes.len() as u32;
            self.record(0, |writer| writer.cie(cie));
            for fde in fdes {
                let offset = self.bytes.len() as u32;
                self.rows.push(IndexRow { function: fde.code.start, entry: offset });
                // An FDE's identifier, which follows its length, is the distance back to its CIE.
                self.record(offset + 4 - cie_offset, |writer| writer.fde(cie, fde));
            }
        }
    }

    fn cie_head(&mut self, cie: &Cie, letters: &str) {
        self.bytes.push(VERSION);
        self.bytes.extend(letters.bytes().chain(cie.is_signal_frame.then_some(b'S')).chain([0]));
        // Both factors are LEB128 numbers of one byte.
        assert!(DATA_ALIGNMENTS.contains(&cie.data_alignment), "a data alignment factor is out of range");
        self.bytes.extend([CODE_ALIGNMENT, cie.data_alignment as u8 & 0x7f, cie.return_register]);
    }

    fn cie(&mut self, cie: &Cie) {
        self.cie_head(cie, if cie.personality.is_some() { "zPLR" } else { "zR" });
        // The length of the data that the letters describe comes ahead of it.
        let length_field = self.bytes.len();
        self.bytes.push(0);
        if let Some(personality) = cie.personality {
            let (encoding, address) = match personality {
                Personality::Direct(address) => (RELATIVE, address),
                Personality::Indirect(address) => (RELATIVE | DW_EH_PE_indirect.0, address),
            };
            self.bytes.push(encoding);
            self.pointer(address);
            self.bytes.push(RELATIVE);
        }
        self.bytes.push(RELATIVE);
        self.bytes[length_field] = (self.bytes.len() - length_field - 1) as u8;
        self.bytes.extend(&cie.instructions);
    }

    fn fde(&mut self, cie: &Cie, fde: &Fde) {
        assert!(fde.lsda.is_none() || cie.personality.is_some(), "an exception table has no personality routine");
        self.pointer(fde.code.start);
        self.distance(fde.code.start, fde.code.end);
        // The length of the data that the CIE's letters ask for: a pointer to the exception table, or nothing.
        self.bytes.push(if cie.personality.is_some() { 4 } else { 0 });
        match fde.lsda {
            Some(lsda) => self.pointer(lsda),
            None => self.bytes.extend(cie.personality.iter().flat_map(|_| [0; 4])),
        }
        self.bytes.extend(&fde.instructions);
    }
}
