//! Types, as C++ declares them: some text ahead of the name, and some behind it.

use super::Parser;
use crate::demangle::codes::Codes;

#[rustfmt::skip]
const BUILT_IN: [(&str, &str); 25] = [
    ("X", "void"), ("D", "char"), ("C", "signed char"), ("E", "unsigned char"), ("F", "short"), ("G", "unsigned short"),
    ("H", "int"), ("I", "unsigned int"), ("J", "long"), ("K", "unsigned long"), ("M", "float"), ("N", "double"),
    ("O", "long double"), ("_N", "bool"), ("_J", "__int64"), ("_K", "unsigned __int64"), ("_L", "__int128"),
    ("_M", "unsigned __int128"), ("_W", "wchar_t"), ("_Q", "char8_t"), ("_S", "char16_t"), ("_U", "char32_t"),
    ("_P", "auto"), ("_T", "decltype(auto)"), ("$$T", "std::nullptr_t"),
];
const TAGS: [(&str, &str); 4] = [("T", "union"), ("U", "struct"), ("V", "class"), ("W4", "enum")];
const POINTERS: [(&str, &str); 6] =
    [("A", "&"), ("$$Q", "&&"), ("P", "*"), ("Q", "*const"), ("R", "*volatile"), ("S", "*const volatile")];
const QUALIFIERS: [&str; 4] = ["", "const", "volatile", "const volatile"];

#[derive(Clone, Default)]
pub(super) struct Type {
    left: String,
    right: String,
    /// It is an array or a function, so a pointer to it needs parentheses.
    binds_tightly: bool,
}

pub(super) struct Signature {
    pub result: Type,
    /// The parameters in their parentheses, and what follows them.
    parameters: String,
}

impl From<String> for Type {
    fn from(left: String) -> Self {
        Self { left, ..Self::default() }
    }
}

impl From<Signature> for Type {
    fn from(Signature { result: Type { left, right, .. }, parameters }: Signature) -> Self {
        let left = if left.is_empty() { left } else { left + " " };
        Self { left, right: parameters + &right, binds_tightly: true }
    }
}

impl Type {
    /// The declaration of `name`.
    pub fn around(&self, name: &str) -> String {
        self.clone().followed_by(name).left + &self.right
    }

    fn followed_by(mut self, text: &str) -> Self {
        if !text.is_empty() && self.left.ends_with(|last: char| last.is_alphanumeric() || "_>'".contains(last)) {
            self.left.push(' ');
        }
        self.left += text;
        self
    }

    /// A pointer's qualifiers are mangled twice where it is pointed at.
    fn qualified(self, qualifiers: &str) -> Self {
        let is_there = self.left.strip_suffix(qualifiers).is_some_and(|rest| rest.ends_with('*'));
        if is_there { self } else { self.followed_by(qualifiers) }
    }

    fn behind(self, pointer: &str) -> Self {
        let (open, close) = if self.binds_tightly { ("(", ")") } else { ("", "") };
        let Self { left, right, .. } = self.followed_by(&format!("{open}{pointer}"));
        Self { left, right: format!("{close}{right}"), binds_tightly: false }
    }
}

impl Parser<'_> {
    pub(super) fn qualifiers(&mut self) -> Option<&'static str> {
        self.letter(b'A', b'D').map(|nth| QUALIFIERS[nth])
    }

    /// `__ptr64`, `__restrict` and `__unaligned`, which are not shown.
    fn skip_extensions(&mut self) {
        ["E", "I", "F"].iter().for_each(|code| _ = self.eat(code));
    }

    /// The qualifiers of what a pointer reaches, and `Class::` if that is a member.
    fn pointee(&mut self) -> Option<(&'static str, String)> {
        self.skip_extensions();
        match self.letter(b'Q', b'T') {
            Some(nth) => Some((QUALIFIERS[nth], self.type_name()? + "::")),
            None => Some((self.qualifiers()?, String::new())),
        }
    }

    pub(super) fn variable_type(&mut self) -> Option<Type> {
        let is_pointer = POINTERS.iter().any(|(code, _)| self.rest.starts_with(code));
        let (kind, (qualifiers, _)) = (self.type_()?, self.pointee()?);
        Some(if is_pointer { kind } else { kind.qualified(qualifiers) })
    }

    pub(super) fn type_(&mut self) -> Option<Type> {
        self.nested(|parser| {
            let is_qualified = matches!(parser.rest.as_bytes(), [b'?', b'A'..=b'D', ..]);
            if is_qualified && parser.eat("?") || parser.eat("$$C") {
                let qualifiers = parser.qualifiers()?;
                Some(parser.type_()?.qualified(qualifiers))
            } else {
                parser.unqualified_type()
            }
        })
    }

    fn unqualified_type(&mut self) -> Option<Type> {
        if let Some(name) = self.eat_from(&BUILT_IN) {
            Some(String::from(name).into())
        } else if let Some(tag) = self.eat_from(&TAGS) {
            Some(format!("{tag} {}", self.type_name()?).into())
        } else if let Some(sign) = self.eat_from(&POINTERS) {
            self.pointer(sign)
        } else if let Some(has_this) = self.eat_from(&[("$$A8@@", true), ("$$A6", false)]) {
            self.signature(has_this).map(Type::from)
        } else if self.eat("$$B") {
            self.type_()
        } else if self.eat("Y") {
            let bound = |length| if length == 0 { "[]".into() } else { format!("[{length}]") };
            let bounds: String = (0..self.number()?).map(|_| self.number().map(bound)).collect::<Option<_>>()?;
            let Type { left, right, .. } = self.type_()?;
            Some(Type { left, right: bounds + &right, binds_tightly: true })
        } else {
            // A placeholder, such as `<auto>`.
            let ((), name, ()) = (self.expect("?")?, self.identifier()?, self.expect("@")?);
            Some(name.into())
        }
    }

    fn pointer(&mut self, sign: &str) -> Option<Type> {
        if self.eat("6") {
            Some(Type::from(self.signature(false)?).behind(sign))
        } else if self.eat("8") {
            let class = self.type_name()?;
            Some(Type::from(self.signature(true)?).behind(&format!("{class}::{sign}")))
        } else {
            let (qualifiers, class) = self.pointee()?;
            Some(self.type_()?.qualified(qualifiers).behind(&(class + sign)))
        }
    }

    pub(super) fn signature(&mut self, has_this: bool) -> Option<Signature> {
        let (mut qualifiers, mut reference) = ("", "");
        if has_this {
            self.skip_extensions();
            reference = self.eat_from(&[("G", "&"), ("H", "&&")]).unwrap_or_default();
            qualifiers = self.qualifiers()?;
        }
        let _convention = self.letter(b'A', b'Z')?;
        let result = if self.eat("@") { Type::default() } else { self.type_()? };
        let list = format!("({})", self.parameters()?);
        let throws = self.eat_from(&[("Z", ""), ("_E", "noexcept")])?;
        let words: Vec<_> =
            [&list, qualifiers, throws, reference].into_iter().filter(|word| !word.is_empty()).collect();
        Some(Signature { result, parameters: words.join(" ") })
    }

    fn parameters(&mut self) -> Option<String> {
        if self.eat("X") {
            return Some("void".into());
        }
        let mut list = Vec::new();
        while !self.eat("@") {
            if self.eat("Z") {
                list.push("...".into());
                break;
            }
            let start = self.rest.len();
            if let Some(digit) = self.digit() {
                let text = self.seen.parameters.get(digit)?.clone();
                self.spend(text.len())?;
                list.push(text);
                continue;
            }
            let parameter = self.type_()?.around("");
            list.push(parameter.clone());
            // A reference would be no shorter than one letter.
            if start - self.rest.len() > 1 && self.seen.parameters.len() < 10 {
                self.seen.parameters.push(parameter);
            }
        }
        Some(list.join(", "))
    }
}
