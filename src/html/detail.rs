//! What the page draws for one function. `draw.js` names the fields of the tuples, which keep the page small.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::listing::{self, EdgeKind, Listing};
use crate::mca::report;
use crate::terminal::count;

/// Of a large function the page shows the marked paths and the blocks nearest to them, up to this many.
const BLOCKS: usize = 16;
/// Of a long block it shows the marked instructions, and at least this many.
const LINES: usize = 16;
/// The most paths of one function that get a timeline.
pub(super) const RUNS: usize = 4;

#[derive(Serialize)]
pub(super) struct Detail {
    pub title: String,
    #[serde(skip)]
    pub address: u64,
    pub notes: Vec<String>,
    pub sides: Vec<Side>,
}

/// One version of the code.
#[derive(Serialize)]
pub(super) struct Side {
    pub title: &'static str,
    /// None of its marked paths stalls.
    pub is_cured: bool,
    pub graph: Graph,
    pub runs: Vec<Run>,
}

#[derive(Serialize)]
pub(super) struct Graph {
    /// `None` for code that has no control flow to draw.
    pub entry: Option<usize>,
    pub blocks: Vec<Block>,
    pub omitted: usize,
}

/// Its number, its lines, its edges, and how many lines are left out.
#[derive(Serialize)]
pub(super) struct Block(pub usize, pub Vec<Line>, pub Vec<(usize, &'static str, u8)>, pub usize);

/// The address, the text, the latency, whether it is on a path, whether it is a NOP, and a comment.
#[derive(Serialize)]
pub(super) struct Line(pub String, pub String, pub Option<u32>, pub u8, pub u8, pub String);

#[derive(Serialize)]
pub(super) struct Run {
    pub title: String,
    pub units: Vec<String>,
    /// Each with the cycles for which it holds each unit.
    pub instructions: Vec<(String, Vec<f64>)>,
    /// The instruction; the cycles in which it was dispatched, issued, executed and retired; and its stall.
    pub timeline: Vec<[u64; 6]>,
}

impl From<Listing> for Graph {
    fn from(listing: Listing) -> Self {
        let is_marked =
            |&index: &usize| index == listing.entry || listing.blocks[index].lines.iter().any(|line| line.is_on_path);
        let mut queue: Vec<usize> = (0..listing.blocks.len()).filter(is_marked).collect();
        let mut shown: BTreeSet<usize> = queue.iter().copied().collect();
        for position in 0.. {
            let Some(&index) = queue.get(position) else { break };
            let next = listing.blocks[index].edges.iter().map(|edge| edge.to);
            queue.extend(next.filter(|&next| shown.len() < BLOCKS && shown.insert(next)));
        }
        let omitted = listing.blocks.len() - shown.len();
        let blocks = listing.blocks.into_iter().enumerate().filter(|(index, _)| shown.contains(index));
        Self {
            entry: Some(listing.entry),
            blocks: blocks.map(|(index, block)| Block::new(index, block)).collect(),
            omitted,
        }
    }
}

impl Block {
    fn new(index: usize, block: listing::Block) -> Self {
        let marked = block.lines.iter().rposition(|line| line.is_on_path).map_or(0, |last| last + 1);
        let (kept, total) = (marked.max(LINES), block.lines.len());
        let line = |line: listing::Line| {
            let source =
                line.source.map(|at| format!("{}:{}", at.file.rsplit(['/', '\\']).next().unwrap_or_default(), at.line));
            let comment = source.into_iter().chain(line.note).collect::<Vec<_>>().join("; ");
            Line(
                format!("{:x}", line.address),
                line.text,
                line.latency,
                line.is_on_path.into(),
                line.is_nop.into(),
                comment,
            )
        };
        let edge = |edge: &listing::Edge| {
            (edge.to, if edge.kind == EdgeKind::Exception { "exception" } else { "" }, edge.is_on_path.into())
        };
        let edges = block.edges.iter().map(edge).collect();
        Self(index, block.lines.into_iter().take(kept).map(line).collect(), edges, total.saturating_sub(kept))
    }
}

impl From<&report::Run> for Run {
    fn from(run: &report::Run) -> Self {
        let row = |(nth, step): (u64, &report::Step)| {
            [nth, step.issued.saturating_sub(step.stall), step.issued, step.executed, step.executed, step.stall]
        };
        Self {
            title: format!("{} from the call, {} of them stalled", count(run.cycles, "cycle"), run.stall),
            units: (0..run.steps.first().map_or(0, |step| step.ports.len()))
                .map(|port| format!("Port {port}"))
                .collect(),
            instructions: run.steps.iter().map(|step| (step.text.clone(), step.ports.clone())).collect(),
            timeline: (0..).zip(&run.steps).map(row).collect(),
        }
    }
}
