//! What a file's metadata says, as a flat list that can be held against another file's.

use std::hash::{DefaultHasher, Hash, Hasher};

use gimli::{Encoding, Expression, Operation};

use super::linked::{Addresses, Linked};
use super::{Pair, Verdict, codeview, debug, require, unwind, windows};
use crate::bytes::Slice;
use crate::dwo::Dwo;
use crate::lift::text::mark;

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
    fn gather(&mut self, read: impl FnOnce(&mut Self) -> gimli::Result<()>) {
        let outcome = read(self);
        self.value(outcome.is_ok());
    }
}

fn read(linked: &Linked, dwos: &[Dwo]) -> Vec<Fact> {
    let mut facts = Facts::default();
    facts.gather(|facts| unwind::eh_frame(facts, linked));
    facts.gather(|facts| unwind::debug_frame(facts, linked));
    facts.gather(|facts| debug::units(facts, linked, dwos));
    facts.gather(|facts| debug::aranges(facts, linked));
    facts.gather(|facts| windows::functions(facts, linked));
    facts.gather(|facts| codeview::sections(facts, linked));
    facts.list
}

pub(super) fn compare(pair: &Pair, old_dwos: &[Dwo], new_dwos: &[Dwo]) -> Verdict {
    let addresses = Addresses::new(pair.old, pair.new);
    let (old, new) =
        (read(&Linked::new(pair.old, &addresses), old_dwos), read(&Linked::new(pair.new, &addresses), new_dwos));
    let mut last = None;
    for (old, new) in old.iter().zip(&new) {
        let is_address = |fact: &Fact| addresses.code_at(fact.number).filter(|_| fact.kind != Kind::Value);
        let is_same = match (is_address(old), is_address(new)) {
            (Some((id, before)), Some((other, after))) => {
                last = Some(id.at(before as u32));
                let section = &pair.sections[id.index()];
                let is_entry = || pair.program.analysis().text(id).has(before as u32, mark::ENTRY);
                id == other
                    && match old.kind {
                        Kind::Start => section.is_same_start(before, after),
                        Kind::Byte => section.is_same_byte(before as u32, after as u32),
                        Kind::End => section.is_same_end(before, after),
                        Kind::Rule if !is_entry() && section.is_same_end(before, after) => true,
                        Kind::Rule => section.is_near(before, after) && (is_entry() || section.starts_data(before)),
                        _ => section.is_near(before, after),
                    }
            }
            _ => (old.kind, old.number) == (new.kind, new.number),
        };
        let near = || last.map_or_else(String::new, |place| format!(", at or after {}", pair.old.show(place)));
        require!(is_same, "the {} differ{}", old.topic, near());
    }
    require!(old.len() == new.len(), "the output has more or less metadata than the input");
    Ok(())
}
