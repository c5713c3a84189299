//! The results of the `counters` pass as a table: choosing, sorting, comparing and limiting.

mod level;
pub(crate) mod render;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};

use padfn_binfmt::FunctionNames;
use padfn_binfmt::source::demangle;
use padfn_binfmt::{Object, Program};
use padfn_passes::{Counters, FunctionRemarks, Level, Pipeline, Remark};
use rayon::prelude::*;

use crate::error::Source;
use crate::files::scan::Origin;
use crate::reports::location;
use crate::reports::stable_name::stable_name;
use level::Excess;

/// The one counter whose total is more than the sum of the functions.
const BYTES: &str = "bytes";

/// The counter of this name.
pub(crate) fn named(text: &str) -> Result<&'static str, String> {
    let wanted = text.trim().to_lowercase().replace(['-', '.'], "_");
    let all = || Counters::NAMES.iter().copied().chain(Counters::extensions());
    all().find(|name| *name == wanted).ok_or_else(|| {
        let nearest = all().min_by_key(|name| strsim::damerau_levenshtein(name, &wanted)).unwrap_or_default();
        format!(
            "no such counter; the nearest is `{nearest}`. There are {}, and the extensions",
            Counters::NAMES.join(", ")
        )
    })
}

/// The counters that are not zero. In a comparison they are differences.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Counts(BTreeMap<&'static str, i64>);

impl Counts {
    pub fn get(&self, name: &str) -> i64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    fn add(&mut self, name: &'static str, amount: i64) {
        let sum = self.get(name) + amount;
        _ = if sum == 0 { self.0.remove(name) } else { self.0.insert(name, sum) };
    }

    pub fn add_remark(&mut self, remark: &Remark) {
        remark.counts.iter().for_each(|&(name, amount)| self.add(name, amount as i64));
    }

    fn minus(mut self, other: &Self) -> Self {
        other.0.iter().for_each(|(name, amount)| self.add(name, -amount));
        self
    }

    fn extensions(&self) -> impl Iterator<Item = (&'static str, i64)> {
        self.0.iter().filter(|(name, _)| !Counters::NAMES.contains(name)).map(|(&name, &amount)| (name, amount))
    }
}

/// One function.
pub(crate) struct Row {
    pub origin: Origin,
    pub symbol: String,
    has_symbol: bool,
    address: u64,
    pub counts: Counts,
    /// Some of its code cannot be decoded.
    pub is_partial: bool,
    /// Its instructions that are above the level that was asked for.
    pub excesses: Vec<Excess>,
    /// Only in a comparison.
    change: Option<Change>,
}

#[derive(Clone, Copy)]
enum Change {
    Added,
    Removed,
    Changed,
}

impl Row {
    pub fn name(&self) -> String {
        demangle(&self.symbol).into()
    }

    /// A function with no symbol is only known again if its counters are the same.
    fn identity(&self) -> String {
        if self.has_symbol { stable_name(&self.symbol) } else { format!("{:?}", self.counts) }
    }
}

/// What to find out about each object.
pub(crate) struct Census<'c> {
    pub pipeline: &'c Pipeline,
    /// No function is ruled out, so the code between the functions counts too.
    pub is_whole: bool,
    pub max_level: Option<Level>,
}

pub(crate) struct ObjectCounts {
    pub origin: Origin,
    rows: Vec<Row>,
    other_bytes: i64,
    /// The bytes of code that belong to no known function, if a level is checked.
    pub unchecked_bytes: u64,
}

impl Census<'_> {
    pub fn examine(&self, object: &Object, source: Source) -> padfn_binfmt::Result<ObjectCounts> {
        let program = Program::lift(object)?;
        let mut functions = program.functions();
        let counted = self.pipeline.run(&mut functions)?.functions;
        let excesses = |found: &FunctionRemarks| {
            self.max_level.map(|max| level::excesses(&functions[found.index].unedited(), max)).unwrap_or_default()
        };
        let excesses: Vec<_> = counted.par_iter().map(excesses).collect();
        program.check_limits()?;
        let lines = location::lines(object, source.path);
        let row = |(found, excesses): (&FunctionRemarks, _)| {
            let (function, mut counts) = (&functions[found.index], Counts::default());
            found.remarks.iter().for_each(|remark| counts.add_remark(remark));
            Row {
                origin: source.into(),
                symbol: lines.name(function).into(),
                has_symbol: lines.symbol(function).is_some(),
                address: function.address(function.entry()),
                counts,
                is_partial: function.has_undecodable_code(),
                excesses,
                change: None,
            }
        };
        let rows: Vec<_> = counted.iter().zip(excesses).map(row).collect();
        let in_functions: i64 = rows.iter().map(|row| row.counts.get(BYTES)).sum();
        let stray = if self.is_whole && self.max_level.is_some() { program.unanalysed() } else { Vec::new() };
        Ok(ObjectCounts {
            origin: source.into(),
            rows,
            other_bytes: if self.is_whole { program.code_size() as i64 - in_functions } else { 0 },
            unchecked_bytes: stray.iter().filter(|code| !code.is_undecodable).map(|code| u64::from(code.size)).sum(),
        })
    }
}

pub(crate) struct Table {
    pub rows: Vec<Row>,
    /// The part of the total that is in no function: the bytes of fill, of stubs, and of data in code sections.
    outside: Counts,
    pub total: Counts,
    has_many_objects: bool,
    /// In a comparison, the old total and the new.
    sides: Option<[Counts; 2]>,
}

impl Table {
    pub fn new(objects: Vec<ObjectCounts>) -> Self {
        let mut outside = Counts::default();
        objects.iter().for_each(|object| outside.add(BYTES, object.other_bytes));
        let rows: Vec<_> = objects.into_iter().flat_map(|object| object.rows).collect();
        let mut total = outside.clone();
        rows.iter().flat_map(|row| &row.counts.0).for_each(|(name, &amount)| total.add(name, amount));
        let has_many_objects = rows.windows(2).any(|pair| pair[0].origin != pair[1].origin);
        Self { rows, outside, total, has_many_objects, sides: None }
    }

    /// The functions whose counters differ, with the differences.
    pub fn compare(old: Self, new: Self) -> Self {
        let mut earlier: Vec<_> = old.rows.into_iter().map(Some).collect();
        let mut partners: Vec<Option<Row>> = new.rows.iter().map(|_| None).collect();
        // Static functions share names, so those of one archive member pair off first.
        for by_member in [true, false] {
            let key = |row: &Row| (row.origin.member.clone().filter(|_| by_member), row.identity());
            let mut waiting: HashMap<_, VecDeque<&mut Option<Row>>> = HashMap::new();
            for slot in &mut earlier {
                if let Some(key) = slot.as_ref().map(key) {
                    waiting.entry(key).or_default().push_back(slot);
                }
            }
            for (row, partner) in new.rows.iter().zip(&mut partners).filter(|(_, partner)| partner.is_none()) {
                *partner = waiting.get_mut(&key(row)).and_then(|queue| queue.pop_front()?.take());
            }
        }
        let present = new.rows.into_iter().zip(partners).map(|(row, partner)| match partner {
            Some(old) => Row { counts: row.counts.minus(&old.counts), change: Some(Change::Changed), ..row },
            None => Row { change: Some(Change::Added), ..row },
        });
        let removed = |row: Row| Row {
            counts: Counts::default().minus(&row.counts),
            excesses: Vec::new(),
            change: Some(Change::Removed),
            ..row
        };
        let rows = present.chain(earlier.into_iter().flatten().map(removed)).filter(|row| !row.counts.0.is_empty());
        Self {
            rows: rows.collect(),
            outside: new.outside.minus(&old.outside),
            has_many_objects: old.has_many_objects || new.has_many_objects,
            total: new.total.clone().minus(&old.total),
            sides: Some([old.total, new.total]),
        }
    }

    /// The greatest first, whatever its sign.
    pub fn sort(&mut self, counter: &str) {
        self.rows.sort_by_key(|row| Reverse(row.counts.get(counter).abs()));
    }
}
