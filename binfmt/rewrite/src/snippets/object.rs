//! Completes an object whose snippets have been laid out with zeros in their fixups.
//!
//! Each fixup becomes a relocation, even one that stays within its section, so layout has nothing to know of them.

use foldhash::HashMap;
use padfn_format::additions::{AddedKind, AddedReloc, AddedSection, AddedSymbol, Additions, Definition};
use padfn_format::error::{Error, Result, unsupported};
use padfn_format::image::SectionKind;
use padfn_format::model::{Object, RelocKind, Role, SymbolKind};
use padfn_format::place::{Place, SECTION_LIMIT, SectionId, Side};
use padfn_ir::{Aim, Fixup, Form, Patch, Patches, Program};
use padfn_lift::Analysis;
use padfn_metadata::unwind_tables::{self, Cie, UnwindEntries};
use padfn_metadata::{Description, routines, stack_steps};

use super::{Added, CODE};
use crate::assembler::map::{ChangeKind, Map, Maps};
use crate::retarget::{addend_change, retarget};

const ROUTINE_SYMBOL: &str = "padfn.routine";
const SECTION_SYMBOL: &str = "$padfn";
const OFFSET_TABLE: &str = "_GLOBAL_OFFSET_TABLE_";
/// The size of a `RUNTIME_FUNCTION`'s field.
const FIELD_SIZE: u32 = 4;

struct Builder<'b> {
    program: &'b Program<'b>,
    /// The input, and where its bytes have gone.
    object: &'b Object<'b>,
    maps: &'b Maps,
    added: &'b Added,
    additions: Additions,
    /// By position in `added`.
    sections: [Option<SectionId>; 4],
    routine_symbols: Vec<u32>,
    section_symbols: HashMap<SectionId, u32>,
}

/// `laid_out` is the object with the patches' bytes in it, at the places that `maps` gives.
pub fn complete(program: &Program, patches: &Patches, maps: &Maps, laid_out: Vec<u8>) -> Result<Vec<u8>> {
    if patches.values().all(|patch| patch.fixups.is_empty() && !patch.moves_stack) {
        return Ok(laid_out);
    }
    let (lifted, added) = (program.lifted(), Added::collect(patches));
    if added.sections.iter().any(|section| section.size > SECTION_LIMIT) {
        return Err(unsupported!("the data that a pass adds is past the limit of 1 GiB"));
    }
    let mut builder = Builder::new(program, maps, &added);
    let mut steps = Vec::new();
    for (&place, patch) in patches.iter().filter(|(_, patch)| patch.is_snippet) {
        for is_appended in [false, true] {
            let ((code, fixups), start) = (patch.code(is_appended), builder.start_of(place, patch, is_appended));
            for fixup in fixups {
                builder.relocate(start.plus(fixup.field(code.len()).start as u64), fixup, Some(place))?;
            }
            let own = patch.stack_steps(lifted, place, is_appended).unwrap_or_default();
            steps.extend(own.iter().map(|step| (start.plus(step.offset.into()), step.depth)));
        }
    }
    for (routine, offset) in &added.routines {
        for fixup in &routine.fixups {
            let field = builder.section(CODE).at(*offset as u32 + fixup.field(routine.bytes.len()).start as u32);
            builder.relocate(field, fixup, None)?;
        }
    }
    let bytes = builder.describe_unwinding(&Object::read(&laid_out)?, &steps)?;
    builder.additions.relocs.sort_by_key(|reloc| reloc.field);
    Object::read(&bytes)?.extend(&builder.additions)
}

impl<'b> Builder<'b> {
    fn new(program: &'b Program, maps: &'b Maps, added: &'b Added) -> Self {
        let object = program.lifted().object;
        let own =
            (0..).zip(&object.symbols).filter(|(_, symbol)| symbol.kind == SymbolKind::Section && symbol.value == 0);
        let section_symbols = own.filter_map(|(index, symbol)| Some((symbol.section?, index))).collect();
        let (additions, sections, routine_symbols) = Default::default();
        let mut builder = Self { program, object, maps, added, additions, sections, routine_symbols, section_symbols };
        for (nth, section) in added.sections.iter().enumerate().filter(|(_, section)| section.size > 0) {
            builder.sections[nth] =
                Some(builder.add_section(AddedSection { bytes: section.bytes.clone(), ..*section }));
        }
        for (routine, offset) in &added.routines {
            let definition = Definition::Function {
                start: builder.section(CODE).at(*offset as u32),
                size: routine.bytes.len() as u64,
            };
            let symbol = builder.add_symbol(ROUTINE_SYMBOL, definition);
            builder.routine_symbols.push(symbol);
        }
        builder
    }

    fn section(&self, nth: usize) -> SectionId {
        self.sections[nth].expect("a section that holds something has been added")
    }

    fn add_section(&mut self, section: AddedSection) -> SectionId {
        self.additions.sections.push(section);
        SectionId((self.object.sections.len() + self.additions.sections.len() - 1) as u32)
    }

    fn add_table(&mut self, kind: SectionKind, bytes: Vec<u8>) -> SectionId {
        let align = if self.object.is_elf() { self.object.pointer_size() } else { FIELD_SIZE as u8 };
        self.add_section(AddedSection { kind, size: bytes.len() as u64, bytes, align: align.into() })
    }

    fn add_symbol(&mut self, name: &str, definition: Definition) -> u32 {
        self.additions.symbols.push(AddedSymbol { name: name.into(), definition });
        (self.object.symbols.len() + self.additions.symbols.len() - 1) as u32
    }

    fn section_symbol(&mut self, id: SectionId) -> u32 {
        let known = self.section_symbols.get(&id).copied();
        let index = known.unwrap_or_else(|| self.add_symbol(SECTION_SYMBOL, Definition::Section(id.at(0))));
        *self.section_symbols.entry(id).or_insert(index)
    }

    fn named_symbol(&mut self, name: &str) -> u32 {
        let is_it = |symbol: &AddedSymbol| symbol.name == name && matches!(symbol.definition, Definition::Undefined);
        let added = self.additions.symbols.iter().position(is_it).map(|nth| (self.object.symbols.len() + nth) as u32);
        added
            .or(self.program.symbol_named(name.as_bytes()))
            .unwrap_or_else(|| self.add_symbol(name, Definition::Undefined))
    }

    /// Where the code ahead of an instruction, or that behind it, starts in the output.
    fn start_of(&self, place: Place, patch: &Patch, is_appended: bool) -> Place {
        let map = self.maps.of(place.section);
        place.section.at(match is_appended {
            false => map.byte(place.offset).0 - patch.before.len() as u32,
            true => map.instruction_end(self.program.lifted().analysis().text(place.section).end_of(place.offset)).0,
        })
    }

    /// `host` is the input's instruction that the fixup's code belongs to.
    fn relocate(&mut self, field: Place, fixup: &Fixup, host: Option<Place>) -> Result<()> {
        let (object, lifted) = (self.object, self.program.lifted());
        // On i386 a call through the PLT needs the GOT in `%ebx`, as it is where the compiler made such a call.
        let own_relocs = host.map_or(&[][..], |host| {
            let section = object.section(host.section);
            &section.relocs[section.relocs_in(host.offset..lifted.analysis().text(host.section).end_of(host.offset))]
        });
        let may_use_plt = object.bitness == 64 || own_relocs.iter().any(|reloc| reloc.kind == RelocKind::Plt);
        let plain = if fixup.form == Form::Absolute { AddedKind::Absolute } else { AddedKind::Relative };
        let named = if fixup.form == Form::Branch && may_use_plt { AddedKind::Call } else { plain };
        let (kind, symbol, offset) = match &fixup.aim {
            &Aim::Code(place) => {
                // The linker may discard another section for its like in another object, and then only its symbol holds.
                let first = lifted.declared.labels_at(place).first().map(|&(_, index)| index);
                match first.filter(|&index| object.symbols[index as usize].global && place.section != field.section) {
                    Some(symbol) => (named, symbol, 0),
                    None => {
                        let offset = self.maps.of(place.section).position(place.offset, Side::Start).0;
                        (plain, self.section_symbol(place.section), offset.into())
                    }
                }
            }
            &Aim::Inside { place, ahead } => {
                let offset = self.maps.of(place.section).byte(place.offset).0 - ahead;
                (plain, self.section_symbol(place.section), offset.into())
            }
            Aim::Symbol(name) => (named, self.named_symbol(&name.symbol), 0),
            Aim::Slot(name) => (AddedKind::Slot, self.named_symbol(&name.symbol), 0),
            Aim::OffsetTable => (AddedKind::OffsetTable, self.named_symbol(OFFSET_TABLE), 0),
            &Aim::Relocation(old) => {
                let section = object.section(old.section);
                let index = section.relocs_in(old.offset..old.offset + 1).find(|&index| section.relocs[index].size > 0);
                let index = index.filter(|&index| section.relocs[index].size == fixup.size);
                let index = index
                    .ok_or_else(|| Error::InvalidEdit(format!("{}: the operand has another size", object.show(old))))?;
                let (reloc, bias) = (&section.relocs[index], || lifted.analysis().bias(old.section, index));
                (
                    AddedKind::Like(*reloc),
                    reloc.symbol,
                    reloc.addend + addend_change(object, self.maps, reloc, bias, || false),
                )
            }
            Aim::Data(data) => {
                let home = self.added.data[data];
                (plain, self.section_symbol(self.section(home.section)), home.offset as i64)
            }
            Aim::Routine(routine) => {
                let nth = self.added.routines.iter().position(|(known, _)| known == routine).unwrap_or(0);
                (plain, self.routine_symbols[nth], 0)
            }
            Aim::Address(_) => {
                return Err(Error::InvalidEdit("a snippet for a linked file is put in an object".into()));
            }
        };
        let tail = if fixup.form == Form::Absolute { 0 } else { i64::from(fixup.tail) };
        self.additions.relocs.push(AddedReloc { field, kind, symbol, addend: offset + i64::from(fixup.addend) - tail });
        Ok(())
    }

    /// Makes the unwind entries follow the snippets' steps, and gives the routines theirs. Gives the object with its new tables.
    fn describe_unwinding(&mut self, staged: &Object, steps: &[(Place, i32)]) -> Result<Vec<u8>> {
        let (mut maps, mut tables) = (Maps(vec![Map::default(); staged.sections.len()]), HashMap::default());
        for grown in if steps.is_empty() { Vec::new() } else { stack_steps::follow(staged, steps)? } {
            let map = &mut maps.0[grown.section.index()];
            grown.growth.iter().for_each(|&(end, size)| map.push(ChangeKind::Trailer, end, 0, size));
            tables.insert(grown.section, grown.bytes);
        }
        let entries = self.added.unwind_entries(staged.bitness, 0);
        // Some linkers read just one `.eh_frame` of an object, so the entries join that.
        let open = staged.sections_with(Role::EhFrame).find(|(_, table)| !unwind_tables::is_terminated(&table.data));
        if staged.is_win64() {
            self.describe_for_win64();
        } else if !entries.is_empty() && (staged.is_elf() || open.is_some()) {
            let entries = UnwindEntries { groups: vec![(Cie::at_entry(staged.bitness), entries)] };
            let (id, fields) = match open {
                Some((id, table)) => {
                    let bytes = tables.entry(id).or_insert_with(|| table.data.to_vec());
                    let (size, fields) = (bytes.len(), unwind_tables::extend_object(bytes, &entries));
                    maps.0[id.index()].push(ChangeKind::Appendix, table.len(), 0, (bytes.len() - size) as u32);
                    (id, fields)
                }
                None => {
                    let mut bytes = Vec::new();
                    let fields = unwind_tables::extend_object(&mut bytes, &entries);
                    (self.add_table(SectionKind::UnwindTable, bytes), fields)
                }
            };
            for (field, &symbol) in fields.into_iter().zip(&self.routine_symbols) {
                self.additions.relocs.push(AddedReloc {
                    field: id.at(field),
                    kind: AddedKind::Relative,
                    symbol,
                    addend: 0,
                });
            }
        }
        let image =
            retarget(staged, &Analysis::default(), &Description::default(), &mut maps, tables.into_iter(), |_| false);
        staged.write(&image.map_err(|_| unsupported!("its unwind tables cannot grow"))?)
    }

    /// The routines share one `UNWIND_INFO`. Each has a `RUNTIME_FUNCTION` of three fields: its start, its end and that.
    fn describe_for_win64(&mut self) {
        let Some((first, _)) = self.added.routines.first() else { return };
        let info = self.add_table(SectionKind::UnwindTable, routines::win64_info(first.frame_steps(u64::BITS).prolog));
        let table =
            self.add_table(SectionKind::UnwindIndex, vec![0; self.added.routines.len() * 3 * FIELD_SIZE as usize]);
        let info = self.section_symbol(info);
        let routines = self.added.routines.iter().zip(&self.routine_symbols);
        let fields = routines.flat_map(|((routine, _), &own)| [(own, 0), (own, routine.bytes.len() as i64), (info, 0)]);
        self.additions.relocs.extend((0..).zip(fields).map(|(nth, (symbol, addend))| AddedReloc {
            field: table.at(nth * FIELD_SIZE),
            kind: AddedKind::ImageRelative,
            symbol,
            addend,
        }));
    }
}
