//! What a file's metadata says, as a flat list that can be held against another file's.

use std::hash::{BuildHasher, Hash};

use foldhash::quality::FixedState;
use gimli::{Encoding, Expression, Operation};
use rayon::prelude::*;

use super::linked::{Addresses, Linked};
use super::{Pair, Verdict, codeview, debug, unwind, windows};
use crate::bytes::Slice;
use crate::dwo::Dwo;
use crate::lift::mark;
use crate::model::{Object, Place};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// A digest of something that must not change.
    Value,
    /// The other kinds are addresses.
    Start,
    End,
    /// Either of those.
    Position,
    /// An instruction's own first byte, behind any padding.
    Byte,
    /// Where an unwind rule takes effect. It must cover any padding.
    Rule,
}

struct Fact {
    kind: Kind,
    number: u64,
    topic: &'static str,
}

#[derive(Default)]
pub(super) struct Facts {
    list: Vec<Fact>,
    pub topic: &'static str,
}

impl Facts {
    pub fn address(&mut self, kind: Kind, address: u64) {
        self.list.push(Fact { kind, number: address, topic: self.topic });
    }

    pub fn value(&mut self, value: impl Hash) {
        // Values in a row share one digest.
        let earlier = self.list.pop_if(|last| last.kind == Kind::Value && last.topic == self.topic);
        let number = FixedState::default().hash_one((earlier.map(|fact| fact.number), value));
        self.list.push(Fact { kind: Kind::Value, number, topic: self.topic });
    }

    pub fn range(&mut self, start: u64, end: u64) {
        self.address(if start == end { Kind::Position } else { Kind::Start }, start);
        self.address(if start == end { Kind::Position } else { Kind::End }, end);
    }

    pub fn expression(&mut self, expression: Expression<Slice>, encoding: Encoding) {
        let mut rest = expression.0;
        while !rest.is_empty() {
            let before = rest.slice();
            match Operation::parse(&mut rest, encoding) {
                Ok(Operation::Address { address }) => self.address(Kind::Position, address),
                Ok(_) => self.value(&before[..before.len() - rest.len()]),
                Err(_) => return self.value(before),
            }
        }
    }

    /// Reads one table. Where reading stops is a fact too, so that a fault that both files have is no difference.
    fn gather(read: impl FnOnce(&mut Self) -> gimli::Result<()>) -> Self {
        let mut facts = Self::default();
        let outcome = read(&mut facts);
        facts.value(outcome.is_ok());
        facts
    }
}

/// Says whether two numbers agree, and which code the first names.
pub(super) trait Judge: Fn(Kind, u64, u64) -> (bool, Option<Place>) + Sync {}
impl<F: Fn(Kind, u64, u64) -> (bool, Option<Place>) + Sync> Judge for F {}

/// Compares the DWARF of two files, unwind tables aside. It takes a unit at a time, as their facts are far larger than they are.
pub(super) fn same_dwarf(files: [(&Linked, &[Dwo]); 2], judge: &impl Judge) -> Result<(), Fault> {
    let [old, new] = files.map(|(linked, dwos)| debug::Units::new(linked, dwos));
    if (old.len(), old.are_whole) != (new.len(), new.are_whole) {
        return Err(Fault(Some("debug entries"), None));
    }
    let compare = |nth| each_pair([&old, &new].map(|units| Facts::gather(|facts| units.read(facts, nth))), judge);
    (0..old.len()).into_par_iter().find_map_first(|nth| compare(nth).err()).map_or(Ok(()), Err)?;
    [debug::list_headers, debug::aranges]
        .into_iter()
        .try_for_each(|read| same_table(files.map(|file| file.0), read, judge))
}

fn same_table(
    files: [&Linked; 2],
    read: fn(&mut Facts, &Linked) -> gimli::Result<()>,
    judge: &impl Judge,
) -> Result<(), Fault> {
    each_pair(files.map(|linked| Facts::gather(|facts| read(facts, linked))), judge)
}

pub(super) fn compare(pair: &Pair, old_dwos: &[Dwo], new_dwos: &[Dwo]) -> Verdict {
    let addresses = Addresses::new(pair.old, pair.new);
    let (old, new) = (Linked::new(pair.old, &addresses), Linked::new(pair.new, &addresses));
    let judge = |kind, before, after| {
        let is_address = |number| addresses.code_at(number).filter(|_| kind != Kind::Value);
        let (Some((id, before)), Some((other, after))) = (is_address(before), is_address(after)) else {
            return (before == after, None);
        };
        let section = pair.section(id);
        let is_entry = || pair.program.analysis().text(id).has(before as u32, mark::ENTRY);
        let is_same = match kind {
            Kind::Start => section.is_same_start(before, after),
            Kind::Byte => section.is_same_byte(before as u32, after as u32),
            Kind::End => section.is_same_end(before, after),
            Kind::Rule if !is_entry() && section.is_same_end(before, after) => true,
            Kind::Rule => section.is_near(before, after) && (is_entry() || section.starts_data(before)),
            _ => section.is_near(before, after),
        };
        (id == other && is_same, Some(id.at(before as u32)))
    };
    let mut tables = [unwind::eh_frame, unwind::debug_frame, windows::functions, codeview::sections].into_iter();
    (tables.try_for_each(|read| same_table([&old, &new], read, &judge)))
        .and_then(|()| same_dwarf([(&old, old_dwos), (&new, new_dwos)], &judge))
        .map_err(|fault| fault.describe(pair.old))
}

/// The first facts that differ, and the last code that was named up to them.
pub(super) struct Fault(Option<&'static str>, Option<Place>);

impl Fault {
    pub fn describe(self, object: &Object) -> String {
        let near = self.1.map_or_else(String::new, |place| format!(", at or after {}", object.show(place)));
        self.0.map_or("the output has more or less metadata than the input".into(), |topic| {
            format!("the {topic} differ{near}")
        })
    }
}

/// Holds two files' facts against each other.
fn each_pair([old, new]: [Facts; 2], judge: &impl Judge) -> Result<(), Fault> {
    let mut last = None;
    for (old, new) in old.list.iter().zip(&new.list) {
        let (is_same, place) = judge(old.kind, old.number, new.number);
        last = place.or(last);
        if !is_same || place.is_none() && old.kind != new.kind {
            return Err(Fault(Some(old.topic), last));
        }
    }
    if old.list.len() == new.list.len() { Ok(()) } else { Err(Fault(None, None)) }
}
