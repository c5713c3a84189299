//! Range lists and location lists, in their three encodings: DWARF 5's, the earlier one, and GNU's for `.debug_loc.dwo`.

use foldhash::HashSet;
use gimli::constants::*;
use padfn_format::bytes::Cursor;
use padfn_format::error::{Result, unsupported};
use padfn_format::model::Dwarf;
use padfn_format::place::{Place, SectionId};

use super::unit::{Address, Unit};
use crate::{Form, Point, Scan};

/// The relocated fields that end a range.
#[derive(Default)]
pub(super) struct Ends {
    fields: HashSet<Place>,
    empty_ranges: Vec<(Place, Place)>,
}

impl Ends {
    pub fn mark(&mut self, end: Option<Address>) {
        self.fields.extend(end.map(|end| end.field));
    }

    pub fn range(&mut self, start: Option<Address>, end: Option<Address>) {
        match (start, end) {
            (Some(start), Some(end)) if start.target == end.target => self.empty_ranges.push((start.field, end.field)),
            _ => self.mark(end),
        }
    }

    /// Ranges share entries of `.debug_addr`. Where an empty range stops at another's end, it has to start there too.
    pub fn finish(mut self) -> HashSet<Place> {
        for (start, end) in self.empty_ranges.into_iter().rev() {
            if self.fields.contains(&end) {
                self.fields.insert(start);
            }
        }
        self.fields
    }
}

/// The lengths and the tables of offsets in `.debug_loclists` or `.debug_rnglists`.
pub(super) fn describe_headers(scan: &mut Scan, host: SectionId) -> Result<()> {
    let mut cursor = Cursor::new(&scan.object.section(host).data, 0)?;
    while !cursor.is_empty() {
        let mut record = cursor.record()?;
        scan.extent(host, record.length_field, Form::Fixed, record.body.end());
        if record.body.uint(2)? != 5 {
            return Err(unsupported!("lists of an unknown version"));
        }
        record.body.take(2)?;
        let count = record.body.uint(4)?;
        let table = host.at(record.body.offset());
        for _ in 0..count {
            let (field, offset) = record.body.spanned(|body| body.uint(record.offset_size))?;
            scan.distance(host, field, Form::Fixed, table, table.plus(offset).offset);
        }
    }
    Ok(())
}

pub(super) fn describe(scan: &mut Scan, ends: &mut Ends, unit: &Unit, kind: Dwarf, start: Place) -> Result<()> {
    let section = scan.object.section(start.section);
    let cursor = Cursor::new(&section.data, start.offset)?;
    let mut list = List { scan, ends, unit, host: start.section, cursor, base: unit.base };
    match kind {
        Dwarf::Ranges => list.pairs(false),
        Dwarf::Loc if !unit.is_split => list.pairs(true),
        _ => list.entries(kind),
    }
    .map_err(|error| error.within(section.label()))?;
    list.scan.budget.spend(list.cursor.offset() - start.offset)
}

struct List<'l, 's, 'a> {
    scan: &'l mut Scan<'s, 'a>,
    ends: &'l mut Ends,
    unit: &'l Unit<'l>,
    host: SectionId,
    cursor: Cursor<'s>,
    base: Option<Place>,
}

impl List<'_, '_, '_> {
    fn address(&mut self) -> Result<Option<Address>> {
        let field = self.host.at(self.cursor.offset());
        self.cursor.take(self.unit.encoding.address_size.into())?;
        Ok(Address::at(self.scan.object, field))
    }

    fn indexed_address(&mut self) -> Result<Option<Address>> {
        self.unit.address(self.scan.object, self.cursor.uleb()?)
    }

    /// A number of `size` bytes, or a ULEB128.
    #[inline(always)]
    fn number(&mut self, size: Option<u8>) -> Result<(std::ops::Range<u32>, Form, u64)> {
        let (bytes, value) =
            self.cursor.spanned(|cursor| if let Some(size) = size { cursor.uint(size) } else { cursor.uleb() })?;
        Ok((bytes, if size.is_some() { Form::Fixed } else { Form::Uleb }, value))
    }

    fn length(&mut self, start: Option<Address>, size: Option<u8>) -> Result<()> {
        let (bytes, form, length) = self.number(size)?;
        if let Some(start) = start.map(|start| Point::start(start.target)) {
            self.scan.length(self.host, bytes, form, start, start.range_end(length));
        }
        Ok(())
    }

    fn offsets(&mut self, size: Option<u8>) -> Result<()> {
        let ((start_bytes, form, start), (end_bytes, _, end)) = (self.number(size)?, self.number(size)?);
        if let Some(base) = self.base.map(Point::start) {
            let first = Point::start(base.place.plus(start));
            self.scan.length(self.host, start_bytes, form, base, first);
            self.scan.length(self.host, end_bytes, form, base, if end == start { first } else { base.range_end(end) });
        }
        Ok(())
    }

    /// Before DWARF 5: pairs of addresses, which count from the base where they have no relocations.
    fn pairs(&mut self, has_expressions: bool) -> Result<()> {
        let size = self.unit.encoding.address_size;
        if !matches!(size, 4 | 8) {
            return Err(unsupported!("addresses of {size} bytes"));
        }
        loop {
            let before = self.cursor.clone();
            let mut raw = before.clone();
            match (self.address()?, self.address()?, raw.uint(size)?, raw.uint(size)?) {
                (None, None, 0, 0) if self.scan.object.section(self.host).reloc_at(before.offset()).is_none() => {
                    return Ok(());
                }
                (None, base, selector, _) if selector == u64::MAX >> (64 - 8 * size) => {
                    self.base = base.map(|base| base.target);
                    continue;
                }
                // In a linked file a small offset may pass for an address.
                (start, end, ..) if start.or(end).is_none() || self.base.is_some() && self.scan.object.is_linked() => {
                    self.cursor = before;
                    self.offsets(Some(size))?;
                }
                (start, end, ..) => self.ends.range(start, end),
            }
            if has_expressions {
                let length = self.cursor.uint(2)?;
                self.cursor.take(length)?;
            }
        }
    }

    /// Entries that each start with their kind.
    fn entries(&mut self, kind: Dwarf) -> Result<()> {
        let size = (kind == Dwarf::Loc).then_some(4);
        loop {
            // The kinds of the two lists agree, but that ranges have no default entry.
            let code = self.cursor.u8()?;
            match DwLle(code.saturating_add(u8::from(kind == Dwarf::Rnglists && code >= DW_LLE_default_location.0))) {
                DW_LLE_end_of_list => return Ok(()),
                DW_LLE_base_addressx => {
                    self.base = self.indexed_address()?.map(|base| base.target);
                    continue;
                }
                DW_LLE_base_address => {
                    self.base = self.address()?.map(|base| base.target);
                    continue;
                }
                DW_LLE_GNU_view_pair if kind != Dwarf::Rnglists => {
                    self.cursor.uleb()?;
                    self.cursor.uleb()?;
                    continue;
                }
                DW_LLE_startx_endx => {
                    let (start, end) = (self.indexed_address()?, self.indexed_address()?);
                    self.ends.range(start, end);
                }
                DW_LLE_start_end => {
                    let (start, end) = (self.address()?, self.address()?);
                    self.ends.range(start, end);
                }
                DW_LLE_startx_length => self.indexed_address().and_then(|start| self.length(start, size))?,
                DW_LLE_start_length => self.address().and_then(|start| self.length(start, size))?,
                DW_LLE_offset_pair => self.offsets(size)?,
                DW_LLE_default_location => {}
                _ => return Err(unsupported!("a list entry of kind {code}")),
            }
            if kind != Dwarf::Rnglists {
                let (_, _, length) = self.number(size.and(Some(2)))?;
                self.cursor.take(length)?;
            }
        }
    }
}
