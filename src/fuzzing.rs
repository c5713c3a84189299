//! The ways in for the targets in `fuzz/`, to the parsers that are not public. Only `cargo fuzz` builds this.

use std::ffi::OsString;

use crate::cli::compiler::Plan;
use crate::cli::response::{self, Quoting};
use crate::reports::audit::baseline::Baseline;
use crate::reports::opt_report::{Report, Style};
use crate::reports::{mca, remarks};
use crate::terminal::Palette;

/// Reads remarks, and annotates source with them. What is read as YAML must be read again once it is written.
pub fn remarks(bytes: &[u8]) {
    let mut records = Vec::new();
    _ = remarks::read(bytes, None, &mut |record| records.push(record));
    let mut count = 0;
    remarks::read(remarks::yaml::write(&records).as_bytes(), None, &mut |_| count += 1).unwrap();
    assert_eq!(count, records.len());

    let (is_compat, is_succinct) = (bytes.len().is_multiple_of(2), bytes.len().is_multiple_of(3));
    let style = Style { is_compat, is_succinct, demangles: true, root: ".".into(), context: None };
    let mut report = Report::new(style);
    for mut record in records {
        // The only file that a remark may name is the one that `fuzz/run` puts there.
        record.position.iter_mut().filter(|at| at.file.contains('/')).for_each(|at| at.file = "source.c".into());
        report.add(record);
    }
    report.text(&report.sources(), Palette::PLAIN);
}

/// Cuts assembly text into regions, with `code` in place of what an assembler makes.
pub fn assembly(text: &[u8], code: &[u8]) {
    mca::assembly::fuzz(text, code);
}

/// Splits a response file in both ways, and takes its words for a compiler's arguments.
pub fn arguments(bytes: &[u8]) {
    for quoting in [Quoting::Gnu, Quoting::Windows] {
        let mut words: Vec<OsString> = quoting.split(bytes);
        words.retain(|word| response::file_of(word).is_none());
        Plan::of(&words);
    }
}

/// Reads a baseline.
pub fn baseline(bytes: &[u8]) {
    _ = Baseline::parse(bytes);
}

/// Reads the value of `mca --hex`.
pub fn hex(text: &str) {
    _ = mca::binary::from_hex(text, 64);
}
