//! Compares the exception tables of copies with those of the old code: rule 6.
//!
//! It reads a language-specific data area as the personality routines of GCC and LLVM do. The call-site table gives each range
//! of code a landing pad and a chain of actions. Each action has a filter: a positive one is the index of a type to catch, a
//! negative one names a list of the types that may be thrown, and zero is a cleanup. A landing pad is handed the filter and
//! branches on it, so the numbers have to be the same as well as the types.

use foldhash::HashSet;
use gimli::constants::*;
use padfn_format::bytes::{Cursor, read_int, read_uint};
use padfn_format::model::Object;
use padfn_format::move_map::{MovedFragment, Part};

use super::Mismatch;
use super::copies::Edges;
use super::spans::{Spans, Twins};
use crate::linked::container::is_position_independent;

const HEADER_ALIGN: u8 = 4;

/// Where an unwind entry has its exception table, and the address from which that counts.
#[derive(Clone, Copy)]
pub(super) struct Lsda {
    pub address: u64,
    pub function: u64,
}

/// What becomes of an exception that is thrown at some instruction.
#[derive(Clone, Copy, Default)]
enum Site {
    /// The table does not list it, and so C++ terminates.
    Unlisted,
    /// It goes on to the caller.
    #[default]
    Passes,
    /// `action` is the offset of the first in the table of actions, plus one. Zero means a cleanup.
    Lands { pad: u64, action: u64 },
}

/// The type that an entry names.
#[derive(PartialEq)]
enum Type {
    /// It catches all.
    Any,
    At(u64),
    /// The pointer at this address names it. That may be the entry itself, if the loader fills it in.
    Through(u64),
}

/// One exception table.
struct Table<'t> {
    object: &'t Object<'t>,
    sites: Spans<Site>,
    /// The address of the table of actions.
    actions: u64,
    /// The address from which the types count back and the lists of types count on, and the types' encoding.
    types: Option<(u64, DwEhPe)>,
}

/// Reads fields from an address on.
struct Fields<'f> {
    cursor: Cursor<'f>,
    start: u64,
}

impl<'f> Fields<'f> {
    fn at(object: &'f Object, address: u64) -> Option<Self> {
        Some(Self { cursor: Cursor::new(object.bytes_at(address), 0).ok()?, start: address })
    }

    fn address(&self) -> u64 {
        self.start + u64::from(self.cursor.offset())
    }

    fn encoding(&mut self) -> Option<DwEhPe> {
        self.cursor.u8().ok().map(DwEhPe)
    }

    fn uleb(&mut self) -> Option<u64> {
        self.cursor.uleb().ok()
    }

    fn sleb(&mut self) -> Option<i64> {
        self.cursor.sleb().ok()
    }

    /// A number in the format that an encoding names.
    fn number(&mut self, encoding: DwEhPe) -> Option<u64> {
        match encoding.format() {
            DW_EH_PE_uleb128 => self.uleb(),
            DW_EH_PE_sleb128 => self.sleb().map(i64::cast_unsigned),
            format => {
                let bytes = self.cursor.take(size(format)?).ok()?.rest();
                let is_signed = matches!(format, DW_EH_PE_sdata2 | DW_EH_PE_sdata4);
                Some(if is_signed { read_int(bytes) as u64 } else { read_uint(bytes) })
            }
        }
    }

    /// An address, with no regard to whether it is indirect. Zero stays zero.
    fn pointer(&mut self, encoding: DwEhPe) -> Option<u64> {
        match (self.address(), self.number(encoding)?, encoding.application()) {
            (_, number, DW_EH_PE_absptr) | (_, number @ 0, _) => Some(number),
            (field, distance, DW_EH_PE_pcrel) => Some(field.wrapping_add(distance)),
            _ => None,
        }
    }
}

/// The size of a number, if its format has a fixed one.
fn size(format: DwEhPe) -> Option<u64> {
    match format {
        DW_EH_PE_udata2 | DW_EH_PE_sdata2 => Some(2),
        DW_EH_PE_udata4 | DW_EH_PE_sdata4 => Some(4),
        DW_EH_PE_absptr | DW_EH_PE_udata8 | DW_EH_PE_sdata8 => Some(8),
        _ => None,
    }
}

impl<'t> Table<'t> {
    fn new(object: &'t Object) -> Self {
        Self { object, sites: Spans::default(), actions: 0, types: None }
    }

    /// Whether a pointer means what its bytes say, with no relocation.
    fn is_self_contained(&self, encoding: DwEhPe) -> bool {
        encoding.application() != DW_EH_PE_absptr || !is_position_independent(self.object)
    }

    /// With no table, every exception passes. `None` if it cannot be read, or if its call sites are not in order.
    fn read(&mut self, lsda: Option<Lsda>) -> Option<()> {
        self.sites.reset(if lsda.is_some() { Site::Unlisted } else { Site::Passes });
        let Some(Lsda { address, function }) = lsda else { return Some(()) };
        let mut fields = Fields::at(self.object, address)?;
        let base_encoding = fields.encoding()?;
        let pad_base = match base_encoding {
            DW_EH_PE_omit => function,
            encoding if self.is_self_contained(encoding) && !encoding.is_indirect() => fields.pointer(encoding)?,
            _ => return None,
        };
        self.types = match fields.encoding()? {
            DW_EH_PE_omit => None,
            encoding => Some((fields.uleb()?.checked_add(fields.address())?, encoding)),
        };
        let encoding = fields.encoding().filter(|encoding| *encoding == encoding.format())?;
        self.actions = fields.uleb()?.checked_add(fields.address())?;
        // For a function in several sections, clang counts the later sections' headers and call sites in the length.
        let is_header = |address: u64, padding: u8| {
            let mut next = Fields::at(self.object, address)?;
            let is_padded = next.cursor.uint(padding).ok()? == 0;
            Some(is_padded && next.encoding()? == base_encoding && next.pointer(base_encoding)? == pad_base)
        };
        let is_at_next_header = |address: u64| {
            base_encoding != DW_EH_PE_omit && (0..HEADER_ALIGN).any(|padding| is_header(address, padding) == Some(true))
        };
        while fields.address() < self.actions && !is_at_next_header(fields.address()) {
            let start = function.checked_add(fields.number(encoding)?)?;
            let end = start.checked_add(fields.number(encoding)?)?;
            let site = match (fields.number(encoding)?, fields.uleb()?) {
                (0, _) => Site::Passes,
                (pad, action) => Site::Lands { pad: pad_base.wrapping_add(pad), action },
            };
            (self.sites.push(start, site) && self.sites.push(end, Site::Unlisted)).then_some(())?;
        }
        Some(())
    }

    fn type_at(&self, index: u64) -> Option<Type> {
        let (base, encoding) = self.types?;
        let entry = base.checked_sub(index.checked_mul(size(encoding.format())?)?)?;
        if !self.is_self_contained(encoding) {
            return Some(Type::Through(entry));
        }
        Some(match Fields::at(self.object, entry)?.pointer(encoding)? {
            0 => Type::Any,
            address if encoding.is_indirect() => Type::Through(address),
            address => Type::At(address),
        })
    }

    /// The types that a filter names.
    fn types_of(&self, filter: i64) -> Option<Vec<Type>> {
        if filter >= 0 {
            return (filter > 0).then_some(filter as u64).into_iter().map(|index| self.type_at(index)).collect();
        }
        let mut list = Fields::at(self.object, self.types?.0.checked_add(!filter as u64)?)?;
        let indices = std::iter::repeat_with(|| list.uleb()).take_while(|&index| index != Some(0));
        indices.map(|index| self.type_at(index?)).collect()
    }

    /// The filter of the action at an address, and the address of the next if there is one.
    fn action_at(&self, address: u64) -> Option<(i64, Option<u64>)> {
        let mut fields = Fields::at(self.object, address)?;
        let (filter, field, step) = (fields.sleb()?, fields.address(), fields.sleb()?);
        Some((filter, (step != 0).then(|| field.wrapping_add_signed(step))))
    }

    fn first_action(&self, action: u64) -> Option<u64> {
        action.checked_sub(1).map(|offset| self.actions.wrapping_add(offset))
    }
}

pub(super) struct Checker<'c> {
    old: Table<'c>,
    new: Table<'c>,
    /// The addresses of the pairs of actions that have been compared for this part. Chains share their ends, and may loop.
    compared: HashSet<(u64, u64)>,
}

impl<'c> Checker<'c> {
    pub fn new(old: &'c Object, new: &'c Object) -> Self {
        Self { old: Table::new(old), new: Table::new(new), compared: HashSet::default() }
    }

    /// Turns to the fragment that starts at an address.
    pub fn read_old(&mut self, lsda: Option<Lsda>, fragment: u64) -> Result<(), Mismatch> {
        self.old.read(lsda).ok_or(Mismatch::UnreadableLsda(fragment))
    }

    pub fn check_part(
        &mut self,
        edges: Edges,
        fragment: &MovedFragment,
        part: &Part,
        lsda: Option<Lsda>,
    ) -> Result<(), Mismatch> {
        let unreadable = Mismatch::UnreadableLsda(fragment.old.start);
        self.new.read(lsda).ok_or(unreadable)?;
        if self.old.sites.is_uniform() && self.new.sites.is_uniform() {
            let is_same = matches!(
                (self.old.sites.at(0), self.new.sites.at(0)),
                (Site::Passes, Site::Passes) | (Site::Unlisted, Site::Unlisted)
            );
            return Mismatch::CallSite { at: fragment.old.start, in_output: part.start }.unless(is_same);
        }
        let Self { old, new, compared } = self;
        *compared = HashSet::default();
        old.sites.compare(&new.sites, fragment, part, |&before, &after, Twins { old: at, new: in_output }| {
            let differs = Mismatch::CallSite { at, in_output };
            match (before, after) {
                (Site::Unlisted, Site::Unlisted) | (Site::Passes, Site::Passes) => Ok(()),
                (Site::Lands { pad, action }, Site::Lands { pad: new_pad, action: new_action }) => {
                    edges.check(new_pad, pad, differs)?;
                    differs.unless(same_actions([old, new], [action, new_action], compared).ok_or(unreadable)?)
                }
                _ => Err(differs),
            }
        })
    }
}

/// Whether two chains have the same filters on the same types. `None` if one cannot be read.
fn same_actions([old, new]: [&Table; 2], actions: [u64; 2], compared: &mut HashSet<(u64, u64)>) -> Option<bool> {
    let mut next = (old.first_action(actions[0]), new.first_action(actions[1]));
    while let (Some(before), Some(after)) = next {
        if !compared.insert((before, after)) {
            return Some(true);
        }
        let ((filter, old_next), (new_filter, new_next)) = (old.action_at(before)?, new.action_at(after)?);
        if filter != new_filter || old.types_of(filter)? != new.types_of(filter)? {
            return Some(false);
        }
        next = (old_next, new_next);
    }
    Some(next == (None, None))
}
