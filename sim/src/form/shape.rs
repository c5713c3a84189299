//! What sets one use of an opcode apart from another, as far as any scheduling model cares.
//! The generator and the build script compile this file too.

use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shape(pub u16);

const WORDS: [&str; 11] =
    ["mem", "bcst", "mask", "zeroing", "round", "lock", "same", "three-part", "scaled", "of-zero", "relative"];

impl Shape {
    pub const MEMORY: u16 = 1;
    pub const BROADCAST: u16 = 1 << 1;
    pub const MASK: u16 = 1 << 2;
    pub const ZEROING: u16 = 1 << 3;
    pub const ROUNDING: u16 = 1 << 4;
    pub const LOCK: u16 = 1 << 5;
    /// The last two register operands are one register, as in a zero idiom.
    pub const SAME: u16 = 1 << 6;
    /// A `lea` with base, index and displacement.
    pub const THREE_PART: u16 = 1 << 7;
    /// A `lea` whose index is scaled.
    pub const SCALED: u16 = 1 << 8;
    /// An `adc` or `sbb` of the constant zero.
    pub const OF_ZERO: u16 = 1 << 9;
    /// A `lea` relative to the instruction pointer.
    pub const RELATIVE: u16 = 1 << 10;

    /// The shape whose figures apply when a model has none for this one.
    pub fn plain(self) -> Shape {
        Shape(self.0 & (Self::LOCK - 1))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(if self.0 & Self::MEMORY == 0 { "reg" } else { "mem" })?;
        (1..WORDS.len()).filter(|bit| self.0 >> bit & 1 != 0).try_for_each(|bit| write!(out, "+{}", WORDS[bit]))
    }
}

impl std::str::FromStr for Shape {
    type Err = String;

    fn from_str(text: &str) -> Result<Shape, String> {
        text.split('+').filter(|&word| word != "reg").try_fold(Shape(0), |shape, word| {
            let bit = WORDS.iter().position(|&known| known == word);
            Ok(Shape(shape.0 | 1 << bit.ok_or_else(|| format!("unknown shape `{word}`"))?))
        })
    }
}
