//! Boils a source file down to what the assembler is given: its labels, its instructions, and the directives that decide
//! which instructions there are. Data, sections, alignment and debug directives go, so one compiler's output suits
//! another's assembler, and all that is assembled is instructions.
//!
//! The assembler's distances between labels are therefore not the source's. An operand that holds one stays symbolic, and
//! a condition or a count that depends on one is an error.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use padfn_sim::{Spelling, Syntax};

use super::lexer::{self, Token, is_symbol_letter};
use super::spelling::{is_symbolic, numbered_label, spelling, words};
use crate::files::{self, Binary};
use crate::mca::Origin;
use crate::{documents, terminal};

/// Files that each include the next one twice double the work with each file.
const MOST_INCLUDES: usize = 2000;
/// Each level takes stack.
const INCLUDE_DEPTH_LIMIT: usize = 100;

const KEPT: [&str; 16] = [
    ".macro",
    ".endm",
    ".endmacro",
    ".exitm",
    ".purgem",
    ".rept",
    ".irp",
    ".irpc",
    ".endr",
    ".else",
    ".elseif",
    ".endif",
    ".err",
    ".error",
    ".altmacro",
    ".noaltmacro",
];

/// The directives that choose or repeat lines by the value of an expression.
const DECIDING: [&str; 9] = [".rept", ".if", ".elseif", ".ifeq", ".ifne", ".ifge", ".ifgt", ".ifle", ".iflt"];

pub(super) enum Kind {
    /// It tells the assembler something, and makes no code.
    Directive,
    Instruction {
        bitness: u32,
        syntax: Syntax,
        spelling: Spelling,
    },
    Begin(String),
    End(String),
}

pub(super) struct Line {
    pub text: String,
    pub kind: Kind,
    pub origin: Origin,
}

pub(super) struct Outline {
    pub lines: Vec<Line>,
    pub syntax: Syntax,
    bitness: u32,
    /// Symbols that stand for numbers, and names of macros.
    constants: HashSet<String>,
    macros: HashSet<String>,
    labels: HashSet<String>,
    /// Symbols whose values are worked out from labels or from `.`.
    distances: HashSet<String>,
    including: Vec<PathBuf>,
    includes: usize,
}

/// Drops `@PLT`, `@tpoff` and their like. They change no instruction, and each object format has its own.
fn without_modifiers(text: &str) -> String {
    let (mut kept, mut is_quoted) = (String::new(), false);
    for (nth, part) in text.split('@').enumerate() {
        // `\@` is a macro's counter.
        if nth > 0 && !is_quoted && !kept.ends_with('\\') {
            kept += part.trim_start_matches(|letter: char| letter.is_ascii_alphanumeric());
        } else {
            kept.extend([if nth > 0 { "@" } else { "" }, part]);
        }
        is_quoted ^= part.matches('"').count() % 2 == 1;
    }
    kept
}

fn unknown_value(name: &str) -> String {
    format!("the value of `{name}` is not known, since padfn leaves out data and alignment")
}

impl Outline {
    pub fn new(bitness: u32, syntax: Syntax) -> Self {
        let (lines, constants, macros, labels, distances, including) = Default::default();
        Self { lines, syntax, bitness, constants, macros, labels, distances, including, includes: 0 }
    }

    pub fn read(&mut self, text: &str, path: &Path) {
        let file = Arc::<str>::from(path.display().to_string());
        self.including.push(path.to_owned());
        let tokens = lexer::tokens(text);
        self.labels.extend(tokens.iter().filter_map(|(_, token)| match token {
            Token::Label(name) if name.parse::<u64>().is_err() => Some(name.to_string()),
            _ => None,
        }));
        for (line, token) in tokens {
            let origin = Origin::Line(file.clone(), line);
            let (text, kind) = match token {
                Token::Label(name) => (without_modifiers(&name) + ":", Kind::Directive),
                Token::Statement(text) if text.eq_ignore_ascii_case(".end") => break,
                Token::Statement(text) => {
                    let Some(line) = self.statement(&text, path, &origin) else { continue };
                    line
                }
                Token::Comment(text) => {
                    let Some(marker) = text.trim_start().strip_prefix("LLVM-MCA-") else { continue };
                    let name = |word: &str| marker.strip_prefix(word).map(|name| name.trim().to_owned());
                    let Some(kind) = name("BEGIN").map(Kind::Begin).or(name("END").map(Kind::End)) else { continue };
                    (String::new(), kind)
                }
            };
            self.lines.push(Line { text, kind, origin });
        }
        self.including.pop();
    }

    /// The first word of an expression whose value depends on where things lie.
    fn position_in<'t>(&self, expression: &'t str) -> Option<&'t str> {
        let is_label = |word: &str| numbered_label(word).is_some() || self.labels.contains(word);
        words(expression).find(|&word| word == "." || self.distances.contains(word) || is_label(word))
    }

    fn define(&mut self, name: &str, expression: &str) {
        let is_distance = self.position_in(expression).is_some();
        let is_constant = !is_distance && !is_symbolic(expression, &self.constants);
        for (set, belongs) in [(&mut self.distances, is_distance), (&mut self.constants, is_constant)] {
            _ = if belongs { set.insert(name.into()) } else { set.remove(name) };
        }
    }

    fn statement(&mut self, text: &str, path: &Path, origin: &Origin) -> Option<(String, Kind)> {
        let (word, rest) = text.split_at(text.find(|letter| !is_symbol_letter(letter)).unwrap_or(text.len()));
        let (keyword, rest) = (word.to_ascii_lowercase(), rest.trim_start());
        let name = || rest.split(|letter| !is_symbol_letter(letter)).next().unwrap_or_default();
        let mut kept = text;
        match &keyword[..] {
            // Moving `.` makes fill.
            "." => return None,
            ".set" if name() == "." => return None,
            _ if rest.starts_with('=') => self.define(word, rest),
            ".set" | ".equ" | ".equiv" | ".eqv" => self.define(name(), &rest[name().len()..]),
            deciding if DECIDING.contains(&deciding) => {
                if let Some(position) = self.position_in(rest) {
                    let error = format!(".error {:?}", unknown_value(position));
                    // The block is still opened, and an outer condition or an earlier branch may yet skip the error.
                    let (first, second) = match deciding {
                        ".rept" => (error, ".rept 0".into()),
                        ".elseif" => (".elseif 1".into(), error),
                        _ => (error, ".if 0".into()),
                    };
                    self.lines.push(Line { text: first, kind: Kind::Directive, origin: origin.clone() });
                    return Some((second, Kind::Directive));
                }
            }
            ".macro" => _ = self.macros.insert(name().to_ascii_lowercase()),
            ".intel_syntax" => (self.syntax, kept) = (Syntax::Intel, ".intel_syntax noprefix"),
            ".att_syntax" => self.syntax = Syntax::Att,
            ".code16" | ".code16gcc" => self.bitness = 16,
            ".code32" => self.bitness = 32,
            ".code64" => self.bitness = 64,
            ".include" => {
                // The error stands in the include's place, where a condition may yet skip it.
                let cause = self.include(Path::new(rest.trim_matches('"')), path).err()?;
                return Some((format!(".error {cause:?}"), Kind::Directive));
            }
            _ if KEPT.contains(&&keyword[..]) || keyword.starts_with(".if") => {}
            _ if keyword.starts_with('.') && !self.macros.contains(&keyword) => return None,
            _ => {
                // Within the macro, the argument has lost its name.
                let mut arguments = words(rest).map(|word| word.trim_start_matches('$'));
                if self.macros.contains(&keyword)
                    && let Some(distance) = arguments.find(|&word| self.distances.contains(word))
                {
                    terminal::note(format_args!("{origin}: warning: {}", unknown_value(distance)));
                }
                let spelling = spelling(text, self.syntax, &self.constants);
                return Some((
                    without_modifiers(text),
                    Kind::Instruction { bitness: self.bitness, syntax: self.syntax, spelling },
                ));
            }
        }
        Some((without_modifiers(kept), Kind::Directive))
    }

    fn include(&mut self, name: &Path, from: &Path) -> Result<(), String> {
        self.includes += 1;
        if self.includes > MOST_INCLUDES || self.including.len() > INCLUDE_DEPTH_LIMIT {
            return Err(format!("past the limit of {MOST_INCLUDES} includes, {INCLUDE_DEPTH_LIMIT} deep"));
        }
        let path = if name.exists() { name.to_owned() } else { from.with_file_name(name) };
        if self.including.iter().any(|open| files::is_same_file(open, &path)) {
            return Err(format!("{} includes itself", path.display()));
        }
        self.read(&documents::decode(&Binary::open(&path).map_err(|cause| cause.to_string())?), &path);
        Ok(())
    }
}
