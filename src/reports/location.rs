//! A position in a source file, as reports show it.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use padfn_binfmt::source::Lines;
use padfn_binfmt::{Function, Object, Place};
use serde::Serialize;

use crate::files::debug_file;

/// The line tables of the object that was read from `input`.
pub(crate) fn lines<'o>(object: &'o Object<'o>, input: &Path) -> Lines<'o> {
    Lines::new(object, &|recorded| {
        std::fs::read(debug_file::pdb_paths(recorded, input).iter().find(|path| path.is_file())?).ok()
    })
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(crate) struct Location {
    pub file: String,
    pub line: u32,
    /// Zero if it is not known.
    pub column: u32,
}

impl Location {
    /// A file below the current folder gets a relative path, as compilers and code-scanning services name it.
    pub fn find(lines: &Lines, place: Place) -> Option<Self> {
        static HERE: LazyLock<PathBuf> = LazyLock::new(|| std::env::current_dir().unwrap_or_default());
        let found = lines.at(place)?;
        let relative = Path::new(&found.file).strip_prefix(&*HERE).map(|path| path.to_string_lossy().into_owned());
        Some(Self { file: relative.unwrap_or(found.file), line: found.line, column: found.column })
    }

    /// A compiler gives no line to an instruction that several statements share, so one just ahead of it serves then.
    pub fn near(lines: &Lines, function: &Function, place: Place) -> Option<Self> {
        const REACH: usize = 64;
        let entry = function.entry().place();
        let earlier = (0..=place.offset).rev().take(REACH).map(|offset| Place { offset, ..place });
        let within = earlier.take_while(|&at| at == place || at.section == entry.section && at >= entry);
        within.chain([entry]).find_map(|at| Self::find(lines, at))
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)?;
        if self.column > 0 { write!(f, ":{}", self.column) } else { Ok(()) }
    }
}
