//! Machine code as input: functions, loops or addresses of a file, or bytes in hexadecimal.

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use padfn_binfmt::source::demangle;
use padfn_binfmt::{BlockId, Function, Input, Object, Place, Program};
use padfn_sim::{Spelling, Statement};

use super::{Origin, Region};
use crate::error::{Context, Error, Result, Source};
use crate::terminal::{self, printable};

/// Which code of a file to analyse. With nothing chosen, every function.
#[derive(clap::Args)]
#[command(next_help_heading = "Machine code as input")]
pub(crate) struct Selection {
    /// A function of IN, by symbol, demangled name or address (may be repeated) [default: all]
    #[arg(long, value_name = "NAME")]
    function: Vec<String>,
    /// Each innermost loop, in place of whole functions
    #[arg(long)]
    loops: bool,
    /// The code between two hexadecimal addresses, the second not included (may be repeated)
    #[arg(long, value_name = "START-END", value_parser = addresses, conflicts_with_all = ["function", "loops"])]
    range: Vec<Range<u64>>,
    /// Only this section
    #[arg(long, value_name = "NAME")]
    section: Option<String>,
    /// Only this member of an archive
    #[arg(long, value_name = "NAME")]
    member: Option<String>,
    /// Leave out a region with bytes that cannot be decoded.
    #[arg(skip)]
    pub skips_errors: bool,
}

fn addresses(text: &str) -> Result<Range<u64>, &'static str> {
    let number = |digits: &str| u64::from_str_radix(digits.trim().to_lowercase().trim_start_matches("0x"), 16).ok();
    let range = text.split_once('-').and_then(|(start, end)| Some(number(start)?..number(end)?));
    range.filter(|range| !range.is_empty()).ok_or("give two rising addresses, as in 0x401000-0x401040")
}

pub(super) fn statement(program: &Program, place: Place) -> Option<Statement> {
    let (encoded, mut spelling) = (program.encoded(place)?, Spelling::default());
    spelling.displacement = encoded.displacement.as_deref().map(printable);
    spelling.operand = encoded.immediate.as_deref().map(printable);
    let statement = Statement::decode(encoded.bitness, encoded.bytes, encoded.address)?;
    // Only in a linked file does a section start anywhere but at zero.
    spelling.is_resolved =
        encoded.address != u64::from(place.offset) && statement.instruction().is_ip_rel_memory_operand();
    Some(statement.spelled(spelling))
}

/// Bytes such as `48 01 d8`, `4801d8` or `0x48,0x01,0xd8`.
pub(crate) fn from_hex(text: &str, bitness: u32) -> Result<Vec<Region>> {
    let origin = |at: usize| Origin::Address("--hex".into(), at as u64);
    let mut bytes = Vec::new();
    for word in text
        .to_lowercase()
        .replace("0x", " ")
        .replace("\\x", " ")
        .split(|letter: char| letter.is_whitespace() || letter == ',')
    {
        let digits: Option<Vec<u32>> = word.chars().map(|digit| digit.to_digit(16)).collect();
        let digits = digits.filter(|digits| digits.len() % 2 == 0 || digits.len() == 1);
        let digits = digits.ok_or_else(|| Error(format!("--hex: `{word}` is not whole bytes in hexadecimal")))?;
        bytes.extend(digits.chunks(2).map(|pair| pair.iter().fold(0, |byte, digit| byte << 4 | *digit as u8)));
    }
    let (mut region, mut at, mut total) = (Region::new(None, origin(0)), 0, 0);
    while at < bytes.len() {
        let statement =
            Statement::decode(bitness, &bytes[at..], at as u64).ok_or_else(|| origin(at).error(UNDECODABLE))?;
        let start = std::mem::replace(&mut at, statement.instruction().next_ip() as usize);
        region.push(statement, origin(start), &mut total)?;
    }
    Ok(vec![region])
}

const UNDECODABLE: &str = "these bytes are no instruction that padfn knows";

struct Collector<'s> {
    selection: &'s Selection,
    regions: Vec<Region>,
    total: usize,
    /// For each function or range that was asked for, whether it was met.
    found: Vec<bool>,
}

impl Selection {
    pub fn is_given(&self) -> bool {
        !self.function.is_empty()
            || self.loops
            || !self.range.is_empty()
            || self.section.is_some()
            || self.member.is_some()
    }

    pub fn regions(&self, input: &Input, path: &Path) -> Result<Vec<Region>> {
        let found = vec![false; self.function.len() + self.range.len()];
        let mut collector = Collector { selection: self, regions: Vec::new(), total: 0, found };
        match input {
            Input::Object(_) if self.member.is_some() => return Err("--member is for an archive").about(path),
            Input::Object(object) => collector.object(object, path.into())?,
            Input::Archive(archive) => {
                for member in archive
                    .members()
                    .iter()
                    .filter(|member| self.member.as_ref().is_none_or(|name| *name == member.name()))
                {
                    let source = Source { path, member: Some(&member.name()) };
                    if let Input::Object(object) = Input::read(member.data()).about(source)? {
                        collector.object(&object, source)?;
                    }
                }
            }
            Input::Foreign(foreign) => return Err(foreign).about(path),
        }
        let cause = match collector.found.iter().position(|found| !found) {
            Some(at) if self.range.is_empty() => format!("no function is named `{}`", self.function[at]),
            Some(at) => {
                format!("no code section holds the addresses {:#x}-{:#x}", self.range[at].start, self.range[at].end)
            }
            None if !collector.regions.is_empty() => return Ok(collector.regions),
            None if !self.range.is_empty() => "no range is left to analyse".into(),
            None if self.loops => "found no loop to analyse".into(),
            None => "found no function to analyse; --range chooses code by address".into(),
        };
        Err(cause).about(path)
    }
}

impl Collector<'_> {
    fn object(&mut self, object: &Object, source: Source) -> Result<()> {
        let (program, selection) = (Program::lift(object).about(source)?, self.selection);
        let file: Arc<str> = source.to_string().into();
        let is_chosen = |section: &str| selection.section.as_ref().is_none_or(|name| name == section);
        let titled = |name: &str| source.member.map_or(name.into(), |member| format!("{member}: {name}"));
        for (at, range) in selection.range.iter().enumerate() {
            for (section, start) in program.code_holding(range.clone()).into_iter().filter(|found| is_chosen(&found.0))
            {
                if std::mem::replace(&mut self.found[at], true) {
                    return Err("several sections hold these addresses: choose one with --section or --member")
                        .about(source);
                }
                let places = std::iter::successors(Some(start), |&place| Some(program.encoded(place)?.next));
                let name = titled(&format!("{section} {:#x}-{:#x}", range.start, range.end));
                self.add(name, &file, &program, object, places.take_while(|&place| object.address(place) < range.end))?;
            }
        }
        if !selection.range.is_empty() {
            return Ok(());
        }
        for function in program.functions().iter().filter(|function| is_chosen(&function.section_name())) {
            if !self.wants(function) {
                continue;
            }
            let name = titled(&demangle(&function.name()));
            let (cfg, entry) = (function.cfg(), function.entry());
            let places = |block: usize| cfg.blocks()[block].instructions().iter().map(|inst| inst.id().place());
            if !selection.loops {
                // With no blocks, it is the entry that cannot be decoded.
                let all =
                    (0..cfg.blocks().len()).flat_map(places).chain(cfg.blocks().is_empty().then(|| entry.place()));
                self.add(name, &file, &program, object, all)?;
                continue;
            }
            let loops = cfg.loops();
            let outer: HashSet<BlockId> = loops.iter().filter_map(|inner| inner.parent).collect();
            for body in loops.iter().filter(|body| !outer.contains(&body.header)) {
                let all = || body.blocks.iter().map(|block| block.index()).flat_map(places);
                let start = all().next().map_or(0, |place| object.address(place));
                self.add(format!("{name}, loop at {start:#x}"), &file, &program, object, all())?;
            }
        }
        Ok(())
    }

    fn wants(&mut self, function: &Function) -> bool {
        let names = self.selection.function.iter().zip(&mut self.found);
        names.filter(|(name, _)| function.has_name(name)).map(|(_, found)| *found = true).count() > 0
            || self.found.is_empty()
    }

    fn add(
        &mut self,
        name: String,
        file: &Arc<str>,
        program: &Program,
        object: &Object,
        places: impl Iterator<Item = Place>,
    ) -> Result<()> {
        let mut region = None;
        for place in places {
            let origin = Origin::Address(file.clone(), object.address(place));
            let Some(statement) = statement(program, place) else {
                if !self.selection.skips_errors {
                    return Err(origin.error(format!(
                        "{UNDECODABLE}; -skip-unsupported-instructions=parse-failure leaves the region out"
                    )));
                }
                terminal::note(format_args!("{origin}: warning: {UNDECODABLE}; the region is left out"));
                return Ok(());
            };
            region.get_or_insert_with(|| Region::new(Some(name.clone()), origin.clone())).push(
                statement,
                origin,
                &mut self.total,
            )?;
        }
        self.regions.extend(region);
        Ok(())
    }
}
