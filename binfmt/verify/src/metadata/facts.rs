//! What a file's metadata says, as a flat list that can be held against another file's.

use std::hash::{BuildHasher, Hash};

use foldhash::quality::FixedState;
use gimli::{Encoding, Expression, Operation};
use padfn_format::bytes::Slice;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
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

pub(super) struct Fact {
    pub kind: Kind,
    pub number: u64,
    /// What a message calls its table.
    pub topic: &'static str,
}

#[derive(Default)]
pub(super) struct Facts {
    pub list: Vec<Fact>,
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
    pub fn gather(read: impl FnOnce(&mut Self) -> gimli::Result<()>) -> Self {
        let mut facts = Self::default();
        let outcome = read(&mut facts);
        facts.value(outcome.is_ok());
        facts
    }
}
