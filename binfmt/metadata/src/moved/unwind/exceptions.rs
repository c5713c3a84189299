//! Makes the exception table (LSDA) of a part from that of its function.
//!
//! Each byte of the part has the call site of its original, or none if that had none: an exception there still ends the
//! program. The actions, the types and the exception specifications are copied, so that each keeps its number.

use std::ops::Range;

use gimli::constants::*;
use padfn_format::bytes::{push_shortest_uleb, read_int, usizes, write_uint};
use padfn_format::error::{Result, unsupported};
use padfn_format::model::Object;
use padfn_format::move_map::Part;
use padfn_format::place::Place;

use super::stretches;
use crate::lsda::{self, Extent, TypeTable};
use crate::unwind_tables::RELATIVE;
use crate::{Budget, Frame};

/// An address in the output. New code lies above all old code, so these sort as the addresses do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Address {
    Old(u64),
    /// As an offset in the new code.
    New(u64),
}

/// A field that depends on where the new sections are loaded.
struct Fixup {
    field: Range<usize>,
    target: Address,
    /// The old address that the field counts from, or `None` if it counts from itself.
    base: Option<u64>,
}

/// New exception tables, one behind the other.
#[derive(Default)]
pub(super) struct NewTables {
    bytes: Vec<u8>,
    fixups: Vec<Fixup>,
}

impl NewTables {
    pub fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    pub fn append(&mut self, other: Self) {
        let shift = |field: Range<usize>| field.start + self.bytes.len()..field.end + self.bytes.len();
        self.fixups.extend(other.fixups.into_iter().map(|fixup| Fixup { field: shift(fixup.field), ..fixup }));
        self.bytes.extend(other.bytes);
    }

    /// The bytes, given the addresses of the new code and of the tables.
    pub fn place(mut self, code: u64, tables: u64) -> Result<Vec<u8>> {
        for Fixup { field, target, base } in self.fixups {
            let target = match target {
                Address::Old(address) => address,
                Address::New(offset) => code.wrapping_add(offset),
            };
            let distance = target.wrapping_sub(base.unwrap_or(tables + field.start as u64));
            write_uint(&mut self.bytes[field.clone()], distance);
            if read_int(&self.bytes[field]) != distance as i64 {
                return Err(unsupported!("a pointer of an exception table does not reach from its new address"));
            }
        }
        Ok(self.bytes)
    }

    fn push_fixup(&mut self, size: usize, target: Address, base: Option<u64>) {
        let field = self.bytes.len()..self.bytes.len() + size;
        self.bytes.resize(field.end, 0);
        self.fixups.push(Fixup { field, target, base });
    }
}

/// A call site of a part.
struct NewSite {
    /// As offsets in the part.
    range: Range<u32>,
    landing_pad: Option<Address>,
    action: u64,
}

/// The exception table of an old function.
pub(super) struct OldTable<'a> {
    table: lsda::Table,
    extent: Extent,
    /// The bytes and the address of its section.
    data: &'a [u8],
    address: u64,
    /// The address of its function.
    function: u64,
}

impl<'a> OldTable<'a> {
    /// `None` if it cannot be copied.
    pub fn read(object: &'a Object, at: Place, frame: &Frame) -> Option<Self> {
        let (section, mut budget) = (object.section(at.section), Budget::for_function(frame.range.len() as u32));
        let table = lsda::read(object, at, &mut budget).ok()?.filter(lsda::Table::is_sorted)?;
        let extent =
            table.extent(&section.data, &mut budget).ok().filter(|extent| extent.actions.start == table.actions)?;
        budget.spend(extent.actions.len() as u32).ok()?;
        match &table.types {
            None if extent.types == 0 && extent.specifications_end == 0 => {}
            None => return None,
            Some(types) => {
                let size = u32::try_from(extent.types).ok()?.checked_mul(types.entry_size.into())?;
                let used = section.data.get(usizes(&(types.base.checked_sub(size)?..extent.specifications_end)))?;
                budget.spend(used.len() as u32).ok()?;
                // The loader would not relocate the copy. A relative pointer to a slot of the same file never needs that.
                let (encoding, is_constant) = (DwEhPe(types.encoding), size == 0 || object.is_constant(at.section));
                let reaches = types.entry_size == 8 || encoding.format() == DW_EH_PE_sdata4;
                let can_be_copied = match encoding.application() {
                    DW_EH_PE_absptr => is_constant,
                    DW_EH_PE_pcrel => reaches && (is_constant || encoding.is_indirect()),
                    _ => false,
                };
                can_be_copied.then_some(())?;
            }
        }
        Some(Self {
            table,
            extent,
            data: &section.data,
            address: section.address,
            function: object.address(frame.start()),
        })
    }

    /// The table of a part. `fragment` is where the part's fragment lies within the function, and `follow` tells where control
    /// has to go for an old landing pad.
    pub fn for_part(&self, part: &Part, fragment: Range<u32>, follow: &impl Fn(u64) -> Address) -> NewTables {
        let sites = self.sites(part, fragment, follow);
        let mut out = NewTables::default();
        // An offset of zero means no landing pad, so their base lies below them all. By default it is the part's start.
        let base = match sites.iter().filter_map(|site| site.landing_pad).min() {
            Some(Address::Old(lowest)) => Address::Old(lowest.wrapping_sub(1)),
            Some(Address::New(lowest)) if lowest <= part.start => Address::New(lowest.wrapping_sub(1)),
            _ => Address::New(part.start),
        };
        if base == Address::New(part.start) {
            out.bytes.push(DW_EH_PE_omit.0);
        } else {
            out.bytes.push(RELATIVE);
            out.push_fixup(size_of::<i32>(), base, None);
        }

        let mut rest = encode_sites(&sites, base);
        let has_actions = sites.iter().any(|site| site.action != 0);
        if has_actions {
            rest.bytes.extend(&self.data[usizes(&self.extent.actions)]);
        }
        let Some(types) = self.table.types.as_ref().filter(|_| has_actions) else {
            out.bytes.push(DW_EH_PE_omit.0);
            out.append(rest);
            return out;
        };
        self.push_types(&mut rest, types);
        out.bytes.push(types.encoding);
        push_shortest_uleb(&mut out.bytes, rest.size());
        out.append(rest);
        out.bytes.extend(&self.data[usizes(&(types.base..self.extent.specifications_end))]);
        out
    }

    fn sites(&self, part: &Part, fragment: Range<u32>, follow: &impl Fn(u64) -> Address) -> Vec<NewSite> {
        let mut sites: Vec<NewSite> = Vec::new();
        for stretch in stretches(part, fragment) {
            let (start, end) = (u64::from(stretch.old.start), u64::from(stretch.old.end));
            let later = &self.table.sites[self.table.sites.partition_point(|site| site.end() <= start)..];
            for site in later.iter().take_while(|site| site.start.value < end).filter(|site| site.length.value > 0) {
                let range = stretch.follow(site.start.value as u32)..stretch.follow(site.end().min(end) as u32);
                let (landing_pad, action) = (self.table.landing_pad(site, self.function).map(follow), site.action);
                match sites.last_mut() {
                    Some(last)
                        if last.range.end == range.start
                            && last.landing_pad == landing_pad
                            && last.action == action =>
                    {
                        last.range.end = range.end;
                    }
                    _ => sites.push(NewSite { range, landing_pad, action }),
                }
            }
        }
        sites
    }

    fn push_types(&self, out: &mut NewTables, types: &TypeTable) {
        let size = usize::from(types.entry_size);
        let first = types.base as usize - self.extent.types as usize * size;
        for (offset, entry) in (first..).step_by(size).zip(self.data[first..types.base as usize].chunks_exact(size)) {
            // A null pointer stands for any type.
            if DwEhPe(types.encoding).application() == DW_EH_PE_pcrel && read_int(entry) != 0 {
                let target = (self.address + offset as u64).wrapping_add_signed(read_int(entry));
                out.push_fixup(size, Address::Old(target), None);
            } else {
                out.bytes.extend(entry);
            }
        }
    }
}

/// The call sites, behind their encoding and their length. `base` lies below each landing pad.
fn encode_sites(sites: &[NewSite], base: Address) -> NewTables {
    let mut rows = NewTables::default();
    for NewSite { range, landing_pad, action } in sites {
        let fields = [range.start, range.end - range.start];
        match (base, *landing_pad) {
            // The distance from old code to new is not known yet, so the fields have a fixed size.
            (Address::Old(base), landing_pad) => {
                rows.bytes.extend(fields.into_iter().flat_map(u32::to_le_bytes));
                rows.push_fixup(size_of::<u32>(), landing_pad.unwrap_or(Address::Old(base)), Some(base));
            }
            (Address::New(base), landing_pad) => {
                fields.into_iter().for_each(|field| push_shortest_uleb(&mut rows.bytes, field.into()));
                let distance = if let Some(Address::New(offset)) = landing_pad { offset.wrapping_sub(base) } else { 0 };
                push_shortest_uleb(&mut rows.bytes, distance);
            }
        }
        push_shortest_uleb(&mut rows.bytes, *action);
    }
    let encoding = if matches!(base, Address::Old(_)) { DW_EH_PE_udata4 } else { DW_EH_PE_uleb128 };
    let mut out = NewTables { bytes: vec![encoding.0], fixups: Vec::new() };
    push_shortest_uleb(&mut out.bytes, rows.size());
    out.append(rows);
    out
}
