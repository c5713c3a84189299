//! The hardware that a model describes: widths, ports, queues and register files.

use super::layout::Layout;
use super::mechanisms::Mechanisms;

pub(crate) const MAX_REGISTER_FILES: usize = 3;

#[derive(Clone, Debug, Default)]
pub(crate) struct Machine {
    pub dispatch_width: u32,
    /// Zero for an in-order processor.
    pub reorder_buffer: u32,
    /// Instructions a cycle. Zero for no limit.
    pub retire_width: u32,
    pub resources: Vec<Resource>,
    pub register_files: Vec<RegisterFile>,
    pub mechanisms: Mechanisms,
    pub layout: Layout,
}

impl Machine {
    pub fn is_in_order(&self) -> bool {
        self.reorder_buffer == 0
    }

    /// The size of the load or store queue. Zero for no limit.
    pub fn queue_for(&self, access: Access) -> u32 {
        self.resources
            .iter()
            .find(|resource| resource.holds == Some(access))
            .and_then(|resource| resource.queue)
            .unwrap_or(0)
    }

    /// The plain resources, in the order of their units.
    pub fn plain_resources(&self) -> impl Iterator<Item = &Resource> {
        self.resources.iter().filter(|resource| resource.members.is_empty())
    }
}

/// A port or functional unit, or a group from which an instruction takes any one.
#[derive(Clone, Debug, Default)]
pub(crate) struct Resource {
    pub name: String,
    /// What `stated_units` says, or else one, or for a group as many as its members have together. A group's count is
    /// only for the figures of throughput.
    pub units: u32,
    pub stated_units: Option<u32>,
    /// The generated models list a member as often as LLVM does.
    pub members: Vec<u8>,
    /// The size of the scheduler queue in front of it, if it has one.
    pub queue: Option<u32>,
    pub holds: Option<Access>,
    /// How long a mechanism keeps one of its units, if not for one cycle. With that, a rate can be any fraction.
    pub cycles: Option<u32>,
}

impl Resource {
    pub fn distinct_members(&self) -> impl Iterator<Item = &u8> {
        self.members
            .iter()
            .enumerate()
            .filter(|&(at, member)| !self.members[..at].contains(member))
            .map(|entry| entry.1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Loads,
    Stores,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct RegisterFile {
    pub name: String,
    pub size: u32,
    /// How many physical registers a write to each class takes.
    pub costs: Vec<(RegisterClass, u32)>,
    pub eliminates: Vec<RegisterClass>,
    /// Moves eliminated a cycle. Zero for no limit.
    pub moves: u32,
    pub zero_moves_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RegisterClass {
    General,
    Flags,
    Mmx,
    Xmm,
    Ymm,
    Zmm,
}

impl RegisterClass {
    /// LLVM's names.
    pub(super) const NAMES: [(&str, RegisterClass); 6] = [
        ("GR64", Self::General),
        ("CCR", Self::Flags),
        ("VR64", Self::Mmx),
        ("VR128", Self::Xmm),
        ("VR256", Self::Ymm),
        ("VR512", Self::Zmm),
    ];
}
