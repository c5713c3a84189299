//! The profile that an instrumented program keeps. The manual gives the format.
//!
//! It describes its own graphs, so reading it takes no lifting, and a later padfn reads it as this one does. Only the edges off
//! a spanning tree have counters. The rest follow, as what flows into a block flows out of it.

use std::ops::Range;

use super::{Branch, CountsError, Events};

pub(crate) const MAGIC: &[u8] = b"padfnprf";
const VERSION: u32 = 1;
pub(crate) const HEADER_SIZE: usize = 64;
pub(crate) const WORD: u64 = 8;
/// A slot of the table of indirect calls holds a key, the owner's count, the shared one, and a spare word.
pub(crate) const SLOT_SIZE: u64 = 4 * WORD;
const PAGE: u64 = 0x1000;

const IS_ENTERED: u64 = 1;
const MAY_LEAVE: u64 = 2;
const IS_COUNTED: u64 = 4;
const EDGE_SHIFT: u32 = 3;
const EDGE_IS_TAKEN: u64 = 1;
const EDGE_IS_COUNTED: u64 = 2;
const TARGET_SHIFT: u32 = 2;

/// A block, as the profile knows it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Node {
    pub code: Range<u64>,
    /// The address of its last instruction.
    pub last: u64,
    /// Control may come to it, or leave it, other than along an edge.
    pub is_entered: bool,
    pub may_leave: bool,
    pub is_counted: bool,
    /// The jump and the fall-through, if it has them.
    pub edges: [Option<Edge>; 2],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Edge {
    pub to: To,
    pub is_taken: bool,
    pub is_counted: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum To {
    Block(usize),
    /// An address outside the graph.
    Outside(u64),
}

/// The ends of a graph's arcs. Each block has two, with an arc between them, and one more stands for all that is outside.
pub(crate) const OUTSIDE: usize = 0;

pub(crate) fn top_of(block: usize) -> usize {
    2 * block + 1
}

pub(crate) fn bottom_of(block: usize) -> usize {
    2 * block + 2
}

impl To {
    pub fn end(self) -> usize {
        if let Self::Block(block) = self { top_of(block) } else { OUTSIDE }
    }
}

fn push(out: &mut Vec<u8>, number: u64) {
    _ = leb128::write::unsigned(out, number);
}

/// Describes one graph. Its counters follow the order of its blocks, each block's own ahead of its edges'.
pub(crate) fn describe(nodes: &[Node], counters: u64) -> Vec<u8> {
    let (mut body, mut end) = (Vec::new(), 0_u64);
    for node in nodes {
        let flags = [(node.is_entered, IS_ENTERED), (node.may_leave, MAY_LEAVE), (node.is_counted, IS_COUNTED)];
        let flags: u64 = flags.into_iter().filter(|flag| flag.0).map(|flag| flag.1).sum();
        // Two blocks overlap where a jump skips a prefix, so the distance counts from the start of the one ahead.
        push(&mut body, node.code.start - std::mem::replace(&mut end, node.code.start));
        push(&mut body, node.last - node.code.start);
        push(&mut body, node.code.end - node.last);
        push(&mut body, flags | (node.edges.iter().flatten().count() as u64) << EDGE_SHIFT);
        for edge in node.edges.iter().flatten() {
            let flags = u64::from(edge.is_taken) * EDGE_IS_TAKEN + u64::from(edge.is_counted) * EDGE_IS_COUNTED;
            match edge.to {
                To::Block(block) => push(&mut body, (block as u64 + 1) << TARGET_SHIFT | flags),
                To::Outside(address) => [flags, address].into_iter().for_each(|number| push(&mut body, number)),
            }
        }
    }
    let mut out = Vec::with_capacity(body.len() + 8);
    [counters, body.len() as u64].into_iter().for_each(|number| push(&mut out, number));
    out.append(&mut body);
    out
}

/// Where the pieces of a profile stand.
#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    pub description: u64,
    pub counters: u64,
    pub slots: u64,
}

impl Sizes {
    /// The offset of all that the program writes. It is mapped, so it starts a page.
    pub fn mapped_from(self) -> u64 {
        (HEADER_SIZE as u64 + self.description).next_multiple_of(PAGE)
    }

    /// From there: the offset of the shared counters, which follow the owner's, and that of the table of indirect calls.
    pub fn second_set(self) -> u64 {
        (self.counters * WORD).next_multiple_of(PAGE)
    }

    pub fn table(self) -> u64 {
        2 * self.second_set()
    }

    pub fn mapped_size(self) -> u64 {
        (self.table() + self.slots * SLOT_SIZE).next_multiple_of(PAGE)
    }
}

fn checksum(description: &[u8]) -> u32 {
    crc32fast::hash(description)
}

/// The header and the description.
pub(crate) fn head(digest: u128, sizes: Sizes, description: &[u8]) -> Vec<u8> {
    let mut out = [MAGIC, &VERSION.to_le_bytes(), &checksum(description).to_le_bytes(), &digest.to_le_bytes()].concat();
    out.extend([sizes.description, sizes.counters, sizes.slots].into_iter().flat_map(u64::to_le_bytes));
    out.resize(HEADER_SIZE, 0);
    out.extend(description);
    out
}

fn damaged(cause: &str) -> CountsError {
    CountsError::Damaged(cause.into())
}

fn word(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// `digest` is that of the code which the profile has to be of.
pub(super) fn read(bytes: &[u8], digest: u128) -> Result<Events, CountsError> {
    let header = bytes.get(..HEADER_SIZE).ok_or_else(|| damaged("it is cut short"))?;
    if word(&header[8..12]) != u64::from(VERSION) {
        return Err(CountsError::Version(word(&header[8..12]) as u32));
    }
    if header[16..32] != digest.to_le_bytes() {
        return Err(CountsError::OtherBuild);
    }
    let [description, counters, slots] = [32, 40, 48].map(|at| word(&header[at..at + 8]).min(bytes.len() as u64));
    let sizes = Sizes { description, counters, slots };
    if sizes.mapped_from() + sizes.mapped_size() != bytes.len() as u64 {
        return Err(damaged("it is cut short, or has grown"));
    }
    let (mut graphs, mapped) = (&bytes[HEADER_SIZE..][..description as usize], &bytes[sizes.mapped_from() as usize..]);
    if u64::from(checksum(graphs)) != word(&header[12..16]) {
        return Err(damaged("its description of the code does not match its checksum"));
    }
    let set = |offset: u64| {
        mapped[offset as usize..].as_chunks().0[..counters as usize].iter().copied().map(u64::from_le_bytes)
    };
    let mut counters = set(0).zip(set(sizes.second_set())).map(|(one, other)| one.saturating_add(other));
    let (mut events, mut own) = (Events::default(), Vec::new());
    while !graphs.is_empty() {
        let mut graph = || {
            let (count, size) = (number(&mut graphs)?, number(&mut graphs)?);
            let body = graphs.split_off(..size as usize)?;
            own.clear();
            own.extend(counters.by_ref().take(count as usize));
            if own.iter().any(|&count| count > 0) { solve(&nodes(body)?, &own, &mut events) } else { Some(()) }
        };
        graph().ok_or_else(|| damaged("a graph cannot be read"))?;
    }
    let calls = mapped[sizes.table() as usize..].chunks_exact(SLOT_SIZE as usize).map(|slot| Branch {
        from: word(&slot[4..8]),
        to: word(&slot[..4]),
        count: word(&slot[8..16]).saturating_add(word(&slot[16..24])),
    });
    events.branches.extend(calls.filter(|call| call.count > 0));
    Ok(events)
}

fn number(bytes: &mut &[u8]) -> Option<u64> {
    leb128::read::unsigned(bytes).ok()
}

fn nodes(mut body: &[u8]) -> Option<Vec<Node>> {
    let (mut nodes, mut start) = (Vec::new(), 0_u64);
    while !body.is_empty() {
        start = start.checked_add(number(&mut body)?)?;
        let last = start.checked_add(number(&mut body)?)?;
        let (code, flags) = (start..last.checked_add(number(&mut body)?)?, number(&mut body)?);
        let has = |flag: u64| flags & flag != 0;
        let mut node = Node {
            code,
            last,
            is_entered: has(IS_ENTERED),
            may_leave: has(MAY_LEAVE),
            is_counted: has(IS_COUNTED),
            edges: [None; 2],
        };
        for edge in node.edges.get_mut(..(flags >> EDGE_SHIFT) as usize)? {
            let head = number(&mut body)?;
            let to = match (head >> TARGET_SHIFT).checked_sub(1) {
                Some(block) => To::Block(block as usize),
                None => To::Outside(number(&mut body)?),
            };
            *edge = Some(Edge { to, is_taken: head & EDGE_IS_TAKEN != 0, is_counted: head & EDGE_IS_COUNTED != 0 });
        }
        nodes.push(node);
    }
    let is_inside = |edge: &Edge| !matches!(edge.to, To::Block(block) if block >= nodes.len());
    nodes.iter().flat_map(|node| node.edges.iter().flatten()).all(is_inside).then_some(nodes)
}

/// Works out the flow of every arc from the leaves of the tree inwards, and adds the graph's events.
fn solve(nodes: &[Node], counters: &[u64], events: &mut Events) -> Option<()> {
    let (mut arcs, mut counters) = (Vec::new(), counters.iter());
    for (block, node) in nodes.iter().enumerate() {
        let edges = node.edges.iter().flatten().map(|edge| (bottom_of(block), edge.to.end(), edge.is_counted));
        for (from, to, is_counted) in [(top_of(block), bottom_of(block), node.is_counted)].into_iter().chain(edges) {
            arcs.push((from, to, if is_counted { Some(i128::from(*counters.next()?)) } else { None }));
        }
    }
    for (block, node) in nodes.iter().enumerate() {
        arcs.extend(node.is_entered.then_some((OUTSIDE, top_of(block), None)));
        arcs.extend(node.may_leave.then_some((bottom_of(block), OUTSIDE, None)));
    }
    // For each end: what flows in less what flows out, how many of its arcs are unknown, and their positions' exclusive or.
    let mut ends = vec![(0_i128, 0_usize, 0_usize); top_of(nodes.len())];
    for (position, &(from, to, flow)) in arcs.iter().enumerate() {
        for (end, sign) in [(from, -1), (to, 1)] {
            let (surplus, unknown, positions) = ends[end];
            ends[end] = flow.map_or((surplus, unknown + 1, positions ^ position), |flow| {
                (surplus + sign * flow, unknown, positions)
            });
        }
    }
    let mut leaves: Vec<_> = (1..ends.len()).collect();
    while let Some(leaf) = leaves.pop() {
        let (surplus, 1, position) = ends[leaf] else { continue };
        let (from, to, flow) = &mut arcs[position];
        let other = if *from == leaf { *to } else { *from };
        *flow = Some(if *from == leaf { surplus } else { -surplus });
        (ends[leaf].1, ends[other]) = (0, (ends[other].0 + surplus, ends[other].1 - 1, ends[other].2 ^ position));
        leaves.extend((other != OUTSIDE).then_some(other));
    }
    // A crash within a block breaks the balance by one, which may leave a flow below zero.
    let mut flows = arcs.iter().map(|arc| arc.2.map(|flow| flow.clamp(0, u64::MAX.into()) as u64));
    for node in nodes {
        let (count, mut onward) = (flows.next()??, 0_u64);
        for edge in node.edges.iter().flatten() {
            let to = match edge.to {
                To::Block(block) => nodes[block].code.start,
                To::Outside(address) => address,
            };
            let count = flows.next()??;
            onward = onward.saturating_add(count);
            events.branches.extend((edge.is_taken && count > 0).then_some(Branch { from: node.last, to, count }));
        }
        // A call on the way may not have returned, or may have returned twice.
        let ends_in_jump = node.edges.iter().flatten().any(|edge| edge.is_taken) && node.last > node.code.start;
        let runs = [
            (node.code.start..node.last, count),
            (node.last..node.code.end, if ends_in_jump { onward } else { count }),
        ];
        events.runs.extend(runs.into_iter().filter(|(code, count)| *count > 0 && !code.is_empty()));
    }
    Some(())
}
