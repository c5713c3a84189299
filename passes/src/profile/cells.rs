//! Cuts a line of a table into cells. A separator within quotes, or within the brackets of a C++ or Rust name, is none.

use super::names::group_length;
use super::numbers::is_number;

/// Those that are less likely to be part of a name or a number come first. The blank stands for any white space.
pub(super) const SEPARATORS: [char; 5] = ['\t', ';', '|', ',', ' '];
/// The operators whose names have a bracket or a separator, the longer ones first.
const OPERATORS: [&str; 11] = ["<=>", "<<=", "<<", "<=", "<", "||", "|=", "|", ",(", "()", "[]"];

/// The cells, less their quotes and the white space around them.
pub(super) fn split(line: &str, separator: char) -> Vec<&str> {
    let line = if separator == ' ' { line.trim().trim_end_matches([',', ';']) } else { line };
    let (mut cells, mut start, mut at) = (Vec::new(), 0, 0);
    let mut heeds_brackets = true;
    while let Some(letter) = line[at..].chars().next() {
        let rest = &line[at..];
        let operator =
            OPERATORS.iter().find(|operator| line[..at].ends_with("operator") && rest.starts_with(**operator));
        at += match (letter, operator) {
            (_, Some(operator)) => operator.strip_suffix('(').unwrap_or(operator).len(),
            ('"', _) => rest[1..].find('"').map_or(1, |end| end + 2),
            ('(' | '<' | '[' | '{', _) if heeds_brackets => {
                // A name that was cut short leaves a bracket open.
                heeds_brackets = group_length(rest) < rest.len() || rest.ends_with([')', '>', ']', '}']);
                if heeds_brackets { group_length(rest) } else { 1 }
            }
            _ if letter == separator || separator == ' ' && letter == '\t' => {
                cells.push(&line[start..at]);
                start = at + 1;
                1
            }
            _ => letter.len_utf8(),
        };
    }
    cells.push(&line[start..]);
    if separator == ' ' {
        // `name: 12` and `name:12`
        cells = cells.into_iter().flat_map(|word| around_colon(word).unwrap_or([word, ""])).collect();
        cells.retain(|cell| !cell.is_empty());
    }
    cells.into_iter().map(unquoted).collect()
}

fn around_colon(word: &str) -> Option<[&str; 2]> {
    let (name, count) = word.rsplit_once(':')?;
    (!name.ends_with(':') && (count.is_empty() || is_number(count))).then_some([name, count])
}

fn unquoted(cell: &str) -> &str {
    let cell = cell.trim();
    ['"', '\''].into_iter().find_map(|quote| cell.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(cell).trim()
}

/// The cells of a line with a name and a number, and what parts them.
pub(super) fn of_row(line: &str) -> Option<(char, Vec<&str>)> {
    SEPARATORS.into_iter().filter(|&separator| separator == ' ' || line.contains(separator)).find_map(|separator| {
        let cells = split(line, separator);
        let name = cells.iter().position(|cell| is_text(cell))?;
        // In `alpha 1,200`, `1,200 alpha` and `812;main;alpha 12`, the comma and the semicolon part no cells.
        let holds_count = |cell: &&str| {
            let words = split(cell, ' ');
            words.len() > 1 && [words[0], words[words.len() - 1]].into_iter().any(is_number)
        };
        let has_count_behind = cells[name..].iter().any(|cell| is_number(cell));
        let suspects = if has_count_behind { &cells[name..=name] } else { &cells[name..] };
        let is_row =
            cells.iter().any(|cell| is_number(cell)) && (separator == ' ' || !suspects.iter().any(holds_count));
        is_row.then_some((separator, cells))
    })
}

/// Whether a cell may be a name, or a word of one.
pub(super) fn is_text(cell: &str) -> bool {
    cell.contains(char::is_alphabetic) && !is_number(cell) && !cell.starts_with("0x")
}
