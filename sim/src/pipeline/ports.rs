//! Execution resources: which are busy, and which one an operation gets.
//!
//! A group hands out its members in rotation from the highest bit down, as llvm-mca does.

use crate::model::{Claim, Demand, Layout, bits};

fn highest(set: u64) -> u64 {
    1 << set.ilog2()
}

/// A unit, and the cycles for which an operation holds it.
pub(crate) type Booking = (u8, u32);

#[derive(Clone, Copy, Default)]
struct Rotation {
    all: u64,
    /// Those whose turn is still to come in this round.
    left: u64,
    /// Those that were taken out of turn, and so sit out the next round.
    excused: u64,
}

impl Rotation {
    fn next_round(&mut self) {
        self.left = self.all ^ std::mem::take(&mut self.excused);
    }

    fn pick(&mut self, free: u64) -> u64 {
        if free & self.left == 0 {
            self.next_round();
        }
        if free & self.left == 0 {
            self.left = self.all;
        }
        let choice = highest(free & self.left);
        self.left &= choice | (choice - 1);
        choice
    }

    fn note(&mut self, taken: u64) {
        if taken > self.left {
            self.excused |= taken;
            return;
        }
        self.left &= !taken;
        if self.left == 0 {
            self.next_round();
        }
    }
}

pub(crate) struct Ports<'a> {
    layout: &'a Layout,
    /// Plain resources with a free unit.
    free: u64,
    busy_units: u64,
    closed_groups: u64,
    /// The groups that the program claims. No other's rotation can matter.
    live_groups: u64,
    unit_free_at: [u64; 64],
    group_open_at: [u64; 64],
    owner: [u8; 64],
    /// For each plain resource, the live groups that it belongs to.
    groups_of: [u64; 64],
    /// Over members for a group, and over units for a plain resource.
    rotations: Vec<Rotation>,
    pub bookings: Vec<Booking>,
    undecided: Vec<Claim>,
}

impl<'a> Ports<'a> {
    pub fn new(layout: &'a Layout, demands: &[Demand]) -> Ports<'a> {
        let claimed = demands.iter().flat_map(|demand| &demand.claims).map(|claim| usize::from(claim.bit));
        let live_groups = claimed.filter(|&bit| layout.is_group(bit)).fold(0, |set, bit| set | 1 << bit);
        let (mut owner, mut groups_of, mut free, mut rotations) = ([0; 64], [0; 64], 0, Vec::new());
        for (bit, &members) in layout.members.iter().enumerate() {
            let mut all = members;
            if !layout.is_group(bit) {
                free |= members;
                all = layout.units(bit).fold(0, |set, unit| set | 1 << unit);
                owner[layout.units(bit)].fill(bit as u8);
            } else if live_groups >> bit & 1 != 0 {
                bits(members).for_each(|member| groups_of[member] |= 1 << bit);
            }
            rotations.push(Rotation { all, left: all, excused: 0 });
        }
        Ports {
            layout,
            free,
            busy_units: 0,
            closed_groups: 0,
            live_groups,
            unit_free_at: [0; 64],
            group_open_at: [0; 64],
            owner,
            groups_of,
            rotations,
            bookings: Vec::new(),
            undecided: Vec::new(),
        }
    }

    pub fn release(&mut self, now: u64) {
        for unit in bits(self.busy_units).filter(|&unit| self.unit_free_at[unit] <= now) {
            self.busy_units ^= 1 << unit;
            self.free |= 1 << self.owner[unit];
        }
        for group in bits(self.closed_groups).filter(|&group| self.group_open_at[group] <= now) {
            self.closed_groups ^= 1 << group;
        }
    }

    fn free_members(&self, claim: &Claim) -> u32 {
        (claim.members & self.free).count_ones()
    }

    /// The resources that stand in the demand's way. None if it can issue.
    #[inline]
    pub fn obstacles(&self, demand: &Demand) -> u64 {
        let short = |claim: &&Claim| {
            let free = claim.members & self.free;
            self.closed_groups >> claim.bit & 1 != 0
                || if claim.free == 1 { free == 0 } else { free.count_ones() < claim.free }
        };
        let busy = demand.claims.iter().filter(short).fold(0, |set, claim| set | claim.members);
        match (busy, demand.covering & self.closed_groups) {
            (0, 0) if demand.overlapping => self.rivalry(demand),
            (0, closed) => closed,
            _ => busy,
        }
    }

    /// Deals each claim the highest member that is left, and names the members of those that get none.
    fn rivalry(&self, demand: &Demand) -> u64 {
        let (mut free, mut busy_units, mut obstacles) = (self.free, self.busy_units, 0);
        for claim in demand.claims.iter().filter(|claim| claim.free != 0) {
            let Some(member) = (claim.members & free).checked_ilog2() else {
                obstacles |= claim.members & self.free;
                continue;
            };
            let units = self.rotations[member as usize].all & !busy_units;
            busy_units |= highest(units);
            if units.is_power_of_two() {
                free ^= 1 << member;
            }
        }
        obstacles
    }

    /// Books units for a demand that has no obstacles, and lists them in `bookings`.
    pub fn book(&mut self, demand: &Demand, now: u64) {
        self.bookings.clear();
        let mut undecided = std::mem::take(&mut self.undecided);
        for claim in &demand.claims {
            if claim.free == 0 {
                self.closed_groups |= 1 << claim.bit;
                self.group_open_at[usize::from(claim.bit)] = now + u64::from(claim.cycles);
            } else if demand.overlapping && self.free_members(claim) > 1 {
                undecided.push(*claim);
            } else {
                self.take(claim, now);
            }
        }
        // Rival groups choose in the order of how little choice they have.
        while !undecided.is_empty() {
            undecided.sort_by_key(|claim| (self.free_members(claim), claim.bit));
            self.take(&undecided.remove(0), now);
            undecided.retain(|claim| {
                let forced = self.free_members(claim) == 1;
                if forced {
                    self.take(claim, now);
                }
                !forced
            });
        }
        self.undecided = undecided;
    }

    fn take(&mut self, claim: &Claim, now: u64) {
        let mut bit = usize::from(claim.bit);
        // Rivals can choose otherwise than `rivalry` dealt, and leave a claim with nothing.
        if claim.members & self.free == 0 {
            return;
        }
        if self.layout.is_group(bit) {
            bit = self.rotations[bit].pick(claim.members & self.free).trailing_zeros() as usize;
        }
        let rotation = &mut self.rotations[bit];
        let mut unit = rotation.all;
        if !unit.is_power_of_two() {
            unit = rotation.pick(rotation.all & !self.busy_units);
            rotation.note(unit);
        }
        self.busy_units |= unit;
        if rotation.all & !self.busy_units == 0 {
            self.free ^= 1 << bit;
            bits(self.groups_of[bit]).for_each(|group| self.rotations[group].note(1 << bit));
        }
        self.unit_free_at[unit.trailing_zeros() as usize] = now + u64::from(claim.cycles);
        self.bookings.push((unit.trailing_zeros() as u8, claim.cycles));
    }

    pub fn describe(&self, now: u64, state: &mut Vec<u64>) {
        state.extend([self.busy_units, self.closed_groups]);
        state.extend(bits(self.busy_units).map(|unit| self.unit_free_at[unit] - now));
        state.extend(bits(self.closed_groups).map(|group| self.group_open_at[group] - now));
        let live = |&(bit, rotation): &(usize, &Rotation)| {
            !rotation.all.is_power_of_two() && (!self.layout.is_group(bit) || self.live_groups >> bit & 1 != 0)
        };
        for (_, rotation) in self.rotations.iter().enumerate().filter(live) {
            state.extend([rotation.left, rotation.excused]);
        }
    }
}
