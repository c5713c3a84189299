//! Machine code as input: functions, loops or addresses of a file, or bytes in hexadecimal.

use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use iced_x86::FlowControl;
use padfn_binfmt::source::demangle;
use padfn_binfmt::{BlockId, Function, Input, Object, Place, Program};
use padfn_passes::counts::{Counts, CountsError, Precision};
use padfn_sim::{Spelling, Statement};

use super::heat::{self, Heat};
use super::markers::{self, Marker};
use super::{Origin, Region, profile};
use crate::error::{Context, Error, Result, Source};
use crate::files::{documents, streams};
use crate::reports::location::{self, Location};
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
    /// The hottest loops of this profile of IN, each along its usual path: from `padfn instrument`, `perf script` or BOLT
    #[arg(long, value_name = "FILE", conflicts_with = "range")]
    pub profile: Option<PathBuf>,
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

pub(crate) fn statement(program: &Program, place: Place) -> Option<Statement> {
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
    /// Once IACA's markers have been met, only they make regions.
    has_markers: bool,
}

const UNPAIRED: &str = "this IACA marker has no partner in its function";

/// The instructions between each pair of IACA's markers, or the address of a marker that is not one of a pair.
fn marked(program: &Program, function: &Function) -> Result<Vec<Vec<Place>>, u64> {
    let (mut all, mut open, mut skip_to) = (Vec::new(), None::<(u64, Vec<Place>)>, 0);
    for place in function.each_own_instruction().map(|inst| inst.id().place()) {
        let Some(encoded) = program.encoded(place).filter(|encoded| encoded.address >= skip_to) else { continue };
        let next = || program.encoded(encoded.next).map_or(&[][..], |next| next.bytes);
        let found = markers::may_start(encoded.bytes)
            .then(|| markers::at_start_of(&[encoded.bytes, next()].concat()))
            .flatten();
        let Some((marker, length)) = found else {
            open.iter_mut().for_each(|open| open.1.push(place));
            continue;
        };
        skip_to = encoded.address + length as u64;
        match (marker, open.take()) {
            (Marker::Start, None) => open = Some((encoded.address, Vec::new())),
            (Marker::End, Some((_, places))) => all.push(places),
            _ => return Err(encoded.address),
        }
    }
    open.map_or(Ok(all), |open| Err(open.0))
}

impl Selection {
    pub fn is_given(&self) -> bool {
        !self.function.is_empty()
            || self.loops
            || self.profile.is_some()
            || !self.range.is_empty()
            || self.section.is_some()
            || self.member.is_some()
    }

    pub fn regions(&self, input: &Input, path: &Path) -> Result<Vec<Region>> {
        let found = vec![false; self.function.len() + self.range.len()];
        let mut collector = Collector { selection: self, regions: Vec::new(), total: 0, found, has_markers: false };
        match input {
            Input::Object(_) if self.member.is_some() => return Err("--member is for an archive").about(path),
            Input::Object(object) => collector.object(object, path.into())?,
            Input::Archive(_) if self.profile.is_some() => return Err(CountsError::NotLinked).about(path),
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
            None if self.profile.is_some() => "found no loop that the profile has seen run".into(),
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
        let mut functions = program.functions();
        let read = |path| Counts::read(&streams::open(path)?, documents::decode, &functions).about(path);
        let counts = selection.profile.as_deref().map(read).transpose()?;
        functions.retain(|function| is_chosen(&function.section_name()) && self.wants(function));
        if let Some(counts) = counts {
            return self.hot_loops(&functions, &counts, &program, object, source);
        }
        if !selection.loops {
            for function in &functions {
                for places in
                    marked(&program, function).map_err(|at| Origin::Address(file.clone(), at).error(UNPAIRED))?
                {
                    if !std::mem::replace(&mut self.has_markers, true) {
                        (self.regions, self.total) = Default::default();
                    }
                    let start = places.first().map_or(0, |&place| object.address(place));
                    let name = titled(&format!("{}, marked at {start:#x}", demangle(&function.name())));
                    self.add(name, &file, &program, object, places.into_iter())?;
                }
            }
        }
        for function in functions.iter().filter(|_| selection.loops || !self.has_markers).collect::<Vec<_>>() {
            let name = titled(&demangle(&function.name()));
            let (cfg, entry) = (function.cfg(), function.entry());
            program.check_limits().about(source)?;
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

    fn hot_loops(
        &mut self,
        functions: &[Function],
        counts: &Counts,
        program: &Program,
        object: &Object,
        source: Source,
    ) -> Result<()> {
        let hottest = profile::hottest(functions, counts, !self.selection.function.is_empty());
        program.check_limits().about(source)?;
        let (file, lines): (Arc<str>, _) = (source.to_string().into(), location::lines(object, source.path));
        for hot in hottest {
            let function = &functions[hot.function];
            let Some(path) = profile::path(function, counts, hot.header) else { continue };
            let (places, known) = (|| path.steps.iter().map(|(inst, _)| inst.id().place()), self.regions.len());
            let start = places().next().map_or(0, |place| object.address(place));
            self.add(format!("{}, loop at {start:#x}", demangle(&function.name())), &file, program, object, places())?;
            let Some(region) = self.regions.get_mut(known) else { continue };
            let statements = region.statements.drain(..).zip(&path.steps);
            region.statements =
                statements.map(|(statement, step)| if step.1 { statement.taken() } else { statement }).collect();
            let mut flows = path.steps.iter().map(|(inst, _)| inst.decoded().flow_control());
            region.heat = Some(Heat {
                share: hot.share,
                share_with_inner_loops: hot.whole_share,
                path_share: (counts.precision != Precision::Samples).then_some(path.share),
                enters_inner_loop: path.enters_inner_loop,
                calls: flows.any(|flow| matches!(flow, FlowControl::Call | FlowControl::IndirectCall)),
                source: heat::spans(places().filter_map(|place| Location::find(&lines, place))),
            });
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
