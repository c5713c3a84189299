//! Boils a source file down to what the assembler is given: its labels, its instructions, and the directives that decide
//! which instructions there are. Data, sections, alignment and debug directives go, so one compiler's output suits
//! another's assembler, and all that is assembled is instructions.
//!
//! The assembler's distances between labels are therefore not the source's. An operand that holds one stays symbolic, and
//! a condition or a count that depends on one is an error.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use padfn_sim::{Spelling, Syntax};

use super::lexer::{self, Token, is_symbol_letter};
use super::numbers::without_suffixes;
use super::regions::OSACA;
use super::spelling::{branch_and_operands, integer, is_symbolic, numbered_label, spelling, words};
use crate::files::documents;
use crate::files::input::{Binary, is_same_file};
use crate::reports::mca::Origin;
use crate::reports::mca::markers::{END, MARKED_NOP, START};
use crate::terminal;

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
    /// The latency of the instructions that follow, or the model's again.
    Latency(Option<u32>),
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
    /// The numbered labels that have been defined so far, and those to which a jump leads forward.
    numbered: HashSet<String>,
    awaited: BTreeSet<String>,
    /// The `.byte`s since the last instruction, as far as they may be a marker's.
    bytes: Vec<i64>,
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

/// What a comment says to padfn.
fn marker(comment: &str, origin: &Origin) -> Option<Kind> {
    let after = |word: &str| comment.strip_prefix(word).map(str::trim);
    let latency = |cycles: &str| {
        if !cycles.is_empty() && cycles.parse::<u32>().is_err() {
            terminal::note(format_args!("{origin}: warning: LLVM-MCA-LATENCY takes a decimal number; ignored"));
        }
        Kind::Latency(cycles.parse().ok())
    };
    let begin = after("LLVM-MCA-BEGIN").or(after("OSACA-BEGIN").map(|_| OSACA));
    let end = after("LLVM-MCA-END").or(after("OSACA-END").map(|_| OSACA));
    let region = begin.map(|name| Kind::Begin(name.into())).or(end.map(|name| Kind::End(name.into())));
    region.or_else(|| after("LLVM-MCA-LATENCY").map(latency))
}

impl Outline {
    pub fn new(bitness: u32, syntax: Syntax) -> Self {
        let (lines, constants, macros, labels, distances, numbered, awaited, bytes, including) = Default::default();
        Self {
            lines,
            syntax,
            bitness,
            constants,
            macros,
            labels,
            distances,
            numbered,
            awaited,
            bytes,
            including,
            includes: 0,
        }
    }

    /// A jump may lead out of a snippet, to a numbered label that is not there.
    pub fn finish(&mut self) {
        let Some(origin) = self.lines.last().map(|line| line.origin.clone()) else { return };
        let label = |number| Line { text: format!("{number}:"), kind: Kind::Directive, origin: origin.clone() };
        self.lines.extend(self.awaited.iter().map(label));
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
                Token::Label(name) => {
                    self.numbered.extend(name.parse::<u64>().is_ok().then(|| name.to_string()));
                    (without_modifiers(&name) + ":", Kind::Directive)
                }
                Token::Statement(text) if text.eq_ignore_ascii_case(".end") => break,
                Token::Statement(text) => {
                    let text = self.with_plain_numbers(&text, &origin);
                    let Some(line) = self.statement(&text, path, &origin) else { continue };
                    line
                }
                Token::Comment(text) => {
                    let Some(kind) = marker(text.trim(), &origin) else { continue };
                    (String::new(), kind)
                }
            };
            self.lines.push(Line { text, kind, origin });
        }
        self.including.pop();
    }

    /// As in llvm-mca, `1b` is a binary number, unless there is a label for it to mean. A jump to another numbered label
    /// that is not there gets one.
    fn with_plain_numbers<'t>(&mut self, text: &'t str, origin: &Origin) -> std::borrow::Cow<'t, str> {
        let (branches, _) = branch_and_operands(text);
        let takes_labels = branches || self.syntax == Syntax::Att || text.starts_with('.') || text.contains('[');
        let is_defined = |word: &str| numbered_label(word).is_some_and(|number| self.numbered.contains(number));
        let text = without_suffixes(text, |word| takes_labels && is_defined(word));
        for word in words(&text).filter(|_| branches) {
            match numbered_label(word) {
                Some(number) if word.ends_with('f') => _ = self.awaited.insert(number.into()),
                Some(number) if self.numbered.insert(number.into()) => {
                    self.lines.push(Line { text: format!("{number}:"), kind: Kind::Directive, origin: origin.clone() });
                }
                _ => {}
            }
        }
        text
    }

    /// Data makes no code, but for the NOP of an IACA marker, which may be spread over several lines.
    fn marked_nop(&mut self, values: &str) -> Option<(String, Kind)> {
        let value = |text: &str| integer(&text.trim().to_ascii_lowercase()).unwrap_or(-1);
        self.bytes.extend(values.split(',').take(MARKED_NOP.len() + 1).map(value));
        self.bytes.truncate(MARKED_NOP.len() + 1);
        let last = self.lines.last().filter(|_| self.bytes == MARKED_NOP.map(i64::from))?;
        let Kind::Instruction { spelling, .. } = &last.kind else { return None };
        let is_marker = [START, END].iter().any(|&number| spelling.immediate == Some(number.into()))
            && last.text.to_ascii_lowercase().contains("ebx");
        let kind = Kind::Instruction { bitness: self.bitness, syntax: self.syntax, spelling: Spelling::default() };
        is_marker.then(|| (format!(".byte {}", MARKED_NOP.map(|byte| byte.to_string()).join(",")), kind))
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
            ".byte" => return self.marked_nop(rest),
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
                self.bytes.clear();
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
        if self.including.iter().any(|open| is_same_file(open, &path)) {
            return Err(format!("{} includes itself", path.display()));
        }
        self.read(&documents::decode(&Binary::open(&path).map_err(|cause| cause.to_string())?), &path);
        Ok(())
    }
}
