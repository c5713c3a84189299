//! Visits every object in some files, archives and folders, for the commands that only read.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use padfn_binfmt::{ExternalUses, Foreign, Input, Member, Object};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::error::{Context, Error, Result, Source};
use crate::files::streams;
use crate::terminal::progress;

/// In a folder, a file with one of these extensions is damaged if it is no object. Any other is just some other file.
const OBJECT_EXTENSIONS: [&str; 8] = ["o", "obj", "a", "lib", "so", "dll", "exe", "rlib"];

/// An object's name in a report.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub file: String,
    pub member: Option<String>,
}

impl From<Source<'_>> for Origin {
    fn from(source: Source) -> Self {
        Self { file: source.path.to_string_lossy().into(), member: source.member.map(String::from) }
    }
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Source { path: Path::new(&self.file), member: self.member.as_deref() }.fmt(f)
    }
}

/// The files that some arguments stand for.
#[derive(Default)]
pub(crate) struct Files {
    pub list: Vec<File>,
    pub errors: Vec<Error>,
    /// What they do with one another's code, if that matters to the command.
    pub external_uses: ExternalUses,
}

pub(crate) struct File {
    pub path: PathBuf,
    /// The user named it, and did not just name its folder.
    pub is_named: bool,
}

impl AsRef<Path> for File {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

impl Files {
    /// Lists folders in the order of their names. A file with several paths, as a library and its links, comes once.
    pub fn find(arguments: &[PathBuf]) -> Self {
        let mut files = Self::default();
        for argument in arguments {
            if streams::is_standard(argument) || !argument.is_dir() {
                files.list.push(File { path: argument.clone(), is_named: true });
                continue;
            }
            let mut entries = Vec::new();
            for entry in WalkDir::new(argument).sort_by_file_name() {
                match entry {
                    Ok(entry) => entries.extend(Some(entry).filter(|entry| entry.path().is_file())),
                    Err(error) => files.errors.push(Error(error.to_string())),
                }
            }
            entries.sort_by_key(walkdir::DirEntry::path_is_symlink);
            files.list.extend(entries.into_iter().map(|entry| File { path: entry.into_path(), is_named: false }));
        }
        let mut seen = HashSet::new();
        files.list.retain(|file| file.path.canonicalize().map_or(true, |real| seen.insert(real)));
        files
    }
}

/// What came of the visits, in the order of the files.
pub(crate) struct Scan<T> {
    pub objects: Vec<T>,
    /// What may hold code, but none that padfn reads, and why.
    pub skipped: Vec<(Origin, String)>,
    pub errors: Vec<Error>,
    /// The files that all this comes from. A folder's other files are not among them.
    pub files: Vec<Visited>,
}

pub(crate) struct Visited {
    pub path: PathBuf,
    /// How many of the errors are about it or its members.
    pub errors: usize,
}

enum Visit<T> {
    Examined(T),
    Skipped(Origin, String),
}

impl<T: Send> Scan<T> {
    /// Calls `examine` on each object, in parallel. One that fails does not stop the others.
    pub fn run(files: Files, examine: impl Fn(&Object, Source) -> padfn_binfmt::Result<T> + Sync) -> Result<Self> {
        let visit_all = || files.list.par_iter().map(|file| visit_file(file, &files.external_uses, &examine)).collect();
        let visits: Vec<_> = progress::during(&files.list, visit_all);
        let visited = files.list.iter().zip(&visits).filter(|(_, visits)| !Vec::is_empty(visits));
        let errors = |visits: &[Result<_>]| visits.iter().filter(|visit| visit.is_err()).count();
        let visited =
            visited.map(|(file, visits)| Visited { path: file.path.clone(), errors: errors(visits) }).collect();
        let mut scan = Self { objects: Vec::new(), skipped: Vec::new(), errors: files.errors, files: visited };
        if scan.files.is_empty() && scan.errors.is_empty() && !files.list.iter().any(|file| file.is_named) {
            return Err(Error("the folders hold no object, archive or program".into()));
        }
        for visit in visits.into_iter().flatten() {
            match visit {
                Ok(Visit::Examined(result)) => scan.objects.push(result),
                Ok(Visit::Skipped(origin, why)) => scan.skipped.push((origin, why)),
                Err(error) => scan.errors.push(error),
            }
        }
        Ok(scan)
    }
}

fn visit_file<T: Send>(
    file: &File,
    external_uses: &ExternalUses,
    examine: &(impl Fn(&Object, Source) -> padfn_binfmt::Result<T> + Sync),
) -> Vec<Result<Visit<T>>> {
    let contents = match streams::open(&file.path) {
        Ok(contents) => contents,
        Err(error) => return vec![Err(error)],
    };
    let source = Source::from(&*file.path);
    let visit = |input: padfn_binfmt::Result<Input>, source: Source| {
        let is_named = file.is_named && source.member.is_none();
        let skip = |why: &dyn Display| Ok(Visit::Skipped(source.into(), why.to_string()));
        match input {
            Ok(Input::Object(mut object)) => {
                padfn_binfmt::external::heed(&mut object, external_uses);
                examine(&object, source).map(Visit::Examined).about(source)
            }
            Ok(Input::Archive(_)) => skip(&Foreign::NestedArchive),
            Ok(Input::Foreign(foreign)) if foreign.is_lto() => skip(&foreign),
            Ok(Input::Foreign(foreign)) if is_named => Err(foreign).about(source),
            Ok(Input::Foreign(foreign @ Foreign::Unrecognised)) if source.member.is_none() => {
                Err(foreign).about(source)
            }
            Ok(Input::Foreign(foreign)) => skip(&foreign),
            Err(padfn_binfmt::Error::Unsupported(why)) if !is_named => skip(&why),
            Err(error) => Err(error).about(source),
        }
    };
    let is_other_file = |input: &padfn_binfmt::Result<Input>, name: &Path, bytes: &[u8]| {
        matches!(input, Ok(Input::Foreign(Foreign::Unrecognised))) && !claims_to_be_object(name, bytes)
    };
    let visit_member = |member: &Member| {
        let (name, input) = (member.name(), Input::read(member.data()));
        let visited = (!is_other_file(&input, Path::new(&*name), member.data()))
            .then(|| visit(input, Source { member: Some(&name), ..source }));
        progress::advance(member.data().len());
        visited
    };
    let visits = match Input::read(&contents) {
        Ok(Input::Archive(archive)) => return archive.members().par_iter().filter_map(visit_member).collect(),
        input if !file.is_named && is_other_file(&input, &file.path, &contents) => Vec::new(),
        input => vec![visit(input, source)],
    };
    progress::advance(contents.len());
    visits
}

/// A linker script may stand in for a library, under the library's name.
fn claims_to_be_object(name: &Path, bytes: &[u8]) -> bool {
    let has = |extension: &&str| name.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension));
    OBJECT_EXTENSIONS.iter().any(has)
        && !(bytes.is_utf8() && (bytes.contains_str("GROUP") || bytes.contains_str("INPUT")))
}
