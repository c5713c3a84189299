//! The margin of llvm-opt-report: `I` for an inlined call, `U4` for an unrolled loop, `V4,2` for a vectorised one.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use super::Style;
use crate::reports::remarks::{Kind, Record};

/// The passes that have a mark, in the order of the margin.
const PASSES: [&str; 3] = ["inline", "loop-unroll", "loop-vectorize"];
const INLINE: usize = 0;
const UNROLL: usize = 1;
const VECTORIZE: usize = 2;
/// GCC's names for them, each with a word that its message must have. These passes do other things too.
const GCC_PASSES: [(&str, &str, usize); 6] = [
    ("inline", "", INLINE),
    ("einline", "", INLINE),
    ("cunroll", "unrolled", UNROLL),
    ("cunrolli", "unrolled", UNROLL),
    ("loop2_unroll", "unrolled", UNROLL),
    ("vect", "vectorize", VECTORIZE),
];

/// The elements in a vector.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Width {
    least: u32,
    /// The processor multiplies it, as with Arm's SVE and RISC-V's vectors.
    is_scalable: bool,
}

impl Width {
    const ONE: Self = Self { least: 1, is_scalable: false };

    /// `4`, or `vscale x 4`.
    fn parse(text: &str) -> Self {
        let scalable = text.strip_prefix("vscale x ");
        Self { least: scalable.unwrap_or(text).parse().unwrap_or(1), is_scalable: scalable.is_some() }
    }

    /// LLVM takes `other` only if it is wider on every processor, and so shows `vscale x 1` as 1.
    fn wider(self, other: Self, is_compat: bool) -> Self {
        let is_surely_wider = self.least < other.least && (other.is_scalable || !self.is_scalable);
        if is_surely_wider || !is_compat && other > self { other } else { self }
    }
}

impl Display for Width {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}", if self.is_scalable { "Nx" } else { "" }, self.least)
    }
}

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
    width: Width,
    interleave: u32,
    unroll: u32,
    /// GCC states none.
    lacks_factors: bool,
}

const NOTHING: Site =
    Site { fates: [Fate::Unseen; PASSES.len()], width: Width::ONE, interleave: 1, unroll: 1, lacks_factors: false };

impl Site {
    /// The greatest of each field.
    fn envelope<'s>(sites: impl IntoIterator<Item = &'s Self>, is_compat: bool) -> Self {
        sites.into_iter().fold(NOTHING, |most, site| Self {
            fates: std::array::from_fn(|pass| most.fates[pass].max(site.fates[pass])),
            width: most.width.wider(site.width, is_compat),
            interleave: most.interleave.max(site.interleave),
            unroll: most.unroll.max(site.unroll),
            lacks_factors: most.lacks_factors || site.lacks_factors,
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
        let says = |word: &str| record.arguments.iter().any(|(_, text)| text.contains(word));
        let pass = match record.is_from_gcc {
            true => {
                GCC_PASSES.iter().find(|&&(name, word, _)| *name == *record.pass && says(word)).map(|&(.., pass)| pass)
            }
            false => PASSES.iter().position(|pass| **pass == *record.pass),
        };
        let (Some(pass), Some(at)) = (pass, &record.position) else { return };
        // GCC's passes spell one function's name in several ways, so its marks are not told apart by function.
        let function = if record.is_from_gcc { Arc::default() } else { record.function.clone() };
        let sites = self.0.entry(at.line).or_default().entry(function).or_default();
        let site = sites.entry(at.column).or_insert(NOTHING);
        site.fates[pass] =
            site.fates[pass].max(if record.kind == Kind::Passed { Fate::Done } else { Fate::Considered });
        site.lacks_factors |= record.is_from_gcc;
        let values = |wanted: &'static str| {
            let named = record.arguments.iter().rev().filter(move |(key, _)| **key == *wanted && !is_succinct);
            named.map(|(_, value)| &**value)
        };
        let factor = |wanted| values(wanted).find_map(|value| value.parse().ok()).unwrap_or(1);
        match pass {
            UNROLL => site.unroll = factor("UnrollCount"),
            VECTORIZE => {
                site.width = values("VectorizationFactor").next().map_or(Width::ONE, Width::parse);
                site.interleave = factor("InterleaveCount");
            }
            _ => {}
        }
    }

    /// More than one if something was done on the line, and not the same in each function.
    pub fn variants(&self, line: u32) -> Vec<Variant<'_>> {
        let mut groups: BTreeMap<&Sites, Vec<&str>> = BTreeMap::new();
        for (function, sites) in self.0.get(&line).into_iter().flatten() {
            groups.entry(sites).or_default().push(function);
        }
        let is_changed = groups.keys().flat_map(|sites| sites.values()).any(|site| site.fates.contains(&Fate::Done));
        if groups.len() < 2 || !is_changed {
            return vec![Variant { functions: Vec::new(), sites: groups.into_keys().next() }];
        }
        groups.into_iter().map(|(sites, functions)| Variant { functions, sites: Some(sites) }).collect()
    }

    pub fn margin(&self, &Style { is_compat, is_succinct, .. }: &Style) -> Margin {
        let sites = || self.0.values().flat_map(BTreeMap::values).flat_map(Sites::values);
        let most = Site::envelope(sites(), is_compat);
        let mut margin = Margin { widths: [0; PASSES.len()], is_compat, is_succinct };
        for pass in 0..PASSES.len() {
            let done = sites().chain([&most]).filter(|site| site.fates[pass] == Fate::Done);
            margin.widths[pass] = done.map(|site| margin.mark(pass, site).len()).max().unwrap_or(0);
        }
        margin
    }
}

/// A column for each pass that did anything in a file, as wide as its widest mark can be.
pub(super) struct Margin {
    widths: [usize; PASSES.len()],
    is_compat: bool,
    is_succinct: bool,
}

impl Margin {
    fn mark(&self, pass: usize, site: &Site) -> String {
        match pass {
            _ if self.is_succinct || site.lacks_factors => "IUV"[pass..=pass].into(),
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

    /// The marks of a line, for all its columns and functions together.
    pub fn overall(&self, marks: &Marks, line: u32) -> String {
        let sites = marks.0.get(&line).into_iter().flat_map(BTreeMap::values).flat_map(Sites::values);
        self.cells(&Site::envelope(sites, self.is_compat), |_| true)
    }

    /// The margin of a source line, and those of the carets below it with their columns. A pass that looked at several
    /// columns of the line has its marks beside the carets.
    pub fn rows(&self, sites: Option<&Sites>) -> (String, Vec<(String, u32)>) {
        let Some(sites) = sites else { return (self.blank(), Vec::new()) };
        let is_ambiguous: [bool; PASSES.len()] =
            std::array::from_fn(|pass| sites.values().filter(|site| site.fates[pass] != Fate::Unseen).count() > 1);
        let carets = sites.iter().map(|(&column, site)| (self.cells(site, |pass| is_ambiguous[pass]), column));
        let own = self.cells(&Site::envelope(sites.values(), self.is_compat), |pass| !is_ambiguous[pass]);
        (own, carets.filter(|(cells, _)| !cells.trim().is_empty()).collect())
    }
}
