//! Runs the system's assembler on an outline, and reads back the code and which line made which bytes.
//!
//! Ahead of each instruction and region marker, the offset in `.text` and the line's number are noted in `.data`. A
//! macro or a repetition thus notes its lines each time that it is expanded.

use std::ffi::OsStr;
use std::fmt::Write;
use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use object::{Object, ObjectSection};
use padfn_sim::Syntax;

use super::outline::{Kind, Line};
use crate::error::{Context, Error, Result};

const SOURCE: &str = "input.s";
const OBJECT: &str = "output.o";
/// Plain `as` is for the machine that it runs on.
const GNU_AS: &str = if cfg!(all(target_os = "linux", target_arch = "x86_64")) { "as" } else { "x86_64-linux-gnu-as" };

pub(super) struct Assembled {
    pub code: Vec<u8>,
    /// In the order of assembly.
    pub starts: Vec<LineStart>,
}

/// Where the bytes of a line start.
pub(super) struct LineStart {
    pub offset: usize,
    /// The line's index.
    pub line: usize,
}

/// What the assembler said of a line.
pub(super) struct Complaint {
    /// The line's index.
    pub line: usize,
    pub cause: String,
}

pub(super) struct Assembler<'a> {
    pub program: Option<&'a Path>,
    pub bitness: u32,
    pub syntax: Syntax,
}

impl Assembler<'_> {
    /// Line `n` of the outline is line `n + 2` here.
    fn source(&self, lines: &[Line]) -> String {
        let mut text = format!(".text; .Lpadfn: ; .code{}", self.bitness);
        text += if self.syntax == Syntax::Intel { "; .intel_syntax noprefix\n" } else { "\n" };
        for (index, line) in lines.iter().enumerate() {
            if !matches!(line.kind, Kind::Directive) {
                _ = write!(text, "97531:;.data;.long 97531b-.Lpadfn,{index};.text;");
            }
            text += &line.text;
            text.push('\n');
        }
        text
    }

    fn command(&self, program: &Path, folder: &Path) -> Command {
        let name = program.file_name().map(OsStr::to_string_lossy).unwrap_or_default();
        let (width, triple) =
            if self.bitness == 64 { ("--64", "x86_64-linux-gnu") } else { ("--32", "i386-linux-gnu") };
        let mut command = Command::new(
            std::fs::canonicalize(program.parent().unwrap_or(program))
                .map_or(program.into(), |parent| parent.join(&*name)),
        );
        // Labels of the form `.L1` may be used and never defined.
        match name {
            _ if name.contains("llvm-mc") => command.args(["-filetype=obj", "-save-temp-labels", "-triple", triple]),
            _ if name.contains("clang") => command.args(["-c", "-Wa,-L", "-target", triple]),
            _ => command.arg(width),
        };
        command.args([SOURCE, "-o", OBJECT]).current_dir(folder).env("LC_ALL", "C").stdin(Stdio::null());
        command
    }

    fn start(&self, folder: &Path) -> Result<Output> {
        if let Some(program) = self.program {
            return self.command(program, folder).output().about(program);
        }
        for program in [GNU_AS, "llvm-mc", "clang"].map(Path::new) {
            match self.command(program, folder).output() {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                outcome => return outcome.about(program),
            }
        }
        Err(Error(format!(
            "assembly text needs an assembler, and none of {GNU_AS}, llvm-mc and clang is on the PATH: install binutils, \
             LLVM or clang, or name one with --assembler (objects, programs and --hex need none)"
        )))
    }

    pub fn run(&self, lines: &[Line]) -> Result<Result<Assembled, Vec<Complaint>>> {
        let folder = tempfile::tempdir().about(&*std::env::temp_dir())?;
        std::fs::write(folder.path().join(SOURCE), self.source(lines)).about(folder.path())?;
        let output = self.start(folder.path())?;
        if output.status.success() {
            let object = std::fs::read(folder.path().join(OBJECT)).ok();
            let assembled = object.and_then(|object| read(&object, lines.len()));
            return assembled.map(Ok).ok_or_else(|| Error("the assembler made no x86 ELF object".into()));
        }
        let messages = String::from_utf8_lossy(&output.stderr);
        let complaints: Vec<_> = messages.lines().filter_map(|message| complaint(message, lines.len())).collect();
        if complaints.is_empty() {
            let words: Vec<&str> =
                messages.lines().filter(|message| !message.ends_with("Assembler messages:")).take(3).collect();
            return Err(Error(format!(
                "the assembler failed ({}): {}",
                output.status,
                words.join("; ").replace(SOURCE, "input")
            )));
        }
        Ok(Err(complaints))
    }
}

/// Reads `input.s:7: Error: cause` and `input.s:7:3: error: cause`.
fn complaint(message: &str, lines: usize) -> Option<Complaint> {
    let (line, rest) = message.strip_prefix(SOURCE)?.strip_prefix(':')?.split_once(':')?;
    let cause = rest.split_once("rror: ")?.1;
    Some(Complaint {
        line: line.parse::<usize>().ok()?.saturating_sub(2).min(lines.checked_sub(1)?),
        cause: cause.into(),
    })
}

fn read(object: &[u8], lines: usize) -> Option<Assembled> {
    let file = object::File::parse(object).ok()?;
    let data = |name| file.section_by_name(name).and_then(|section| section.data().ok()).unwrap_or_default();
    let (code, words) = (data(".text"), data(".data").as_chunks::<4>().0);
    let number = |word: [u8; 4]| u32::from_le_bytes(word) as usize;
    let starts: Vec<_> = words
        .as_chunks::<2>()
        .0
        .iter()
        .map(|&[offset, line]| LineStart { offset: number(offset), line: number(line) })
        .collect();
    let is_sound = starts.is_sorted_by_key(|start| start.offset)
        && starts.iter().all(|start| start.offset <= code.len() && start.line < lines);
    is_sound.then(|| Assembled { code: code.to_vec(), starts })
}
