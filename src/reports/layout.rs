//! What `optimize` has done to the code that ran: a few lines, and a page that draws the layout before and after.

use std::collections::BTreeMap;
use std::fmt::Write;

use padfn_binfmt::{MoveMap, Object};
use padfn_passes::counts::Precision;
use padfn_passes::optimize::{Effect, Plan};

use crate::error::{Context, Result};
use crate::library::linked::Subject;
use crate::terminal::{count, printable};

const PAGE: u64 = 0x1000;
/// The hot pages are the fewest that hold this share of all that ran.
const HOT_SHARE: f64 = 0.99;
/// The drawing has a square of so many pixels for each page, and so many in a row.
const CELL: u64 = 6;
const ROW: u64 = 160;
/// The colours run over so many powers of ten, down from the hottest page.
const DECADES: f64 = 6.0;
const STYLE: &str = include_str!("html/page.css");

/// By page: the bytes that ran in it.
type Heat = BTreeMap<u64, f64>;

pub(crate) struct Layout {
    name: String,
    effect: Effect,
    is_estimated: bool,
    moved: usize,
    before: Heat,
    after: Heat,
    sizes: [usize; 2],
}

impl Layout {
    /// `output` is `None` if it equals the input.
    pub fn new(subject: &Subject, plan: &Plan, output: Option<&[u8]>) -> Result<Self> {
        let maps = output.map(|output| MoveMap::all(&Object::read(output)?)).transpose().about(subject.path)?;
        let map = maps.and_then(|mut maps| maps.pop()).unwrap_or_default();
        let (mut before, mut after) = (Heat::new(), Heat::new());
        let add = |heat: &mut Heat, address: u64, size: u64, count: u64| {
            *heat.entry(address / PAGE).or_default() += size as f64 * count as f64
        };
        let mut current = None;
        for (code, count) in plan.counts().runs() {
            let fragment = map.fragment_at(code.start);
            if current.as_ref().map(|&(known, _)| known) != fragment {
                current = fragment.map(|nth| (nth, map.fragments[nth].forward()));
            }
            let copy = current.as_ref().and_then(|(_, forward)| forward.address(code.start));
            add(&mut before, code.start, code.end - code.start, count);
            add(&mut after, copy.unwrap_or(code.start), code.end - code.start, count);
        }
        let mut effect = plan.effect(|address| map.fragment_at(address).is_some());
        for (entry, count) in std::mem::take(&mut effect.old_entries) {
            const JUMP_SIZE: u64 = 5;
            add(&mut after, entry, JUMP_SIZE, count);
        }
        let size = subject.object.bytes.len();
        Ok(Self {
            name: printable(&subject.path.display().to_string()),
            effect,
            is_estimated: plan.counts().precision == Precision::Samples,
            moved: map.fragments.len(),
            before,
            after,
            sizes: [size, output.map_or(size, <[u8]>::len)],
        })
    }

    fn facts(&self) -> [(&'static str, String); 4] {
        let Effect { moved_share, taken_before, taken_after, .. } = self.effect;
        let change = |before: f64, after: f64| {
            format!("{:+.1}%", if before > 0.0 { 100.0 * (after / before - 1.0) } else { 0.0 })
        };
        let ([before, after], [old, new]) = ([&self.before, &self.after].map(hot_pages), self.sizes);
        let source = if self.is_estimated { ", as estimated from samples" } else { "" };
        [
            ("moved", format!("{:.1}% of the profile, in {}", 100.0 * moved_share, count(self.moved, "function"))),
            (
                "taken branches",
                format!("{taken_before:.0} -> {taken_after:.0} ({}){source}", change(taken_before, taken_after)),
            ),
            ("hot pages", format!("{before} -> {after} ({})", change(before as f64, after as f64))),
            ("file size", format!("{old} -> {new} bytes ({})", change(old as f64, new as f64))),
        ]
    }

    pub fn summary(&self) -> String {
        self.facts().iter().map(|(label, value)| format!("{label:<16}{value}\n")).collect()
    }

    /// One HTML page that needs no script and no other file.
    pub fn page(&self) -> String {
        let text = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let facts: String =
            self.facts().iter().map(|(label, value)| format!("<div><dt>{label}<dd>{}</div>", text(value))).collect();
        let hottest = self.before.values().chain(self.after.values()).copied().fold(1.0, f64::max);
        let first = self.before.keys().next().copied().unwrap_or(0);
        let [before, after] = [&self.before, &self.after].map(|heat| drawing(heat, first, hottest));
        format!(
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <title>padfn optimize</title>\n<style>{STYLE} body {{ height: auto; }} .sides {{ grid-template-columns: 1fr 1fr; }}</style>\n\
             <header><h1>The hot code of {}</h1>\n<p>Each square is a page of 4 KB, in the order of the addresses. The stronger its \
             colour, the more of the profile ran in it. The hot pages are the fewest that hold 99% of it.</p>\n\
             <dl id=\"totals\">{facts}</dl></header>\n<article><div class=\"sides\">\
             <section><h3>Before</h3>{before}</section><section><h3>After</h3>{after}</section></div></article>\n</html>\n",
            text(&self.name)
        )
    }
}

fn hot_pages(heat: &Heat) -> usize {
    let mut weights: Vec<_> = heat.values().copied().collect();
    weights.sort_by(|one, other| other.total_cmp(one));
    let mut missing = HOT_SHARE * weights.iter().sum::<f64>();
    weights
        .iter()
        .take_while(|&&weight| {
            let is_needed = missing > 0.0;
            missing -= weight;
            is_needed
        })
        .count()
}

/// Rows in which nothing ran are left out.
fn drawing(heat: &Heat, first: u64, hottest: f64) -> String {
    let (mut cells, mut rows, mut last_row) = (String::new(), 0, None);
    for (&page, &weight) in heat {
        let (row, column) = (page.saturating_sub(first) / ROW, page.saturating_sub(first) % ROW);
        rows += u64::from(last_row.replace(row) != Some(row));
        let strength = (1.0 + (weight / hottest).log10() / DECADES).clamp(0.05, 1.0);
        let (x, y, side) = (column * CELL, (rows - 1) * CELL, CELL - 1);
        _ = write!(
            cells,
            "<rect class=\"stalled\" x=\"{x}\" y=\"{y}\" width=\"{side}\" height=\"{side}\" opacity=\"{strength:.2}\"><title>{:#x}</title></rect>",
            page * PAGE
        );
    }
    format!(
        "<svg viewBox=\"0 0 {} {}\" role=\"img\" aria-label=\"The pages in which code ran\">{cells}</svg>",
        ROW * CELL,
        rows * CELL
    )
}
