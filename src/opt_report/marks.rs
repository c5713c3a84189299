//! The margin of llvm-opt-report: `I` for an inlined call, `U4` for an unrolled loop, `V4,2` for a vectorised one.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::remarks::{Kind, Record};

/// The passes that have a mark, in the order of the margin.
const PASSES: [&str; 3] = ["inline", "loop-unroll", "loop-vectorize"];
const UNROLL: usize = 1;
const VECTORIZE: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Unseen,
    Considered,
    Done,
}

/// What the passes did at one column in one function. The order of the fields decides the order of instantiations.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Site {
    fates: [Fate; PASSES.len()],
    width: u32,
    interleave: u32,
    unroll: u32,
}

const NOTHING: Site = Site { fates: [Fate::Unseen; PASSES.len()], width: 1, interleave: 1, unroll: 1 };

impl Site {
    /// The greatest of each field.
    fn envelope<'s>(sites: impl IntoIterator<Item = &'s Self>) -> Self {
        sites.into_iter().fold(NOTHING, |most, site| Self {
            fates: std::array::from_fn(|pass| most.fates[pass].max(site.fates[pass])),
            width: most.width.max(site.width),
            interleave: most.interleave.max(site.interleave),
            unroll: most.unroll.max(site.unroll),
        })
    }
}

/// By column.
pub(super) type Sites = BTreeMap<u32, Site>;

/// The marks of one file, by line and then by function.
#[derive(Default)]
pub(super) struct Marks(BTreeMap<u32, BTreeMap<Arc<str>, Sites>>);

/// A line as some functions have it. With no functions named, it stands for all.
pub(super) struct Variant<'m> {
    pub functions: Vec<&'m str>,
    pub sites: Option<&'m Sites>,
}

impl Marks {
    pub fn is_for(record: &Record) -> bool {
        PASSES.contains(&&*record.pass)
    }

    /// A later remark's factors replace an earlier one's, even if it is a missed one that has none.
    pub fn add(&mut self, record: &Record, is_succinct: bool) {
        let (Some(pass), Some(at)) = (PASSES.iter().position(|pass| **pass == *record.pass), &record.position) else {
            return;
        };
        let sites = self.0.entry(at.line).or_default().entry(record.function.clone()).or_default();
        let site = sites.entry(at.column).or_insert(NOTHING);
        site.fates[pass] =
            site.fates[pass].max(if record.kind == Kind::Passed { Fate::Done } else { Fate::Considered });
        let factor = |wanted: &str| {
            let mut values = record.arguments.iter().rev().filter(|(key, _)| **key == *wanted && !is_succinct);
            values.find_map(|(_, value)| value.parse().ok()).unwrap_or(1)
        };
        match pass {
            UNROLL => site.unroll = factor("UnrollCount"),
            VECTORIZE => (site.width, site.interleave) = (factor("VectorizationFactor"), factor("InterleaveCount")),
            _ => {}
        }
    }

    /// More than one if something was done on the line, and not the same in each function.
    pub fn variants(&self, line: u32) -> Vec<Variant<'_>> {
        let mut groups: BTreeMap<&Sites, Vec<&str>> = BTreeMap::new();
        for (function, sites) in self.0.get(&line).into_iter().flatten() {
            groups.entry(sites).or_default().push(function);
        }
        let is_changed = Site::envelope(groups.keys().flat_map(|sites| sites.values())).fates.contains(&Fate::Done);
        if groups.len() < 2 || !is_changed {
            return vec![Variant { functions: Vec::new(), sites: groups.into_keys().next() }];
        }
        groups.into_iter().map(|(sites, functions)| Variant { functions, sites: Some(sites) }).collect()
    }

    pub fn margin(&self, is_succinct: bool) -> Margin {
        let most = Site::envelope(self.0.values().flat_map(BTreeMap::values).flat_map(Sites::values));
        let mut margin = Margin { widths: [0; PASSES.len()], is_succinct };
        for pass in (0..PASSES.len()).filter(|&pass| most.fates[pass] == Fate::Done) {
            margin.widths[pass] = margin.mark(pass, &most).len();
        }
        margin
    }
}

/// A column for each pass that did anything in a file, as wide as its widest mark can be.
pub(super) struct Margin {
    widths: [usize; PASSES.len()],
    is_succinct: bool,
}

impl Margin {
    fn mark(&self, pass: usize, site: &Site) -> String {
        match pass {
            _ if self.is_succinct => "IUV"[pass..=pass].into(),
            UNROLL => format!("U{}", site.unroll),
            VECTORIZE => format!("V{},{}", site.width, site.interleave),
            _ => "I".into(),
        }
    }

    fn cells(&self, site: &Site, is_shown: impl Fn(usize) -> bool) -> String {
        let cell = |(pass, &width): (usize, &usize)| {
            let mark = (site.fates[pass] == Fate::Done && is_shown(pass)).then(|| self.mark(pass, site));
            format!("{:width$}", mark.unwrap_or_default())
        };
        self.widths.iter().enumerate().map(cell).collect()
    }

    pub fn blank(&self) -> String {
        self.cells(&NOTHING, |_| false)
    }

    /// The margin of a source line, and those of the carets below it with their columns. A pass that looked at several
    /// columns of the line has its marks beside the carets.
    pub fn rows(&self, sites: Option<&Sites>) -> (String, Vec<(String, u32)>) {
        let Some(sites) = sites else { return (self.blank(), Vec::new()) };
        let is_ambiguous: [bool; PASSES.len()] =
            std::array::from_fn(|pass| sites.values().filter(|site| site.fates[pass] != Fate::Unseen).count() > 1);
        let carets = sites.iter().map(|(&column, site)| (self.cells(site, |pass| is_ambiguous[pass]), column));
        let own = self.cells(&Site::envelope(sites.values()), |pass| !is_ambiguous[pass]);
        (own, carets.filter(|(cells, _)| !cells.trim().is_empty()).collect())
    }
}
