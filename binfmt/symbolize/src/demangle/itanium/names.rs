//! Names, with their scopes and template arguments.

use super::text::{Text, Value};
use super::{Context, Parser, operators};
use crate::demangle::codes::Codes;

/// The ABI's abbreviations: the usual spelling, and the class that it stands for.
const ABBREVIATIONS: [(&str, (&str, &str)); 6] = [
    ("Sa", ("allocator", "allocator")),
    ("Sb", ("basic_string", "basic_string")),
    ("Ss", ("string", "basic_string<char, std::char_traits<char>, std::allocator<char>>")),
    ("Si", ("istream", "basic_istream<char, std::char_traits<char>>")),
    ("So", ("ostream", "basic_ostream<char, std::char_traits<char>>")),
    ("Sd", ("iostream", "basic_iostream<char, std::char_traits<char>>")),
];

/// A name, and what it tells of the signature that may follow.
pub(super) struct Name {
    pub value: Value,
    /// Those of `this`.
    pub qualifiers: String,
    pub has_arguments: bool,
    /// A constructor, a destructor or a conversion.
    pub has_no_result: bool,
    pub has_explicit_object: bool,
}

impl From<Value> for Name {
    fn from(value: Value) -> Self {
        Self {
            value,
            qualifiers: String::new(),
            has_arguments: false,
            has_no_result: false,
            has_explicit_object: false,
        }
    }
}

fn class(text: String, stem: &str) -> Value {
    Text { stem: stem.into(), ..text.into() }.into()
}

impl<'s> Parser<'s> {
    /// The template arguments of an entity, as opposed to a type, are what later parameters refer to.
    pub(super) fn name(&mut self, is_entity: bool) -> Option<Name> {
        if self.eat("N") {
            return self.nested_name(is_entity);
        }
        if self.eat("Z") {
            return self.within(self.context, |parser| parser.local_name(is_entity));
        }
        let scope = self.eat("St").then(|| Value::word("std"));
        if scope.is_none() && self.rest.starts_with('S') {
            let template = self.substitution().filter(|_| self.rest.starts_with('I'))?;
            return self.instance(template.into(), is_entity);
        }
        let name = self.unqualified_name(scope.as_ref(), is_entity)?;
        if !self.rest.starts_with('I') {
            return Some(name);
        }
        self.substitutions.push(name.value.clone());
        self.instance(name, is_entity)
    }

    fn instance(&mut self, template: Name, is_entity: bool) -> Option<Name> {
        let value = self.with_arguments(&template.value, is_entity)?;
        if template.has_no_result && is_entity && self.foreseen.is_empty() && template.value.nth(0)?.stem.is_empty() {
            self.foreseen = self.parameters.first()?.clone();
        }
        Some(Name { value, has_arguments: true, ..template })
    }

    fn nested_name(&mut self, is_entity: bool) -> Option<Name> {
        let has_explicit_object = self.eat("H");
        let qualifiers = self.qualifiers() + self.eat_from(&[("R", " &"), ("O", " &&")]).unwrap_or_default();
        let mut so_far: Option<Name> = None;
        while !self.eat("E") {
            let name = match (self.rest.as_bytes(), so_far) {
                ([b'S', ..], None) => {
                    so_far = Some(if self.eat("St") { Value::word("std") } else { self.substitution()? }.into());
                    continue;
                }
                ([b'T', ..], None) => self.template_parameter()?.into(),
                ([b'D', b't' | b'T', ..], None) => self.decltype()?.into(),
                ([b'I', ..], Some(template)) if !template.has_arguments => self.instance(template, is_entity)?,
                (_, scope) => self.unqualified_name(scope.map(|scope| scope.value).as_ref(), is_entity)?,
            };
            self.eat("M");
            if !self.rest.starts_with('E') {
                self.substitutions.push(name.value.clone());
            }
            so_far = Some(name);
        }
        Some(Name { qualifiers, has_explicit_object, ..so_far? })
    }

    fn local_name(&mut self, is_entity: bool) -> Option<Name> {
        let function = self.encoding()?;
        self.expect("E")?;
        let outer = std::mem::take(&mut self.parameters);
        if self.eat("d") {
            self.index(10)?;
        }
        let is_literal = !self.rest.starts_with("ss") && self.eat("s");
        let name = if is_literal { Value::word("string literal").into() } else { self.name(is_entity)? };
        if !is_entity || self.has_llvm_faults {
            self.parameters = outer;
        }
        self.discriminator();
        let value = self.build(&[&function, &name.value], |parts| format!("{}::{}", parts[0], parts[1]))?;
        Some(Name { value, ..name })
    }

    /// Tells apart entities of one name in one function. It is not shown.
    fn discriminator(&mut self) {
        match self.rest.as_bytes() {
            [b'_', b'0'..=b'9', ..] => self.rest = &self.rest[2..],
            [b'_', b'_', b'0'..=b'9', ..] => {
                self.eat("__");
                self.index(10);
            }
            _ => {}
        }
    }

    fn unqualified_name(&mut self, scope: Option<&Value>, is_entity: bool) -> Option<Name> {
        let mut module = String::new();
        while self.eat("W") {
            let separator = if self.eat("P") {
                ":"
            } else if module.is_empty() {
                "@"
            } else {
                "."
            };
            module = format!("{module}{separator}{}", self.identifier()?);
            self.substitutions.push(Value::word(&module));
        }
        let friend = if scope.is_some() && self.eat("F") { "friend " } else { "" };
        self.eat("L");
        let is_structor = matches!(self.rest.as_bytes(), [b'C', ..] | [b'D', b'0'..=b'9', ..]);
        let has_no_result = is_structor || self.rest.starts_with("cv");
        let own = match self.rest.as_bytes() {
            [b'0'..=b'9', ..] => self.source_name()?,
            _ if is_structor => self.structor(scope?)?,
            [b'U', ..] => self.unnamed_type(is_entity)?,
            _ if self.eat("DC") => {
                let bindings = self.list_until("E", Self::source_name)?;
                self.wrap("[", &bindings, "]")?
            }
            _ => self.operator_name(is_entity)?,
        };
        let tags = module + &self.tags()?;
        let (scope, separator) = scope.map_or((Value::word(""), ""), |scope| (scope.clone(), "::"));
        let value = self.build(&[&scope, &own], |parts| Text {
            stem: parts[1].stem.clone(),
            ..format!("{}{separator}{friend}{}{tags}", parts[0], parts[1]).into()
        })?;
        Some(Name { has_no_result, ..value.into() })
    }

    fn tags(&mut self) -> Option<String> {
        let mut tags = String::new();
        while self.eat("B") {
            tags += &format!("[abi:{}]", self.identifier()?);
        }
        Some(tags)
    }

    pub(super) fn identifier(&mut self) -> Option<&'s str> {
        let length = self.digits().parse().ok().filter(|&length| length > 0)?;
        let (name, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest;
        Some(if name.starts_with("_GLOBAL__N") { "(anonymous namespace)" } else { name })
    }

    pub(super) fn source_name(&mut self) -> Option<Value> {
        self.identifier().map(|name| class(name.into(), name))
    }

    fn structor(&mut self, scope: &Value) -> Option<Value> {
        let (tilde, inherits) = self.eat_from(&[("CI", ("", true)), ("C", ("", false)), ("D", ("~", false))])?;
        self.rest = self.rest.strip_prefix(|variant| ('0'..='5').contains(&variant))?;
        if inherits {
            self.type_()?;
        }
        self.build(&[scope], |parts| Text { stem: parts[0].stem.clone(), ..format!("{tilde}{}", parts[0].stem).into() })
    }

    pub(super) fn operator_name(&mut self, is_entity: bool) -> Option<Value> {
        if self.eat("cv") {
            let context = Context { in_conversion: true, looks_ahead: is_entity, ..self.context };
            let target = self.within(context, Self::type_)?;
            return self.wrap("operator ", &target, "");
        }
        if self.eat("li") {
            return Some(format!("operator\"\" {}", self.identifier()?).into());
        }
        let symbol = operators::take(&mut self.rest)?.symbol;
        Some(format!("operator{}{symbol}", if symbol.starts_with(char::is_alphabetic) { " " } else { "" }).into())
    }

    fn unnamed_type(&mut self, is_entity: bool) -> Option<Value> {
        if is_entity {
            self.parameters.clear();
        }
        if self.eat("Ut") {
            let serial = self.digits();
            return self.expect("_").map(|()| format!("'unnamed{serial}'").into());
        }
        let (signature, serial) = self.closure()?;
        self.wrap(&format!("'lambda{serial}'"), &signature, "")
    }

    /// A lambda's signature and its serial number.
    pub(super) fn closure(&mut self) -> Option<(Value, &'s str)> {
        self.expect("Ul")?;
        let level = self.parameters.len();
        self.parameters.push(Vec::new());
        let signature =
            self.within(Context { lambda_level: Some(level), in_angles: false, ..self.context }, |parser| {
                let mut declarations = Vec::new();
                while parser.at_declaration() {
                    declarations.push(parser.declaration(true)?);
                }
                let (declarations, early) = (parser.list(&declarations)?, parser.constraint()?);
                let mut parameters = Vec::new();
                while !parser.eat("v") && !parser.rest.starts_with(['E', 'Q']) {
                    parameters.push(parser.type_()?);
                }
                let (parameters, late) = (parser.list(&parameters)?, parser.constraint()?);
                parser.build(&[&declarations, &early, &parameters, &late], |parts| {
                    let head = if parts[0].left.is_empty() { String::new() } else { format!("<{}>", parts[0]) };
                    let gap = if parts[1].left.is_empty() { "" } else { " " };
                    format!("{head}{}{gap}({}){}", parts[1], parts[2], parts[3])
                })
            })?;
        self.parameters.truncate(level);
        self.expect("E")?;
        let serial = self.digits();
        self.expect("_").map(|()| (signature, serial))
    }

    pub(super) fn substitution(&mut self) -> Option<Value> {
        let Some((short, long)) = self.eat_from(&ABBREVIATIONS) else {
            self.expect("S")?;
            let index = self.index(36)?;
            return self.substitutions.get(index).cloned();
        };
        let is_for_structor = matches!(self.rest.as_bytes(), [b'C' | b'D', b'0'..=b'9', ..]);
        let (name, tags) = (if is_for_structor { long } else { short }, self.tags()?);
        let value = class(format!("std::{name}{tags}"), long.split('<').next()?);
        self.substitutions.extend((!tags.is_empty()).then(|| value.clone()));
        Some(value)
    }

    pub(super) fn template_parameter(&mut self) -> Option<Value> {
        let start = self.rest;
        self.expect("T")?;
        let level = if self.eat("L") { self.index(10)? } else { 0 };
        let index = self.index(10)?;
        if self.context.in_constraint {
            return Some(Value::word(&start[..start.len() - self.rest.len() - 1]));
        }
        if self.context.looks_ahead && level == 0 {
            return Some(self.foreseen.get(index).cloned().unwrap_or_else(|| Value::word("auto")));
        }
        let declared = self.parameters.get(level).and_then(|level| level.get(index)).cloned();
        declared.or_else(|| (self.context.lambda_level == Some(level)).then(|| Value::word("auto")))
    }

    /// A template with the arguments that follow.
    pub(super) fn with_arguments(&mut self, template: &Value, is_entity: bool) -> Option<Value> {
        self.expect("I")?;
        if is_entity {
            self.parameters = vec![Vec::new()];
        }
        let mut arguments = Vec::new();
        while !self.rest.starts_with(['E', 'Q']) {
            let in_conversion = self.context.in_conversion && self.has_llvm_faults;
            let context = Context { in_angles: true, in_conversion, ..self.context };
            let (shown, parameter) = self.within(context, Self::argument)?;
            arguments.push(shown);
            if is_entity {
                self.parameters.first_mut()?.push(parameter);
            }
        }
        self.constraint()?;
        self.expect("E")?;
        let arguments = self.list(&arguments)?;
        self.build(&[template, &arguments], |parts| Text {
            stem: parts[0].stem.clone(),
            ..format!("{}<{}>", parts[0], parts[1]).into()
        })
    }

    pub(super) fn template_argument(&mut self) -> Option<Value> {
        Some(self.within(self.context, Self::argument)?.0)
    }

    /// An argument as its list shows it, and as a parameter that refers to it does. The two differ for a pack.
    fn argument(&mut self) -> Option<(Value, Value)> {
        if self.at_declaration() {
            // LLVM does not expand a pack that comes with its parameter's declaration.
            let shown = self.declaration(false).and_then(|_| self.template_argument())?;
            return Some((shown.clone(), shown));
        }
        // GCC's ABI versions before 6 open a pack with `I`. libstdc++ still has such symbols.
        if self.eat("J") || !self.has_llvm_faults && self.eat("I") {
            let mut elements = Vec::new();
            while !self.eat("E") {
                elements.push(self.template_argument()?);
            }
            let shown = self.list(&elements)?;
            return Some((shown, Value::Each(elements.iter().filter_map(|element| element.nth(0).cloned()).collect())));
        }
        let value = if self.eat("X") {
            self.expression().filter(|_| self.eat("E"))
        } else if self.rest.starts_with('L') {
            self.literal()
        } else {
            self.type_()
        }?;
        Some((value.clone(), value))
    }

    fn at_declaration(&self) -> bool {
        matches!(self.rest.as_bytes(), [b'T', b'y' | b'k' | b'n' | b't' | b'p', ..])
    }

    /// Declares a template parameter. The symbol has no name for it, so it gets one such as `$T0`.
    fn declaration(&mut self, is_in_scope: bool) -> Option<Value> {
        let dots = if self.eat("Tp") { "..." } else { "" };
        let (code, kind) = self.eat_from(&[("Ty", ('y', 0)), ("Tk", ('k', 0)), ("Tn", ('n', 1)), ("Tt", ('t', 2))])?;
        let serial = self.invented[kind].checked_sub(1).map(|serial| serial.to_string()).unwrap_or_default();
        let name = format!("${}{serial}", ["T", "N", "TT"][kind]);
        self.invented[kind] += 1;
        if is_in_scope {
            self.parameters.last_mut()?.push(Value::word(&name));
        }
        let introducer = self.within(
            Context { in_constraint: self.context.in_constraint || code == 'k', ..self.context },
            |parser| match code {
                'y' => Some(Value::word("typename")),
                'k' => Some(parser.name(false)?.value),
                'n' => parser.type_(),
                _ => parser.template_template(),
            },
        )?;
        self.build(&[&introducer], |parts| {
            let Text { left, right, .. } = parts[0];
            format!("{left}{}{dots}{name}{right}", if right.is_empty() { " " } else { "" })
        })
    }

    fn template_template(&mut self) -> Option<Value> {
        self.parameters.push(Vec::new());
        let mut declarations = Vec::new();
        while self.at_declaration() {
            declarations.push(self.declaration(true)?);
        }
        self.constraint()?;
        self.expect("E")?;
        self.parameters.pop();
        let declarations = self.list(&declarations)?;
        self.wrap("template<", &declarations, "> typename")
    }
}
