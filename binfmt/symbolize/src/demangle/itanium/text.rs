//! The text of a part of a name, and the ways in which C++ declarators wrap one another.

use std::rc::Rc;

/// How tightly an expression binds, the tightest first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Binding {
    #[default]
    Primary,
    Postfix,
    Unary,
    Cast,
    Member,
    Product,
    Sum,
    Shift,
    Spaceship,
    Relation,
    Equality,
    BitAnd,
    BitXor,
    BitOr,
    And,
    Or,
    Conditional,
    Assignment,
    Comma,
}

#[derive(Debug, Clone, Default)]
pub(super) enum Shape {
    #[default]
    Plain,
    Array,
    Function,
    /// Its sigil and what it refers to, for a reference to it to collapse.
    Reference(&'static str, Rc<Text>),
}

/// A declarator has two sides, as `int (*` and `)[3]` have. All else has only the left.
#[derive(Debug, Clone, Default)]
pub(super) struct Text {
    pub left: String,
    pub right: String,
    pub shape: Shape,
    pub binding: Binding,
    /// For a class, the name of its constructors.
    pub stem: Rc<str>,
}

impl From<String> for Text {
    fn from(left: String) -> Self {
        Self { left, ..Self::default() }
    }
}

impl std::fmt::Display for Text {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.left, self.right)
    }
}

impl Text {
    pub fn expression(binding: Binding, left: String) -> Self {
        Self { left, binding, ..Self::default() }
    }

    /// In parentheses if it binds more loosely than `loosest`.
    pub fn up_to(&self, loosest: Binding) -> String {
        if self.binding > loosest { format!("({self})") } else { self.to_string() }
    }

    /// In parentheses unless it binds more tightly than `binding`.
    pub fn below(&self, binding: Binding) -> String {
        if self.binding >= binding { format!("({self})") } else { self.to_string() }
    }

    /// Adds to the left side.
    pub fn suffixed(&self, suffix: &str) -> Self {
        let shape = if matches!(self.shape, Shape::Reference(..)) { Shape::Plain } else { self.shape.clone() };
        Self { left: format!("{}{suffix}", self.left), shape, ..self.clone() }
    }

    pub fn pointer(&self, sigil: &str) -> Self {
        let (open, close) = match self.shape {
            Shape::Array => (" (", ")"),
            Shape::Function => ("(", ")"),
            _ => ("", ""),
        };
        Self { left: format!("{}{open}{sigil}", self.left), right: format!("{close}{}", self.right), ..Self::default() }
    }

    pub fn member_pointer(&self, class: &Self) -> Self {
        let (open, close) = if matches!(self.shape, Shape::Array | Shape::Function) { ("(", ")") } else { (" ", "") };
        Self {
            left: format!("{}{open}{class}::*", self.left),
            right: format!("{close}{}", self.right),
            ..Self::default()
        }
    }

    pub fn reference(&self, sigil: &'static str) -> Self {
        match &self.shape {
            Shape::Reference(inner, target) => target.reference(sigil.min(inner)),
            _ => Self { shape: Shape::Reference(sigil, Rc::new(self.clone())), ..self.pointer(sigil) },
        }
    }

    pub fn array(&self, length: &Self) -> Self {
        let right = format!(" [{length}]{}", self.right.trim_start());
        Self { left: self.left.clone(), right, shape: Shape::Array, ..Self::default() }
    }
}

/// With commas between. An empty pack leaves no trace.
pub(super) fn joined<'t>(items: impl IntoIterator<Item = &'t Text>) -> String {
    let items: Vec<_> =
        items.into_iter().map(|item| item.below(Binding::Comma)).filter(|item| !item.is_empty()).collect();
    items.join(", ")
}

/// What a part of a symbol stands for. One that mentions a parameter pack has a text for each of the pack's elements,
/// until an expansion joins them.
#[derive(Debug, Clone)]
pub(super) enum Value {
    One(Rc<Text>),
    Each(Rc<[Text]>),
}

impl<T: Into<Text>> From<T> for Value {
    fn from(text: T) -> Self {
        Self::One(Rc::new(text.into()))
    }
}

impl Value {
    pub fn word(word: &str) -> Self {
        word.to_owned().into()
    }

    pub fn nth(&self, nth: usize) -> Option<&Text> {
        match self {
            Self::One(text) => Some(text),
            Self::Each(texts) => texts.get(nth),
        }
    }

    pub fn texts(&self) -> &[Text] {
        match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::Each(texts) => texts,
        }
    }
}
