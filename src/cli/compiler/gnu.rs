//! The command line of GCC and Clang.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::{Plan, is_among, is_source, may_be_source, named_after, path};
use crate::cli::response::Quoting;

/// Options whose value is the next word, which may look like a source file or like another option.
const WITH_VALUE: &str = "-A -B -D -F -I -J -L -MF -MJ -MQ -MT -T -U -e -l -u -z -Xanalyzer -Xassembler -Xclang -Xlinker \
    -Xpreprocessor -arch -aux-info -dumpbase -dumpbase-ext -dumpdir -idirafter -imacros -imultilib -include -include-pch \
    -iprefix -iquote -isysroot -isystem -ivfsoverlay -iwithprefix -iwithprefixbefore -mllvm -specs -target -wrapper \
    --imacros --include --param --serialize-diagnostics --sysroot -Xarch_host -Xarch_device -Xcuda-ptxas -Xflang \
    -Xopenmp-target -cxx-isystem -dependency-file -iframework -isystem-after -iwithsysroot -main-file-name \
    -object-file-name -resource-dir -rpath -serialize-diagnostics --config --define-macro --include-directory";
/// Clang's options that start like `-o` with a file's name.
const LIKE_OUTPUT: [&str; 2] = ["-object-file-name", "-objcmt-"];
/// Options that stop the driver short of machine code.
const NO_CODE: &str = "-E -M -MM -S -### -fsyntax-only -dumpfullversion -dumpmachine -dumpspecs -dumpversion --analyze \
    --assemble --dependencies --help --precompile --preprocess --target-help --user-dependencies --version \
    -emit-ast -fmodule-only -help -module-file-info";

pub(super) fn takes_value(word: &[u8]) -> bool {
    word == b"-o" || is_among(word, WITH_VALUE)
}

pub(super) fn plan(arguments: &[OsString]) -> Plan {
    let (mut output, mut sources, mut others, mut for_linker) = (None, Vec::new(), Vec::new(), Vec::new());
    let (mut links, mut language, mut is_lto) = (true, None, false);
    let mut words = arguments.iter().map(|word| word.as_encoded_bytes());
    while let Some(word) = words.next() {
        let mut value = |short: &str, long: &str| match word.strip_prefix(long.as_bytes()) {
            Some([b'=', value @ ..]) => Some(value),
            _ if is_among(word, short) || is_among(word, long) => words.next(),
            _ if LIKE_OUTPUT.iter().any(|option| word.starts_with(option.as_bytes())) => None,
            _ => word.strip_prefix(short.as_bytes()),
        };
        if let Some(name) = value("-o", "--output") {
            output = Some(path(name));
        } else if let Some(name) = value("-x", "--language") {
            language = Some(name).filter(|&name| name != b"none");
        } else if let Some(folder) = value("-L", "--library-directory") {
            for_linker.extend([&b"-L"[..], folder]);
        } else if let Some(library) = value("-l", "--library") {
            for_linker.extend([&b"-l"[..], library]);
        } else if let Some(word) = value("-Xlinker", "--for-linker") {
            for_linker.push(word);
        } else if let Some(list) = word.strip_prefix(b"-Wl,") {
            for_linker.extend(list.split_str(","));
        } else if is_among(word, NO_CODE)
            || ["-print-", "--print-", "--help="].iter().any(|start| word.starts_with_str(start))
        {
            return Plan::Nothing;
        } else if is_among(word, WITH_VALUE) {
            words.next();
        } else if is_among(word, "-c --compile") {
            links = false;
        } else if is_among(word, "-flto -fno-lto") || word.starts_with(b"-flto=") {
            is_lto = word != b"-fno-lto";
        } else if word == b"-" || !word.starts_with(b"-") {
            match language {
                Some(language) if language.ends_with(b"-header") => {}
                None if !is_source(&path(word)) => others.push(path(word)),
                _ => sources.push(path(word)),
            }
        }
    }
    let linker = if links { LinkerWords::read(&for_linker) } else { LinkerWords::default() };
    let is_stream = |output: &PathBuf| [Path::new("-"), Path::new("/dev/stdout")].contains(&&**output);
    let object = |source: &PathBuf| named_after(source, "o");
    // The linker meets its own `-o` after the driver's.
    match linker.output.or(output) {
        _ if linker.only_prints || sources.is_empty() && others.is_empty() && linker.inputs.is_empty() => Plan::Nothing,
        Some(output) if output == Path::new("/dev/null") => Plan::Nothing,
        Some(output) if is_stream(&output) => Plan::OutOfReach("the compiler writes to standard output".into()),
        Some(output) if !links => Plan::Objects { sure: vec![output], possible: Vec::new() },
        None if !links => Plan::Objects {
            sure: sources.iter().map(object).collect(),
            possible: others.iter().filter(|input| may_be_source(input)).map(object).collect(),
        },
        output => Plan::Link {
            names: output.map_or(vec!["a.out".into(), "a.exe".into()], |name| {
                vec![name.clone(), name.with_added_extension("exe")]
            }),
            compiles: is_lto || !sources.is_empty(),
            inputs: [others, linker.inputs].concat(),
        },
    }
}

/// What the words that go straight to the linker say.
#[derive(Default)]
struct LinkerWords {
    output: Option<PathBuf>,
    /// Files, and the places where an archive that `-l` names may be.
    inputs: Vec<PathBuf>,
    only_prints: bool,
}

impl LinkerWords {
    fn read(words: &[&[u8]]) -> Self {
        let words: Vec<_> = words.iter().map(|word| path(word).into_os_string()).collect();
        let words = Quoting::HOST.expand(&words, |_, file| file.is_file()).unwrap_or(words);
        let mut words = words.iter().map(|word| word.as_encoded_bytes());
        let (mut linker, mut folders, mut archives) = (Self::default(), Vec::new(), Vec::new());
        while let Some(word) = words.next() {
            let mut value = |joined| if word.len() > "-l".len() { joined } else { words.next().unwrap_or_default() };
            match word {
                b"--version" | b"--help" => linker.only_prints = true,
                b"-o" | b"--output" => linker.output = words.next().map(path),
                [b'-', b'L', folder @ ..] => folders.push(path(value(folder))),
                [b'-', b'l', name @ ..] => archives.push(match value(name) {
                    [b':', file @ ..] => path(file),
                    name => path(&[b"lib", name, b".a"].concat()),
                }),
                _ => match linker_output(word) {
                    Some(name) => linker.output = Some(path(name)),
                    None => linker.inputs.extend((!word.starts_with(b"-")).then(|| path(word))),
                },
            }
        }
        linker
            .inputs
            .extend(archives.iter().flat_map(|archive| folders.iter().map(move |folder| folder.join(archive))));
        linker
    }
}

/// The name in `--output=NAME`, in `-oNAME`, or in the `/out:NAME` of a linker for Windows.
fn linker_output(word: &[u8]) -> Option<&[u8]> {
    let is_other_option =
        ["-oformat", "-omagic", "-opt", "-or", "-out-implib"].iter().any(|start| word.starts_with_str(start));
    let joined = || word.strip_prefix(b"-o").filter(|_| !is_other_option);
    word.strip_prefix(b"--output=").or_else(|| super::cl::linker_output(word)).or_else(joined)
}
