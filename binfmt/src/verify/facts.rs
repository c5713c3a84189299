//! What a file's metadata says, as a flat list that can be held against another file's.

use std::hash::{DefaultHasher, Hash, Hasher};

use gimli::{Encoding, Expression, Operation};

use super::linked::{Addresses, Linked};
use super::{Pair, Verdict, codeview, debug, unwind, windows};
use crate::bytes::Slice;
use crate::dwo::Dwo;
use crate::lift::text::mark;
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
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        self.list.push(Fact { kind: Kind::Value, number: hasher.finish(), topic: self.topic });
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

    /// Reads one kind of table. Where reading stops is a fact too, so that a fault that both files have is no difference.
    pub fn gather(&mut self, read: impl FnOnce(&mut Self) -> gimli::Result<()>) {
        let outcome = read(self);
        self.value(outcome.is_ok());
    }
}

fn read(linked: &Linked, dwos: &[Dwo]) -> Facts {
    let mut facts = Facts::default();
    facts.gather(|facts| unwind::eh_frame(facts, linked));
    facts.gather(|facts| unwind::debug_frame(facts, linked));
    facts.gather(|facts| debug::units(facts, linked, dwos));
    facts.gather(|facts| debug::aranges(facts, linked));
    facts.gather(|facts| windows::functions(facts, linked));
    facts.gather(|facts| codeview::sections(facts, linked));
    facts
}

pub(super) fn compare(pair: &Pair, old_dwos: &[Dwo], new_dwos: &[Dwo]) -> Verdict {
    let addresses = Addresses::new(pair.old, pair.new);
    let (old, new) =
        (read(&Linked::new(pair.old, &addresses), old_dwos), read(&Linked::new(pair.new, &addresses), new_dwos));
    each_pair(old, new, |kind, before, after| {
        let is_address = |number| addresses.code_at(number).filter(|_| kind != Kind::Value);
        let (Some((id, before)), Some((other, after))) = (is_address(before), is_address(after)) else {
            return (before == after, None);
        };
        let section = &pair.sections[id.index()];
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
    })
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

/// Holds two files' facts against each other. `judge` says whether two numbers agree, and which code the first names.
pub(super) fn each_pair(
    old: Facts,
    new: Facts,
    mut judge: impl FnMut(Kind, u64, u64) -> (bool, Option<Place>),
) -> Result<(), Fault> {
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
