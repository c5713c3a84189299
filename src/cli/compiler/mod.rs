//! Tells from a compiler's command line which files of machine code it is going to write.

mod cl;
mod gnu;
pub(crate) mod lto;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bstr::ByteSlice;

use crate::cli::response::{self, Quoting};

/// The extensions, in lower case, of what a driver compiles or assembles. It hands any other input to the linker.
const SOURCES: &str = "c i cc cp cxx cpp c++ ii cppm ccm cxxm ixx m mi mm mii s sx asm ll bc cu hip d adb ads go mod \
                       f for ftn fpp f77 f90 f95 f03 f08 c++m iim pcm ast cl clcpp di dd";
/// Those of the inputs that no driver compiles to code.
const OTHER_INPUTS: &str = "o obj lo a lib so dll res def h hh hpp hxx exe";
/// The coarsest step in which a file system counts time, which is FAT's.
const CLOCK_STEP: Duration = Duration::from_secs(2);

/// What a call makes, if it succeeds.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Plan {
    Nothing,
    /// The `possible` ones are those of inputs whose extension is not known.
    Objects {
        sure: Vec<PathBuf>,
        possible: Vec<PathBuf>,
    },
    /// A program or library, under one of `names`: the target decides on its extension.
    Link {
        names: Vec<PathBuf>,
        /// Whether the call itself says so. LTO objects among the `inputs` are compiled in any case.
        compiles: bool,
        inputs: Vec<PathBuf>,
    },
    /// Code that cannot be got at, and why.
    OutOfReach(String),
}

impl Plan {
    /// `command` is the compiler with its arguments. Other launchers, such as ccache, may stand ahead of it.
    pub fn of(command: &[OsString]) -> Self {
        let is_cl = cl::is_meant(command);
        let quoting = if is_cl { Quoting::Windows } else { Quoting::HOST };
        // To read a pipe would take the words from the compiler.
        let words = match quoting.expand(command, |_, path| path.is_file()) {
            Ok(words) => words,
            Err(error) => return Self::OutOfReach(error.to_string()),
        };
        if let Some(pipe) = words.iter().filter_map(response::file_of).find(|path| path.exists()) {
            return Self::OutOfReach(format!("{}: the response file is not a plain file", pipe.display()));
        }
        let read = if is_cl || cl::is_meant(&words) { cl::plan } else { gnu::plan };
        read(&words[1.min(words.len())..])
    }
}

fn is_source(path: &Path) -> bool {
    has_extension_among(path, SOURCES)
}

/// Whether a file may be in a language that is not known here.
fn may_be_source(path: &Path) -> bool {
    path.extension().is_some() && !is_source(path) && !has_extension_among(path, OTHER_INPUTS) && path.is_file()
}

fn has_extension_among(path: &Path, list: &str) -> bool {
    path.extension().is_some_and(|own| list.split(' ').any(|known| own.eq_ignore_ascii_case(known)))
}

/// What a compiler names an output after: its source, in the current folder.
fn named_after(source: &Path, extension: &str) -> PathBuf {
    Path::new(source.file_name().unwrap_or_default()).with_extension(extension)
}

fn path(bytes: &[u8]) -> PathBuf {
    bytes.to_path_lossy().into_owned()
}

fn is_among(word: &[u8], list: &str) -> bool {
    list.split_whitespace().any(|known| known.as_bytes() == word)
}

/// A file that the compiler may write, as it stood before the call.
pub(crate) struct Expected {
    candidates: Vec<Candidate>,
    start: SystemTime,
    /// A call that succeeds has written it, unless its arguments were misread.
    is_sure: bool,
}

/// A name under which the file may be written.
struct Candidate {
    path: PathBuf,
    modified_before: Option<SystemTime>,
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().ok().filter(|found| found.is_file())?.modified().ok()
}

impl Expected {
    pub fn under(names: Vec<PathBuf>, is_sure: bool) -> Self {
        Self {
            candidates: names.into_iter().map(|path| Candidate { modified_before: modified(&path), path }).collect(),
            start: SystemTime::now(),
            is_sure,
        }
    }

    /// Its usual name, if it should have been written and was not.
    pub fn missing(&self) -> Option<&Path> {
        (self.is_sure && self.written().is_none()).then(|| &*self.candidates[0].path)
    }

    /// The name under which it was written. A file that was there long before, and is unchanged, is not the call's.
    pub fn written(&self) -> Option<&Path> {
        let is_recent =
            |name: &&Path| self.is_sure && modified(name).is_some_and(|time| time + CLOCK_STEP >= self.start);
        self.surely_written().or_else(|| self.candidates.iter().map(|candidate| &*candidate.path).find(is_recent))
    }

    /// The same, if its time has changed.
    pub fn surely_written(&self) -> Option<&Path> {
        let is_changed = |one: &&Candidate| modified(&one.path).is_some_and(|now| one.modified_before != Some(now));
        self.candidates.iter().find(is_changed).map(|candidate| &*candidate.path)
    }
}

#[cfg(test)]
mod tests {
    use super::Plan;

    fn plan(command: &str) -> Plan {
        Plan::of(&command.split(' ').map(Into::into).collect::<Vec<_>>())
    }

    #[test]
    fn objects_are_named_as_the_drivers_name_them() {
        for (command, objects) in [
            ("gcc -c src/a.b.c b.S c.o -include x.c -MT y.c -MD", "a.b.o b.o"),
            ("ccache gcc -c a.c -ox/b.o -Xlinker -S", "x/b.o"),
            ("gcc --compile -x c a.txt - -x none b.txt", "a.o -.o"),
            ("gcc -c cl.c --output=cl", "cl"),
            ("wine CL.EXE /c /Tp a.txt b.c /FI x.c", "a.obj b.obj"),
            ("clang-cl-22 -c /Foout/ -- /Users/a.c", "out/a.obj"),
            ("clang --driver-mode=cl /c a.c /Fo: b /openmp", "b.obj"),
            ("wrapper /c /TP a.txt /Fob.o", "b.o"),
            ("clang-cl /c a.c /Foa.obj -o b.obj", "b.obj"),
            ("clang-cl /c a.c -o b.obj /Foc.obj", "c.obj"),
            ("clang -c a.c -o b.o -object-file-name=c.o -Wl,-o,d.o", "b.o"),
            ("gcc -I /c -c a.c m.pcm -x c-header b.c", "a.o m.o"),
        ] {
            let sure = objects.split(' ').map(Into::into).collect();
            assert_eq!(plan(command), Plan::Objects { sure, possible: Vec::new() }, "{command}");
        }
    }

    #[test]
    fn links_are_told_from_calls_that_make_no_code() {
        for (command, names, compiles) in [
            ("gcc a.c", "a.out a.exe", true),
            ("gcc a.o -o b", "b b.exe", false),
            ("gcc -flto=auto a.o -o b.so", "b.so b.so.exe", true),
            ("cl a.obj b.c /LD", "a.dll", true),
            ("cl a.c /Feb /link /OUT:c.exe /c", "c.exe", true),
            ("clang-cl -target x86_64-pc-windows-msvc /winsysroot sdk.10 /unknown value a.c", "a.exe", true),
            ("gcc a.c -Wl,-o,b -o c", "b b.exe", true),
            ("gcc a.c -Xlinker --output -Xlinker b -Wl,-out-implib,c", "b b.exe", true),
            ("gcc -shared -Wl,--whole-archive,a.a,-ob", "b b.exe", false),
        ] {
            let Plan::Link { names: found, compiles: is_found, .. } = plan(command) else { panic!("{command}") };
            assert_eq!((found, is_found), (names.split(' ').map(Into::into).collect(), compiles), "{command}");
        }
        for command in [
            "gcc -c -S a.c",
            "gcc -MM a.c",
            "gcc -v",
            "gcc a.c -Wl,--version",
            "gcc a.c -print-libgcc-file-name",
            "cl /c /Zs a.c",
            "cl",
        ] {
            assert_eq!(plan(command), Plan::Nothing, "{command}");
        }
    }
}
