//! Source lines and names from a PDB, which is where Microsoft's linker and lld put an image's CodeView.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use object::read::Object as _;
use pdb2::{FallibleIterator, PDB, SymbolData};

use super::Location;
use super::codeview::HIDDEN;
use crate::model::{Object, Place};

struct Row {
    end: u32,
    file: Rc<str>,
    line: u32,
    column: u32,
}

/// Both tables are by address, counted from the image's base.
pub(super) struct Database {
    base: u64,
    rows: BTreeMap<u32, Row>,
    names: HashMap<u32, String>,
}

impl Database {
    /// Reads the PDB that an image names, if `open` yields it and it is of the same link.
    pub fn new(object: &Object, open: &dyn Fn(&str) -> Option<Vec<u8>>) -> Option<Self> {
        let image = object::File::parse(Some(object.bytes).filter(|bytes| bytes.starts_with(b"MZ"))?).ok()?;
        let wanted = image.pdb_info().ok()??;
        let mut file = PDB::open(std::io::Cursor::new(open(&String::from_utf8_lossy(wanted.path()))?)).ok()?;
        if file.pdb_information().ok()?.guid.to_bytes_le() != wanted.guid() {
            return None;
        }
        let mut database = Self { base: image.relative_address_base(), rows: BTreeMap::new(), names: HashMap::new() };
        // What comes ahead of any damage still serves.
        _ = database.read(&mut file);
        Some(database)
    }

    fn read(&mut self, file: &mut PDB<std::io::Cursor<Vec<u8>>>) -> pdb2::Result<()> {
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
            let program = module.line_program()?;
            let (mut lines, mut paths) = (program.lines(), HashMap::<_, Rc<str>>::new());
            while let Some(line) = lines.next()? {
                let Some(start) = line.offset.to_rva(&addresses) else { continue };
                let path = program.get_file_info(line.file_index)?.name.to_string_lossy(&strings)?;
                let file = paths.entry(line.file_index).or_insert_with(|| path.into()).clone();
                let end = start.0.saturating_add(line.length.unwrap_or(1));
                self.rows
                    .insert(start.0, Row { end, file, line: line.line_start, column: line.column_start.unwrap_or(0) });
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
