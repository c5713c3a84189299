//! Sizes the fill and the short jumps of one section.
//!
//! A round places everything, and widens the jumps that do not reach. No jump ever shrinks, so the rounds end. A chain of
//! jumps that each push the next out of range would take a round for each, though. After a few rounds the rest is
//! therefore settled at once, with every fill taken at its largest.

use std::ops::Range;

use super::{own_returns, wishes};
use crate::Reason;
use crate::lift::text::{Aligns, Fill, Link, Text};
use crate::lift::{Patch, Program, RigidRanges, Wish};
use crate::map::{ChangeKind, Map, fill_size};
use crate::model::{Place, Rigid, SectionId, Side};

const EXACT_ROUNDS: usize = 8;
/// No short jump starts further than this from a byte that it spans.
const SHORT_REACH: u32 = 128 + 15;

/// Something whose size in the output is not its size in the input, or may not be.
pub(super) struct Item<'f> {
    pub at: u32,
    pub old: u32,
    pub new: u32,
    pub what: What<'f>,
}

#[derive(Clone, Copy)]
pub(super) enum What<'f> {
    /// Its end goes to `residue`, modulo `modulus`.
    Fill {
        modulus: u32,
        residue: u32,
        live: bool,
    },
    Wish(Wish, ChangeKind),
    Removal,
    Trailer(&'f [u8]),
    Insertion(&'f [u8]),
    Appendix(&'f [u8]),
    Jump(Link),
}

impl Item<'_> {
    pub fn kind(&self) -> ChangeKind {
        match self.what {
            What::Fill { .. } => ChangeKind::Fill,
            What::Insertion(_) => ChangeKind::Insertion,
            What::Appendix(_) => ChangeKind::Appendix,
            What::Wish(_, kind) => kind,
            What::Trailer(_) => ChangeKind::Trailer,
            What::Jump(_) | What::Removal => ChangeKind::Resize,
        }
    }

    fn short_jump(&self) -> Option<Link> {
        match self.what {
            What::Jump(link) if self.new == self.old => Some(link),
            _ => None,
        }
    }
}

pub(super) struct Placement<'f> {
    pub items: Vec<Item<'f>>,
    pub links: Vec<Link>,
    pub map: Map,
    /// What the section has to be aligned to.
    pub align: u32,
}

/// The displacement that a reference needs.
pub(super) fn displacement(map: &Map, link: &Link) -> i64 {
    let end = map.instruction_end(link.end());
    let shift = match link.beyond {
        None => map.shift(link.target, Side::Start),
        Some(distance) => map.shift(link.target, Side::End) + i64::from(distance),
    };
    link.target + shift - i64::from(end.0)
}

fn is_short(displacement: i64) -> bool {
    i8::try_from(displacement).is_ok()
}

impl<'f> Placement<'f> {
    pub fn solve(
        program: &Program,
        id: SectionId,
        patches: &[(Place, &'f Patch)],
        rigid: &RigidRanges,
        growth_limit: i64,
    ) -> Result<Self, Vec<Rigid>> {
        let (object, text) = (program.object, program.analysis().text(id));
        let is_edited = |range: &Range<u32>| {
            let first = patches.partition_point(|(place, _)| place.offset < range.start);
            patches.get(first).is_some_and(|(place, _)| place.offset < range.end)
        };
        let mut items =
            elastic_fills(text, |fill| rigid.overlapping(id, &fill.range).is_some() || is_edited(&fill.range));
        let (section, mut links, fills) = (object.section(id), text.links.clone(), items.len());
        let mut align = section.align;
        for &(place, patch) in patches {
            for &wish in patch.wishes.iter().filter(|&&wish| wishes::obstacle(program, rigid, place, wish).is_none()) {
                wishes::add(program, place, wish, &mut items, fills);
                align = align.max(wish.boundary());
            }
            let at = place.offset;
            let added = |at, bytes: &[u8], what| {
                (!bytes.is_empty()).then_some(Item { at, old: 0, new: bytes.len() as u32, what })
            };
            items.extend(added(at, &patch.before, What::Insertion(&patch.before)));
            items.extend((patch.removed > 0).then_some(Item {
                at,
                old: patch.removed.into(),
                new: 0,
                what: What::Removal,
            }));
            items.extend(added(text.end_of(at), &patch.after, What::Trailer(&patch.after)));
        }
        let wanted = patches.iter().map(|&(place, patch)| (place.offset, patch.own_return.as_slice()));
        let wanted = wanted.filter(|(_, code)| !code.is_empty());
        own_returns::add((&section.data, section.align), text, wanted, &mut items, &mut links);
        let may_widen = |link: &&Link| link.growth > 0 && rigid.holding(id.at(link.at)).is_none();
        items.extend(links.iter().filter(may_widen).map(|&link| Item {
            at: link.at,
            old: link.len.into(),
            new: link.len.into(),
            what: What::Jump(link),
        }));
        items.sort_by_key(|item| u64::from(item.at) << 8 | item.kind() as u64);

        let mut placement = Self { items, links, align, map: Map::default() };
        for round in 1.. {
            placement.place();
            if placement.map.growth() > growth_limit {
                return Err(vec![Rigid::whole(id, Reason::FieldOverflow)]);
            }
            if !placement.widen() {
                break;
            }
            if round == EXACT_ROUNDS {
                placement.widen_for_any_fill();
            }
        }
        let stuck = placement.links.iter().filter(|link| link.size == 1 && !may_widen(link));
        let broken = stuck.filter(|link| !is_short(displacement(&placement.map, link)));
        let conflicts: Vec<_> =
            broken.map(|link| Rigid::between(id, link.at.into(), link.target, Reason::BranchRange)).collect();
        if conflicts.is_empty() { Ok(placement) } else { Err(conflicts) }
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
                What::Wish(wish, _) => item.new = wishes::size(wish, item.at, self.map.growth(), later),
                _ => {}
            }
            self.map.push(item.kind(), item.at, item.old, item.new);
        }
    }

    /// True if any jump grew.
    fn widen(&mut self) -> bool {
        let (mut grew, mut disturbs) = (false, self.map.disturbs());
        for item in &mut self.items {
            let jump = item.short_jump().filter(|link| link.is_disturbed(&mut disturbs));
            if let Some(link) = jump.filter(|link| !is_short(displacement(&self.map, link))) {
                item.new += u32::from(link.growth);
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
                What::Wish(Wish::Align(boundary), _) => boundary - 1,
                // The jump that ends it may grow.
                What::Wish(Wish::Avoid { start, end, .. }, _) => end - start + 4,
                _ => item.new,
            };
            worst.push(item.kind(), item.at, item.old, new.max(item.old));
        }
        let items = &mut self.items;
        let mut needs: Vec<i64> =
            items.iter().map(|item| item.short_jump().map_or(0, |link| displacement(&worst, &link))).collect();
        let mut pending: Vec<usize> = (0..items.len()).filter(|&index| !is_short(needs[index])).collect();
        while let Some(index) = pending.pop() {
            let Some(grown) = items[index].short_jump() else { continue };
            items[index].new += u32::from(grown.growth);
            let first = items.partition_point(|item| item.at < grown.at.saturating_sub(SHORT_REACH));
            for near in (first..items.len()).take_while(|&near| items[near].at <= grown.at + SHORT_REACH) {
                let Some(link) = items[near].short_jump() else { continue };
                let (from, at) = (i64::from(link.end()), i64::from(grown.at));
                if (from.min(link.target)..from.max(link.target)).contains(&at) {
                    needs[near] += i64::from(grown.growth) * if link.target > from { 1 } else { -1 };
                    pending.extend(Some(near).filter(|_| !is_short(needs[near])));
                }
            }
        }
    }
}

/// The fill that may change size.
///
/// A function's own fill takes on the alignments within the function, so that one that is not edited moves whole.
fn elastic_fills<'f>(text: &Text, is_frozen: impl Fn(&Fill) -> bool) -> Vec<Item<'f>> {
    let mut items = Vec::new();
    let mut carried = 1;
    for fill in text.fills.iter().rev() {
        let modulus = if fill.aligns == Aligns::Block { fill.modulus } else { fill.modulus.max(carried) };
        let is_inside = text.regions.holding(fill.range.end).is_some_and(|region| region.start < fill.range.end);
        let is_frozen = is_frozen(fill);
        carried = if fill.aligns == Aligns::Unit && !is_inside && !is_frozen { 1 } else { carried.max(modulus) };
        if !is_frozen {
            let old = fill.range.len() as u32;
            items.push(Item {
                at: fill.range.start,
                old,
                new: old,
                what: What::Fill { modulus, residue: fill.range.end % modulus, live: fill.live },
            });
        }
    }
    items.reverse();
    items
}
