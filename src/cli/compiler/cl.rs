//! The command line of Microsoft's cl, and of clang-cl. An option starts with a slash or a dash.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::{Plan, gnu, is_among, is_source, may_be_source, named_after, path};
use crate::cli::response::Quoting;

/// Options whose value may be the next word.
const WITH_VALUE: &str = "AI D FI FU I U Xclang Xlinker diasdkdir external:I headerUnit ifcOutput ifcSearchDir imsvc mllvm \
    reference resource-dir scanDependencies sourceDependencies target vctoolsdir vctoolsversion winsdkdir winsdkversion \
    winsysroot";
/// Options that start like `/o` with a file's name.
const LIKE_OUTPUT: [&str; 3] = ["openmp", "options:", "object-file-name"];
/// Options that stop the driver short of machine code.
const NO_CODE: &str = "E EP P Zs ? help HELP ### -version -help fsyntax-only";

/// Whether a command is for such a driver: by the name of a program in it, or by an option that no other has.
pub(super) fn is_meant(command: &[OsString]) -> bool {
    let is_driver = |word: &OsString| {
        let name = word.to_string_lossy().to_lowercase();
        let name = name.rsplit(['/', '\\']).next().unwrap_or_default().trim_end_matches(".exe");
        let name = name.trim_end_matches(|letter: char| letter.is_ascii_digit() || "-.".contains(letter));
        ["cl", "icl"].contains(&name) || name.ends_with("-cl")
    };
    let mut programs = command.iter().take_while(|word| !word.as_encoded_bytes().starts_with(b"-"));
    // In `gcc -I /c`, that is a folder.
    let is_own_option = |pair: &[OsString]| {
        is_among(pair[1].as_encoded_bytes(), "--driver-mode=cl /c /nologo")
            && !gnu::takes_value(pair[0].as_encoded_bytes())
    };
    programs.any(is_driver) || command.windows(2).any(is_own_option)
}

pub(super) fn plan(arguments: &[OsString]) -> Plan {
    // The driver takes more arguments from these two variables.
    let [ahead, behind] = ["CL", "_CL_"]
        .map(|name| Quoting::Windows.split(std::env::var_os(name).unwrap_or_default().as_encoded_bytes()));
    let mut words = ahead.iter().chain(arguments).chain(&behind).map(|word| word.as_encoded_bytes());
    let (mut inputs, mut sources) = (Vec::new(), Vec::new());
    let (mut object, mut program, mut for_linker) = (None, None, Vec::new());
    let (mut links, mut extension, mut all_are_sources, mut is_lto) = (true, "exe", false, false);
    while let Some(word) = words.next() {
        let option = match word {
            [b'-', option @ ..] => option,
            [b'/', option @ ..] if !path(word).is_file() => option,
            _ => {
                inputs.push(path(word));
                continue;
            }
        };
        match option {
            b"-" => inputs.extend(words.by_ref().map(path)),
            b"link" => for_linker.extend(words.by_ref()),
            b"c" => links = false,
            b"LD" | b"LDd" => extension = "dll",
            b"TC" | b"TP" => all_are_sources = true,
            b"Tc" | b"Tp" => sources.extend(words.next().map(path)),
            [b'T', b'c' | b'p', name @ ..] => sources.push(path(name)),
            b"Fo:" => object = words.next(),
            b"Fe:" => program = words.next(),
            // It stands for both, and of several the last counts.
            b"o" => [object, program] = [words.next(); 2],
            [b'F', b'o', b':', name @ ..] | [b'F', b'o', name @ ..] => object = Some(name),
            [b'F', b'e', b':', name @ ..] | [b'F', b'e', name @ ..] => program = Some(name),
            [b'o', name @ ..] if !LIKE_OUTPUT.iter().any(|start| option.starts_with(start.as_bytes())) => {
                [object, program] = [Some(name); 2]
            }
            _ if option == b"GL" || option.starts_with(b"flto") => is_lto = true,
            _ if is_among(option, NO_CODE) => return Plan::Nothing,
            _ if is_among(option, WITH_VALUE) => _ = words.next(),
            _ => {}
        }
    }
    // Behind another launcher, the first words are programs.
    let programs = inputs.iter().position(|input| is_meant(&[input.into()])).map_or(0, |driver| driver + 1);
    let inputs = &inputs[programs..];
    sources.extend(inputs.iter().filter(|input| all_are_sources || is_source(input)).cloned());
    // A word with no extension is more likely the value of an option that is not known here.
    let first = inputs.iter().find(|input| input.extension().is_some()).or(inputs.first()).or(sources.first());
    let object = |source: &PathBuf| output(object, source, "obj");
    match first {
        None => Plan::Nothing,
        Some(first) if links => {
            let named = for_linker.iter().rev().find_map(|word| linker_output(word)).map(path);
            Plan::Link {
                names: vec![named.unwrap_or_else(|| output(program, first, extension))],
                compiles: is_lto || !sources.is_empty(),
                inputs: inputs.iter().cloned().chain(for_linker.into_iter().map(path)).collect(),
            }
        }
        Some(_) => Plan::Objects {
            sure: sources.iter().map(object).collect(),
            possible: inputs.iter().filter(|input| !all_are_sources && may_be_source(input)).map(object).collect(),
        },
    }
}

pub(super) fn linker_output(word: &[u8]) -> Option<&[u8]> {
    let (option, name) = word.split_at_checked("/out:".len())?;
    is_among(&option.to_ascii_lowercase(), "/out: -out:").then_some(name)
}

/// `given` may be a folder, or lack its extension.
fn output(given: Option<&[u8]>, input: &Path, extension: &str) -> PathBuf {
    let given = given.unwrap_or_default();
    match (given.last(), path(given)) {
        (None | Some(b'/' | b'\\'), folder) => folder.join(named_after(input, extension)),
        (_, name) if name.extension().is_none() => name.with_extension(extension),
        (_, name) => name,
    }
}
