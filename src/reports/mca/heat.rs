//! What a profile says of a region.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::reports::location::Location;
use crate::terminal::printable;

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Heat {
    /// Of the whole profile.
    pub share: f64,
    pub share_with_inner_loops: f64,
    /// Of the loop's iterations. Samples do not tell it.
    pub path_share: Option<f64>,
    pub enters_inner_loop: bool,
    pub calls: bool,
    /// As `file:first-last`, for each file that the path has code from.
    pub source: Vec<String>,
}

/// The lines that some locations span in each file.
pub(super) fn spans(locations: impl Iterator<Item = Location>) -> Vec<String> {
    let mut files: BTreeMap<String, (u32, u32)> = BTreeMap::new();
    for Location { file, line, .. } in locations.filter(|location| location.line != 0) {
        let (first, last) = files.entry(file).or_insert((line, line));
        (*first, *last) = (line.min(*first), line.max(*last));
    }
    let span = |(file, (first, last))| {
        if first == last { format!("{file}:{first}") } else { format!("{file}:{first}-{last}") }
    };
    files.into_iter().map(span).collect()
}

impl Heat {
    pub fn text(&self) -> String {
        let percent = |share: f64| format!("{:.1}%", 100.0 * share);
        let mut text = format!("Share of profile:  {}", percent(self.share));
        if self.share_with_inner_loops > self.share {
            text += &format!(", or {} with its inner loops", percent(self.share_with_inner_loops));
        }
        if !self.source.is_empty() {
            text += &format!("\nSource:            {}", printable(&self.source.join(", ")));
        }
        text += "\nPath:              ";
        text += &self
            .path_share
            .map_or("guessed from samples".into(), |share| format!("that of {} of the iterations", percent(share)));
        text += if self.enters_inner_loop { "; an inner loop counts once" } else { "" };
        text += if self.calls { "; what it calls is not counted" } else { "" };
        text + "\n\n"
    }
}
