//! BOLT's `.fdata`. A place is three words: a kind, a name and a hexadecimal offset. A line has two places, a count of
//! mispredictions and a count. After the line `no_lbr`, it has one place and a count of samples.

use std::collections::HashMap;

use padfn_binfmt::flow::Image;

use super::{Branch, CountsError, Events};

/// The kinds of place up to this one are in code. The others are of memory accesses.
const LAST_CODE_KIND: u8 = 2;

/// A symbol and an offset, or with no symbol an address.
#[derive(Clone, Copy)]
pub(crate) struct Location<'t> {
    pub symbol: Option<&'t str>,
    offset: u64,
}

/// A branch, or a sample with no second place.
pub(crate) struct Record<'t> {
    pub from: Location<'t>,
    pub to: Option<Location<'t>>,
    pub count: u64,
}

fn is_heading(line: &str) -> bool {
    line == "boltedcollection" || line.starts_with("no_lbr")
}

fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim)).filter(|(_, line)| !line.is_empty())
}

pub(crate) fn is_fdata(text: &str) -> bool {
    lines(text).next().is_some_and(|(_, line)| {
        is_heading(line) || record(line).is_some_and(|it| it.is_some_and(|it| it.to.is_some()))
    })
}

/// `None` if the line has no known form, and `Some(None)` if it is not about code.
fn record(line: &str) -> Option<Option<Record<'_>>> {
    // A space in a name has a backslash ahead of it.
    let mut previous = ' ';
    let words: Vec<_> = line
        .split(|it: char| std::mem::replace(&mut previous, it) != '\\' && it.is_whitespace())
        .filter(|it| !it.is_empty())
        .collect();
    let location = |at: usize| {
        let (kind, offset) = (words[at].parse::<u8>().ok()?, u64::from_str_radix(words[at + 2], 16).ok()?);
        Some((kind <= LAST_CODE_KIND).then(|| Location { symbol: (kind > 0).then_some(words[at + 1]), offset }))
    };
    let count = words.last()?.parse().ok()?;
    Some(match words.len() {
        4 => location(0)?.map(|from| Record { from, to: None, count }),
        7 | 8 => location(0)?.zip(location(3)?).map(|(from, to)| Record { from, to: Some(to), count }),
        _ => return None,
    })
}

pub(crate) fn records(text: &str) -> Result<Vec<Record<'_>>, CountsError> {
    let read = |(number, line)| {
        record(line).ok_or_else(|| CountsError::Damaged(format!("line {number} is no record of BOLT's")))
    };
    lines(text).filter(|(_, line)| !is_heading(line)).map(read).filter_map(Result::transpose).collect()
}

/// A local symbol is written `name/N` or `name/file/N`, where N counts those of that name from one.
pub(crate) fn plain_name(symbol: &str) -> &str {
    symbol.split('/').next().unwrap_or(symbol)
}

pub(super) fn read(text: &str, image: Image) -> Result<Events, CountsError> {
    let mut symbols: HashMap<&[u8], Vec<(u64, bool)>> = HashMap::new();
    image.symbols().for_each(|(name, address, is_global)| symbols.entry(name).or_default().push((address, is_global)));
    let address = |Location { symbol, offset }: Location| {
        let Some(symbol) = symbol else {
            return Some(offset).filter(|address| *address > 0 && image.code().contains(address));
        };
        let namesakes = symbols.get(plain_name(symbol).replace("\\ ", " ").as_bytes())?;
        let nth = symbol.rsplit_once('/').and_then(|(_, nth)| nth.parse::<usize>().ok()?.checked_sub(1));
        let mut of_its_kind = namesakes.iter().filter(|&&(_, is_global)| is_global == nth.is_none());
        of_its_kind.nth(nth.unwrap_or(0)).or(namesakes.first())?.0.checked_add(offset)
    };
    let (records, mut events) = (records(text)?, Events::default());
    for &Record { from, to, count } in &records {
        match (address(from), to.map(address)) {
            (Some(at), None) => events.samples.push((at, count)),
            (None, None | Some(None)) => {}
            (from, Some(to)) => events.branches.push(Branch { from: from.unwrap_or(0), to: to.unwrap_or(0), count }),
        }
    }
    let addresses = events.branches.iter().flat_map(|it| [it.from, it.to]).chain(events.samples.iter().map(|it| it.0));
    let verdicts: Vec<_> = addresses.filter_map(|address| image.starts_instruction(address)).collect();
    match (verdicts.len(), verdicts.iter().filter(|&&fits| fits).count()) {
        (0, _) if records.is_empty() => Err(CountsError::Empty),
        (0, _) => Err(CountsError::NoSymbols),
        (all, fitting) if !super::bias::is_enough(fitting, all) => Err(CountsError::OtherBuild),
        _ => Ok(events),
    }
}
