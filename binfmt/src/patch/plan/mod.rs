//! Finds a way to make each edit of a linked file, trying first those that disturb the least.

mod debug;

use foldhash::HashSet;
use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind};

use super::room::{Need, Room};
use super::stub::{Code, NEAR_JUMP, Original, SHORT_JUMP};
use crate::Reason;
use crate::lift::decode::{INT3, is_direct_branch, is_landing_mark, is_nop};
use crate::lift::mark;
use crate::lift::text::Text;
use crate::lift::{Patch, Program, RigidRanges};
use crate::loaded::Loaded;
use crate::metadata::state::State;
use crate::model::{Place, SectionId};

/// The most instructions from an edit to its return, and the most that a detour takes from ahead of an edit.
const TAIL_LIMIT: usize = 80;
const LEAD_LIMIT: usize = 4;

pub(super) struct Planner<'p> {
    program: &'p Program<'p>,
    loaded: &'p Loaded<'p>,
    rigid: RigidRanges,
    /// Where a debugger plants breakpoints. Sorted.
    rows: Vec<Place>,
    placed: HashSet<Place>,
    pub room: Room<'p>,
}

/// An edit, with the instructions from it to its return.
struct Site<'s> {
    id: SectionId,
    /// It may end in a trap behind the return.
    tail: Vec<Original<'s>>,
    /// The first edit, and all those of the tail.
    patch: &'s Patch,
    patches: &'s [(Place, &'s Patch)],
}

impl Site<'_> {
    fn end(&self) -> u32 {
        self.tail[self.tail.len() - 1].end()
    }

    fn return_index(&self) -> usize {
        self.tail.iter().position(|original| original.instruction.flow_control() == FlowControl::Return).unwrap_or(0)
    }

    /// The tail from some instruction on, with its edits, less any delay at its start if `is_delayed`.
    fn code(&self, from: usize, is_delayed: bool) -> Code {
        self.tail[from..].iter().fold(Code::default(), |code, original| {
            let Some((_, patch)) = self.patches.iter().find(|(place, _)| place.offset == original.at) else {
                return code.moved(&[*original]);
            };
            let code = if is_delayed && original.at == self.tail[0].at { code } else { code.bytes(&patch.before) };
            if patch.removed > 0 { code } else { code.moved(&[*original]) }.bytes(&patch.after)
        })
    }

    /// The NOPs that are still needed behind so many added jumps.
    fn nops(&self, jumps: u32) -> u32 {
        let per_jump = self.patch.delay.as_ref().map_or(0, |delay| delay.nops_per_jump);
        (self.patch.before.len() as u32).saturating_sub(jumps * per_jump)
    }
}

/// The two ends of a detour's stub, between which the NOPs go.
struct Stub<'s> {
    /// An instruction each.
    lead: Vec<Code>,
    tail: &'s [Original<'s>],
    /// The tail, with its edits.
    ending: Code,
    states: [State; 2],
}

impl<'p> Planner<'p> {
    pub fn new(program: &'p Program, loaded: &'p Loaded, rigid: RigidRanges) -> Self {
        Self { room: Room::new(program, &rigid), program, loaded, rigid, rows: Vec::new(), placed: HashSet::default() }
    }

    pub fn has_placed(&self, place: Place) -> bool {
        self.placed.contains(&place)
    }

    /// Makes all the edits or none.
    pub fn place<'s>(
        &mut self,
        edits: impl Iterator<Item = (Place, &'s Patch)>,
        may_detour: bool,
    ) -> Result<(), Reason> {
        let edits: Vec<_> = edits.filter(|(place, _)| !self.has_placed(*place)).collect();
        let mut reason = Reason::NoRoom;
        let outcome = self.attempt(|planner| {
            let (mut sites, mut rest) = (Vec::new(), edits.as_slice());
            while let Some(&(place, patch)) = rest.first() {
                // The edits up to the end of the block are made in one go.
                let mut site = planner.site(place, patch)?;
                let (within, later) = rest.split_at(rest.partition_point(|&(other, _)| other < site.id.at(site.end())));
                (site.patches, rest) = (within, later);
                sites.push(site);
            }
            sites.retain(|site| planner.grow(site).is_none());
            if sites.iter().any(|site| planner.may_be_copied(site)) {
                reason = Reason::ReadAsData;
                return None;
            }
            sites.iter().try_for_each(|site| may_detour.then(|| planner.detour(site))?)
        });
        self.placed.extend(edits.iter().map(|&(place, _)| place).filter(|_| outcome.is_some()));
        outcome.ok_or(reason)
    }

    fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let checkpoint = self.room.checkpoint();
        let outcome = work(self);
        if outcome.is_none() {
            self.room.roll_back(checkpoint);
        }
        outcome
    }

    fn text(&self, id: SectionId) -> &'p Text {
        self.program.analysis().text(id)
    }

    fn decode(&self, place: Place) -> Option<Original<'p>> {
        let object = self.program.object;
        let bytes = &object.section(place.section).data[place.offset as usize..];
        let mut decoder = Decoder::with_ip(object.bitness, bytes, object.address(place), DecoderOptions::NONE);
        let instruction = self.text(place.section).has(place.offset, mark::START).then(|| decoder.decode())?;
        let fields = decoder.get_constant_offsets(&instruction);
        let field = if is_direct_branch(&instruction) {
            Some(fields.immediate_offset())
        } else {
            instruction.is_ip_rel_memory_operand().then(|| fields.displacement_offset())
        };
        Some(Original { at: place.offset, bytes: &bytes[..instruction.len()], instruction, field })
    }

    fn site<'s>(&self, place: Place, patch: &'s Patch) -> Option<Site<'s>>
    where
        'p: 's,
    {
        let mut tail = vec![self.decode(place)?];
        while let last = tail[tail.len() - 1]
            && !matches!(last.instruction.flow_control(), FlowControl::Return | FlowControl::IndirectBranch)
        {
            let goes_on = last.instruction.flow_control() == FlowControl::Next && tail.len() < TAIL_LIMIT;
            tail.push(self.decode(place.section.at(last.end())).filter(|_| goes_on)?);
        }
        let end = tail[tail.len() - 1].end();
        let is_trap = |trap: &Original| {
            trap.bytes == [INT3] && !self.text(place.section).has(end, mark::AFTER_STOP | mark::TARGET)
        };
        tail.extend(self.decode(place.section.at(end)).filter(is_trap));
        Some(Site { id: place.section, tail, patch, patches: &[] })
    }

    /// Code that takes the address of a function's end may copy the function, and a jump out of it would then go astray.
    fn may_be_copied(&self, site: &Site) -> bool {
        let text = self.text(site.id);
        let end = text.region_around(site.tail[0].at).end;
        [site.end(), end].into_iter().any(|end| {
            text.has(end, mark::NAMED) && !text.has(end, mark::START | mark::TENTATIVE) && text.opaque_at(end).is_none()
        })
    }

    /// Whether some instructions may be overwritten. Control must have no way to any but the first.
    fn may_overwrite(&self, id: SectionId, run: &[Original]) -> bool {
        let (object, text) = (self.program.object, self.text(id));
        let (start, end) = (id.at(run[0].at), run[run.len() - 1].end());
        let later = || run[1..].iter().filter(|original| original.bytes != [INT3]);
        let is_entered = |original: &Original| {
            text.has(original.at, mark::TARGET | mark::NAMED | mark::ENTRY)
                || self.rows.binary_search(&id.at(original.at)).is_ok()
        };
        let is_fixed_up = self.loaded.has_fixup_in(object.address(start)..object.address(id.at(end)));
        !(is_fixed_up || later().any(is_entered) || later().next().is_some() && self.program.is_exposed(start))
            && self.rigid.overlapping(id, &(start.offset..end)).is_none()
            && self.room.is_untouched(start, end)
    }

    /// Writes the edited tail in its old place, and on into the fill.
    fn grow(&mut self, site: &Site) -> Option<()> {
        let (start, code) = (site.id.at(site.tail[0].at), site.code(0, false));
        let end = site.end().max(start.offset + code.len());
        let is_free = site.patch.before.is_empty() || !self.program.is_within_epilog(start);
        let is_in_place = site.patch.before.is_empty() && site.patch.removed == 0 && site.tail.len() == 1;
        (self.room.free_at(site.id.at(site.end())) >= end - site.end()
            && is_free
            && (is_in_place || site.tail.iter().all(|original| self.may_move(original)))
            && self.may_overwrite(site.id, &site.tail))
        .then_some(())?;
        self.room.state(start, start.offset..end)?;
        self.room.overwrite(start, site.end(), code.at(self.program.object.address(start))?);
        Some(())
    }

    fn detour(&mut self, site: &Site) -> Option<()> {
        let returns = site.tail.iter().any(|original| original.instruction.flow_control() == FlowControl::Return);
        let is_only_delayed = site.patches[1..].iter().all(|(_, patch)| patch.before.is_empty() && patch.removed == 0);
        let ways = &site.patch.delay.as_ref().filter(|_| returns && is_only_delayed && site.patch.removed == 0)?.from;
        // A way round would leave the old tail without its other edits.
        let ways = if site.patches.iter().all(|(_, patch)| patch.after.is_empty()) { &ways[..] } else { &[] };
        let each_way = |planner: &mut Self, lead: fn(&mut Self, &Site, Place) -> Option<()>| {
            planner.attempt(|planner| {
                ways.iter().try_for_each(|&way| lead(planner, site, way)).filter(|()| !ways.is_empty())
            })
        };
        each_way(self, Self::retarget).or_else(|| self.attempt(|planner| planner.leave_at_site(site))).or_else(|| {
            each_way(self, |planner, site, way| {
                planner.attempt(|planner| planner.retarget(site, way)).or_else(|| planner.leave_earlier(site, way))
            })
        })
    }

    /// The stub for a tail, if unwinding can be right in one. In a Win64 epilog the NOPs go ahead of the return alone.
    fn stub<'s>(&self, site: &'s Site, from: usize) -> Option<Stub<'s>> {
        let (tail, is_bare) = (&site.tail[from..], from == site.return_index());
        let start = site.id.at(tail[0].at);
        let states = match self.room.state(start, start.offset..site.tail[site.return_index()].end()) {
            _ if is_bare && self.program.object.is_win64() => [State::Entry; 2],
            Some(State::Unknown) if tail[..tail.len() - 1].iter().any(Original::moves_stack) => [State::Unknown; 2],
            Some(State::Unknown) => [State::Unknown, State::Entry],
            Some(own) if is_bare => [own, State::Entry],
            Some(State::Entry) => [State::Entry; 2],
            _ => return None,
        };
        tail.iter()
            .all(|original| {
                self.may_move(original) && (original.bytes == [INT3] || !self.may_be_caught(site.id, original))
            })
            .then(|| Stub { lead: Vec::new(), ending: site.code(from, true), tail, states })
    }

    /// `endbr` marks its own address as a target.
    fn may_move(&self, original: &Original) -> bool {
        let instruction = &original.instruction;
        let is_patch_space = |place| self.program.is_patch_space(place);
        !is_landing_mark(instruction)
            && self.loaded.anchored.binary_search(&instruction.ip()).is_err()
            && !self.program.object.locate_code(instruction.ip()).is_some_and(is_patch_space)
    }

    /// Whether an instruction might raise an exception that its function would catch.
    fn may_be_caught(&self, id: SectionId, original: &Original) -> bool {
        let instruction = &original.instruction;
        let is_harmless = matches!(
            instruction.mnemonic(),
            Mnemonic::Test | Mnemonic::Cmp | Mnemonic::Mov | Mnemonic::Xor | Mnemonic::Or | Mnemonic::Ret
        ) && !instruction.op_kinds().any(|kind| kind == OpKind::Memory);
        !(is_harmless || is_direct_branch(instruction)) && self.room.has_handler(id.at(original.at))
    }

    /// Places a stub that a jump which ends at `from` can reach, and tells where the jump has to go. `jumps` counts that
    /// one if it is new.
    fn reach(&mut self, site: &Site, stub: &Stub, from: Place, is_short: bool, jumps: u32) -> Option<u64> {
        let address = self.program.object.address(from);
        let need = Need {
            reach: is_short.then(|| address.saturating_sub(128)..address + 128),
            states: stub.states,
            near: from,
            may_annex: false,
        };
        self.room.count_detour();
        [false, true].into_iter().find_map(|may_annex| {
            let need = Need { may_annex, ..need.clone() };
            self.attempt(|planner| planner.lay(site, stub, &stub.lead, &need, jumps)).or_else(|| {
                self.attempt(|planner| {
                    let far = is_short.then(|| planner.lay(site, stub, &stub.lead, &need.anywhere(), jumps + 1))??;
                    planner.room.add(&Code::default().jump(far), &need).map(|(hop, _)| hop)
                })
            })
        })
    }

    /// Places a stub from `lead` on. If no hole takes it whole, its first instruction goes by itself and jumps to the rest.
    fn lay(&mut self, site: &Site, stub: &Stub, lead: &[Code], need: &Need, jumps: u32) -> Option<u64> {
        if lead.is_empty() && stub.tail[0].instruction.flow_control() == FlowControl::Return {
            return self.room.sled(site.nops(jumps), &stub.ending.at(0)?, need);
        }
        let whole = lead.iter().fold(Code::default(), Code::then).nops(site.nops(jumps)).then(&stub.ending);
        self.room.add(&whole, need).map(|(address, _)| address).or_else(|| {
            let (first, rest) = lead.split_first().filter(|_| !need.may_annex)?;
            let rest = self.lay(site, stub, rest, &need.anywhere(), jumps + 1)?;
            self.room.add(&first.clone().jump(rest), need).map(|(address, _)| address)
        })
    }

    /// Points a jump that leads to the site at a stub instead.
    fn retarget(&mut self, site: &Site, way: Place) -> Option<()> {
        let object = self.program.object;
        let jump = self
            .decode(way)
            .filter(|jump| jump.instruction.is_jcc_short_or_near() || jump.instruction.is_jmp_short_or_near())?;
        let target = object.address(site.id.at(site.tail[0].at));
        let is_only_way = jump.jumps_to(target) && !jump.falls_into(target);
        (is_only_way && self.may_overwrite(way.section, &[jump])).then_some(())?;
        let (field, end) = (jump.field?, way.section.at(jump.end()));
        let stub = self.stub(site, 0)?;
        let address = self.reach(site, &stub, end, jump.bytes.len() - field == 1, 0)?;
        let displacement = i32::try_from(address.wrapping_sub(object.address(end)) as i64).ok()?.to_le_bytes();
        self.room.overwrite(
            way,
            end.offset,
            [&jump.bytes[..field], &displacement[..jump.bytes.len() - field]].concat(),
        );
        Some(())
    }

    /// Overwrites `run` with a jump to a stub. The jump may take fill behind the run.
    fn leave(&mut self, site: &Site, id: SectionId, run: &[Original], stub: &Stub) -> Option<()> {
        let (start, end) = (id.at(run[0].at), run[run.len() - 1].end());
        let space = end - start.offset + self.room.free_at(id.at(end));
        self.may_overwrite(id, run).then_some(())?;
        [NEAR_JUMP, SHORT_JUMP].into_iter().filter(|&size| size <= space).find_map(|size| {
            self.attempt(|planner| {
                planner.room.state(start, start.offset..end.max(start.offset + size))?;
                // The jump takes its fill first, so that the stub does not.
                planner.room.reserve(start, end, size);
                let from = start.plus(size.into());
                let target = planner.reach(site, stub, from, size == SHORT_JUMP, 1)?;
                let displacement =
                    i32::try_from(target.wrapping_sub(planner.program.object.address(from)) as i64).ok()?;
                let opcode = if size == SHORT_JUMP { 0xeb } else { 0xe9 };
                planner.room.complete(start, &[&[opcode], &displacement.to_le_bytes()[..size as usize - 1]].concat());
                Some(())
            })
        })
    }

    fn leave_at_site(&mut self, site: &Site) -> Option<()> {
        let is_epilog = site.tail[1..=site.return_index()]
            .iter()
            .all(|original| self.program.is_within_epilog(site.id.at(original.at)));
        let stub = self.stub(site, if is_epilog { site.return_index() } else { 0 })?;
        self.leave(site, site.id, stub.tail, &stub)
    }

    /// Moves the instructions that lead to the site on one way into a stub, until they leave room for a jump.
    fn leave_earlier(&mut self, site: &Site, way: Place) -> Option<()> {
        let (object, id) = (self.program.object, way.section);
        let last = self.decode(way)?;
        let target = object.address(site.id.at(site.tail[0].at));
        let (falls_in, jumps_there) = (last.falls_into(target), last.jumps_to(target));
        (falls_in || jumps_there).then_some(())?;
        let mut stub = self.stub(site, 0)?;
        let mut lead = vec![last];
        while lead.len() <= LEAD_LIMIT {
            let (first, start) = (lead[0], id.at(lead[0].at));
            let is_plain =
                first.instruction.flow_control() == FlowControl::Next || first.instruction.is_jcc_short_or_near();
            let is_jump = lead.len() == 1 && first.instruction.is_jmp_short_or_near();
            let state = self.room.state(start, start.offset..last.end()).filter(|state| stub.states.contains(state))?;
            let is_free = self.may_move(&first) && !self.program.is_bound(start);
            ((is_plain || is_jump) && is_free && !self.may_be_caught(id, &first)).then_some(())?;
            if state != State::Unknown || first.moves_stack() {
                stub.states = [state; 2];
            }
            let kept = lead[..lead.len() - usize::from(jumps_there)].iter();
            stub.lead = kept.map(|&original| Code::default().moved(&[original])).collect();
            if jumps_there && falls_in {
                stub.lead.push(Code::default().jump_to_next_if(last.instruction.condition_code()));
            } else if jumps_there && last.instruction.is_jcc_short_or_near() {
                let mut opposite = last.instruction;
                opposite.negate_condition_code();
                stub.lead.push(Code::default().jump_if(opposite.condition_code(), last.instruction.next_ip()));
            }
            let whole = [&lead[..], &site.tail].concat();
            let mut leave = |run: &[Original]| self.leave(site, id, run, &stub).is_some();
            // NOPs that start a block may be there to be patched.
            if !is_nop(&first.instruction) && (falls_in && leave(&whole) || leave(&lead)) {
                return Some(());
            }
            let previous =
                self.text(id).previous(first.at).filter(|_| !self.text(id).has(first.at, mark::AFTER_STOP))?;
            lead.insert(0, self.decode(id.at(previous))?);
        }
        None
    }
}
