//! Types.

use super::text::{Shape, Text, Value};
use super::{Context, Parser};
use crate::demangle::codes::Codes;

#[rustfmt::skip]
const BUILT_IN: [(&str, &str); 32] = [
    ("v", "void"), ("w", "wchar_t"), ("b", "bool"), ("c", "char"), ("a", "signed char"), ("h", "unsigned char"),
    ("s", "short"), ("t", "unsigned short"), ("i", "int"), ("j", "unsigned int"), ("l", "long"), ("m", "unsigned long"),
    ("x", "long long"), ("y", "unsigned long long"), ("n", "__int128"), ("o", "unsigned __int128"), ("f", "float"),
    ("d", "double"), ("e", "long double"), ("g", "__float128"), ("z", "..."), ("Dd", "decimal64"), ("De", "decimal128"),
    ("Df", "decimal32"), ("Dh", "half"), ("Di", "char32_t"), ("Ds", "char16_t"), ("Du", "char8_t"), ("Da", "auto"),
    ("Dc", "decltype(auto)"), ("Dn", "std::nullptr_t"), ("DF16b", "std::bfloat16_t"),
];

impl Parser<'_> {
    pub(super) fn type_(&mut self) -> Option<Value> {
        if let Some(name) = self.eat_from(&BUILT_IN) {
            return Some(Value::word(name));
        }
        if self.eat("DF") {
            let bits = self.digits();
            return Some(format!("_Float{bits}{}", self.eat_from(&[("_", ""), ("x", "x")])?).into());
        }
        let value = if self.rest.starts_with('S') && !self.rest.starts_with("St") {
            let known = self.substitution()?;
            if !self.at_arguments() {
                return Some(known);
            }
            self.with_arguments(&known, false)?
        } else {
            self.within(self.context, Self::compound_type)?
        };
        self.substitutions.push(value.clone());
        Some(value)
    }

    fn at_arguments(&self) -> bool {
        self.rest.starts_with('I') && !self.context.in_conversion
    }

    pub(super) fn qualifiers(&mut self) -> String {
        let [restrict, volatile, constant] = [("r", " restrict"), ("V", " volatile"), ("K", " const")]
            .map(|word| self.eat_from(&[word]).unwrap_or_default());
        [constant, volatile, restrict].concat()
    }

    /// A type that a later substitution can name.
    fn compound_type(&mut self) -> Option<Value> {
        let qualifiers = self.qualifiers();
        if let [b'F', ..] | [b'D', b'o' | b'O' | b'w' | b'x', ..] = self.rest.as_bytes() {
            return self.function_type(&qualifiers);
        }
        let around = |parser: &mut Self, make: &dyn Fn(&Text) -> Text| {
            let inner = parser.type_()?;
            parser.build(&[&inner], |parts| make(parts[0]))
        };
        if !qualifiers.is_empty() {
            return around(self, &|inner| inner.suffixed(&qualifiers));
        }
        if let Some(sigil) = self.eat_from(&[("R", "&"), ("O", "&&")]) {
            return around(self, &|inner| inner.reference(sigil));
        }
        if let Some(word) = self.eat_from(&[("C", " complex"), ("G", " imaginary")]) {
            return around(self, &|inner| inner.suffixed(word));
        }
        if let Some(word) = self.eat_from(&[("Ts", "struct "), ("Tu", "union "), ("Te", "enum ")]) {
            let name = self.name(false)?.value;
            return self.wrap(word, &name, "");
        }
        if let Some(sign) = self.eat_from(&[("DB", "_BitInt("), ("DU", "unsigned _BitInt(")]) {
            let bits = self.dimension()?;
            return self.wrap(sign, &bits, ")");
        }
        match self.rest.as_bytes() {
            [b'D', b't' | b'T', ..] => self.decltype(),
            [b'T', ..] => {
                let parameter = self.template_parameter()?;
                if !self.at_arguments() {
                    return Some(parameter);
                }
                self.substitutions.push(parameter.clone());
                self.with_arguments(&parameter, false)
            }
            [b'U', b'0'..=b'9', ..] => {
                self.eat("U");
                let (qualifier, inner) = (self.simple_name()?, self.type_()?);
                self.build(&[&inner, &qualifier], |parts| format!("{} {}", parts[0], parts[1]))
            }
            _ if self.eat("P") => around(self, &|inner| inner.pointer("*")),
            _ if self.eat("Dp") => self.type_().and_then(|pattern| self.expand(&pattern)),
            _ if self.eat("A") => {
                let (length, element) = (self.dimension()?, self.type_()?);
                self.build(&[&element, &length], |parts| parts[0].array(parts[1]))
            }
            _ if self.eat("Dv") => {
                let (length, element) = (self.dimension()?, self.type_()?);
                self.build(&[&element, &length], |parts| format!("{} vector[{}]", parts[0], parts[1]))
            }
            _ if self.eat("M") => {
                let (class, member) = (self.type_()?, self.type_()?);
                self.build(&[&class, &member], |parts| parts[1].member_pointer(parts[0]))
            }
            _ if self.eat("u") => {
                let name = self.identifier()?;
                if !self.eat("I") {
                    return Some(Value::word(name));
                }
                let operands = self.list_until("E", Self::template_argument)?;
                self.wrap(&format!("{name}("), &operands, ")")
            }
            _ => Some(self.name(false)?.value),
        }
    }

    fn dimension(&mut self) -> Option<Value> {
        let is_number = self.at_digit() || self.rest.starts_with('_');
        let length = if is_number { Value::word(self.digits()) } else { self.expression()? };
        self.expect("_").map(|()| length)
    }

    pub(super) fn decltype(&mut self) -> Option<Value> {
        self.rest = self.rest.get(2..)?;
        let operand = self.enclosed(Self::expression).filter(|_| self.eat("E"))?;
        self.wrap("decltype(", &operand, ")")
    }

    /// Runs a production whose text will stand in parentheses.
    pub(super) fn enclosed(&mut self, parse: impl FnOnce(&mut Self) -> Option<Value>) -> Option<Value> {
        self.within(Context { in_angles: false, ..self.context }, parse)
    }

    fn function_type(&mut self, qualifiers: &str) -> Option<Value> {
        let exceptions = if self.eat("DO") {
            let condition = self.enclosed(|parser| parser.list_until("E", Self::expression))?;
            self.wrap(" noexcept(", &condition, ")")?
        } else if self.eat("Dw") {
            let types = self.list_until("E", Self::type_)?;
            self.wrap(" throw(", &types, ")")?
        } else {
            Value::word(if self.eat("Do") { " noexcept" } else { "" })
        };
        self.eat("Dx");
        self.expect("F")?;
        self.eat("Y");
        let (result, mut parameters) = (self.type_()?, Vec::new());
        let reference = loop {
            match self.eat_from(&[("E", ""), ("RE", " &"), ("OE", " &&")]) {
                Some(reference) => break reference,
                None if self.eat("v") => {}
                None => parameters.push(self.type_()?),
            }
        };
        let parameters = self.list(&parameters)?;
        self.build(&[&result, &parameters, &exceptions], |parts| Text {
            left: format!("{} ", parts[0].left),
            right: format!("({}){}{qualifiers}{reference}{}", parts[1], parts[0].right, parts[2]),
            shape: Shape::Function,
            ..Text::default()
        })
    }
}
