//! The addresses in what `perf script` prints: samples, branch stacks, and where files were mapped.

use std::collections::{BTreeMap, HashMap};

use padfn_binfmt::flow::Image;

use super::bias::{self, Mappings};
use super::{Branch, CountsError, Events};

/// No straight code is longer. A longer run comes of a branch that the processor did not record.
const RUN_LIMIT: u64 = 1 << 16;

/// What a text holds, at the addresses of the processes.
#[derive(Default)]
struct Trace<'t> {
    /// By the name of the file, if the text gives it, and the address.
    samples: BTreeMap<(&'t str, u64), u64>,
    branches: HashMap<(u64, u64), u64>,
    /// From a branch's target to the next branch.
    runs: HashMap<(u64, u64), u64>,
    /// The start of each mapping of code, less its offset in its file.
    mapped: Vec<u64>,
    /// The address of each symbol that a sample names with an offset.
    symbols: Vec<(&'t str, u64)>,
}

fn hex(word: &str) -> Option<u64> {
    u64::from_str_radix(word.strip_prefix("0x").unwrap_or(word), 16).ok()
}

/// `0xFROM/0xTO/P/-/-/0`, where a file's name in parentheses may follow each address.
fn branch(word: &str) -> Option<(u64, u64)> {
    let address = |text: &str| hex(text.split(['(', '/']).next()?);
    let (from, to) = word.strip_prefix("0x")?.split_once("/0x")?;
    Some((address(from)?, address(to)?))
}

/// Whether some lines are what `perf script -F ip` prints: an address each, padded to its full width.
pub(crate) fn is_bare_addresses<'t>(lines: impl Iterator<Item = &'t str>) -> bool {
    const WIDTH: usize = 16;
    let mut lines = lines.filter(|line| !line.starts_with('#')).peekable();
    lines.peek().is_some() && lines.all(|line| line.trim_end().len() >= WIDTH && hex(line.trim()).is_some())
}

/// Whether a text has branch stacks.
pub(crate) fn has_branches(text: &str) -> bool {
    text.split_whitespace().any(|word| branch(word).is_some())
}

impl<'t> Trace<'t> {
    fn new(text: &'t str) -> Self {
        let (mut trace, mut is_in_chain) = (Self::default(), false);
        for line in text
            .trim_start_matches('\u{feff}')
            .lines()
            .flat_map(|line| line.split('\r'))
            .filter(|line| !line.starts_with('#'))
        {
            // Of a call chain, only the first frame is where the time went.
            let is_caller = std::mem::replace(&mut is_in_chain, line.starts_with('\t')) && is_in_chain;
            let stack: Vec<_> = line.split_whitespace().filter_map(branch).collect();
            if line.contains("PERF_RECORD_") {
                trace.mapped.extend(mapping(line));
            } else if !stack.is_empty() {
                stack.iter().for_each(|&branch| *trace.branches.entry(branch).or_default() += 1);
                // The latest branch comes first.
                stack.windows(2).for_each(|pair| *trace.runs.entry((pair[1].1, pair[0].0)).or_default() += 1);
            } else if !is_caller {
                trace.add_sample(line);
            }
        }
        trace
    }

    /// `app 12 3.4: 250000 cycles:u: 55d0c0de1234 symbol+0x14 (/path/of/file)`, of which only the address is needed.
    fn add_sample(&mut self, line: &'t str) {
        let line = line.trim();
        let (fields, file) = line.strip_suffix(')').and_then(|rest| rest.rsplit_once(" (")).unwrap_or((line, ""));
        let is_field = |word: &&str| word.ends_with(':') && !word.ends_with("::");
        let words: Vec<_> = fields.split_whitespace().collect();
        let mut rest = &words[words.iter().rposition(is_field).map_or(0, |last| last + 1)..];
        // A command, a process or a period may stand ahead of the address, with no colon. A symbol or nothing stands behind it.
        let is_number =
            |word: &&str| hex(word).is_some() && !word.starts_with("0x") || word.len() > 2 && hex(word).is_some();
        rest = &rest[rest.iter().position(is_number).unwrap_or(rest.len())..];
        while rest.len() > 1
            && rest[0].bytes().all(|byte| byte.is_ascii_digit())
            && rest[1].len() > 3
            && is_number(&rest[1])
        {
            rest = &rest[1..];
        }
        let Some(address) = rest.first().and_then(|word| hex(word)) else { return };
        *self.samples.entry((file, address)).or_default() += 1;
        if let [_, named] = rest
            && let Some((symbol, offset)) = named.rsplit_once("+0x")
        {
            self.symbols.extend(hex(offset).map(|offset| (symbol, address.wrapping_sub(offset))));
        }
    }
}

/// `PERF_RECORD_MMAP2 12/12: [0x55d0c0de1000(0x2000) @ 0x1000 fe:01 99 0]: r-xp /path/of/file`.
fn mapping(line: &str) -> Option<u64> {
    let (start, rest) = line.split_once("[0x")?.1.split_once('(')?;
    let offset = rest.split_once("@ ")?.1.split([' ', ']']).next()?;
    Some(hex(start)?.wrapping_sub(hex(offset)?))
}

pub(super) fn read(text: &str, image: Image) -> Result<Events, CountsError> {
    let trace = Trace::new(text);
    let ends = trace.branches.keys().flat_map(|&(from, to)| [("", from), ("", to)]);
    let seen: Vec<_> = if trace.branches.is_empty() { trace.samples.keys().copied().collect() } else { ends.collect() };
    if seen.is_empty() {
        return Err(CountsError::Unknown);
    }
    let own: HashMap<_, _> = image.symbols().map(|(name, address, _)| (name, address)).collect();
    let by_symbols = trace.symbols.iter().filter_map(|(name, at)| Some(at.wrapping_sub(*own.get(name.as_bytes())?)));
    let hints = trace.mapped.iter().map(|start| start.wrapping_sub(image.code_offset())).chain(by_symbols).collect();
    let mappings: Mappings = bias::find(image, seen, hints).ok_or(CountsError::Unplaced)?;

    let mut events = Events::default();
    for (&(from, to), &count) in &trace.branches {
        let [from, to] = [from, to].map(|address| mappings.own("", address).unwrap_or(0));
        events.branches.extend((from > 0 || to > 0).then_some(Branch { from, to, count }));
    }
    for (&(start, last), &count) in &trace.runs {
        let code = mappings.own("", start).zip(mappings.own("", last)).map(|(start, last)| start..last + 1);
        events.runs.extend(
            code.filter(|code| code.start < code.end && code.end - code.start <= RUN_LIMIT).map(|code| (code, count)),
        );
    }
    if trace.branches.is_empty() {
        events.samples.extend(
            trace.samples.iter().filter_map(|(&(file, address), &count)| Some((mappings.own(file, address)?, count))),
        );
    }
    Ok(events)
}
