//! Where the map claims that each instruction has gone, and so which new addresses lead to it.
//!
//! The answers are true once every run has been checked against its bytes.

use std::ops::Range;
use std::sync::OnceLock;

use foldhash::HashMap;
use padfn_format::model::Section;
use padfn_format::move_map::{MoveMap, MovedFragment, Part, RunKind};
use padfn_lift::decode::INT3;
use padfn_lift::{Lifted, mark};

use super::{Mismatch, Moved, addresses, superseded};

pub(super) struct Copies<'c> {
    pub map: MoveMap,
    /// The section that holds them.
    pub code: &'c Section<'c>,
    /// Where the first instruction of each fragment has gone, by its old address. Most edges between fragments end there.
    entries: HashMap<u64, u64>,
    /// By fragment, for those that are entered elsewhere too.
    forward: Vec<OnceLock<Forward>>,
}

impl<'c> Copies<'c> {
    /// Checks that the parts lie apart in the section, with only traps between them.
    pub fn new(map: MoveMap, code: &'c Section) -> Result<Self, Mismatch> {
        let (mut parts, mut entries) = (Vec::new(), HashMap::default());
        entries.reserve(map.fragments.len());
        for fragment in &map.fragments {
            parts.extend(fragment.parts.iter().map(|part| (part.range(), fragment.old.start)));
            let first =
                fragment.parts.iter().take(1).flat_map(Part::placed_runs).find(|(_, run)| run.kind != RunKind::Glue);
            let first = first.filter(|(_, run)| run.old == 0 && run.kind != RunKind::Appended);
            entries.insert(fragment.old.start, first.ok_or(Mismatch::Order(fragment.old.start))?.0);
        }
        parts.sort_unstable_by_key(|(range, _)| (range.start, range.end));
        let section = addresses(code);
        let only_traps = |gap: Range<u64>| {
            let bytes = &code.data[(gap.start - code.address) as usize..(gap.end - code.address) as usize];
            let other = bytes.iter().position(|&byte| byte != INT3);
            other.map_or(Ok(()), |offset| Err(Mismatch::Unmapped { in_output: gap.start + offset as u64 }))
        };
        let mut end = section.start;
        for (range, old) in parts {
            Mismatch::MisplacedPart(old).unless(end <= range.start && range.end <= section.end)?;
            only_traps(end..range.start)?;
            end = range.end;
        }
        only_traps(end..section.end)?;
        let forward = std::iter::repeat_with(OnceLock::new).take(map.fragments.len()).collect();
        Ok(Self { map, code, entries, forward })
    }

    pub fn holds(&self, new: u64) -> bool {
        addresses(self.code).contains(&new)
    }

    /// The bytes from an address in a part to the end of the section.
    pub fn bytes_at(&self, new: u64) -> &'c [u8] {
        &self.code.data[(new - self.code.address) as usize..]
    }

    /// The copy of the instruction at `old`, if it has one.
    pub fn copy_of(&self, lifted: &Lifted, old: u64) -> Option<Copy> {
        let position = self.map.fragment_at(old)?;
        let forward = self.forward[position].get_or_init(|| {
            let mut forward = Forward::default();
            // A fault is reported when the fragment has its turn.
            _ = forward.fill(lifted, &self.map.fragments[position]);
            forward
        });
        forward.copy_of(lifted, old)
    }

    /// Whether `new` is where control has to go in order to run the copy of the instruction at `old`.
    pub fn is_start_of_copy(&self, lifted: &Lifted, new: u64, old: u64) -> bool {
        self.entries.get(&old).copied().or_else(|| Some(self.copy_of(lifted, old)?.start)) == Some(new)
    }
}

/// The addresses of one instruction's copy.
#[derive(Clone, Copy)]
pub(super) struct Copy {
    /// That of the code which is inserted ahead of it, or else its own.
    pub start: u64,
    pub own: u64,
}

/// The runs of one fragment that stand for old instructions.
#[derive(Default)]
pub(super) struct Forward {
    /// Sorted by old address, and none overlaps another.
    runs: Vec<OwnRun>,
    /// The instructions that start within others, as where a jump skips a `lock` prefix. Sorted.
    inner: Vec<OwnRun>,
}

struct OwnRun {
    old: u64,
    old_size: u32,
    /// It is `Copied`, and may hold more instructions than one.
    is_linear: bool,
    first: Copy,
}

impl OwnRun {
    /// What follows its first bytes.
    fn skip(&self, count: u32) -> Option<Self> {
        let (old, own) = (self.old + u64::from(count), self.first.own + u64::from(count));
        (self.is_linear && count < self.old_size).then(|| Self {
            old,
            old_size: self.old_size - count,
            is_linear: true,
            first: Copy { start: own, own },
        })
    }
}

impl Forward {
    /// Describes another fragment, and checks that no instruction of it has two copies.
    pub fn fill(&mut self, lifted: &Lifted, fragment: &MovedFragment) -> Result<(), Mismatch> {
        self.runs.clear();
        self.inner.clear();
        let start = lifted.object.locate_code(fragment.old.start).ok_or(Mismatch::NotCode(fragment.old.start))?;
        let (text, mut inserted) = (lifted.analysis().text(start.section), None);
        for (new, run) in fragment.parts.iter().flat_map(Part::placed_runs) {
            match run.kind {
                RunKind::Inserted => inserted = inserted.or(Some(new)),
                RunKind::Copied | RunKind::Resized => {
                    let own = OwnRun {
                        old: fragment.old.start + u64::from(run.old),
                        old_size: run.old_size,
                        is_linear: run.kind == RunKind::Copied,
                        first: Copy { start: inserted.take().unwrap_or(new), own: new },
                    };
                    let at = start.plus(run.old.into()).offset;
                    if text.has(at, mark::BODY) {
                        self.runs.extend(own.skip(text.end_of(at) - at));
                        self.inner.push(OwnRun { old_size: 1, ..own });
                    } else {
                        self.runs.push(own);
                    }
                }
                RunKind::Appended | RunKind::Glue => {}
            }
        }
        [&mut self.runs, &mut self.inner].into_iter().try_for_each(|runs| {
            runs.sort_unstable_by_key(|run| run.old);
            let overlap = runs.windows(2).find(|pair| pair[0].old + u64::from(pair[0].old_size) > pair[1].old);
            overlap.map_or(Ok(()), |pair| Err(Mismatch::CopiedTwice(pair[1].old)))
        })
    }

    fn copy_of(&self, lifted: &Lifted, old: u64) -> Option<Copy> {
        let place = lifted.object.locate_code(old)?;
        let has = |marks| lifted.analysis().text(place.section).has(place.offset, marks);
        let runs = if has(mark::BODY) { &self.inner } else { &self.runs };
        let run = runs[..runs.partition_point(|run| run.old <= old)].last().filter(|_| has(mark::START))?;
        if run.old == old { Some(run.first) } else { Some(run.skip((old - run.old).try_into().ok()?)?.first) }
    }
}

/// Judges the edges that leave the copy of one fragment: its branches, the entries of its tables, and its landing pads.
#[derive(Clone, Copy)]
pub(super) struct Edges<'e> {
    pub moved: &'e Moved<'e>,
    /// The fragment's position in the map.
    pub position: usize,
    pub own: &'e Forward,
}

impl Edges<'_> {
    /// Checks that `new` leads to the instruction at `old`. `astray` is the fault if it leads elsewhere.
    pub fn check(self, new: u64, old: u64, astray: Mismatch) -> Result<(), Mismatch> {
        let Moved { lifted, copies, redirects, .. } = self.moved;
        if new == old {
            superseded::check_way_in(self.moved, old)?;
            return Mismatch::Covered(old).unless(!redirects.covers(old));
        }
        astray.unless(if copies.map.fragments[self.position].old.contains(&old) {
            self.own.copy_of(lifted, old).is_some_and(|copy| copy.start == new)
        } else {
            copies.is_start_of_copy(lifted, new, old)
        })
    }
}
