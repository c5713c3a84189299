//! The command line of GCC and Clang.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::{Plan, is_among, is_source, named_after, path};

/// Options whose value is the next word, which may look like a source file or like another option.
const WITH_VALUE: &str = "-A -B -D -F -I -J -L -MF -MJ -MQ -MT -T -U -e -l -u -z -Xanalyzer -Xassembler -Xclang -Xlinker \
    -Xpreprocessor -arch -aux-info -dumpbase -dumpbase-ext -dumpdir -idirafter -imacros -imultilib -include -include-pch \
    -iprefix -iquote -isysroot -isystem -ivfsoverlay -iwithprefix -iwithprefixbefore -mllvm -specs -target -wrapper \
    --imacros --include --param --serialize-diagnostics --sysroot";
/// Options that stop the driver short of machine code.
const NO_CODE: &str = "-E -M -MM -S -### -fsyntax-only -dumpfullversion -dumpmachine -dumpspecs -dumpversion --analyze \
    --assemble --dependencies --help --precompile --preprocess --target-help --user-dependencies --version";

pub(super) fn plan(arguments: &[OsString]) -> Plan {
    let (mut output, mut sources, mut has_inputs) = (None, Vec::new(), false);
    let (mut links, mut has_language, mut is_lto) = (true, false, false);
    let mut words = arguments.iter().map(|word| word.as_encoded_bytes());
    while let Some(word) = words.next() {
        let mut value = |short: &str, long: &str| match word.strip_prefix(long.as_bytes()) {
            Some([b'=', value @ ..]) => Some(value),
            _ if is_among(word, short) || is_among(word, long) => words.next(),
            _ => word.strip_prefix(short.as_bytes()),
        };
        if let Some(name) = value("-o", "--output") {
            output = Some(path(name));
        } else if let Some(language) = value("-x", "--language") {
            has_language = language != b"none";
        } else if is_among(word, NO_CODE) || word.starts_with(b"-print-") || word.starts_with(b"--print-") {
            return Plan::Nothing;
        } else if is_among(word, WITH_VALUE) {
            words.next();
        } else if is_among(word, "-c --compile") {
            links = false;
        } else if is_among(word, "-flto -fno-lto") || word.starts_with(b"-flto=") {
            is_lto = word != b"-fno-lto";
        } else if word == b"-" || !word.starts_with(b"-") {
            has_inputs = true;
            sources.extend(Some(path(word)).filter(|input| has_language || is_source(input)));
        }
    }
    let is_stream = |output: &PathBuf| [Path::new("-"), Path::new("/dev/stdout")].contains(&&**output);
    match output {
        _ if !has_inputs => Plan::Nothing,
        Some(output) if is_stream(&output) => Plan::OutOfReach("the compiler writes to standard output".into()),
        Some(output) if !links => Plan::Objects(vec![output]),
        None if !links => Plan::Objects(sources.iter().map(|source| named_after(source, "o")).collect()),
        _ => Plan::Link {
            names: output.map_or(vec!["a.out".into(), "a.exe".into()], |name| {
                vec![name.clone(), name.with_added_extension("exe")]
            }),
            compiles: is_lto || !sources.is_empty(),
        },
    }
}
