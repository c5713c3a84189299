//! Unwind entries and exception tables for moved code.
//!
//! Each part of a fragment that has an FDE gets an FDE of its own, and an exception table if the fragment has one. Every byte
//! of the part has the CFI row and the call site of the old instruction that it stands for. The old entries stay, as the old
//! code does.
//!
//! A back end asks [`check`] before it moves a fragment. Once the parts are laid out it calls [`generate`], reserves room for
//! what that gives, and calls [`Generated::place`] with the addresses.

mod exceptions;
mod rows;

use std::ops::Range;
use std::sync::OnceLock;

use foldhash::HashMap;
use gimli::constants::{DW_EH_PE_omit, DwEhPe};
use padfn_format::Reason;
use padfn_format::error::{Error, Result};
use padfn_format::image::Overlay;
use padfn_format::model::{Dwarf, Object, Role};
use padfn_format::move_map::{Forward, MoveMap, MovedFragment, Part, RunKind};
use padfn_format::sorted::Sorted;
use rayon::prelude::*;

use crate::unwind_tables::{Cie, DATA_ALIGNMENTS, Fde, Personality, UnwindEntries, extend_debug_frame};
use crate::{Frame, cfi};
use exceptions::{Address, NewTables, OldTable};
use rows::Rows;

/// How many fragments a thread takes at a time.
const BATCH: usize = 256;

/// Whether code with this frame can be given the same unwinding at another address.
pub fn check(object: &Object, frame: &Frame) -> Result<(), Reason> {
    OldEntry::read(object, frame).map(drop).ok_or(Reason::UnwindInfo)
}

/// From this address in added code on, the stack pointer is `depth` bytes lower than the old instruction has it.
#[derive(Clone, Copy)]
pub struct StackStep {
    pub address: u64,
    pub depth: i32,
}

/// Makes the entries and tables for a map whose parts' addresses count from the start of the new code, as if that were at zero.
/// The frame of each fragment that has one must have passed [`check`]. `steps` is sorted.
pub fn generate(object: &Object, frames: &Sorted<Frame>, map: &MoveMap, steps: &[StackStep]) -> Result<Generated> {
    let forwards: Vec<OnceLock<Forward>> = map.fragments.iter().map(|_| OnceLock::new()).collect();
    let follow = |old: u64| {
        let forward = map.fragment_at(old).map(|index| forwards[index].get_or_init(|| map.fragments[index].forward()));
        forward.and_then(|forward| forward.address(old)).map_or(Address::Old(old), Address::New)
    };
    let batches = map.fragments.par_chunks(BATCH).map(|fragments| {
        let mut batch = Generated::default();
        for fragment in fragments {
            if let Some(frame) = frame_of(object, frames, fragment) {
                batch.add_fragment(object, frame, fragment, steps, &follow)?;
            }
        }
        Ok(batch)
    });
    let mut all = Generated::default();
    batches.collect::<Vec<Result<_>>>().into_iter().try_for_each(|batch| batch.map(|batch| all.append(batch)))?;
    Ok(all)
}

/// Entries and tables that have their sizes, and are yet to get their addresses.
#[derive(Default)]
pub struct Generated {
    entries: Groups,
    /// For the code that only `.debug_frame` describes.
    debug_entries: Groups,
    tables: NewTables,
}

/// What [`Generated::place`] gives.
pub struct Placed {
    /// For `.eh_frame`.
    pub entries: UnwindEntries,
    pub exception_tables: Vec<u8>,
}

impl Generated {
    /// The entries for `.eh_frame`, to reserve room by. The addresses in them are not final.
    pub fn entries(&self) -> &UnwindEntries {
        &self.entries.entries
    }

    /// Zero if no section is needed for them. They go in [`EXCEPTION_SECTION`](padfn_format::move_map::EXCEPTION_SECTION), and
    /// need no alignment.
    pub fn exception_tables_size(&self) -> u64 {
        self.tables.size()
    }

    /// Fills in the addresses of the new code and of the new exception tables. Entries for `.debug_frame` go straight into the
    /// overlay, which has to have its other writes to that section.
    pub fn place(self, object: &Object, code: u64, exception_tables: u64, overlay: &mut Overlay) -> Result<Placed> {
        let [mut entries, mut debug_entries] = [self.entries.entries, self.debug_entries.entries];
        for fde in entries.groups.iter_mut().chain(&mut debug_entries.groups).flat_map(|(_, fdes)| fdes) {
            fde.code = code + fde.code.start..code + fde.code.end;
            fde.lsda = fde.lsda.map(|offset| exception_tables + offset);
        }
        let debug_frame = object.sections_with(Role::Dwarf(Dwarf::Frame)).next();
        if let Some((id, section)) = debug_frame.filter(|_| !debug_entries.groups.is_empty()) {
            let old = overlay.contents(object, id).into_owned();
            overlay.replace_section(section.name, extend_debug_frame(old, &debug_entries, object.pointer_size()));
        }
        Ok(Placed { entries, exception_tables: self.tables.place(code, exception_tables)? })
    }

    fn add_fragment(
        &mut self,
        object: &Object,
        frame: &Frame,
        fragment: &MovedFragment,
        steps: &[StackStep],
        follow: &impl Fn(u64) -> Address,
    ) -> Result<()> {
        let function = object.address(frame.start());
        let within = (fragment.old.start - function) as u32..(fragment.old.end - function) as u32;
        let old = OldEntry::read(object, frame).filter(|_| within.end as usize <= frame.range.len());
        let OldEntry { cie, rows, table } = old
            .ok_or_else(|| Error::InvalidEdit(format!("the unwind entry of the code at {function:#x} cannot move")))?;
        let fdes = if is_in_eh_frame(object, frame) { self.entries.of(cie) } else { self.debug_entries.of(cie) };
        for part in fragment.parts.iter().filter(|part| !part.range().is_empty()) {
            let lsda = table.as_ref().map(|table| {
                let offset = self.tables.size();
                self.tables.append(table.for_part(part, within.clone(), follow));
                offset
            });
            fdes.push(Fde { code: part.range(), lsda, instructions: rows.program(part, within.clone(), steps) });
        }
        Ok(())
    }

    fn append(&mut self, other: Self) {
        let shift = self.tables.size();
        for (own, more) in [(&mut self.entries, other.entries), (&mut self.debug_entries, other.debug_entries)] {
            for (cie, fdes) in more.entries.groups {
                own.of(cie).extend(fdes.into_iter().map(|fde| Fde { lsda: fde.lsda.map(|lsda| lsda + shift), ..fde }));
            }
        }
        self.tables.append(other.tables);
    }
}

/// Entries by their CIE, in the order in which the CIEs first come up.
#[derive(Default)]
struct Groups {
    entries: UnwindEntries,
    positions: HashMap<Cie, usize>,
}

impl Groups {
    fn of(&mut self, cie: Cie) -> &mut Vec<Fde> {
        let position = *self.positions.entry(cie).or_insert_with_key(|cie| {
            self.entries.groups.push((cie.clone(), Vec::new()));
            self.entries.groups.len() - 1
        });
        &mut self.entries.groups[position].1
    }
}

fn is_in_eh_frame(object: &Object, frame: &Frame) -> bool {
    object.section(frame.record.section).role == Role::EhFrame
}

/// The frame that holds a fragment's start. If both tables have one, debuggers can do with that of `.eh_frame`.
fn frame_of<'f>(object: &Object, frames: &'f Sorted<Frame>, fragment: &MovedFragment) -> Option<&'f Frame> {
    let start = object.locate_code(fragment.old.start)?;
    let nearest = frames.at(frames.up_to(start).last()?.start()).iter();
    let holding = nearest.filter(|frame| frame.section == start.section && frame.range.contains(&start.offset));
    holding.min_by_key(|frame| !is_in_eh_frame(object, frame))
}

/// All that a new entry is made from.
struct OldEntry<'a> {
    cie: Cie,
    rows: Rows<'a>,
    table: Option<OldTable<'a>>,
}

impl<'a> OldEntry<'a> {
    /// `None` if some part of it cannot be copied.
    fn read(object: &'a Object, frame: &Frame) -> Option<Self> {
        let fde = cfi::fde_of(object, frame).ok()??;
        // Unwinders and debuggers know a signal's trampoline by its address.
        if !fde.cie.understood || frame.is_signal_frame || frame.may_resume_anywhere() {
            return None;
        }
        let section = object.section(frame.record.section);
        let personality = match fde.cie.personality {
            Some((field, encoding)) if encoding != DW_EH_PE_omit.0 => {
                let address = cfi::linked_pointer(object, frame.record.section.at(field), encoding).ok()??;
                Some(if DwEhPe(encoding).is_indirect() {
                    Personality::Indirect(address)
                } else {
                    Personality::Direct(address)
                })
            }
            _ => None,
        };
        let table = match fde.lsda {
            Some(_) if personality.is_none() || DwEhPe(fde.cie.lsda_encoding).is_indirect() => return None,
            Some(at) => Some(OldTable::read(object, at, frame)?),
            None => None,
        };
        let [start, end] = fde.cie.program;
        let cie = Cie {
            data_alignment: i8::try_from(fde.cie.data_alignment).ok().filter(|it| DATA_ALIGNMENTS.contains(it))?,
            return_register: fde.cie.return_register.try_into().ok()?,
            personality,
            is_signal_frame: false,
            instructions: section.data[start as usize..end as usize].to_vec(),
        };
        (personality.is_none() || is_in_eh_frame(object, frame)).then_some(())?;
        Some(Self { cie, rows: Rows::read(&section.data, &fde)?, table })
    }
}

/// Some bytes of a part, and the old bytes whose rows and call sites they have. Either there are as many of those, or one.
struct Stretch {
    /// As offsets in the part.
    new: Range<u32>,
    /// As offsets in the function.
    old: Range<u32>,
}

impl Stretch {
    /// Where something that starts or ends at an old offset does so in this stretch.
    fn follow(&self, old: u32) -> u32 {
        if old >= self.old.end { self.new.end } else { self.new.start + old.saturating_sub(self.old.start) }
    }
}

/// `fragment` is where the part's fragment lies within its function.
fn stretches(part: &Part, fragment: Range<u32>) -> impl Iterator<Item = Stretch> {
    part.placed_runs().filter(|(_, run)| run.new_size > 0).map(move |(address, run)| {
        let (new, old) = ((address - part.start) as u32, (fragment.start + run.old).min(fragment.end - 1));
        Stretch {
            new: new..new + run.new_size,
            old: old..old + if run.kind == RunKind::Copied { run.new_size } else { 1 },
        }
    })
}
