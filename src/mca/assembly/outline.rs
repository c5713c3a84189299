//! Boils a source file down to what the assembler is given: its labels, its instructions, and the directives that decide
//! which instructions there are. Data, sections, alignment and debug directives go, so one compiler's output suits
//! another's assembler, and all that is assembled is instructions.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use padfn_sim::{Spelling, Syntax};

use super::lexer::{self, Token, is_symbol_letter};
use super::spelling::spelling;
use crate::documents;
use crate::files::{self, Binary};
use crate::mca::Origin;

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

impl Outline {
    pub fn new(bitness: u32, syntax: Syntax) -> Self {
        let (constants, macros) = Default::default();
        Self { lines: Vec::new(), syntax, bitness, constants, macros, including: Vec::new(), includes: 0 }
    }

    pub fn read(&mut self, text: &str, path: &Path) {
        let file = Arc::<str>::from(path.display().to_string());
        self.including.push(path.to_owned());
        for (line, token) in lexer::tokens(text) {
            let origin = Origin::Line(file.clone(), line);
            let (text, kind) = match token {
                Token::Label(name) => (without_modifiers(&name) + ":", Kind::Directive),
                Token::Statement(text) if text.eq_ignore_ascii_case(".end") => break,
                Token::Statement(text) => {
                    let Some(line) = self.statement(&text, path) else { continue };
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

    fn statement(&mut self, text: &str, path: &Path) -> Option<(String, Kind)> {
        let (word, rest) = text.split_at(text.find(|letter| !is_symbol_letter(letter)).unwrap_or(text.len()));
        let (keyword, rest) = (word.to_ascii_lowercase(), rest.trim_start());
        let name = || rest.split(|letter| !is_symbol_letter(letter)).next().unwrap_or_default();
        let mut kept = text;
        match &keyword[..] {
            _ if rest.starts_with('=') => _ = self.constants.insert(word.into()),
            ".set" | ".equ" | ".equiv" | ".eqv" => _ = self.constants.insert(name().into()),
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
