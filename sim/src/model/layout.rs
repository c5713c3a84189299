//! Resources as bit sets. Plain resources take the low bits, in the model's order, and groups the bits above them.

use super::Machine;

pub(crate) fn bits(mut set: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(bit)
    })
}

/// How a machine's resources map to bits and to numbered units.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layout {
    /// The resource of each bit.
    pub resources: Vec<usize>,
    /// The bit of each resource.
    pub bit: Vec<u8>,
    /// For each bit, the plain resources that it stands for.
    pub members: Vec<u64>,
    /// For each plain resource, the number of its first unit. A last entry ends the list.
    pub first_unit: Vec<u8>,
}

impl Layout {
    pub fn new(machine: &Machine) -> Layout {
        let all = &machine.resources;
        let mut resources: Vec<usize> = (0..all.len()).collect();
        resources.sort_by_key(|&at| !all[at].members.is_empty());
        let mut layout = Layout { bit: vec![0; all.len()], first_unit: vec![0], ..Layout::default() };
        for (bit, &at) in resources.iter().enumerate() {
            layout.bit[at] = bit as u8;
            let members = all[at].members.iter().fold(0, |set, &member| set | layout.members_of(member));
            layout.members.push(if members == 0 { 1 << bit } else { members });
            if members == 0 {
                layout.first_unit.push(layout.first_unit[bit] + all[at].units as u8);
            }
        }
        Layout { resources, ..layout }
    }

    pub fn members_of(&self, resource: u8) -> u64 {
        self.members[usize::from(self.bit[usize::from(resource)])]
    }

    pub fn is_group(&self, bit: usize) -> bool {
        bit + 1 >= self.first_unit.len()
    }

    pub fn units(&self, bit: usize) -> std::ops::Range<usize> {
        self.first_unit[bit].into()..self.first_unit[bit + 1].into()
    }

    pub fn unit_count(&self) -> usize {
        self.first_unit[self.first_unit.len() - 1].into()
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub bit: u8,
    pub members: u64,
    pub cycles: u32,
    /// Members that must be free: one, and one for each narrower claim that draws on them. Zero if the narrower
    /// claims take them all, in which case this claim closes the group instead.
    pub free: u32,
}

/// All that an operation asks of the resources, narrowest claim first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Demand {
    pub claims: Vec<Claim>,
    /// Every resource that includes a claimed one.
    pub covering: u64,
    /// Two claimed groups share a member.
    pub overlapping: bool,
}

impl Demand {
    pub fn new(layout: &Layout, uses: &[(u8, u32)]) -> Demand {
        let claim = |&(resource, cycles): &(u8, u32)| Claim {
            bit: layout.bit[usize::from(resource)],
            members: layout.members_of(resource),
            cycles,
            free: 1,
        };
        let mut claims: Vec<Claim> = uses.iter().map(claim).collect();
        claims.sort_by_key(|claim| ((claim.members | 1 << claim.bit).count_ones(), claim.bit));
        let (mut grouped, mut covering, mut overlapping) = (0, 0, false);
        for at in 0..claims.len() {
            let Claim { bit, members, .. } = claims[at];
            let covers = |&other: &usize| members & !layout.members[other] == 0;
            covering |= (0..layout.members.len()).filter(covers).fold(0, |set, other| set | 1 << other);
            if layout.is_group(bit.into()) {
                overlapping |= grouped & members != 0;
                grouped |= members;
                let free = 1 + claims[..at].iter().filter(|other| other.members & !members == 0).count() as u32;
                claims[at].free = if free > members.count_ones() { 0 } else { free };
            }
        }
        Demand { claims, covering, overlapping }
    }
}
