//! Demangles the C++ symbols of Microsoft's ABI, as `llvm-undname` spells them, less access and calling conventions.
//!
//! A symbol is a name, innermost part first, and then what it names. A digit stands for one of the first ten names, or
//! of the first ten parameter types, and each template counts its own. Such references let a symbol of a hundred bytes
//! stand for gigabytes, so the text that they yield has a budget.
//!
//! No crate serves, as a file's symbols must not be able to crash padfn or to hold it up. Of 18,190 symbols from Wine's and
//! MinGW's libraries and from clang, this module reads all, and differs from `llvm-undname` 22 on 31.
//!
//! - `msvc-demangler` 0.11 fails on 40 of them. It takes over 1.4 GB for a symbol of 156 bytes, and overflows a thread's
//!   stack on one of 4,000.
//! - `undname` 2.1 reads them all, and caps its text at 1 MiB. But its time grows as the square of that text, so a symbol
//!   of 92 bytes takes 1.4 seconds, which no check ahead of the call can foresee. It also has no limit on nesting.

mod names;
mod types;

use super::codes::Codes;
use names::Name;
use types::Type;

const TEXT_BUDGET: usize = 1 << 20;
const DEPTH_LIMIT: u32 = 128;

/// A demangled symbol.
pub(super) struct Symbol {
    /// The qualified name alone.
    pub name: String,
    /// The name with its type.
    pub declaration: String,
}

pub(super) fn parse(symbol: &str) -> Option<Symbol> {
    let mut parser = Parser { rest: symbol, seen: Seen::default(), budget: TEXT_BUDGET, depth: 0 };
    parser.symbol().filter(|_| parser.rest.is_empty())
}

struct Parser<'s> {
    rest: &'s str,
    seen: Seen,
    budget: usize,
    depth: u32,
}

/// What digits refer to.
#[derive(Default)]
struct Seen {
    /// Each as it is mangled, and as it is shown.
    names: Vec<(String, String)>,
    parameters: Vec<String>,
}

impl<'s> Codes<'s> for Parser<'s> {
    fn unread(&mut self) -> &mut &'s str {
        &mut self.rest
    }
}

impl Parser<'_> {
    /// How far the next letter is from `first`, if it is within the range.
    fn letter(&mut self, first: u8, last: u8) -> Option<usize> {
        let letter = self.rest.bytes().next().filter(|letter| (first..=last).contains(letter))?;
        self.rest = &self.rest[1..];
        Some(usize::from(letter - first))
    }

    fn digit(&mut self) -> Option<usize> {
        self.letter(b'0', b'9')
    }

    /// A digit is one less than its number. Other numbers are hexadecimal, from `A` to `P`, and end in `@`.
    fn number(&mut self) -> Option<i128> {
        let sign = if self.eat("?") { -1 } else { 1 };
        if let Some(digit) = self.digit() {
            return Some(sign * (digit as i128 + 1));
        }
        let mut digits = std::iter::from_fn(|| self.letter(b'A', b'P'));
        let value = digits.try_fold(0_u64, |value, digit| Some(value.checked_mul(16)? + digit as u64))?;
        self.expect("@").map(|()| sign * i128::from(value))
    }

    /// Offsets within an object, which have 32 bits.
    fn offsets(&mut self, count: usize) -> Option<String> {
        let offsets: Option<Vec<_>> = (0..count).map(|_| Some((self.number()? as i32).to_string())).collect();
        Some(offsets?.join(", "))
    }

    fn spend(&mut self, bytes: usize) -> Option<()> {
        self.budget.checked_sub(bytes).map(|left| self.budget = left)
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth += 1;
        let parsed = if self.depth < DEPTH_LIMIT { parse(self) } else { None };
        self.depth -= 1;
        parsed
    }

    fn symbol(&mut self) -> Option<Symbol> {
        self.expect("?")?;
        let bare = |name: String| Symbol { declaration: name.clone(), name };
        if self.eat("?_C@_") {
            self.rest = "";
            return Some(bare("`string'".into()));
        }
        if self.eat("?_R0") {
            let described = self.type_()?.around("`RTTI Type Descriptor'");
            return self.expect("@8").map(|()| bare(described));
        }
        let name = self.nested(Self::symbol_name)?;
        if let Some(class) = self.letter(b'0', b'4') {
            let (name, kind) = (name.text, self.variable_type()?);
            let storage = if class < 3 { "static " } else { "" };
            Some(Symbol { declaration: format!("{storage}{}", kind.around(&name)), name })
        } else if self.eat("5") {
            let scope = if self.rest.is_empty() { String::new() } else { format!("{{{}}}", self.number()?) };
            Some(bare(name.text + &scope))
        } else if self.letter(b'6', b'7').is_some() {
            self.table(name.text)
        } else if self.letter(b'8', b'9').is_some() {
            Some(bare(name.text))
        } else if self.eat("$B") {
            let (slot, ..) = (self.number()?, self.expect("A")?, self.letter(b'A', b'Z')?);
            Some(bare(format!("[thunk]: {}{{{slot}, {{flat}}}}", name.text)))
        } else {
            self.function(name)
        }
    }

    /// A table of virtual functions or bases, and the path to the base that it serves.
    fn table(&mut self, name: String) -> Option<Symbol> {
        let (qualifiers, mut bases) = (self.qualifiers()?, Vec::new());
        while !self.eat("@") {
            bases.push(self.type_name()?);
        }
        let name = if bases.is_empty() { name } else { format!("{name}{{for `{}'}}", bases.join("'s `")) };
        Some(Symbol { declaration: format!("{qualifiers} {name}").trim_start().into(), name })
    }

    fn function(&mut self, name: Name) -> Option<Symbol> {
        const THUNK: &str = "[thunk]: virtual ";
        let linkage = if self.eat("$$J0") { "extern \"C\" " } else { "" };
        let (prefix, has_this, adjustment) = match self.eat_from(&[("$R", ("vtordispex", 4)), ("$", ("vtordisp", 2))]) {
            Some(adjustment) => self.digit().map(|_access| (THUNK, true, Some(adjustment)))?,
            // Each kind of access has eight letters: two for each kind of member.
            None => match self.letter(b'A', b'Z')? {
                24.. => ("", false, None),
                class => {
                    let kinds = [("", true), ("static ", false), ("virtual ", true), (THUNK, true)];
                    let (prefix, has_this) = kinds[class % 8 / 2];
                    (prefix, has_this, (prefix == THUNK).then_some(("adjustor", 1)))
                }
            },
        };
        let adjustment = match adjustment {
            Some((title, count)) => format!("`{title}{{{}}}'", self.offsets(count)?),
            None => String::new(),
        };
        let signature = self.signature(has_this)?;
        let name = name.returning(&signature.result) + &adjustment;
        self.spend(name.len())?;
        Some(Symbol { declaration: format!("{prefix}{linkage}{}", Type::from(signature).around(&name)), name })
    }
}
