//! Sizes the fill and the short jumps of one stretch of code.
//!
//! A round places everything, and widens the jumps that do not reach. No jump ever shrinks, so the rounds end. A chain of
//! jumps that each push the next out of range would take a round for each, though. After a few rounds the rest is
//! therefore settled at once, with every fill taken at its largest.

use padfn_format::place::Side;
use padfn_ir::Constraint;
use padfn_lift::text::Fixup;

use super::map::{ChangeKind, Map, fill_size};

const EXACT_ROUNDS: usize = 8;
/// No short jump starts further than this from a byte that it spans.
const SHORT_REACH: u32 = 128 + 15;

/// Something whose size in the output is not its size in the input, or may not be.
pub(crate) struct Item<'f> {
    pub at: u32,
    pub old: u32,
    pub new: u32,
    pub what: What<'f>,
}

#[derive(Clone, Copy)]
pub(crate) enum What<'f> {
    /// Its end goes to `residue`, modulo `modulus`.
    Fill {
        modulus: u32,
        residue: u32,
        live: bool,
    },
    Constraint(Constraint, ChangeKind),
    Removal,
    Trailer(&'f [u8]),
    Insertion(&'f [u8]),
    Appendix(&'f [u8]),
    Jump(Fixup),
}

impl Item<'_> {
    /// A short jump that may be widened.
    pub fn jump(fixup: Fixup) -> Self {
        Self { at: fixup.at, old: fixup.len.into(), new: fixup.len.into(), what: What::Jump(fixup) }
    }

    pub fn kind(&self) -> ChangeKind {
        match self.what {
            What::Fill { .. } => ChangeKind::Fill,
            What::Insertion(_) => ChangeKind::Insertion,
            What::Appendix(_) => ChangeKind::Appendix,
            What::Constraint(_, kind) => kind,
            What::Trailer(_) => ChangeKind::Trailer,
            What::Jump(_) | What::Removal => ChangeKind::Resize,
        }
    }

    fn short_jump(&self) -> Option<Fixup> {
        match self.what {
            What::Jump(fixup) if self.new == self.old => Some(fixup),
            _ => None,
        }
    }
}

/// Some code, with the size of everything in it settled.
pub(crate) struct Assembly<'f> {
    /// In the order of the code.
    pub items: Vec<Item<'f>>,
    /// The references from one place in the code to another.
    pub fixups: Vec<Fixup>,
    pub map: Map,
}

/// The displacement that a reference needs.
fn displacement(map: &Map, fixup: &Fixup) -> i64 {
    let end = map.instruction_end(fixup.end());
    let shift = match fixup.beyond {
        None => map.shift(fixup.target, Side::Start),
        Some(distance) => map.shift(fixup.target, Side::End) + i64::from(distance),
    };
    fixup.target + shift - i64::from(end.0)
}

fn is_short(displacement: i64) -> bool {
    i8::try_from(displacement).is_ok()
}

impl<'f> Assembly<'f> {
    /// `None` if the code would grow by more than `growth_limit`.
    pub fn solve(mut items: Vec<Item<'f>>, fixups: Vec<Fixup>, growth_limit: i64) -> Option<Self> {
        items.sort_by_key(|item| u64::from(item.at) << 8 | item.kind() as u64);
        let mut assembly = Self { items, fixups, map: Map::default() };
        for round in 1.. {
            assembly.place();
            if assembly.map.growth() > growth_limit {
                return None;
            }
            if !assembly.widen() {
                break;
            }
            if round == EXACT_ROUNDS {
                assembly.widen_for_any_fill();
            }
        }
        Some(assembly)
    }

    pub fn displacement(&self, fixup: &Fixup) -> i64 {
        displacement(&self.map, fixup)
    }

    pub fn branches_widened(&self) -> usize {
        self.items.iter().filter(|item| matches!(item.what, What::Jump(_)) && item.new != item.old).count()
    }

    fn place(&mut self) {
        self.map = Map::default();
        for index in 0..self.items.len() {
            let Some((item, later)) = self.items[index..].split_first_mut() else { break };
            let start = i64::from(item.at) + self.map.growth();
            match item.what {
                What::Fill { modulus, residue, .. } => {
                    item.new = fill_size(item.old, start + i64::from(item.old) - i64::from(residue), modulus)
                }
                What::Constraint(constraint, _) => {
                    item.new = constraint_fill(constraint, item.at, self.map.growth(), later)
                }
                _ => {}
            }
            self.map.push(item.kind(), item.at, item.old, item.new);
        }
    }

    /// True if any jump grew.
    fn widen(&mut self) -> bool {
        let (mut grew, mut disturbs) = (false, self.map.disturbs());
        for item in &mut self.items {
            let jump = item.short_jump().filter(|fixup| fixup.is_disturbed(&mut disturbs));
            if let Some(fixup) = jump.filter(|fixup| !is_short(displacement(&self.map, fixup))) {
                item.new += u32::from(fixup.growth);
                grew = true;
            }
        }
        grew
    }

    /// Widens each jump that might not reach, whatever the fill becomes. A jump that grows disturbs only its neighbours.
    fn widen_for_any_fill(&mut self) {
        let mut worst = Map::default();
        for item in &self.items {
            let new = match item.what {
                What::Fill { modulus, .. } => modulus - 1,
                What::Constraint(Constraint::Align(boundary), _) => boundary - 1,
                // The jump that ends it may grow.
                What::Constraint(Constraint::Avoid { start, end, .. }, _) => end - start + 4,
                _ => item.new,
            };
            worst.push(item.kind(), item.at, item.old, new.max(item.old));
        }
        let items = &mut self.items;
        let mut needs: Vec<i64> =
            items.iter().map(|item| item.short_jump().map_or(0, |fixup| displacement(&worst, &fixup))).collect();
        let mut pending: Vec<usize> = (0..items.len()).filter(|&index| !is_short(needs[index])).collect();
        while let Some(index) = pending.pop() {
            let Some(grown) = items[index].short_jump() else { continue };
            items[index].new += u32::from(grown.growth);
            let first = items.partition_point(|item| item.at < grown.at.saturating_sub(SHORT_REACH));
            for near in (first..items.len()).take_while(|&near| items[near].at <= grown.at + SHORT_REACH) {
                let Some(fixup) = items[near].short_jump() else { continue };
                let (from, at) = (i64::from(fixup.end()), i64::from(grown.at));
                if (from.min(fixup.target)..from.max(fixup.target)).contains(&at) {
                    needs[near] += i64::from(grown.growth) * if fixup.target > from { 1 } else { -1 };
                    pending.extend(Some(near).filter(|_| !is_short(needs[near])));
                }
            }
        }
    }
}

/// The size of a constraint's fill, where `shift` is the growth ahead of it and `later` holds the items behind it.
fn constraint_fill(constraint: Constraint, at: u32, shift: i64, later: &[Item]) -> u32 {
    let (start, end) = match constraint {
        Constraint::Align(_) => return constraint.shortfall((i64::from(at) + shift) as u64, 0),
        Constraint::Avoid { start, end, .. } => (start, end),
    };
    let (mut first, mut last) = (i64::from(start) + shift, i64::from(end) + shift);
    for item in later.iter().take_while(|item| item.at < end) {
        let growth = i64::from(item.new) - i64::from(item.old);
        last += growth;
        first += if (item.at, item.kind()) < (start, ChangeKind::Resize) { growth } else { 0 };
    }
    constraint.shortfall(first as u64, last as u64)
}
