//! Source lines and names from a PDB, which is where Microsoft's linker and lld put an image's CodeView.
//!
//! Each module has a stream of symbols, and behind them line subsections as an object has them. Those are read here, as
//! the `pdb2` crate panics if their stated size is wrong.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::rc::Rc;

use object::read::Object as _;
use padfn_format::bytes::Cursor;
use padfn_format::error::Result;
use padfn_format::model::Object;
use padfn_format::place::{Place, SectionId};
use padfn_metadata::codeview::{LINES, each_subsection};
use pdb2::{FallibleIterator, PDB, PdbInternalSectionOffset, StreamIndex, StringRef, SymbolData};

use crate::Location;
use crate::codeview::{self, CHECKSUMS, HIDDEN};

const DIRECTORY_STREAM: StreamIndex = StreamIndex(3);

struct Row {
    end: u32,
    file: Rc<str>,
    line: u32,
    column: u32,
}

/// Both tables are by address, counted from the image's base.
pub(crate) struct Database {
    base: u64,
    rows: BTreeMap<u32, Row>,
    names: HashMap<u32, String>,
}

/// Each module's stream, and where its line subsections lie in that.
fn line_tables(directory: &[u8]) -> Result<Vec<(StreamIndex, Range<usize>)>> {
    let size = Cursor::new(directory, 24)?.uint(4)?;
    let (mut list, mut tables) = (Cursor::new(directory, 64)?.take(size)?, Vec::new());
    while !list.is_empty() {
        list.take(34)?;
        let (stream, start, size) = (list.uint(2)?, list.uint(4)? + list.uint(4)?, list.uint(4)?);
        tables.push((StreamIndex(stream as u16), start as usize..(start + size) as usize));
        let (_, _module, _archive) = (list.take(16)?, list.string()?, list.string()?);
        list.take(u64::from(list.offset().wrapping_neg() % 4))?;
    }
    Ok(tables)
}

/// A module's rows, by the numbers that the image gives its sections, and its checksum subsection.
fn module_rows(subsections: &[u8]) -> Result<(Vec<codeview::Row>, Vec<u8>)> {
    const SIGNATURE: &[u8] = &[4, 0, 0, 0];
    let (mut rows, mut checksums) = (Vec::new(), Vec::new());
    each_subsection(&[SIGNATURE, subsections].concat(), |kind, _, body| {
        if kind == CHECKSUMS {
            checksums = body.rest().to_vec();
        } else if kind == LINES {
            let mut header = Cursor::new(body.rest(), 0)?;
            let (offset, section) = (header.uint(4)? as u32, header.uint(2)? as u32);
            codeview::read_rows(SectionId(section).at(offset), body, &mut rows)?;
        }
        Ok(())
    })?;
    Ok((rows, checksums))
}

/// What a PE image says of its PDB.
pub struct Reference {
    /// Where the linker wrote it.
    pub path: String,
    guid: [u8; 16],
    age: u32,
    /// What its addresses count from.
    base: u64,
}

pub(crate) fn reference(object: &Object) -> Option<Reference> {
    let image = object::File::parse(Some(object.bytes).filter(|bytes| bytes.starts_with(b"MZ"))?).ok()?;
    // MinGW's linker keeps a build ID in such a record, with no path.
    let record = image.pdb_info().ok()?.filter(|record| !record.path().is_empty())?;
    let path = String::from_utf8_lossy(record.path()).into();
    Some(Reference { path, guid: record.guid(), age: record.age(), base: image.relative_address_base() })
}

/// The address of every row in a PDB. `None` unless it is of this very link, has rows, and can be read to its end.
pub fn line_addresses(object: &Object, bytes: &[u8]) -> Option<Vec<u64>> {
    let wanted = reference(object)?;
    let mut file = PDB::open(std::io::Cursor::new(bytes)).ok()?;
    // An incremental link keeps the GUID, and counts the age up.
    if !has_guid(&mut file, &wanted) || file.debug_information().ok()?.age().is_some_and(|age| age != wanted.age) {
        return None;
    }
    let (map, mut addresses) = (file.address_map().ok()?, Vec::new());
    for (stream, range) in line_tables(&file.raw_stream(DIRECTORY_STREAM).ok()??).ok()? {
        if range.is_empty() {
            continue;
        }
        let (rows, _) = module_rows(file.raw_stream(stream).ok()??.get(range)?).ok()?;
        let offsets = rows.iter().filter_map(|row| section_offset(row.start).to_rva(&map));
        addresses.extend(offsets.map(|offset| wanted.base.wrapping_add(offset.0.into())));
    }
    (!addresses.is_empty()).then_some(addresses)
}

type File<'f> = PDB<'f, std::io::Cursor<&'f [u8]>>;

fn has_guid(file: &mut File, wanted: &Reference) -> bool {
    file.pdb_information().is_ok_and(|information| information.guid.to_bytes_le() == wanted.guid)
}

fn section_offset(place: Place) -> PdbInternalSectionOffset {
    PdbInternalSectionOffset { section: place.section.index() as u16, offset: place.offset }
}

impl Database {
    /// Reads the PDB that an image names, if `open` yields it and it is of the same link.
    pub fn new(object: &Object, open: &dyn Fn(&str) -> Option<Vec<u8>>) -> Option<Self> {
        let wanted = reference(object)?;
        let bytes = open(&wanted.path)?;
        let mut file = PDB::open(std::io::Cursor::new(&bytes[..])).ok()?;
        if !has_guid(&mut file, &wanted) {
            return None;
        }
        let mut database = Self { base: wanted.base, rows: BTreeMap::new(), names: HashMap::new() };
        // What comes ahead of any damage still serves.
        _ = database.read(&mut file);
        Some(database)
    }

    fn read(&mut self, file: &mut File) -> pdb2::Result<()> {
        let addresses = file.address_map()?;
        let mut name = |symbol: pdb2::Symbol| {
            let (offset, name) = match symbol.parse() {
                Ok(SymbolData::Public(public)) => (public.offset, public.name),
                Ok(SymbolData::Procedure(procedure)) => (procedure.offset, procedure.name),
                _ => return Ok(()),
            };
            if let Some(address) = offset.to_rva(&addresses) {
                self.names.entry(address.0).or_insert_with(|| name.to_string().into());
            }
            Ok(())
        };
        // The public symbols come first: they are mangled, and so tell overloads apart.
        file.global_symbols()?.iter().for_each(&mut name)?;
        let (strings, directory) = (file.string_table()?, file.debug_information()?);
        let mut modules = directory.modules()?;
        while let Some(module) = modules.next()? {
            let Some(module) = file.module_info(&module)? else { continue };
            module.symbols()?.for_each(&mut name)?;
        }
        let tables = file.raw_stream(DIRECTORY_STREAM)?.and_then(|directory| line_tables(&directory).ok());
        let mut paths = HashMap::<u32, Rc<str>>::new();
        for (stream, range) in tables.unwrap_or_default() {
            let module = file.raw_stream(stream)?.and_then(|stream| module_rows(stream.get(range)?).ok());
            let (rows, checksums) = module.unwrap_or_default();
            for codeview::Row { start, limit, file, line, column } in rows {
                let name = Cursor::new(&checksums, file).and_then(|mut entry| entry.uint(4));
                let (Some(address), Ok(name)) = (section_offset(start).to_rva(&addresses), name) else { continue };
                let path = StringRef(name as u32).to_string_lossy(&strings)?;
                let file = paths.entry(name as u32).or_insert_with(|| path.into()).clone();
                let end = address.0.saturating_add(limit.saturating_sub(start.offset));
                self.rows.insert(address.0, Row { end, file, line, column });
            }
        }
        Ok(())
    }

    fn address(&self, object: &Object, place: Place) -> Option<u32> {
        object.address(place).checked_sub(self.base)?.try_into().ok()
    }

    pub fn at(&self, object: &Object, place: Place) -> Option<Location> {
        let address = self.address(object, place)?;
        let (_, row) = self.rows.range(..=address).next_back()?;
        (address < row.end && !HIDDEN.contains(&row.line)).then(|| Location {
            file: (*row.file).into(),
            line: row.line,
            column: row.column,
        })
    }

    pub fn name(&self, object: &Object, place: Place) -> Option<&str> {
        self.names.get(&self.address(object, place)?).map(String::as_str)
    }
}
