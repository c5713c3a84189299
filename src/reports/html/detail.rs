//! What the page draws for one function. `draw.js` names the fields of the tuples, which keep the page small.

use std::collections::{BTreeSet, HashMap};

use padfn_binfmt::Place;
use serde::Serialize;

use crate::files::scan::Origin;
use crate::reports::listing::{self, EdgeKind, INCOMPLETE, Listing};
use crate::reports::rewrite::{self, FunctionReport, PathReport};
use crate::terminal::count;

/// The graph of a large function shows the marked paths and the blocks nearest to them, up to this many.
const BLOCKS: usize = 16;
/// The most paths of one function that get a timeline.
const RUNS: usize = 4;
/// The most findings that are listed above the code. The code has them all.
const FINDINGS: usize = 6;

#[derive(Serialize)]
pub(super) struct Detail {
    pub title: String,
    pub notes: Vec<String>,
    pub has_latencies: bool,
    pub sides: Vec<Side>,
}

/// One version of the code.
#[derive(Serialize)]
pub(super) struct Side {
    pub title: &'static str,
    /// None of its marked paths stalls.
    pub is_cured: bool,
    pub lines: Vec<Line>,
    /// `None` for code that has no control flow to draw.
    pub graph: Option<Graph>,
    pub runs: Vec<Run>,
}

#[derive(Serialize)]
pub(super) struct Graph {
    entry: usize,
    /// For each block, its first line and the one after its last.
    extents: Vec<(usize, usize)>,
    /// The blocks to draw, each with its number and its edges.
    shown: Vec<(usize, Vec<Edge>)>,
}

/// The block that it leads to, its kind, and whether it is on a path.
#[derive(Serialize)]
struct Edge(usize, &'static str, u8);

/// The address, the text, the latency, whether it is on a path, whether the other side lacks it, a comment, and what the
/// passes say of it.
#[derive(Serialize)]
pub(super) struct Line(pub String, pub String, pub Option<u32>, pub u8, pub u8, pub String, pub String);

#[derive(Serialize)]
pub(super) struct Run {
    pub title: String,
    pub units: Vec<String>,
    /// Each with the cycles for which it holds each unit.
    pub instructions: Vec<(String, Vec<f64>)>,
    /// The instruction; the cycles in which it was dispatched, issued, executed and retired; and its stall.
    pub timeline: Vec<[u64; 6]>,
}

/// A function with all that its detail shows.
pub(super) struct Subject<'s> {
    pub origin: &'s Origin,
    pub function: &'s FunctionReport,
    /// What the passes found, in sentences.
    pub findings: Vec<String>,
    /// Those of the sides of a function that has changed.
    pub titles: [&'static str; 2],
    pub is_for_atom: bool,
}

impl Subject<'_> {
    pub fn detail(&self) -> Detail {
        let FunctionReport { before, after, remarks, paths, .. } = self.function;
        let mut said: HashMap<Place, Vec<String>> = HashMap::new();
        for remark in remarks {
            said.entry(remark.place).or_default().push(format!("{}: {}", remark.pass, remark.message));
        }
        let runs = |side: fn(&PathReport) -> &rewrite::Run| paths.listed.iter().map(side).collect::<Vec<_>>();
        let title = if after.is_some() { self.titles[0] } else { "As it stands" };
        let pairs = after.as_ref().map(|after| &after.pairing.old[..]);
        let mut sides = vec![Side::new(title, before, pairs, &said, &runs(|path| &path.before))];
        sides.extend(after.as_ref().map(|after| {
            Side::new(
                self.titles[1],
                &after.listing,
                Some(&after.pairing.new),
                &HashMap::new(),
                &runs(|path| &path.after),
            )
        }));

        let mut notes = vec![format!("{}, at {:#x}", self.origin, before.address)];
        notes.extend(self.function.notes().chain(self.findings.iter().take(FINDINGS).cloned()));
        let more = self.findings.len().saturating_sub(FINDINGS);
        notes.extend((more > 0).then(|| format!("{more} more are marked in the code.")));
        notes.extend((paths.listed.len() > RUNS).then(|| format!("Only the {RUNS} shortest paths have timelines.")));
        notes.extend((!before.is_complete).then(|| format!("The graph is {INCOMPLETE}.")));
        Detail { title: before.name.clone(), notes, has_latencies: self.is_for_atom, sides }
    }
}

impl Side {
    /// `counterparts` are those of its lines on the other side, if there is one.
    fn new(
        title: &'static str,
        listing: &Listing,
        counterparts: Option<&[Option<u32>]>,
        said: &HashMap<Place, Vec<String>>,
        runs: &[&rewrite::Run],
    ) -> Self {
        let line = |(at, line): (usize, &listing::Line)| {
            let file_name = |path: &str| path.rsplit(['/', '\\']).next().unwrap_or_default().to_owned();
            Line(
                format!("{:x}", line.address),
                line.text.to_string(),
                line.latency,
                line.is_on_path.into(),
                counterparts.is_some_and(|counterparts| counterparts[at].is_none()).into(),
                line.source.as_ref().map(|at| format!("{}:{}", file_name(&at.file), at.line)).unwrap_or_default(),
                said.get(&line.place).map(|remarks| remarks.join("\n")).unwrap_or_default(),
            )
        };
        Self {
            title,
            is_cured: runs.iter().all(|run| run.stall == 0),
            lines: listing.lines.iter().enumerate().map(line).collect(),
            graph: (!listing.blocks.is_empty()).then(|| listing.into()),
            runs: runs.iter().take(RUNS).map(|&run| run.into()).collect(),
        }
    }
}

impl From<&Listing> for Graph {
    fn from(listing: &Listing) -> Self {
        let is_marked = |&index: &usize| {
            index == listing.entry || listing.lines_of(&listing.blocks[index]).iter().any(|line| line.is_on_path)
        };
        let mut queue: Vec<usize> = (0..listing.blocks.len()).filter(is_marked).collect();
        let mut shown: BTreeSet<usize> = queue.iter().copied().collect();
        for position in 0.. {
            let Some(&index) = queue.get(position) else { break };
            let next = listing.blocks[index].edges.iter().map(|edge| edge.to);
            queue.extend(next.filter(|&next| shown.len() < BLOCKS && shown.insert(next)));
        }
        let edge = |edge: &listing::Edge| {
            Edge(edge.to, if edge.kind == EdgeKind::Exception { "exception" } else { "" }, edge.is_on_path.into())
        };
        let edges = |index: usize| listing.blocks[index].edges.iter().filter(|edge| shown.contains(&edge.to)).map(edge);
        Self {
            entry: listing.entry,
            extents: listing.blocks.iter().map(|block| (block.lines.start, block.lines.end)).collect(),
            shown: shown.iter().map(|&index| (index, edges(index).collect())).collect(),
        }
    }
}

impl From<&rewrite::Run> for Run {
    fn from(run: &rewrite::Run) -> Self {
        let row = |(nth, step): (u64, &rewrite::Step)| {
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
