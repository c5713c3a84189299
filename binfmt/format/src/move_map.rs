//! The map between moved code and the code that it is a copy of, and the section in which an output keeps it.
//!
//! Code moves a *fragment* at a time: the range of one unwind entry, or of one function that has none. A fragment's copy is in
//! one or more *parts*, each a contiguous piece of the new code section. A part is a sequence of *runs*, and a run stands for
//! one stretch of the old code. Blocks may be in any order, so the map is not monotone.
//!
//! The section holds a magic number, a version, the address of the new code section, and then unsigned LEB128 numbers: the count of fragments, and for each its
//! distance from the end of the last, its size, whether it is superseded, and its count of parts; for each part its offset and
//! its count of runs; and for each run its kind and new size in one number, its old offset, and its old size if it is encoded anew.

use std::ops::Range;

use crate::bytes::{Cursor, push_uleb, uleb_len};
use crate::error::{Result, damaged, unsupported};
use crate::model::Object;

/// The section of the copies. If the file has one already, the new one gets a number: `.padfn.text.2`.
pub const CODE_SECTION: &str = ".padfn.text";
/// The section of the copies' exception tables, which is numbered in the same way.
pub const EXCEPTION_SECTION: &str = ".padfn.except_table";
/// The section of the map, which is numbered in the same way.
pub const MAP_SECTION: &str = ".padfn.map";

const MAGIC: &[u8] = b"padfnmap";
const VERSION: u8 = 1;
const KIND_BITS: u32 = 3;

/// The fragments that one rewrite has moved, sorted by their old addresses.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct MoveMap {
    pub fragments: Vec<MovedFragment>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MovedFragment {
    /// Where the old code stands, and stays.
    pub old: Range<u64>,
    /// Every known way into the old code leads on to the copy at once, so the old code is not expected to run.
    pub is_superseded: bool,
    /// The first starts with the fragment's first instruction.
    pub parts: Vec<Part>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Part {
    /// Its address.
    pub start: u64,
    /// They follow one another with no gap.
    pub runs: Vec<Run>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Run {
    pub kind: RunKind,
    /// The old instruction that it stands for, or the first of them, as an offset from the fragment's start.
    pub old: u32,
    /// Zero for code that is added.
    pub old_size: u32,
    pub new_size: u32,
}

/// In every run but a `Copied` one, each byte has the CFI row, the call site, the scope and the source line of the one old
/// instruction that the run names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RunKind {
    /// Instructions that keep their sizes, so that the map is linear.
    Copied,
    /// One instruction that takes another size: a branch that is encoded anew, or, with a new size of zero, one that is gone.
    Resized,
    /// Code that a pass has put ahead of the instruction, or in its place. It belongs to it: all that led to the instruction
    /// leads here. The instruction's own run comes next.
    Inserted,
    /// Code that a pass has put behind the instruction.
    Appended,
    /// A jump to the instruction from the block that used to fall into it, or fill ahead of it. It starts no line. It may
    /// name the fragment's end, and then has the fragment's last row.
    Glue,
}

const KINDS: [RunKind; 5] = [RunKind::Copied, RunKind::Resized, RunKind::Inserted, RunKind::Appended, RunKind::Glue];

impl Part {
    /// Each run, with its address.
    pub fn placed_runs(&self) -> impl Iterator<Item = (u64, &Run)> {
        self.runs
            .iter()
            .scan(self.start, |next, run| Some((std::mem::replace(next, *next + u64::from(run.new_size)), run)))
    }

    /// Its addresses.
    pub fn range(&self) -> Range<u64> {
        self.start..self.start + self.runs.iter().map(|run| u64::from(run.new_size)).sum::<u64>()
    }
}

/// Finds where the instructions of one fragment have gone.
pub struct Forward {
    /// The old addresses of each run that control can be led to, and the new address of the first. Sorted.
    runs: Vec<(Range<u64>, u64)>,
}

impl Forward {
    /// Where control has to go in order to run the instruction that was at `old`, with anything inserted ahead of it. `None` if
    /// it has no copy.
    pub fn address(&self, old: u64) -> Option<u64> {
        let (range, new) = self.runs[..self.runs.partition_point(|(range, _)| range.start <= old)].last()?;
        range.contains(&old).then(|| new + (old - range.start))
    }
}

impl MovedFragment {
    pub fn forward(&self) -> Forward {
        let mut runs = Vec::new();
        let mut inserted = None;
        for (new, run) in self.parts.iter().flat_map(Part::placed_runs) {
            let old = self.old.start + u64::from(run.old);
            match run.kind {
                RunKind::Inserted => inserted = inserted.or(Some(new)),
                RunKind::Resized => runs.push((old..old + 1, inserted.take().unwrap_or(new))),
                RunKind::Copied => {
                    let skipped = inserted.take().map(|start| runs.push((old..old + 1, start))).is_some() as u64;
                    runs.extend(
                        (skipped < run.old_size.into())
                            .then(|| (old + skipped..old + u64::from(run.old_size), new + skipped)),
                    );
                }
                RunKind::Appended | RunKind::Glue => {}
            }
        }
        runs.sort_unstable_by_key(|(range, _)| range.start);
        Forward { runs }
    }
}

impl MoveMap {
    /// The maps of a file, the oldest first. One that has been rewritten several times has several.
    pub fn all(object: &Object) -> Result<Vec<Self>> {
        let mut sections: Vec<_> =
            object.sections.iter().filter(|section| section.name.starts_with(MAP_SECTION.as_bytes())).collect();
        sections.sort_by_key(|section| section.address);
        sections
            .iter()
            .map(|section| Self::decode(&section.data).map_err(|error| error.within(section.label())))
            .collect()
    }

    /// The position of the fragment whose old code holds an address.
    pub fn fragment_at(&self, old: u64) -> Option<usize> {
        let index = self.fragments.partition_point(|fragment| fragment.old.end <= old);
        self.fragments.get(index).filter(|fragment| fragment.old.contains(&old)).map(|_| index)
    }

    /// The address in the input that one in moved code stands for. This searches the whole map.
    pub fn old_address(&self, new: u64) -> Option<u64> {
        self.fragments.iter().find_map(|fragment| {
            let mut runs = fragment.parts.iter().filter(|part| part.start <= new).flat_map(Part::placed_runs);
            let (start, run) = runs.find(|&(start, run)| (start..start + u64::from(run.new_size)).contains(&new))?;
            Some(fragment.old.start + u64::from(run.old) + if run.kind == RunKind::Copied { new - start } else { 0 })
        })
    }

    /// The section's bytes, for parts whose addresses count from the start of the new code section. [`Self::place`] completes them.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = [MAGIC, &[VERSION], &0_u64.to_le_bytes()].concat();
        let mut push = |number: u64| push_uleb(&mut out, number, uleb_len(number));
        push(self.fragments.len() as u64);
        let mut end = 0;
        for MovedFragment { old, is_superseded, parts } in &self.fragments {
            [old.start - end, old.end - old.start, (*is_superseded).into(), parts.len() as u64]
                .into_iter()
                .for_each(&mut push);
            end = old.end;
            for part in parts {
                [part.start, part.runs.len() as u64].into_iter().for_each(&mut push);
                for run in &part.runs {
                    push(u64::from(run.new_size) << KIND_BITS | run.kind as u64);
                    push(run.old.into());
                    if run.kind == RunKind::Resized {
                        push(run.old_size.into());
                    }
                }
            }
        }
        out
    }

    /// Gives the map, and its bytes, the address of the new code section.
    pub fn place(&mut self, encoded: &mut [u8], code: u64) {
        encoded[MAGIC.len() + size_of_val(&VERSION)..][..size_of_val(&code)].copy_from_slice(&code.to_le_bytes());
        self.fragments.iter_mut().flat_map(|fragment| &mut fragment.parts).for_each(|part| part.start += code);
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let rest = bytes.strip_prefix(MAGIC).ok_or_else(|| damaged!("it is no map of moved code"))?;
        let mut fields = Cursor::new(rest, 0)?;
        match fields.u8()? {
            VERSION => {}
            other => return Err(unsupported!("its map of moved code has version {other}, which needs a later padfn")),
        }
        // No address of x86-64 has more bits, so no sum of these numbers overflows.
        const ADDRESS_LIMIT: u64 = 1 << 57;
        let address = |address: u64| {
            (address < ADDRESS_LIMIT).then_some(address).ok_or_else(|| damaged!("an address is out of range"))
        };
        let size = |size: u64| u32::try_from(size).map_err(|_| damaged!("a size is out of range"));
        let (code, mut map, mut end) = (address(fields.uint(8)?)?, Self::default(), 0);
        for _ in 0..fields.uleb()? {
            let start = address(end + address(fields.uleb()?)?)?;
            end = start + u64::from(size(fields.uleb()?)?);
            let mut fragment = MovedFragment { old: start..end, is_superseded: fields.uleb()? != 0, parts: Vec::new() };
            for _ in 0..fields.uleb()? {
                let mut part = Part { start: code + address(fields.uleb()?)?, runs: Vec::new() };
                for _ in 0..fields.uleb()? {
                    let (head, old) = (fields.uleb()?, size(fields.uleb()?)?);
                    let kind = *KINDS
                        .get((head % (1 << KIND_BITS)) as usize)
                        .ok_or_else(|| damaged!("a run is of no known kind"))?;
                    let new_size = size(head >> KIND_BITS)?;
                    let old_size = match kind {
                        RunKind::Copied => new_size,
                        RunKind::Resized => size(fields.uleb()?)?,
                        RunKind::Inserted | RunKind::Appended | RunKind::Glue => 0,
                    };
                    part.runs.push(Run { kind, old, old_size, new_size });
                }
                fragment.parts.push(part);
            }
            map.fragments.push(fragment);
        }
        Ok(map)
    }
}
