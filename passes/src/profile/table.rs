//! Tables of symbols and counts, from `uniq -c`, a spreadsheet or a script. Folded stacks are such a table too.
//!
//! A header says which columns hold the two. Without one, a row must leave no doubt.

use super::cells::{self, SEPARATORS, is_text};
use super::numbers::{self, is_number};
use super::perf::without_offset;
use super::{Line, ProfileError, Weights};

/// Words in the title of the column of names, the surest first.
const NAME_WORDS: [&str; 9] = ["symbol", "function", "sym", "func", "fn", "routine", "method", "stack", "name"];
/// The same for the counts. A function's own samples come ahead of those that include its callees.
const COUNT_WORDS: [&str; 17] = [
    "self",
    "exclusive",
    "flat",
    "sample",
    "count",
    "hit",
    "weight",
    "overhead",
    "cycle",
    "period",
    "tick",
    "time",
    "call",
    "percent",
    "share",
    "value",
    "total",
];
/// Words in the titles of columns that hold neither.
const OTHER_WORDS: [&str; 11] =
    ["size", "byte", "address", "addr", "offset", "line", "rank", "id", "index", "file", "module"];
/// What programs write where they have no number.
const NO_VALUE: [&str; 7] = ["n/a", "na", "nan", "null", "none", "inf", "infinity"];
/// A header is looked for among this many lines.
const MOST_TITLE_LINES: usize = 20;
const ADD_HEADER: &str = "add a header row that calls the two columns `symbol` and `count`";

struct Row<'t> {
    line: Line<'t>,
    separator: char,
    name: &'t str,
    count: &'t str,
}

/// Adds up the rows. `lines` has no blank ones.
pub(super) fn read<'t>(lines: &[Line<'t>], weights: &mut Weights<'t>) -> Result<(), ProfileError> {
    if let Some(line) =
        lines.iter().find(|line| line.text.contains(|letter: char| letter.is_control() && letter != '\t'))
    {
        return Err(ProfileError::NotPlainText(line.number));
    }
    // A row of group titles may stand above the one that names both columns.
    let headers = lines.iter().take(MOST_TITLE_LINES).filter_map(|&line| Header::parse(line));
    let header = headers.min_by_key(|header| header.name.is_none() || header.count.is_none());
    // Empty rows of a spreadsheet, and rules such as `|---|---|`, have no letter or digit.
    let is_content =
        |line: &Line| !line.text.trim_start().starts_with('#') && line.text.contains(char::is_alphanumeric);
    let lines: Vec<_> = lines.iter().copied().filter(is_content).collect();
    let rows = match header {
        Some(header) if !header.is_comment() || lines.iter().all(|&line| header.row(line).is_ok()) => {
            header.rows(&lines)?
        }
        _ => rows_without_header(&lines)?,
    };
    let counts: Vec<_> = rows.iter().map(|row| (row.line, row.count)).collect();
    let counts = numbers::column(&counts, rows.iter().all(|row| row.separator == ';'))?;
    let sum: f64 = counts.iter().sum();
    for (row, count) in rows.iter().zip(counts) {
        // The shares of a table are rounded, so their total is not exact.
        let is_total = ["total", "sum", "grand total"].iter().any(|word| row.name.eq_ignore_ascii_case(word))
            && rows.len() > 2
            && (sum - 2.0 * count).abs() <= count / 1000.0;
        if !is_total {
            *weights.entry(leaf(row.name)).or_default() += count;
        }
    }
    Ok(())
}

/// The function that a folded stack, such as `main;alpha;tiny_[i]`, is in. `_[i]` marks an inlined one.
fn leaf(stack: &str) -> &str {
    let frame = cells::split(stack, ';').into_iter().rfind(|frame| !frame.ends_with("_[i]")).unwrap_or(stack);
    // DTrace puts the module first: `app`alpha`. In a name from MSVC, the same mark opens a quotation.
    let frame = frame.split_once('`').filter(|_| !frame.contains('\'')).map_or(frame, |(_, name)| name);
    without_offset(["_[k]", "_[j]"].iter().find_map(|mark| frame.strip_suffix(mark)).unwrap_or(frame))
}

/// A row of titles, of which one is known to mean the names or the counts.
struct Header<'t> {
    line: Line<'t>,
    separator: char,
    titles: Vec<&'t str>,
    name: Option<usize>,
    count: Option<usize>,
}

fn has_word(title: &str, word: &str) -> bool {
    let singular = |own: &'_ str| own.strip_suffix(['s', 'S']).is_some_and(|own| own.eq_ignore_ascii_case(word));
    title.split(|letter: char| !letter.is_alphabetic()).any(|own| own.eq_ignore_ascii_case(word) || singular(own))
}

fn is_other(title: &str) -> bool {
    OTHER_WORDS.iter().any(|word| has_word(title, word))
}

impl<'t> Header<'t> {
    fn parse(line: Line<'t>) -> Option<Self> {
        let text = line.text.strip_prefix('#').unwrap_or(line.text);
        let parted = SEPARATORS.into_iter().map(|separator| (separator, cells::split(text, separator)));
        let (separator, mut titles) =
            parted.into_iter().find(|(_, titles)| titles.iter().filter(|title| is_text(title)).count() > 1)?;
        titles.truncate(titles.iter().rposition(|title| !title.is_empty())? + 1);
        let column = |words: &[&str], taken: Option<usize>| {
            let free = || (0..titles.len()).filter(|&nth| Some(nth) != taken && !is_other(titles[nth]));
            words.iter().find_map(|word| free().find(|&nth| has_word(titles[nth], word)))
        };
        let name = column(&NAME_WORDS, None);
        let count = column(&COUNT_WORDS, name);
        // Words that blanks part may be a title line's, such as `Samples by function`.
        let is_known =
            |title: &&str| is_other(title) || NAME_WORDS.iter().chain(&COUNT_WORDS).any(|word| has_word(title, word));
        let is_header = name.or(count).is_some() && (separator != ' ' || titles.iter().all(is_known));
        let has_number = text.split([' ', '\t', ',', ';', '|', '"', ':']).any(is_number);
        (is_header && !has_number).then_some(Self { line, separator, titles, name, count })
    }

    fn is_comment(&self) -> bool {
        self.line.text.starts_with('#')
    }

    fn rows(&self, lines: &[Line<'t>]) -> Result<Vec<Row<'t>>, ProfileError> {
        let mut rows = Vec::new();
        // Files that were joined repeat their header, and one that was sorted has rows above it.
        for &line in lines.iter().filter(|line| line.text != self.line.text) {
            match self.row(line) {
                Ok(row) if line.number > self.line.number || row.separator == self.separator => rows.push(row),
                Err(error) if line.number > self.line.number => return Err(error),
                _ => {}
            }
        }
        Ok(rows)
    }

    fn row(&self, line: Line<'t>) -> Result<Row<'t>, ProfileError> {
        let mut cells = cells::split(line.text, self.separator);
        cells.truncate(cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1));
        if self.separator == '\t' && cells.len() > self.titles.len() {
            cells.retain(|cell| !cell.is_empty());
        }
        // Blanks also part the words of a title or a name, so the columns may not line up.
        if self.separator == ' ' && cells.len() != self.titles.len() {
            let plain = PlainRow::parse(line).ok_or(line.unknown())?;
            return if plain.numbers().count() == 1 { plain.settle() } else { Err(self.misfit(line)) };
        }
        if cells.len() > self.titles.len() {
            return Err(self.misfit(line));
        }
        let cell = |known: Option<usize>, fits: fn(&str) -> bool, what: &str| {
            let mut found = (0..cells.len()).filter(|&nth| fits(cells[nth]) && !is_other(self.titles[nth]));
            let nth = known.or_else(|| found.next()).ok_or(line.unknown())?;
            if known.is_none() && found.next().is_some() {
                return Err(self.line.ambiguous(format!("several columns may hold the {what}s; call one `{what}`")));
            }
            cells.get(nth).copied().ok_or(line.unknown())
        };
        let (name, count) = (cell(self.name, is_text, "symbol")?, cell(self.count, is_number, "count")?);
        let name = if name.is_empty() { "[unknown]" } else { name };
        is_number(count).then_some(Row { line, separator: self.separator, name, count }).ok_or(line.unknown())
    }

    fn misfit(&self, line: Line) -> ProfileError {
        line.ambiguous(format!(
            "its cells do not match the header in line {}; quote any that holds a separator",
            self.line.number
        ))
    }
}

/// A row of a table with no header.
struct PlainRow<'t> {
    line: Line<'t>,
    separator: char,
    cells: Vec<&'t str>,
}

/// Whether a line ahead of the first row is a title. A row whose count is missing or bad, such as `1.2k`, is none.
fn is_title(line: Line) -> bool {
    let words: Vec<_> = line.text.split([' ', '\t', ',', ';', '|', '"']).filter(|word| !word.is_empty()).collect();
    let is_count = |word: &&str| {
        word.starts_with(|letter: char| !letter.is_alphabetic())
            || NO_VALUE.iter().any(|mark| word.eq_ignore_ascii_case(mark))
    };
    let is_bad_row = words.len() < 2 || words.len() == 2 && words.iter().any(is_count);
    // Excel reads its separator from a first line such as `sep=;`.
    PlainRow::parse(line).is_none() && (!is_bad_row || line.text.starts_with("sep="))
}

fn rows_without_header<'t>(lines: &[Line<'t>]) -> Result<Vec<Row<'t>>, ProfileError> {
    let titles = lines.iter().take_while(|&&line| is_title(line)).count();
    let lines = if titles < lines.len() { &lines[titles..] } else { lines };
    let mut rows =
        lines.iter().map(|&line| PlainRow::parse(line).ok_or(line.unknown())).collect::<Result<Vec<_>, _>>()?;
    let counts_from = |first: usize| {
        (first..).zip(&rows).all(|(rank, row)| row.cells[0].parse() == Ok(rank) && row.numbers().count() > 1)
    };
    if counts_from(0) || counts_from(1) {
        rows.iter_mut().for_each(|row| _ = row.cells.remove(0));
    }
    // `alpha,1,200` has two columns of numbers only if the other rows bear that out.
    let has_columns = rows.iter().all(|row| row.numbers().count() == rows[0].numbers().count())
        && rows.iter().any(|row| row.cut_number().is_none());
    if let Some((row, number)) = rows.iter().filter(|_| !has_columns).find_map(|row| Some((row, row.cut_number()?))) {
        return Err(row.line.ambiguous(format!("`{number}` may be one number or two; quote it, or {ADD_HEADER}")));
    }
    rows.iter().map(PlainRow::settle).collect()
}

impl<'t> PlainRow<'t> {
    fn parse(line: Line<'t>) -> Option<Self> {
        cells::of_row(line.text).map(|(separator, cells)| Self { line, separator, cells })
    }

    /// The positions of the cells that are numbers.
    fn numbers(&self) -> impl Iterator<Item = usize> {
        (0..self.cells.len()).filter(|&nth| is_number(self.cells[nth]))
    }

    /// The first number with the next, if the separator between them may be one of thousands.
    fn cut_number(&self) -> Option<String> {
        let first = self.numbers().next()?;
        let (one, next) = (self.cells[first], self.cells.get(first + 1)?);
        let joined = format!("{one}{}{next}", self.separator);
        (matches!(self.separator, ',' | ' ') && numbers::may_be_one(one, next) && self.line.text.contains(&joined))
            .then_some(joined)
    }

    /// The count is the first number, and the name is the first text. Further columns are passed over.
    fn settle(&self) -> Result<Row<'t>, ProfileError> {
        let Self { line, separator, ref cells } = *self;
        let start = cells.iter().position(|cell| is_text(cell)).ok_or(line.unknown())?;
        let (ahead, behind) = (self.numbers().find(|&nth| nth < start), self.numbers().find(|&nth| nth > start));
        let count = match (ahead.map(|nth| cells[nth]), behind.map(|nth| cells[nth])) {
            (Some(count), None) | (None, Some(count)) => count,
            (Some(share), Some(count)) | (Some(count), Some(share)) if share.ends_with('%') => count,
            _ => return Err(line.ambiguous(format!("the count may stand on either side of the name; {ADD_HEADER}"))),
        };
        let words: Vec<_> =
            cells[start..behind.unwrap_or(cells.len())].iter().copied().filter(|cell| is_text(cell)).collect();
        // Only a demangled name has several words, or a stack that starts with a program's name.
        let offset = |cell: &str| cell.as_ptr().addr() - line.text.as_ptr().addr();
        let last = words[words.len() - 1];
        let name = &line.text[offset(words[0])..offset(last) + last.len()];
        let is_one_name = separator == ' ' && (name.contains(['(', '<', ';', ':', '[']) || name.contains("operator"));
        if words.len() > 1 && !is_one_name {
            return Err(line.ambiguous(format!("the symbol may be `{}` or `{last}`; {ADD_HEADER}", words[0])));
        }
        // As in `alpha,about 1200`.
        if separator == ' ' && cells::split(name, ',').len() > 1 {
            return Err(line.unknown());
        }
        Ok(Row { line, separator, name, count })
    }
}
