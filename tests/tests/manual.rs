//! The README and the manual say what the product does.

use std::fs;
use std::path::{Path, PathBuf};

use padfn_binfmt::Reason;
use padfn_tests::{Scratch, root};

fn read(page: impl AsRef<Path>) -> String {
    fs::read_to_string(root().join(page)).unwrap()
}

fn pages() -> Vec<PathBuf> {
    let paths = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension() == Some("md".as_ref())).collect()
}

#[test]
fn the_readmes_first_command_prints_what_it_shows() {
    let readme = read("README.md");
    let (_, example) = readme.split_once("$ cargo run -q --release -- ").unwrap();
    let (arguments, printed) = example.split_once("```").unwrap().0.split_once('\n').unwrap();
    assert_eq!(Scratch::default().ok(&format!("ln -s \"$ROOT\"/examples; padfn {arguments}")), printed);
}

#[test]
fn each_reason_has_its_row() {
    let page = read("docs/support.md");
    let section = page.split("\n## ").find(|section| section.starts_with("Why a function is left alone")).unwrap();
    let mut rows: Vec<_> = section.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect();
    let mut codes: Vec<_> = Reason::ALL.iter().map(|reason| reason.code()).collect();
    rows.sort_unstable();
    codes.sort_unstable();
    assert_eq!(rows, codes);
}

#[test]
fn each_flag_of_the_main_job_is_in_the_manual() {
    let manual: String = pages().iter().map(read).collect();
    let flags = Scratch::default().ok("padfn --help | grep -oE -e '--[a-z-]+' | grep -vE 'help|version'");
    assert_eq!(flags.lines().find(|flag| !manual.contains(flag)), None);
}

#[test]
fn each_link_leads_somewhere() {
    for page in pages().into_iter().chain([root().join("README.md")]) {
        for link in read(&page).split("](").skip(1).filter_map(|rest| rest.split(')').next()) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let slug = |heading: &str| {
                let kept = heading.trim().chars().filter(|&letter| letter.is_alphanumeric() || " -".contains(letter));
                kept.collect::<String>().replace(' ', "-").to_lowercase()
            };
            let has_anchor = || read(&target).lines().any(|line| slug(line.trim_start_matches('#')) == anchor);
            let holds = link.contains("://") || target.exists() && (anchor.is_empty() || has_anchor());
            assert!(holds, "{}: {link}", page.display());
        }
    }
}

/// The contents of a page's code blocks in one language, in order.
fn code_blocks<'p>(page: &'p str, language: &str) -> Vec<&'p str> {
    let blocks = page.split("```").skip(1).step_by(2);
    blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// Cargo compiles the example as `increment-example`, and it stands in for the reader's crate.
#[test]
fn the_tutorial_is_its_example_and_prints_what_it_shows() {
    let (page, example) = (read("docs/tutorial.md"), read("examples/increment.rs"));
    let (_heading, program) = example.split_once("\n\n").unwrap();
    assert_eq!(code_blocks(&page, "rust").join("\n"), program);

    let [_new_crate, make_input] = code_blocks(&page, "sh")[..] else { panic!("the tutorial has other steps") };
    let [session] = code_blocks(&page, "console")[..] else { panic!("the tutorial has other steps") };
    let scratch = Scratch::default();
    scratch.ok(make_input);
    for step in format!("\n{session}").split("\n$ ").skip(1) {
        let (command, printed) = step.split_once('\n').unwrap();
        let command = command.replace("cargo run -q --", concat!("'", env!("CARGO_BIN_EXE_increment-example"), "'"));
        assert_eq!(scratch.ok(&command).trim_end(), printed.trim_end());
    }
}

#[test]
fn each_test_file_that_the_manual_lists_exists() {
    let page = read("docs/testing.md");
    let files: Vec<_> = page.split('`').filter(|word| word.ends_with(".rs") && !word.contains('/')).collect();
    assert!(!files.is_empty());
    assert_eq!(files.iter().find(|file| !root().join("tests/tests").join(file).exists()), None);
}
