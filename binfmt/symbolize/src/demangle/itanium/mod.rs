//! Demangles the C++ symbols of the Itanium ABI, spelled as LLVM's tools spell them.
//!
//! The grammar is that of the ABI's chapter 5.1. There is no tree: each production yields its text at once, and a back
//! reference yields the same text again.
//!
//! No crate serves, as `opt-report --compat` has to print LLVM's spelling. Of 104,109 symbols from LLVM 22, clang and
//! libstdc++ 12, this module spells 99.9% as `llvm-cxxfilt` 22 does. `cpp_demangle` 0.6 spells 79% so, and 91% as `c++filt`
//! 2.40 does. It fails on 470, and spends over three seconds on a symbol of 359 bytes whose back references double.

mod expressions;
mod names;
mod operators;
mod text;
mod types;

use super::codes::Codes;
use text::{Text, Value, joined};

/// Back references let a short symbol stand for a name of any length. One that takes more text than this stays mangled.
const TEXT_BUDGET: usize = 16 << 20;
const DEPTH_LIMIT: u32 = 128;

/// The names that the ABI makes up for a type, an entity or a function.
const OF_TYPES: [(&str, &str); 4] = [("TV", "vtable"), ("TT", "VTT"), ("TI", "typeinfo"), ("TS", "typeinfo name")];
const OF_ENTITIES: [(&str, &str); 4] = [
    ("TW", "thread-local wrapper routine"),
    ("TH", "thread-local initialization routine"),
    ("GV", "guard variable"),
    ("GR", "reference temporary"),
];

/// What LLVM 22's demangler makes of a symbol that starts with `_Z`, or else of the encoding of a type. It is `None` also
/// for the few sound symbols that LLVM fails on, such as a generic lambda's call operator.
pub fn demangle_as_llvm(symbol: &str) -> Option<String> {
    parse(symbol, true)
}

pub(super) fn parse(symbol: &str, has_llvm_faults: bool) -> Option<String> {
    let mut parser = Parser::new(symbol, Vec::new(), has_llvm_faults);
    let name = parser.symbol()?;
    // The type of a conversion operator may mention template arguments that come only after it.
    if parser.foreseen.is_empty() { Some(name) } else { Parser::new(symbol, parser.foreseen, has_llvm_faults).symbol() }
}

struct Parser<'s> {
    rest: &'s str,
    substitutions: Vec<Value>,
    /// The template arguments in scope, the outermost level first.
    parameters: Vec<Vec<Value>>,
    /// The arguments of a conversion operator, once they have been seen.
    foreseen: Vec<Value>,
    context: Context,
    /// How many template parameters of each kind have been given names.
    invented: [usize; 3],
    has_llvm_faults: bool,
    budget: usize,
    depth: u32,
}

/// What the enclosing productions tell an inner one.
#[derive(Clone, Copy, Default)]
struct Context {
    /// Template arguments that follow a parameter belong to the operator.
    in_conversion: bool,
    /// Parameters are the operator's own.
    looks_ahead: bool,
    /// Parameters belong to scopes that are not tracked, and are shown as they are mangled.
    in_constraint: bool,
    /// A bare `>` would end the list.
    in_angles: bool,
    /// The level at which an undeclared parameter is a lambda's `auto`.
    lambda_level: Option<usize>,
}

impl<'s> Codes<'s> for Parser<'s> {
    fn unread(&mut self) -> &mut &'s str {
        &mut self.rest
    }
}

impl<'s> Parser<'s> {
    fn new(symbol: &'s str, foreseen: Vec<Value>, has_llvm_faults: bool) -> Self {
        Self {
            rest: symbol,
            substitutions: Vec::new(),
            parameters: Vec::new(),
            foreseen,
            has_llvm_faults,
            context: Context::default(),
            invented: [0; 3],
            budget: TEXT_BUDGET,
            depth: 0,
        }
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'s str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|letter| !wanted(letter)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn digits(&mut self) -> &'s str {
        self.take_while(|letter| letter.is_ascii_digit())
    }

    fn at_digit(&self) -> bool {
        self.rest.starts_with(|letter: char| letter.is_ascii_digit())
    }

    /// `_` is 0, and a number ahead of it one more than itself.
    fn index(&mut self, radix: u32) -> Option<usize> {
        let digits = self.take_while(|letter| letter.is_digit(radix) && !letter.is_lowercase());
        self.expect("_")?;
        if digits.is_empty() { Some(0) } else { usize::from_str_radix(digits, radix).ok()?.checked_add(1) }
    }

    /// Runs a production one level down, in a context of its own.
    fn within<T>(&mut self, context: Context, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let outer = std::mem::replace(&mut self.context, context);
        self.depth += 1;
        let parsed = if self.depth < DEPTH_LIMIT { parse(self) } else { None };
        self.depth -= 1;
        self.context = outer;
        parsed
    }

    /// Makes one value of several, once for each element of the first pack among them.
    fn build<T: Into<Text>>(&mut self, parts: &[&Value], make: impl Fn(&[&Text]) -> T) -> Option<Value> {
        let nothing = Text::default();
        let mut nth = |nth| {
            let texts: Vec<_> = parts.iter().map(|part| part.nth(nth).unwrap_or(&nothing)).collect();
            let size: usize = texts.iter().map(|text| text.left.len() + text.right.len() + 16).sum();
            self.budget = self.budget.checked_sub(size)?;
            Some(make(&texts).into())
        };
        Some(match parts.iter().find(|part| matches!(part, Value::Each(_))) {
            Some(pack) => Value::Each((0..pack.texts().len()).map(nth).collect::<Option<_>>()?),
            None => nth(0)?.into(),
        })
    }

    fn list(&mut self, items: &[Value]) -> Option<Value> {
        self.build(&items.iter().collect::<Vec<_>>(), |items| joined(items.iter().copied()))
    }

    /// Items up to and including a terminator, with commas between.
    fn list_until(&mut self, end: &str, item: fn(&mut Self) -> Option<Value>) -> Option<Value> {
        let mut items = Vec::new();
        while !self.eat(end) {
            items.push(item(self)?);
        }
        self.list(&items)
    }

    fn expand(&mut self, pattern: &Value) -> Option<Value> {
        match pattern {
            Value::One(_) => self.wrap("", pattern, "..."),
            Value::Each(texts) => self.list(&texts.iter().cloned().map(Value::from).collect::<Vec<_>>()),
        }
    }

    fn wrap(&mut self, before: &str, value: &Value, after: &str) -> Option<Value> {
        self.build(&[value], |parts| format!("{before}{}{after}", parts[0]))
    }

    fn symbol(&mut self) -> Option<String> {
        let is_entity = self.eat("_Z") || self.eat("__Z");
        let value = if is_entity { self.encoding() } else { self.type_() }?;
        let name = value.nth(0)?.to_string();
        match self.rest {
            "" => Some(name),
            suffix if is_entity && suffix.starts_with('.') => Some(format!("{name} ({suffix})")),
            _ => None,
        }
    }

    fn encoding(&mut self) -> Option<Value> {
        let outer = std::mem::take(&mut self.parameters);
        let is_special = self.rest.starts_with(['T', 'G']);
        let context = Context { in_constraint: self.context.in_constraint, ..Context::default() };
        let value = self.within(context, if is_special { Self::special_name } else { Self::entity });
        self.parameters = outer;
        value
    }

    fn entity(&mut self) -> Option<Value> {
        let ends = |parser: &Self| parser.rest.is_empty() || parser.rest.starts_with(['E', '.', '_']);
        let name = self.name(true)?;
        if ends(self) {
            return Some(name.value);
        }
        let mut attribute = Value::word("");
        if self.eat("Ua9enable_ifI") {
            let conditions = self.list_until("E", Self::template_argument)?;
            attribute = self.wrap(" [enable_if:", &conditions, "]")?;
        }
        let result = if name.has_arguments && !name.has_no_result { self.type_()? } else { Value::word("") };
        let mut parameters = Vec::new();
        if !self.eat("v") {
            while !ends(self) && !self.rest.starts_with('Q') {
                parameters.push(self.type_()?);
            }
        }
        let (parameters, constraint) = (self.list(&parameters)?, self.constraint()?);
        let this = if name.has_explicit_object { "this " } else { "" };
        self.build(&[&result, &name.value, &parameters, &attribute, &constraint], |parts| {
            let Text { left, right, .. } = parts[0];
            let gap = if left.is_empty() || !right.is_empty() { "" } else { " " };
            format!("{left}{gap}{}({this}{}){right}{}{}{}", parts[1], parts[2], name.qualifiers, parts[3], parts[4])
        })
    }

    /// A `requires` clause, or nothing.
    fn constraint(&mut self) -> Option<Value> {
        if !self.eat("Q") {
            return Some(Value::word(""));
        }
        let condition =
            self.within(Context { in_constraint: true, in_angles: false, ..self.context }, Self::expression)?;
        self.wrap(" requires ", &condition, "")
    }

    fn special_name(&mut self) -> Option<Value> {
        let (title, subject) = if let Some(title) = self.eat_from(&OF_TYPES) {
            (title, self.type_()?)
        } else if let Some(title) = self.eat_from(&OF_ENTITIES) {
            let name = self.name(false)?.value;
            if title == OF_ENTITIES[3].1 {
                self.index(36);
            }
            (title, name)
        } else if self.eat("TA") {
            ("template parameter object", self.template_argument()?)
        } else if !self.has_llvm_faults && self.eat("GTt") {
            ("transaction clone", self.encoding()?)
        } else if self.eat("TC") {
            let (whole, _, part) = (self.type_()?, self.index(10)?, self.type_()?);
            ("construction vtable", self.build(&[&part, &whole], |parts| format!("{}-in-{}", parts[0], parts[1]))?)
        } else {
            return self.thunk();
        };
        self.wrap(&format!("{title} for "), &subject, "")
    }

    fn thunk(&mut self) -> Option<Value> {
        let is_covariant = self.eat("Tc");
        let kind = if is_covariant {
            "covariant return"
        } else if self.rest.starts_with("Tv") {
            "virtual"
        } else {
            "non-virtual"
        };
        (is_covariant || self.eat("T")).then_some(())?;
        for _ in 0..=u8::from(is_covariant) {
            for _ in 0..self.eat_from(&[("h", 1), ("v", 2)])? {
                self.eat("n");
                self.index(10)?;
            }
        }
        let target = self.encoding()?;
        self.wrap(&format!("{kind} thunk to "), &target, "")
    }
}
