//! Static libraries.
//!
//! A rewrite renames nothing and defines no symbol, so an archive is not built anew. Its headers and its name table are
//! copied, and only the members' sizes and the file offsets in the symbol index change. The index thereby keeps the
//! symbols of members that padfn cannot read.

use std::borrow::Cow;
use std::ops::Range;

use object::archive::{Header, MAGIC};
use object::read::archive::{ArchiveFile, ArchiveKind};

use crate::bytes::{read_uint, write_uint};
use crate::error::{Result, damaged, unsupported};

const HEADER_SIZE: usize = size_of::<Header>();
const SIZE_FIELD: Range<usize> = 48..58;

/// A GNU, BSD or Microsoft archive.
pub struct Archive<'a> {
    bytes: &'a [u8],
    members: Vec<Member<'a>>,
    index: Vec<Slots>,
}

/// One file of an archive.
pub struct Member<'a> {
    name: &'a [u8],
    data: &'a [u8],
    header: usize,
    start: usize,
}

impl<'a> Member<'a> {
    /// Its name, which other members may share.
    pub fn name(&self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.name)
    }

    /// Its bytes.
    pub fn data(&self) -> &'a [u8] {
        self.data
    }

    /// Where the next header stands.
    fn end(&self) -> usize {
        (self.start + self.data.len()).next_multiple_of(2)
    }
}

/// The fields of a symbol index that hold members' offsets.
struct Slots {
    first: usize,
    count: usize,
    stride: usize,
    width: usize,
    big_endian: bool,
}

impl Slots {
    fn fields(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count).map(|nth| self.first + nth * self.stride).map(|start| start..start + self.width)
    }

    fn read(&self, field: &[u8]) -> u64 {
        let value = read_uint(field);
        if self.big_endian { value.swap_bytes() >> (64 - 8 * self.width) } else { value }
    }

    fn write(&self, field: &mut [u8], value: u64) {
        write_uint(field, value);
        if self.big_endian {
            field.reverse();
        }
    }
}

impl<'a> Archive<'a> {
    #[doc(hidden)]
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        let file = ArchiveFile::parse(bytes)?;
        let mut members = Vec::new();
        for member in file.members() {
            let member = member?;
            let header = member.header().ok_or_else(|| damaged!("a member has no header"))?;
            let data = member.data(bytes);
            members.push(Member {
                name: member.name(),
                data: data.map_err(|_| damaged!("member {} is cut short", String::from_utf8_lossy(member.name())))?,
                header: std::ptr::from_ref(header).addr() - bytes.as_ptr().addr(),
                start: member.file_range().0 as usize,
            });
        }
        let head = &bytes[..members.first().map_or(bytes.len(), |member| member.header)];
        let index = if file.symbols()?.is_some() { find_index(head, file.kind())? } else { Vec::new() };
        let archive = Self { bytes, members, index };
        archive.indexed_members()?;
        Ok(archive)
    }

    /// The members, in order.
    pub fn members(&self) -> &[Member<'a>] {
        &self.members
    }

    /// The member that each entry of the symbol index leads to.
    fn indexed_members(&self) -> Result<Vec<usize>> {
        let offsets = self.index.iter().flat_map(|slots| slots.fields().map(|field| slots.read(&self.bytes[field])));
        // The symbols of one member mostly follow one another.
        let mut last = 0;
        offsets
            .map(|offset| {
                if self.members.get(last).is_none_or(|member| member.header as u64 != offset) {
                    let found = self.members.binary_search_by_key(&offset, |member| member.header as u64);
                    last = found
                        .map_err(|_| damaged!("the symbol index names offset {offset:#x}, where no member starts"))?;
                }
                Ok(last)
            })
            .collect()
    }

    /// Each symbol of the index, with its member's position.
    pub fn symbols(&self) -> Result<Vec<(&'a [u8], Option<usize>)>> {
        let symbols = ArchiveFile::parse(self.bytes)?.symbols()?.into_iter().flatten();
        let position = |offset| self.members.binary_search_by_key(&offset, |member| member.header as u64).ok();
        Ok(symbols
            .map(|symbol| symbol.map(|symbol| (symbol.name(), position(symbol.offset().0))))
            .collect::<Result<_, _>>()?)
    }

    /// The archive with some members replaced, as pieces to write one after another. `replacements` has an entry for
    /// each member.
    #[doc(hidden)]
    pub fn write(&self, replacements: Vec<Option<Vec<u8>>>) -> Result<Vec<Cow<'a, [u8]>>> {
        let Some(first) = self.members.first() else { return Ok(vec![self.bytes.into()]) };
        let mut pieces = vec![Cow::Borrowed(&[][..])];
        let mut offsets = Vec::with_capacity(self.members.len());
        let (mut offset, mut copied) = (first.header, first.header);
        for (member, replacement) in self.members.iter().zip(replacements) {
            offsets.push(offset as u64);
            let Some(mut data) = replacement else {
                offset += member.end() - member.header;
                continue;
            };
            // A BSD name stands between the header and the data, and counts towards the size.
            let mut header = self.bytes[member.header..member.start].to_vec();
            let size = header.len() - HEADER_SIZE + data.len();
            header[SIZE_FIELD].copy_from_slice(&format!("{size:<10}").as_bytes()[..SIZE_FIELD.len()]);
            if size % 2 == 1 {
                data.push(b'\n');
            }
            offset += header.len() + data.len();
            pieces.extend([self.bytes[copied..member.header].into(), header.into(), data.into()]);
            copied = member.end().min(self.bytes.len());
        }
        pieces.push(self.bytes[copied..].into());

        let mut head = self.bytes[..first.header].to_vec();
        let fields = self.index.iter().flat_map(|slots| slots.fields().map(move |field| (slots, field)));
        for ((slots, field), member) in fields.zip(self.indexed_members()?) {
            if slots.width == 4 && offsets[member] > u32::MAX.into() {
                return Err(unsupported!("the archive would outgrow its 32-bit symbol index"));
            }
            slots.write(&mut head[field], offsets[member]);
        }
        pieces[0] = head.into();
        Ok(pieces)
    }
}

/// Finds the offsets in the index members, which stand in `head`, ahead of all others.
fn find_index(head: &[u8], kind: ArchiveKind) -> Result<Vec<Slots>> {
    let bad = || damaged!("the symbol index is cut short");
    let decimal = |field: &[u8]| std::str::from_utf8(field).ok()?.trim_end().parse::<usize>().ok();
    // Each table: the width of its numbers, their byte order, and the numbers in an entry, of which the offset is last.
    let tables: &[(usize, bool, usize)] = match kind {
        ArchiveKind::Gnu => &[(4, true, 1)],
        ArchiveKind::Gnu64 => &[(8, true, 1)],
        ArchiveKind::Coff => &[(4, true, 1), (4, false, 1)],
        ArchiveKind::Bsd => &[(4, false, 2)],
        ArchiveKind::Bsd64 => &[(8, false, 2)],
        _ => return Err(unsupported!("an archive with a symbol index of an unknown kind")),
    };
    let mut next = MAGIC.len();
    let mut index = Vec::new();
    for &(width, big_endian, numbers) in tables {
        let header = head.get(next..next + HEADER_SIZE).ok_or_else(bad)?;
        let end = next + HEADER_SIZE + decimal(&header[SIZE_FIELD]).ok_or_else(bad)?;
        let name_length = header[..16].strip_prefix(b"#1/").map_or(Some(0), decimal).ok_or_else(bad)?;
        let start = next + HEADER_SIZE + name_length;
        let table = head.get(start..end).filter(|table| table.len() >= width).ok_or_else(bad)?;
        let mut slots = Slots { first: start + width * numbers, count: 0, stride: width * numbers, width, big_endian };
        // BSD counts bytes, and the others count entries.
        slots.count = slots.read(&table[..width]) as usize / if numbers == 2 { slots.stride } else { 1 };
        if slots.count > (table.len() - width) / slots.stride {
            return Err(bad());
        }
        index.push(slots);
        next = end.next_multiple_of(2);
    }
    Ok(index)
}
