//! Makes a delay whose NOPs do not fit in place, by sending control through a stub that holds them.
//!
//! A stub has three parts: the instructions that the jump to it displaced, the NOPs, and an ending. The ending is a copy of
//! the tail, or a jump back to the original where a breakpoint may wait there. Each added jump takes time itself, and so
//! stands for some of the NOPs.

use iced_x86::FlowControl;
use itertools::Itertools;
use padfn_format::place::{Place, SectionId};
use padfn_ir::Patch;
use padfn_lift::decode::is_nop;
use padfn_lift::mark;
use padfn_metadata::cfi_row::CfiRow;

use super::Planner;
use super::site::Site;
use crate::assembler::{Code, Jump};
use crate::in_place::caves::Request;
use crate::in_place::original::Original;
use crate::in_place::refusal::{Attempt, OrTry, Refusal};

/// The most instructions that a detour displaces from ahead of an edit.
const LEAD_LIMIT: usize = 4;
/// The most instructions at a function's entry that are tried as the place of a jump.
const ENTRY_LIMIT: usize = 16;
/// A path that has this many added jumps takes no further short hop.
const SHORT_HOP_LIMIT: u32 = 3;

struct Stub {
    /// The displaced instructions, one each.
    lead: Vec<Code>,
    ending: Ending,
    /// The CFI rows, either of which is true of the whole stub.
    states: [CfiRow; 2],
    /// How many jumps of the input the stub leaves out, as it goes on at their target anyway.
    dropped_jumps: u32,
}

enum Ending {
    /// A copy of a lone return. Stubs with no lead share one run of NOPs ahead of it.
    Return(Code),
    /// A copy of a longer tail.
    Tail(Code),
    /// A copy of the first instructions of the tail, or of none, and a jump back to the next one.
    Resume { copied: Code, address: u64 },
}

impl Planner<'_> {
    /// Tries the detours in the order of how little they cost the paths that need no delay.
    pub(super) fn detour(&mut self, site: &Site) -> Attempt {
        let is_only_delayed = site.patch.removed == 0
            && site.patches[1..].iter().all(|(_, patch)| patch.before.is_empty() && patch.removed == 0);
        let delay = site.patch.needed_on.as_ref().filter(|_| is_only_delayed).ok_or(Refusal::Inapplicable)?;
        // The other predecessors would reach the old tail, which lacks what is to be appended.
        let has_appended = site.patches.iter().any(|(_, patch)| !patch.after.is_empty());
        let predecessors = if has_appended { &[] } else { &delay.from[..] };
        let redirect_each = |planner: &mut Self, redirect: fn(&mut Self, &Site, Place) -> Attempt| {
            Refusal::Inapplicable.unless(!predecessors.is_empty())?;
            planner.attempt(|planner| predecessors.iter().try_for_each(|&from| redirect(planner, site, from)))
        };
        redirect_each(self, Self::retarget).or_try(|| self.attempt(|planner| planner.leave_at_site(site))).or_try(
            || {
                redirect_each(self, |planner, site, from| {
                    planner.attempt(|planner| planner.retarget(site, from)).or_try(|| planner.leave_earlier(site, from))
                })
            },
        )
    }

    /// Points a jump that leads to the site at a stub instead.
    fn retarget(&mut self, site: &Site, predecessor: Place) -> Attempt {
        let jump = self.decode(predecessor).ok_or(Refusal::Inapplicable)?;
        let is_jump = jump.instruction.is_jcc_short_or_near() || jump.instruction.is_jmp_short_or_near();
        Refusal::Inapplicable.unless(is_jump && jump.jumps_to(site.address()) && !jump.falls_into(site.address()))?;
        let field = jump.field.ok_or(Refusal::Inapplicable)?;
        let size = Jump::with_displacement(jump.bytes.len() - field).ok_or(Refusal::Inapplicable)?;
        self.may_overwrite(site, predecessor.section, &[jump])?;
        let (stub, end) = (self.stub_for_predecessor(site)?, predecessor.section.at(jump.end()));
        let target = self.place_stub(site, &stub, end, size, 0)?;
        let bytes = Code::default().branch(&jump.bytes[..field], size, target).at(jump.instruction.ip())?;
        self.caves.overwrite(predecessor, end.offset, bytes);
        Ok(())
    }

    /// Puts a jump to a stub in place of the tail, or of as much of it as may be overwritten.
    fn leave_at_site(&mut self, site: &Site) -> Attempt {
        let last = site.return_index().ok_or(Refusal::Inapplicable)?;
        // Nothing may come between the instructions of a Win64 epilog, but a jump out of the function may end one.
        let is_epilog =
            site.tail[1..=last].iter().all(|original| self.lifted.is_within_epilog(site.section.at(original.at)));
        let first = if is_epilog { last } else { 0 };
        let must_stay =
            |&index: &usize| self.may_swallow(site, site.section, &site.tail[index - 1], &site.tail[index]).is_err();
        let end = (first + 1..site.tail.len()).find(must_stay).unwrap_or(site.tail.len());
        let is_edited = |original: &Original| site.patch_of(original).is_some_and(|patch| !patch.after.is_empty());
        Refusal::Entered.unless(!site.tail[..first].iter().chain(&site.tail[end..]).any(is_edited))?;
        let stub = self.stub(site, first, end)?;
        self.leave(site, site.section, &site.tail[first..end], &stub)
    }

    /// Moves a predecessor into a stub, and with it as many instructions from ahead of it as a jump needs.
    fn leave_earlier(&mut self, site: &Site, predecessor: Place) -> Attempt {
        let (section, last) = (predecessor.section, self.decode(predecessor).ok_or(Refusal::Inapplicable)?);
        let (falls_in, jumps_there) = (last.falls_into(site.address()), last.jumps_to(site.address()));
        Refusal::Inapplicable.unless(falls_in || jumps_there)?;
        let mut stub = self.stub_for_predecessor(site)?;
        let may_take_tail = falls_in && !matches!(stub.ending, Ending::Resume { .. });
        if !jumps_there {
            stub.lead.push(last.moved());
        } else if falls_in {
            stub.lead.push(Code::default().jump_to_next_if(last.instruction.condition_code()));
        } else if last.instruction.is_jcc_short_or_near() {
            let mut opposite = last.instruction;
            opposite.negate_condition_code();
            stub.lead.push(Code::default().jump_if(opposite.condition_code(), last.instruction.next_ip()));
        } else {
            stub.dropped_jumps = 1;
        }

        let (mut run, mut outcome) = (vec![last], Err(Refusal::NoCave));
        loop {
            if let Err(refusal) = self.admit_to_lead(section, &run, &mut stub) {
                return outcome.or_try(|| Err(refusal));
            }
            // NOPs that start a block may be there to be patched.
            if !is_nop(&run[0].instruction) {
                if may_take_tail {
                    outcome = outcome.or_try(|| self.leave(site, section, &[&run[..], &site.tail].concat(), &stub));
                }
                outcome = outcome.or_try(|| self.leave(site, section, &run, &stub));
            }
            let (text, first) = (self.text(section), run[0]);
            let may_go_on = outcome.is_err() && run.len() < LEAD_LIMIT && !text.has(first.at, mark::AFTER_STOP);
            let previous = may_go_on.then(|| self.decode(section.at(text.previous(first.at)?))).flatten();
            let Some(previous) = previous else { return outcome };
            if let Err(refusal) = self.may_swallow(site, section, &previous, &first) {
                return outcome.or_try(|| Err(refusal));
            }
            run.insert(0, previous);
            stub.lead.insert(0, previous.moved());
        }
    }

    /// Makes one delay serve all the sites of a function, by moving a single instruction near its entry into a stub.
    ///
    /// Every path to a site passes that instruction, as no branch comes ahead of it. So do the long paths, which makes this the
    /// last resort. No later target comes ahead of it either, so that it lies in no loop.
    pub(super) fn leave_at_entry(&mut self, sites: &[Site]) -> Attempt {
        let entry_of = |(_, patch): &(Place, &Patch)| {
            patch.needed_on.as_ref().filter(|_| patch.removed == 0 && patch.after.is_empty())?.entry
        };
        let mut entries = sites.iter().flat_map(|site| site.patches).map(entry_of);
        let mut place = entries.all_equal_value().ok().flatten().ok_or(Refusal::Inapplicable)?;
        Refusal::Inapplicable.unless(sites.iter().all(|site| site.patches.len() == 1))?;
        let longest = sites.iter().max_by_key(|site| site.patch.before.len()).ok_or(Refusal::Inapplicable)?;
        sites.iter().try_for_each(|site| self.may_jump_out(site))?;
        for _ in 0..ENTRY_LIMIT {
            let is_plain =
                |first: &Original| first.instruction.flow_control() == FlowControl::Next && !first.moves_stack();
            let first = self.decode(place).filter(is_plain).ok_or(Refusal::NoCave)?;
            let next = place.section.at(first.end());
            Refusal::NoCave.unless([place, next].iter().all(|place| self.edited.binary_search(place).is_err()))?;
            if self.displace(longest, place.section, first).is_ok() {
                return Ok(());
            }
            Refusal::NoCave.unless(!self.text(next.section).has(next.offset, mark::TARGET))?;
            place = next;
        }
        Err(Refusal::NoCave)
    }

    /// Moves one instruction into a stub that holds the delay of `site`, and comes back to the next instruction.
    fn displace(&mut self, site: &Site, section: SectionId, original: Original) -> Attempt {
        let (start, next) = (section.at(original.at), section.at(original.end()));
        Refusal::Immovable.unless(!is_nop(&original.instruction) && !self.lifted.is_bound(next))?;
        self.caves.state(start, start.offset..next.offset + 1).ok_or(Refusal::Unwinding)?;
        let mut stub = Stub {
            lead: vec![original.moved()],
            ending: Ending::Resume { copied: Code::default(), address: original.instruction.next_ip() },
            states: [CfiRow::Unknown, CfiRow::Entry],
            dropped_jumps: 0,
        };
        self.admit_to_lead(section, &[original], &mut stub)?;
        self.leave(site, section, &[original], &stub)
    }

    /// Checks that the first instruction of a run may be displaced with the others, and narrows the stub's rows to suit it.
    fn admit_to_lead(&self, section: SectionId, run: &[Original], stub: &mut Stub) -> Attempt {
        let (first, start) = (&run[0], section.at(run[0].at));
        Refusal::Inapplicable.unless(
            first.instruction.flow_control() == FlowControl::Next
                || first.instruction.is_jcc_short_or_near()
                || run.len() == 1 && first.instruction.is_jmp_short_or_near(),
        )?;
        Refusal::Immovable.unless(!self.lifted.is_bound(start))?;
        self.may_move_to_stub(section, first)?;
        let state = self.caves.state(start, start.offset..run[run.len() - 1].end());
        let state = state.filter(|state| stub.states.contains(state)).ok_or(Refusal::Unwinding)?;
        if state != CfiRow::Unknown || first.moves_stack() {
            stub.states = [state; 2];
        }
        Ok(())
    }

    /// The stub for a path that is redirected before it reaches the site. It comes back if it may not bypass the tail.
    fn stub_for_predecessor(&self, site: &Site) -> Attempt<Stub> {
        self.may_bypass(site).and_then(|()| self.stub(site, 0, site.tail.len())).or_try(|| self.stub(site, 0, 0))
    }

    /// The stub, with no lead yet, that holds the tail's instructions from index `first` up to `end`.
    fn stub(&self, site: &Site, first: usize, end: usize) -> Attempt<Stub> {
        let last = site.return_index().ok_or(Refusal::Inapplicable)?;
        let start = site.section.at(site.tail[first].at);
        // At a return the return address is on top of the stack, whatever the tables say.
        let is_lone_return = first == last;
        let states = match self.caves.state(start, start.offset..site.tail[last].end()) {
            _ if is_lone_return && self.lifted.object.is_win64() => [CfiRow::Entry; 2],
            Some(CfiRow::Unknown) if site.tail[first..last].iter().any(Original::moves_stack) => [CfiRow::Unknown; 2],
            Some(CfiRow::Unknown) => [CfiRow::Unknown, CfiRow::Entry],
            Some(own) if is_lone_return => [own, CfiRow::Entry],
            Some(CfiRow::Entry) => [CfiRow::Entry; 2],
            _ => return Err(Refusal::Unwinding),
        };
        site.tail[first..end].iter().try_for_each(|original| self.may_move_to_stub(site.section, original))?;
        let copied = site.behind_delay(first..end);
        let ending = match site.tail.get(end) {
            Some(next) => Ending::Resume { copied, address: next.instruction.ip() },
            None if is_lone_return => Ending::Return(copied),
            None => Ending::Tail(copied),
        };
        Ok(Stub { lead: Vec::new(), ending, states, dropped_jumps: 0 })
    }

    /// Overwrites `run` with a jump to a stub. The jump may reach into a cave behind the run.
    fn leave(&mut self, site: &Site, section: SectionId, run: &[Original], stub: &Stub) -> Attempt {
        let (start, end) = (section.at(run[0].at), run[run.len() - 1].end());
        let space = end - start.offset + self.caves.free_at(section.at(end));
        Refusal::NoCave.unless(Jump::Short.len() <= space)?;
        self.may_overwrite(site, section, run)?;
        let mut leave_by = |jump: Jump| {
            Refusal::NoCave.unless(jump.len() <= space)?;
            self.attempt(|planner| {
                let covered = start.offset..end.max(start.offset + jump.len());
                planner.caves.state(start, covered).ok_or(Refusal::Unwinding)?;
                // The jump takes its part of the cave first, so that the stub does not.
                planner.caves.reserve(start, end, jump.len());
                let target = planner.place_stub(site, stub, start.plus(jump.len().into()), jump, 1)?;
                planner.caves.complete(start, &Code::default().jump(jump, target).at(run[0].instruction.ip())?);
                Ok(())
            })
        };
        leave_by(Jump::Near).or_try(|| leave_by(Jump::Short))
    }

    /// Places a stub for a jump that ends at `from`, and tells where that jump has to go. `jumps` is one if the jump is new.
    /// The added section is the last resort.
    fn place_stub(&mut self, site: &Site, stub: &Stub, from: Place, jump: Jump, jumps: u32) -> Attempt<u64> {
        let reach = (jump == Jump::Short).then(|| Jump::short_targets(self.lifted.object.address(from)));
        let jumps = jumps - stub.dropped_jumps;
        self.caves.count_detour();
        let mut place = |may_add_section: bool| {
            let request = Request { reach: reach.clone(), states: stub.states, near: from, may_add_section };
            self.lay_or_hop(site, stub, &stub.lead, &request, jumps)
        };
        place(false).or_try(|| place(true))
    }

    /// Places a stub from `lead` on. A short jump may get to it by a hop through a nearby cave.
    fn lay_or_hop(&mut self, site: &Site, stub: &Stub, lead: &[Code], request: &Request, jumps: u32) -> Attempt<u64> {
        self.lay(site, stub, lead, request, jumps).or_try(|| {
            Refusal::NoCave.unless(request.reach.is_some())?;
            self.hop(site, stub, &Code::default(), lead, request, jumps)
        })
    }

    /// Places a stub from `lead` on. If no cave takes it whole, its first instruction goes by itself and jumps to the rest.
    fn lay(&mut self, site: &Site, stub: &Stub, lead: &[Code], request: &Request, jumps: u32) -> Attempt<u64> {
        let opening = |jumps| lead.iter().fold(Code::default(), Code::then).nops(site.nops(jumps));
        let whole = match &stub.ending {
            Ending::Return(copy) if lead.is_empty() => return self.caves.sled(site.nops(jumps), &copy.at(0)?, request),
            Ending::Return(copy) | Ending::Tail(copy) => self.caves.add(&opening(jumps).then(copy), request),
            Ending::Resume { copied, address } => {
                // The jump back counts only if it comes ahead of the instruction that is delayed.
                let body = opening(jumps + u32::from(copied.is_empty())).then(copied);
                let nearby = request.within(Jump::short_sources(*address, body.len()));
                (self.caves.add(&body.clone().jump(Jump::Short, *address), &nearby))
                    .or_try(|| self.caves.add(&body.jump(Jump::Near, *address), request))
            }
        };
        whole.or_try(|| {
            let (first, rest) = lead.split_first().filter(|_| !request.may_add_section).ok_or(Refusal::NoCave)?;
            self.hop(site, stub, first, rest, request, jumps)
        })
    }

    /// Places `first` where `request` says, followed by a jump to the rest of the stub. A near jump lets the rest stand
    /// anywhere. Where the caves are too small for one, short jumps lead from cave to cave.
    fn hop(
        &mut self,
        site: &Site,
        stub: &Stub,
        first: &Code,
        rest: &[Code],
        request: &Request,
        jumps: u32,
    ) -> Attempt<u64> {
        let mut hop_by = |jump: Jump| {
            self.attempt(|planner| {
                // The hop takes its cave first, so that the rest, which has a wider choice, does not.
                let placeholder = first.clone().nops(jump.len());
                let hop = planner.caves.add(&placeholder, &Request { may_add_section: false, ..request.clone() })?;
                let near = planner.lifted.object.locate_code(hop).ok_or(Refusal::NoCave)?;
                let onward = match jump {
                    Jump::Near => request.anywhere(),
                    Jump::Short => Request {
                        reach: Some(Jump::short_targets(hop + u64::from(placeholder.len()))),
                        near,
                        ..*request
                    },
                };
                let target = planner.lay_or_hop(site, stub, rest, &onward, jumps + 1)?;
                planner.caves.complete(near, &first.clone().jump(jump, target).at(hop)?);
                Ok(hop)
            })
        };
        hop_by(Jump::Near).or_try(|| {
            Refusal::NoCave.unless(request.reach.is_some() && jumps < SHORT_HOP_LIMIT)?;
            hop_by(Jump::Short)
        })
    }
}
