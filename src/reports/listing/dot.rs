//! Control-flow graphs in Graphviz's language: one graph, with a cluster for each function.

use std::fmt::Write;

use super::{EdgeKind, INCOMPLETE, Listing, address_width};
use crate::files::scan::Origin;
use crate::terminal::printable;

/// Graphviz fails on a quoted string of more than 16 KB, and takes several joined by `+`.
const PIECE: usize = 2000;

/// A string with each line flush left.
fn label(lines: impl Iterator<Item = String>) -> String {
    let escape =
        |piece: &[char]| String::from_iter(piece).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
    let line = |line: String| {
        let pieces: Vec<_> = printable(&line).chars().collect::<Vec<_>>().chunks(PIECE).map(escape).collect();
        format!("\"{}\\l\"", pieces.join("\" + \""))
    };
    lines.map(line).collect::<Vec<_>>().join("\n      + ")
}

pub(crate) fn render(listings: &[(Origin, Listing)]) -> String {
    let mut dot =
        String::from("digraph cfg {\n  graph [fontname=monospace];\n  node [shape=box, fontname=monospace];\n");
    for (nth, (origin, listing)) in listings.iter().enumerate() {
        let title = label(
            [format!("{origin}: {}", listing.name)]
                .into_iter()
                .chain((!listing.is_complete).then(|| INCOMPLETE.into())),
        );
        _ = writeln!(dot, "  subgraph cluster_{nth} {{\n    label={title};");
        let width = address_width(listing);
        for (index, block) in listing.blocks.iter().enumerate() {
            let lines = listing.lines_of(block).iter().flat_map(|line| {
                let code = format!("{} {}", if line.is_on_path { '*' } else { ' ' }, line.columns(width));
                let source = line.source.as_ref().map(|source| format!("# {source}"));
                [source, Some(code), line.note.as_ref().map(|note| format!("# {note}"))].into_iter().flatten()
            });
            let is_on_path = listing.lines_of(block).iter().any(|line| line.is_on_path);
            let colour = if is_on_path { ", color=red, style=filled, fillcolor=mistyrose" } else { "" };
            let border = if index == listing.entry { ", peripheries=2" } else { "" };
            _ = writeln!(dot, "    f{nth}b{index} [label={}{colour}{border}];", label(lines));
            for edge in &block.edges {
                let style = match edge.kind {
                    EdgeKind::Next => "weight=2",
                    EdgeKind::Jump => "arrowhead=empty",
                    EdgeKind::Exception => "style=dashed",
                };
                let colour = if edge.is_on_path { ", color=red, penwidth=2" } else { "" };
                _ = writeln!(dot, "    f{nth}b{index} -> f{nth}b{} [{style}{colour}];", edge.to);
            }
        }
        dot += "  }\n";
    }
    dot + "}\n"
}
