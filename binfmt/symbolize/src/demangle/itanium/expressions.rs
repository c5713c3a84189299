//! The expressions in template arguments, `decltype` and constraints.

use super::Parser;
use super::operators::{self, Form, Operator};
use super::text::{Binding, Text, Value};
use crate::demangle::codes::Codes;

const INTEGER_SUFFIXES: [(&str, &str); 6] = [("i", ""), ("j", "u"), ("l", "l"), ("m", "ul"), ("x", "ll"), ("y", "ull")];
const CASTS: [(&str, &str); 4] = [("sc", "static"), ("dc", "dynamic"), ("cc", "const"), ("rc", "reinterpret")];
const MEMBER_ACCESS: [(&str, (&str, Binding)); 4] = [
    ("dt", (".", Binding::Postfix)),
    ("pt", ("->", Binding::Postfix)),
    ("ds", (".*", Binding::Member)),
    ("pm", ("->*", Binding::Member)),
];
/// Keywords with one operand, and whether that is a type.
const KEYWORDS: [(&str, (&str, Binding, bool)); 7] = [
    ("st", ("sizeof", Binding::Unary, true)),
    ("sz", ("sizeof", Binding::Unary, false)),
    ("at", ("alignof", Binding::Unary, true)),
    ("az", ("alignof", Binding::Unary, false)),
    ("ti", ("typeid", Binding::Postfix, true)),
    ("te", ("typeid", Binding::Postfix, false)),
    ("nx", ("noexcept", Binding::Unary, false)),
];

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Option<Value> {
        self.within(self.context, |parser| {
            let global = if parser.eat("gs") { "::" } else { "" };
            match parser.rest.as_bytes() {
                [b'L', ..] => parser.literal(),
                [b'T', ..] => parser.template_parameter(),
                [b'f', b'p', ..] | [b'f', b'L', b'0'..=b'9', ..] => parser.function_parameter(),
                [b'f', b'l' | b'L' | b'r' | b'R', ..] => parser.fold(),
                [b'r', b'q' | b'Q', ..] => parser.enclosed(Self::requires),
                [b'n', b'w' | b'a', ..] | [b'd', b'l' | b'a', ..] => parser.allocation(global),
                [b'0'..=b'9', ..] | [b's', b'r', ..] | [b'o' | b'd', b'n', ..] => parser.unresolved_name(global),
                [b's', b'p' | b'Z' | b'P', ..] => parser.pack_expression(),
                _ => parser.operation(),
            }
        })
    }

    fn compose(&mut self, binding: Binding, parts: &[&Value], make: impl Fn(&[&Text]) -> String) -> Option<Value> {
        self.build(parts, |parts| Text::expression(binding, make(parts)))
    }

    fn operands(&mut self, end: &str) -> Option<Value> {
        self.enclosed(|parser| parser.list_until(end, Self::expression))
    }

    fn operation(&mut self) -> Option<Value> {
        use Binding::{Assignment, Cast, Conditional, Postfix};
        if let Some(kind) = self.eat_from(&CASTS) {
            let (target, operand) = (self.type_()?, self.enclosed(Self::expression)?);
            return self.compose(Postfix, &[&target, &operand], |it| format!("{kind}_cast<{}>({})", it[0], it[1]));
        }
        if let Some((symbol, binding)) = self.eat_from(&MEMBER_ACCESS) {
            let (object, member) = (self.expression()?, self.expression()?);
            return self
                .compose(binding, &[&object, &member], |it| [it[0].up_to(binding), it[1].below(binding)].join(symbol));
        }
        if let Some((word, binding, is_type)) = self.eat_from(&KEYWORDS) {
            let operand = self.enclosed(if is_type { Self::type_ } else { Self::expression })?;
            return self.compose(binding, &[&operand], |it| format!("{word} ({})", it[0]));
        }
        if let Some((open, close)) = self.eat_from(&[("cl", ("", "")), ("cp", ("(", ")"))]) {
            let (callee, arguments) = (self.expression()?, self.operands("E")?);
            return self.compose(Postfix, &[&callee, &arguments], |it| format!("{open}{}{close}({})", it[0], it[1]));
        }
        if let Some(is_typed) = self.eat_from(&[("tl", true), ("il", false)]) {
            let class = if is_typed { self.type_()? } else { Value::word("") };
            let elements = self.list_until("E", Self::initializer)?;
            return self.build(&[&class, &elements], |it| format!("{}{{{}}}", it[0], it[1]));
        }
        if self.eat("cv") {
            let target = self.type_()?;
            let operand = if self.eat("_") { self.operands("E") } else { self.enclosed(Self::expression) }?;
            self.compose(Cast, &[&target, &operand], |it| format!("({})({})", it[0], it[1]))
        } else if self.eat("ix") {
            let (array, index) = (self.expression()?, self.enclosed(Self::expression)?);
            self.compose(Postfix, &[&array, &index], |it| format!("{}[{}]", it[0].below(Postfix), it[1]))
        } else if self.eat("qu") {
            let parts = [&self.expression()?, &self.expression()?, &self.expression()?];
            self.compose(Conditional, &parts, |it| {
                format!("{} ? {} : {}", it[0].below(Conditional), it[1], it[2].up_to(Assignment))
            })
        } else if self.eat("tw") {
            self.expression().and_then(|thrown| self.wrap("throw ", &thrown, ""))
        } else if self.eat("tr") {
            Some(Value::word("throw"))
        } else if self.eat("so") {
            self.subobject()
        } else if self.eat("u") {
            let (name, arguments) =
                (self.identifier()?, self.enclosed(|parser| parser.list_until("E", Self::template_argument))?);
            self.compose(Postfix, &[&arguments], |it| format!("{name}({})", it[0]))
        } else {
            let operator = operators::take(&mut self.rest)?;
            self.plain_operation(operator)
        }
    }

    fn plain_operation(&mut self, Operator { symbol, form }: Operator) -> Option<Value> {
        use Binding::{Assignment, Comma, Or, Postfix, Unary};
        let is_prefix = matches!(form, Form::Prefix) || matches!(form, Form::Step) && self.eat("_");
        let needs_guard = self.context.in_angles && matches!(symbol, ">" | ">>");
        let operand =
            |parser: &mut Self| if needs_guard { parser.enclosed(Self::expression) } else { parser.expression() };
        let first = operand(self)?;
        match form {
            _ if is_prefix => self.compose(Unary, &[&first], |it| format!("{symbol}{}", it[0].below(Unary))),
            Form::Step => self.compose(Postfix, &[&first], |it| format!("{}{symbol}", it[0].up_to(Postfix))),
            Form::Infix(binding) => {
                let second = operand(self)?;
                self.compose(binding, &[&first, &second], |it| {
                    let text = match binding {
                        Assignment => format!("{} {symbol} {}", it[0].below(Or), it[1].up_to(binding)),
                        Comma => format!("{}, {}", it[0], it[1].below(binding)),
                        _ => format!("{} {symbol} {}", it[0].up_to(binding), it[1].below(binding)),
                    };
                    if needs_guard { format!("({text})") } else { text }
                })
            }
            _ => None,
        }
    }

    fn initializer(&mut self) -> Option<Value> {
        let designator = if self.eat("di") {
            format!(".{}", self.identifier()?).into()
        } else if self.eat("dx") {
            self.expression().and_then(|index| self.wrap("[", &index, "]"))?
        } else {
            return self.expression();
        };
        let equals = if self.rest.starts_with("di") || self.rest.starts_with("dx") { "" } else { " = " };
        let value = self.within(self.context, Self::initializer)?;
        self.build(&[&designator, &value], |it| format!("{}{equals}{}", it[0], it[1]))
    }

    fn subobject(&mut self) -> Option<Value> {
        let (kind, whole, offset) = (self.type_()?, self.expression()?, self.integer());
        self.take_while(|letter| letter != 'E');
        self.expect("E")?;
        let offset = if offset.is_empty() { "0" } else { &offset };
        self.build(&[&whole, &kind], |it| format!("{}.<{} at offset {offset}>", it[0], it[1]))
    }

    fn allocation(&mut self, global: &str) -> Option<Value> {
        let word = operators::take(&mut self.rest)?.symbol;
        if word.starts_with("delete") {
            let operand = self.expression()?;
            return self.compose(Binding::Unary, &[&operand], |it| format!("{global}{word} {}", it[0]));
        }
        let (placement, class) = (self.operands("_")?, self.type_()?);
        let (open, close) = if self.eat("pi") { ("(", ")") } else { ("", "") };
        let arguments = self.operands("E")?;
        let optional = |list: &Text| if list.left.is_empty() { String::new() } else { format!("({list})") };
        self.compose(Binding::Unary, &[&placement, &class, &arguments], |it| {
            format!("{global}{word}{} {}{open}{}{close}", optional(it[0]), it[1], it[2])
        })
    }

    fn pack_expression(&mut self) -> Option<Value> {
        if self.eat("sP") {
            let elements = self.list_until("E", Self::template_argument)?;
            return self.wrap("sizeof... (", &elements, ")");
        }
        let is_count = self.eat_from(&[("sZ", true), ("sp", false)])?;
        let is_of_values = self.rest.starts_with('f');
        let pattern = self.expression()?;
        if is_count && is_of_values {
            return self.wrap("sizeof... (", &pattern, ")");
        }
        let elements = self.expand(&pattern)?;
        if is_count { self.wrap("sizeof...(", &elements, ")") } else { Some(elements) }
    }

    fn fold(&mut self) -> Option<Value> {
        let (is_left, has_start) = self.eat_from(&[
            ("fl", (true, false)),
            ("fL", (true, true)),
            ("fr", (false, false)),
            ("fR", (false, true)),
        ])?;
        let symbol = operators::take(&mut self.rest)?.symbol;
        let mut side = |is_pack: bool| {
            if !is_pack && !has_start {
                return Some(Value::word(""));
            }
            let operand = self.enclosed(Self::expression)?;
            if !is_pack {
                return self.build(&[&operand], |it| it[0].up_to(Binding::Cast));
            }
            self.expand(&operand).and_then(|elements| self.wrap("(", &elements, ")"))
        };
        let (left, right) = (side(!is_left)?, side(is_left)?);
        self.build(&[&left, &right], |it| {
            let words: Vec<_> = [&it[0].left, "...", &it[1].left].into_iter().filter(|word| !word.is_empty()).collect();
            format!("({})", words.join(&format!(" {symbol} ")))
        })
    }

    fn function_parameter(&mut self) -> Option<Value> {
        if self.eat("fpT") {
            return Some(Value::word("this"));
        }
        self.take_while(|letter| letter != 'p');
        self.expect("p")?;
        self.qualifiers();
        let serial = self.digits();
        self.expect("_").map(|()| format!("fp{serial}").into())
    }

    fn requires(&mut self) -> Option<Value> {
        let mut parts = vec![Value::word("requires")];
        if self.eat_from(&[("rQ", true), ("rq", false)])? {
            let parameters = self.list_until("_", Self::type_)?;
            parts.push(self.wrap(" (", &parameters, ")")?);
        }
        parts.push(Value::word(" {"));
        while !self.eat("E") {
            let (before, body) = match self.eat_from(&[("X", 'X'), ("T", 'T'), ("Q", 'Q')])? {
                'T' => (" typename ", self.type_()?),
                'Q' => (" requires ", self.expression()?),
                _ => (" ", self.requirement()?),
            };
            parts.push(self.wrap(before, &body, ";")?);
        }
        self.build(&parts.iter().collect::<Vec<_>>(), |it| {
            it.iter().map(ToString::to_string).collect::<String>() + " }"
        })
    }

    fn requirement(&mut self) -> Option<Value> {
        let mut text = self.expression()?;
        if self.rest.starts_with(['N', 'R']) {
            let close = if self.eat("N") { "} noexcept" } else { "}" };
            text = self.wrap("{", &text, close)?;
        }
        if !self.eat("R") {
            return Some(text);
        }
        let concept = self.name(false)?.value;
        self.build(&[&text, &concept], |it| format!("{} -> {}", it[0], it[1]))
    }

    /// A name that depends on template parameters, so that the compiler could not look it up.
    fn unresolved_name(&mut self, global: &str) -> Option<Value> {
        let mut parts = Vec::new();
        if self.eat("sr") {
            let has_levels = self.eat("N") || self.at_digit();
            if !self.at_digit() {
                parts.push(self.unresolved_type()?);
            }
            while has_levels && !self.eat("E") {
                parts.push(self.simple_name()?);
            }
        }
        parts.push(if self.at_digit() {
            self.simple_name()?
        } else if self.eat("dn") {
            let class = if self.at_digit() { self.simple_name() } else { self.unresolved_type() }?;
            self.wrap("~", &class, "")?
        } else {
            self.eat("on");
            self.operator_name(false).and_then(|name| self.with_any_arguments(name))?
        });
        self.build(&parts.iter().collect::<Vec<_>>(), |it| {
            global.to_owned() + &it.iter().map(ToString::to_string).collect::<Vec<_>>().join("::")
        })
    }

    fn unresolved_type(&mut self) -> Option<Value> {
        let class = match self.rest.as_bytes() {
            // GCC puts a whole class here, where the ABI has a parameter, a `decltype` or a substitution.
            [b'S', b't', ..] if !self.has_llvm_faults => return self.type_(),
            [b'S', ..] => return self.substitution().and_then(|class| self.with_any_arguments(class)),
            [b'T', ..] => self.template_parameter()?,
            _ => self.decltype()?,
        };
        self.substitutions.push(class.clone());
        self.with_any_arguments(class)
    }

    pub(super) fn simple_name(&mut self) -> Option<Value> {
        self.source_name().and_then(|name| self.with_any_arguments(name))
    }

    fn with_any_arguments(&mut self, name: Value) -> Option<Value> {
        if self.rest.starts_with('I') { self.with_arguments(&name, false) } else { Some(name) }
    }

    fn integer(&mut self) -> String {
        format!("{}{}", if self.eat("n") { "-" } else { "" }, self.digits())
    }

    pub(super) fn literal(&mut self) -> Option<Value> {
        self.expect("L")?;
        let value = if self.eat("_Z") || self.eat("Z") {
            self.encoding()?
        } else if let Some(word) =
            self.eat_from(&[("b0", "false"), ("b1", "true"), ("Dn0", "nullptr"), ("Dn", "nullptr")])
        {
            Value::word(word)
        } else if let Some(suffix) = self.eat_from(&INTEGER_SUFFIXES) {
            (self.integer() + suffix).into()
        } else if let Some(is_single) = self.eat_from(&[("f", true), ("d", false)]) {
            let bits = u64::from_str_radix(self.take_while(|letter| letter != 'E'), 16).ok()?;
            let number = if is_single { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) };
            (hexadecimal(number) + if is_single { "f" } else { "" }).into()
        } else if self.rest.starts_with("Ul") {
            self.closure().and_then(|(signature, _)| self.wrap("[]", &signature, "{...}"))?
        } else if self.rest.starts_with('A') {
            self.type_().and_then(|array| self.wrap("\"<", &array, ">\""))?
        } else {
            let (kind, number) = (self.type_()?, self.integer());
            self.wrap("(", &kind, &format!("){number}"))?
        };
        self.expect("E").map(|()| value)
    }
}

/// As C's `%a` prints it.
fn hexadecimal(number: f64) -> String {
    let sign = if number.is_sign_negative() { "-" } else { "" };
    if !number.is_finite() {
        return format!("{sign}{}", if number.is_nan() { "nan" } else { "inf" });
    }
    let (exponent, fraction) =
        (number.to_bits() >> 52 & 0x7ff, format!(".{:013x}", number.to_bits() & ((1 << 52) - 1)));
    let power = if number == 0.0 { 0 } else { exponent.max(1) as i64 - 1023 };
    format!("{sign}0x{}{}p{power:+}", u8::from(exponent > 0), fraction.trim_end_matches('0').trim_end_matches('.'))
}
