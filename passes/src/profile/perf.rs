//! What `perf script` and `perf report --stdio` print.

use super::{Line, Weights};

/// perf pads an address to this width. A number that takes less room is a count, as `uniq -c` prints it.
const ADDRESS_WIDTH: usize = 16;
/// What `perf report` puts ahead of a symbol: user, kernel, guest kernel, guest user and hypervisor.
const LEVELS: [&str; 5] = ["[.] ", "[k] ", "[g] ", "[u] ", "[H] "];

/// Adds up the lines that are perf's, and returns the others, less blank lines.
pub(super) fn read<'t>(lines: impl Iterator<Item = Line<'t>>, weights: &mut Weights<'t>) -> Vec<Line<'t>> {
    let mut others = Vec::new();
    let (mut is_caller, mut is_script, mut is_report) = (false, false, false);
    for line in lines {
        let (text, is_frame) = (line.text.trim(), line.text.starts_with('\t'));
        is_caller &= is_frame;
        // A sample with a call chain opens with its event. The first frame that is a real function's is the one.
        let is_heading = text.ends_with(':');
        if text.is_empty() || is_heading || text.contains(" PERF_RECORD_") {
            continue;
        }
        if text.starts_with('#') {
            // It may be a table's header.
            others.extend((!is_script && !is_report).then_some(line));
        } else if let Some((name, share)) = reported(text) {
            is_report = true;
            *weights.entry(name).or_default() += share;
        } else if is_report && line.text.starts_with(' ') || text.ends_with(" (inlined)") {
            // A report's call graph repeats its entries, and an inlined function has no return of its own.
        } else if let Some(name) = sampled(line.text) {
            is_script = true;
            *weights.entry(name).or_default() += f64::from(!std::mem::replace(&mut is_caller, is_frame));
        } else if !(is_script && is_source_line(line.text)) {
            others.push(line);
        }
    }
    others
}

/// The field `srcline` takes a line of its own: `  file.c:12`, or `  libc.so.6[1a2b]`.
fn is_source_line(line: &str) -> bool {
    line.starts_with("  ") && (line.ends_with(']') || line.rsplit_once(':').is_some_and(|(_, at)| is_decimal(at)))
}

fn is_decimal(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit())
}

/// The symbol and its own share in `96.89%  9.06%  app  app  [.] symbol`. Of two shares, the first includes the callees.
fn reported(line: &str) -> Option<(&str, f64)> {
    if !line.starts_with(|letter: char| letter.is_ascii_digit()) {
        return None;
    }
    let (columns, name) = LEVELS.iter().find_map(|level| line.split_once(level))?;
    let words = columns.split([' ', '\t', ',', ';', '%']).filter(|word| !word.is_empty());
    let share = words.take(2).map_while(|word| word.parse().ok().filter(|_| word.contains('.'))).last()?;
    Some((name.split("  ").next()?, share))
}

/// The symbol in `... 401126 symbol+0x6 (/path/of/file)`, where the offset and the file may be missing.
fn sampled(line: &str) -> Option<&str> {
    let line = line.trim_end();
    let file =
        [" (/", " ([", " (./"].iter().filter_map(|opening| line.rfind(opening)).min().filter(|_| line.ends_with(')'));
    let fields = &line[..file.unwrap_or(line.len())];
    // A name has no word that could be an address, but among its arguments.
    let head = &fields[..fields.find('<').map_or(fields.len(), |angle| angle + 1)];
    let is_address =
        |word: &str| !word.is_empty() && word.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let last_word = |end: usize| head[..end].rsplit([' ', '\t']).next().unwrap_or_default();
    let (end, _) = head.rmatch_indices(' ').find(|&(end, _)| is_address(last_word(end)))?;
    let (ahead, name) = (head[..end - last_word(end).len()].trim_end(), fields[end..].trim());

    // A row of a table may have a number ahead of a word too, so something else has to show that this is a sample.
    let is_padded = end - ahead.len() >= ADDRESS_WIDTH && (ahead.is_empty() || line.starts_with(' '));
    let is_count = ahead.is_empty() && is_decimal(last_word(end)) && !line.starts_with('\t');
    let has_time = ahead.split(' ').any(|word| word.strip_suffix(':').and_then(|time| time.split_once('.')).is_some());
    let is_sample = is_padded || has_time || !is_count && (file.is_some() || name.contains("+0x"));
    let is_name = !name.starts_with(|letter: char| letter.is_ascii_digit());
    (is_sample && is_name).then(|| without_offset(name))
}

pub(super) fn without_offset(name: &str) -> &str {
    name.rsplit_once("+0x").map_or(name, |(name, _)| name)
}
