//! Numbers as people and spreadsheets write them: `1200`, `1,200`, `1.200,5`, `1 200`, `57%`, `1.2E+3`.

use super::{Line, ProfileError};

/// What may part groups of digits in any locale.
const GROUP_MARKS: [char; 7] = [' ', '\'', '\u{2019}', '_', '\u{a0}', '\u{202f}', '\u{2009}'];

/// The value, if `decimal_mark` is the point or the comma and the other one parts thousands.
fn value(text: &str, decimal_mark: char) -> Option<f64> {
    let text = text.strip_suffix('%').unwrap_or(text).trim_end();
    if !text.starts_with(|letter: char| letter.is_ascii_digit()) {
        return None;
    }
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once(decimal_mark).unwrap_or((mantissa, "0"));
    let groups: Vec<_> = whole.split(|letter| GROUP_MARKS.contains(&letter) || matches!(letter, '.' | ',')).collect();
    let is_grouped = match groups[..] {
        // In India the groups ahead of the last have two digits.
        [first, ref middle @ .., last] => {
            is_leading_group(first) && middle.iter().all(|group| matches!(group.len(), 2 | 3)) && last.len() == 3
        }
        _ => true,
    };
    let number = is_grouped.then(|| format!("{}.{fraction}e{exponent}", groups.concat()))?;
    number.parse().ok().filter(|number: &f64| number.is_finite())
}

fn is_leading_group(text: &str) -> bool {
    (1..=3).contains(&text.len()) && !text.starts_with('0') && text.bytes().all(|byte| byte.is_ascii_digit())
}

pub(super) fn is_number(text: &str) -> bool {
    value(text, '.').or_else(|| value(text, ',')).is_some()
}

/// Whether two cells may be one number that was cut at a thousands separator.
pub(super) fn may_be_one(first: &str, second: &str) -> bool {
    is_leading_group(first) && second.len() == 3 && second.bytes().all(|byte| byte.is_ascii_digit())
}

/// The values of a column, which has one decimal mark throughout. Semicolons part the cells where that is the comma.
pub(super) fn column(cells: &[(Line, &str)], has_semicolons: bool) -> Result<Vec<f64>, ProfileError> {
    let read =
        |mark| cells.iter().map(|&(line, text)| value(text, mark).ok_or((line, text))).collect::<Result<Vec<_>, _>>();
    let (by_point, by_comma) = match (read('.'), read(',')) {
        (Ok(by_point), Ok(by_comma)) => (by_point, by_comma),
        (Ok(values), Err(_)) | (Err(_), Ok(values)) => return Ok(values),
        (Err(one), Err(other)) => {
            let (line, text) = if one.0.number > other.0.number { one } else { other };
            return Err(line.ambiguous(format!("`{text}` has other separators than the counts above it")));
        }
    };
    // Each mark now has three digits behind it. Counts are whole, so it parts thousands, unless it is an English point.
    let are_whole = |values: &[f64]| values.iter().all(|value| value.fract() == 0.0);
    let has_point = |(_, text): &&(Line, &str)| text.contains('.');
    match cells.iter().find(has_point) {
        None => Ok(by_point),
        Some(_) if has_semicolons && are_whole(&by_comma) => Ok(by_comma),
        // Only the proportions matter.
        Some(_) if cells.iter().zip(&by_point).all(|(cell, &value)| has_point(&cell) || value == 0.0) => Ok(by_point),
        Some((line, text)) => {
            Err(line.ambiguous(format!("the point in `{text}` may part thousands; write whole numbers without it")))
        }
    }
}
