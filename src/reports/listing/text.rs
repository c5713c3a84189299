//! A control-flow graph as text.

use std::fmt::Write;

use super::{EdgeKind, INCOMPLETE, Listing, address_width};
use crate::files::scan::Origin;
use crate::terminal::{Palette, Tone, count, printable};

pub(crate) fn render(listings: &[(Origin, Listing)], palette: Palette) -> String {
    let mut text = String::new();
    for (origin, listing) in listings {
        let title =
            format!("{origin}: {} at {:#x}, {}", listing.name, listing.address, count(listing.blocks.len(), "block"));
        _ = writeln!(text, "{}", palette.paint(Tone::Strong, title));
        if !listing.is_complete {
            _ = writeln!(text, "{}", palette.paint(Tone::Bad, INCOMPLETE));
        }
        let width = address_width(listing);
        for (index, block) in listing.blocks.iter().enumerate() {
            _ = writeln!(text, "block {index}{}:", if index == listing.entry { " (entry)" } else { "" });
            for line in listing.lines_of(block) {
                _ = match line.is_on_path {
                    true => write!(text, "  {}", palette.paint(Tone::Bad, format!("* {}", line.columns(width)))),
                    false => write!(text, "    {}", printable(&line.columns(width))),
                };
                let comments: Vec<_> =
                    line.source.iter().map(ToString::to_string).chain(line.note.as_deref().map(Into::into)).collect();
                if !comments.is_empty() {
                    let gap = " ".repeat(32_usize.saturating_sub(line.text.len()));
                    _ = write!(text, "{gap} {}", palette.paint(Tone::Faint, format!("# {}", comments.join("; "))));
                }
                text.push('\n');
            }
            for edge in &block.edges {
                let how = match edge.kind {
                    EdgeKind::Next => "falls to",
                    EdgeKind::Jump => "jumps to",
                    EdgeKind::Exception => "unwinds to",
                };
                _ = writeln!(text, "  {} {how} block {}", if edge.is_on_path { '*' } else { ' ' }, edge.to);
            }
        }
        text.push('\n');
    }
    text + "Columns: address, latency on Atom, instruction. * marks a short path.\n"
}
