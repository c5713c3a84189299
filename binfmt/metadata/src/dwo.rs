//! The `.dwo` files of an object with split DWARF. Finding and storing them is the caller's part.

use std::borrow::Cow;
use std::ops::Range;

use padfn_format::bytes::{usizes, write_uint};
use padfn_format::error::Result;
use padfn_format::image::{Image, MovedReloc};
use padfn_format::model::{Object, Role, SymbolKind};
use padfn_format::place::{New, Place, SectionId};

use crate::dwarf::SplitUnit;
use crate::dwarf::split::{Half, halves};

/// A unit of debug information whose bulk lies in a `.dwo` file.
pub struct Skeleton<'o> {
    half: Half<'o>,
    is_self_contained: bool,
}

impl<'o> Skeleton<'o> {
    /// The file's name, which may be relative to [`Self::directory`].
    pub fn name(&self) -> Option<&'o [u8]> {
        self.half.name.as_ref().map(|name| name.bytes)
    }

    /// The directory that the compiler ran in.
    pub fn directory(&self) -> Option<&'o [u8]> {
        self.half.directory.as_ref().map(|directory| directory.bytes)
    }

    /// The number that both halves of the unit have.
    pub fn id(&self) -> u64 {
        self.half.id
    }

    /// Whether the object is its own `.dwo` file, as with `-gsplit-dwarf=single`.
    pub fn is_self_contained(&self) -> bool {
        self.is_self_contained
    }

    /// Whether a file is this skeleton's `.dwo`, and not a stale one.
    pub fn is_matched_by(&self, file: &[u8]) -> bool {
        Object::read(file).is_ok_and(|dwo| self.other_half(&dwo).is_some())
    }

    /// Where the matching unit and its identifier lie.
    fn other_half(&self, dwo: &Object) -> Option<(Place, Place)> {
        let found = halves(dwo, true).ok()?.into_iter().find(|other| other.id == self.half.id)?;
        Some((found.start, found.id_field))
    }
}

/// The units whose debug information is split off.
pub fn skeletons<'o>(object: &'o Object) -> Result<Vec<Skeleton<'o>>> {
    if object.is_linked() {
        return Ok(Vec::new());
    }
    let own: Vec<u64> = halves(object, true)?.iter().map(|half| half.id).collect();
    Ok(halves(object, false)?
        .into_iter()
        .map(|half| Skeleton { is_self_contained: own.contains(&half.id), half })
        .collect())
}

/// The identifiers of the units that this object or linked file looks for in `.dwo` files.
pub fn skeleton_ids(object: &Object) -> Result<Vec<u64>> {
    Ok(halves(object, false)?.iter().map(|half| half.id).collect())
}

/// The identifiers of the units that this `.dwo` file holds.
pub fn split_unit_ids(object: &Object) -> Result<Vec<u64>> {
    Ok(halves(object, true)?.iter().map(|half| half.id).collect())
}

/// What the caller has for one of [`skeletons`].
#[derive(Debug, Clone, Default)]
pub struct Dwo {
    /// The `.dwo` file, if there is a separate one and it was found.
    pub file: Option<Vec<u8>>,
    /// What the output is to call the file, if not what the input does.
    pub new_name: Option<Vec<u8>>,
}

/// An object with the sections of its `.dwo` files appended.
pub struct Joined<'o> {
    pub object: Cow<'o, Object<'o>>,
    pub units: Vec<SplitUnit>,
    pairs: Vec<Option<Pair<'o>>>,
}

struct Pair<'o> {
    id: u64,
    id_fields: [Place; 2],
    /// The relocated field that points at the name, and the new name.
    rename: Option<(Place, &'o [u8])>,
    /// A separate file, and its sections in the joined object.
    file: Option<(Object<'o>, Range<u32>)>,
}

impl<'o> Joined<'o> {
    pub fn new(object: &'o Object<'o>, dwos: &'o [Dwo]) -> Result<Self> {
        let mut joined = Self { object: Cow::Borrowed(object), units: Vec::new(), pairs: Vec::new() };
        for (nth, skeleton) in skeletons(object)?.iter().enumerate() {
            let pair = joined.join(object, skeleton, dwos.get(nth));
            if pair.is_none() {
                joined.units.push(SplitUnit { skeleton: skeleton.half.start, found: None });
            }
            joined.pairs.push(pair);
        }
        Ok(joined)
    }

    fn join(&mut self, object: &Object, skeleton: &Skeleton, dwo: Option<&'o Dwo>) -> Option<Pair<'o>> {
        let mut rename = None;
        if let Some(name) = dwo.and_then(|dwo| dwo.new_name.as_deref()).filter(|&name| Some(name) != skeleton.name()) {
            // In a section whose strings the linker merges, only a section symbol's addend can choose another string.
            let field = skeleton.half.name.as_ref()?.field?;
            let reloc = object.section(field.section).reloc_at(field.offset)?;
            rename = Some((object.symbol_of(reloc).kind == SymbolKind::Section).then_some((field, name))?);
        }
        let (mut sections, mut file) = (0..object.sections.len() as u32, None);
        let (start, id_field) = if skeleton.is_self_contained {
            skeleton.other_half(object)?
        } else {
            let dwo = Object::read(dwo?.file.as_deref()?).ok()?;
            let (start, id_field) =
                skeleton.other_half(&dwo).filter(|_| dwo.sections.iter().all(|section| section.relocs.is_empty()))?;
            let first = self.object.sections.len() as u32;
            sections = first..first + dwo.sections.len() as u32;
            let appended = dwo.sections.iter().cloned().map(|mut section| {
                if !matches!(section.role, Role::SplitDwarf(_)) {
                    section.role = Role::Structure;
                }
                section
            });
            self.object.to_mut().sections.extend(appended);
            file = Some((dwo, sections.clone()));
            let shifted = |place: Place| SectionId(place.section.0 + first).at(place.offset);
            (shifted(start), shifted(id_field))
        };
        self.units.push(SplitUnit::found(&self.object, skeleton.half.start, start, sections));
        Some(Pair { id: skeleton.half.id, id_fields: [skeleton.half.id_field, id_field], rename, file })
    }

    /// Writes the separate files, and leaves in `image` what belongs to the object. `moved` tells where a byte has gone.
    ///
    /// Each pair gets a new identifier, so that no tool, padfn included, takes an old half for the partner of a new one.
    pub fn part(&self, image: &mut Image, moved: impl Fn(Place) -> New) -> Result<Vec<Option<Vec<u8>>>> {
        let mut digest = crc32fast::Hasher::new();
        if !self.pairs.is_empty() {
            image.sections.iter().flat_map(|section| &section.data).for_each(|data| digest.update(data));
        }
        let salt = u64::from(digest.finalize()) << 16 | 1;
        let mut files = Vec::new();
        for pair in &self.pairs {
            let Some(pair) = pair else {
                files.push(None);
                continue;
            };
            for field in pair.id_fields {
                let New(offset) = moved(field);
                write_uint(&mut image.data_mut(&self.object, field.section)[offset as usize..][..8], pair.id ^ salt);
            }
            if let Some((field, name)) = pair.rename {
                self.rename(image, field, moved(field), name);
            }
            let write = |(dwo, sections): &(Object, Range<u32>)| {
                let sections = image.sections[usizes(sections)].iter_mut().map(std::mem::take).collect();
                dwo.write(&Image { sections, ..Image::unchanged(dwo) })
            };
            files.push(pair.file.as_ref().map(write).transpose()?);
        }
        Ok(files)
    }

    /// Appends a string to the table that `field` points into, and points the field at it.
    fn rename(&self, image: &mut Image, field: Place, offset: New, name: &[u8]) {
        let section = self.object.section(field.section);
        let (Some(reloc), Some(old)) = (section.reloc_at(field.offset), self.object.pointer(field)) else { return };
        let strings = image.data_mut(&self.object, old.section);
        let addend = strings.len() as i64;
        strings.extend(name.iter().chain(&[0]));
        if section.addends_in_place {
            write_uint(
                &mut image.data_mut(&self.object, field.section)[offset.0 as usize..][..reloc.size.into()],
                addend as u64,
            );
        }
        image.sections[field.section.index()].relocs.push(MovedReloc { index: reloc.index, offset, addend });
    }
}
