//! Names: identifiers, operators, templates and scopes.

use super::Parser;
use super::types::Type;
use crate::demangle::codes::Codes;

#[rustfmt::skip]
const OPERATORS: [(&str, &str); 46] = [
    ("2", " new"), ("3", " delete"), ("4", "="), ("5", ">>"), ("6", "<<"), ("7", "!"), ("8", "=="), ("9", "!="),
    ("A", "[]"), ("C", "->"), ("D", "*"), ("E", "++"), ("F", "--"), ("G", "-"), ("H", "+"), ("I", "&"), ("J", "->*"),
    ("K", "/"), ("L", "%"), ("M", "<"), ("N", "<="), ("O", ">"), ("P", ">="), ("Q", ","), ("R", "()"), ("S", "~"),
    ("T", "^"), ("U", "|"), ("V", "&&"), ("W", "||"), ("X", "*="), ("Y", "+="), ("Z", "-="), ("_0", "/="), ("_1", "%="),
    ("_2", ">>="), ("_3", "<<="), ("_4", "&="), ("_5", "|="), ("_6", "^="), ("_U", " new[]"), ("_V", " delete[]"),
    ("__L", " co_await"), ("__M", "<=>"), ("__K", " \"\""), ("B", ""),
];

/// What the compiler makes by itself.
const MADE_UP: [(&str, &str); 29] = [
    ("_7", "vftable"),
    ("_8", "vbtable"),
    ("_9", "vcall"),
    ("_B", "local static guard"),
    ("_D", "vbase dtor"),
    ("_E", "vector deleting dtor"),
    ("_F", "default ctor closure"),
    ("_G", "scalar deleting dtor"),
    ("_H", "vector ctor iterator"),
    ("_I", "vector dtor iterator"),
    ("_J", "vector vbase ctor iterator"),
    ("_K", "virtual displacement map"),
    ("_L", "eh vector ctor iterator"),
    ("_M", "eh vector dtor iterator"),
    ("_N", "eh vector vbase ctor iterator"),
    ("_O", "copy ctor closure"),
    ("_R2", "RTTI Base Class Array"),
    ("_R3", "RTTI Class Hierarchy Descriptor"),
    ("_R4", "RTTI Complete Object Locator"),
    ("_S", "local vftable"),
    ("_T", "local vftable ctor closure"),
    ("_X", "placement delete closure"),
    ("_Y", "placement delete[] closure"),
    ("__C", "EH vector copy ctor iterator"),
    ("__D", "EH vector vbase copy ctor iterator"),
    ("__G", "vector copy ctor iterator"),
    ("__H", "vector vbase copy constructor iterator"),
    ("__I", "managed vector vbase copy constructor iterator"),
    ("__J", "local static thread guard"),
];

/// A symbol's qualified name.
pub(super) struct Name {
    pub text: String,
    /// It ends in the function's return type, which comes later in the symbol.
    is_conversion: bool,
}

impl Name {
    pub fn returning(self, result: &Type) -> String {
        if self.is_conversion { format!("{} {}", self.text, result.around("")) } else { self.text }
    }
}

fn qualified(scopes: &[String], last: &str) -> String {
    scopes.iter().rev().map(String::as_str).chain([last]).collect::<Vec<_>>().join("::")
}

impl Parser<'_> {
    pub(super) fn symbol_name(&mut self) -> Option<Name> {
        if let Some(title) = self.eat_from(&[("?__E", "initializer"), ("?__F", "atexit destructor")]) {
            let is_member = self.rest.starts_with('?') && !self.rest.starts_with("?$");
            let subject = match is_member {
                true => (format!("`{}", self.symbol()?.declaration), self.expect("@@")?).0,
                false => format!("'{}", self.type_name()?),
            };
            return Some(Name { text: format!("`dynamic {title} for {subject}''"), is_conversion: false });
        }
        let is_template = self.eat("?$");
        let code = self.rest.get(..2).unwrap_or_default();
        let own = if is_template { self.template()? } else { self.unqualified()? };
        let scopes = self.scopes()?;
        let own = match code {
            "?0" => format!("{}{own}", scopes.first()?),
            "?1" => format!("~{}{own}", scopes.first()?),
            _ => own,
        };
        self.spend(own.len())?;
        Some(Name { text: qualified(&scopes, &own), is_conversion: code == "?B" })
    }

    pub(super) fn type_name(&mut self) -> Option<String> {
        let own = self.part()?;
        Some(qualified(&self.scopes()?, &own))
    }

    /// An identifier or an operator. A constructor or a destructor has no text of its own.
    fn unqualified(&mut self) -> Option<String> {
        if !self.eat("?") {
            self.identifier()
        } else if self.letter(b'0', b'1').is_some() {
            Some(String::new())
        } else if self.eat("_R1") {
            Some(format!("`RTTI Base Class Descriptor at ({})'", self.offsets(4)?))
        } else if let Some(sign) = self.eat_from(&OPERATORS) {
            let suffix = if sign.ends_with('"') { self.word()? } else { String::new() };
            Some(format!("operator{sign}{suffix}"))
        } else {
            Some(format!("`{}'", self.eat_from(&MADE_UP)?))
        }
    }

    fn word(&mut self) -> Option<String> {
        let (word, rest) = self.rest.split_once('@').filter(|(word, _)| !word.is_empty())?;
        self.rest = rest;
        Some(word.into())
    }

    pub(super) fn identifier(&mut self) -> Option<String> {
        if let Some(digit) = self.digit() {
            let name = self.seen.names.get(digit)?.1.clone();
            return self.spend(name.len()).map(|()| name);
        }
        let word = self.word()?;
        Some(self.remember(word.clone(), word))
    }

    fn remember(&mut self, mangled: String, shown: String) -> String {
        if self.seen.names.len() < 10 && self.seen.names.iter().all(|known| known.0 != mangled) {
            self.seen.names.push((mangled, shown.clone()));
        }
        shown
    }

    /// The enclosing classes, namespaces and functions, from the inside out.
    fn scopes(&mut self) -> Option<Vec<String>> {
        let mut scopes = Vec::new();
        while !self.eat("@") {
            scopes.push(self.part()?);
        }
        Some(scopes)
    }

    fn part(&mut self) -> Option<String> {
        let start = self.rest;
        if self.eat("?$") {
            let shown = self.template()?;
            Some(self.remember(start[..start.len() - self.rest.len()].into(), shown))
        } else if self.eat("?A") {
            let (hash, rest) = self.rest.split_once('@')?;
            self.rest = rest;
            Some(self.remember(hash.into(), "`anonymous namespace'".into()))
        } else if self.eat("?") {
            let (block, ()) = (self.number()?, self.expect("?")?);
            Some(format!("`{}'::`{block}'", self.symbol()?.declaration))
        } else {
            self.identifier()
        }
    }

    fn template(&mut self) -> Option<String> {
        let outer = std::mem::take(&mut self.seen);
        let (name, mut arguments) = (self.unqualified()?, Vec::new());
        while !self.eat("@") {
            let is_empty_pack = ["$S", "$$V", "$$$V", "$$Z"].iter().any(|code| self.eat(code));
            if !is_empty_pack {
                arguments.push(self.nested(Self::template_argument)?);
            }
        }
        self.seen = outer;
        Some(format!("{name}<{}>", arguments.join(", ")))
    }

    fn template_argument(&mut self) -> Option<String> {
        if self.eat("$$Y") {
            self.type_name()
        } else if self.eat("$M") {
            self.type_()?;
            self.constant()
        } else if !self.rest.starts_with("$$") && self.eat("$") {
            self.constant()
        } else {
            Some(self.type_()?.around(""))
        }
    }

    /// A number, an address, or a pointer to a member with its offsets.
    fn constant(&mut self) -> Option<String> {
        if self.eat("0") {
            Some(self.number()?.to_string())
        } else if let Some(sign) = self.eat_from(&[("1", "&"), ("E", "")]) {
            Some(format!("{sign}{}", self.symbol()?.declaration))
        } else {
            let count = self.eat_from(&[("F", 2), ("G", 3), ("H", 1), ("I", 2), ("J", 3)])?;
            let has_symbol =
                self.rest.starts_with('?') && !self.rest[1..].starts_with(|next: char| next.is_ascii_digit());
            let member = if has_symbol { self.symbol()?.declaration + ", " } else { String::new() };
            Some(format!("{{{member}{}}}", self.offsets(count)?))
        }
    }
}
