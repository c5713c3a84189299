//! How gdb reads a line table, and what keeps its breakpoints where they were.
//!
//! A line may have several statement rows in one block, as a `for` has for its start, its test and its step. gdb puts the
//! line's breakpoint on the one with the lowest address. Once blocks are in another order that may be another row, which runs
//! another number of times. So a statement row that has come to lie below the one that gdb chose in the input is *demoted*: it
//! keeps its line, and is no statement.
//!
//! Most tools give code the last row at its address. gdb prefers a statement, and looks past line 0 to the row ahead. Where a
//! demotion or the new order changes what it would show, a few added rows restore that, and leave the last row as it was.
//!
//! The rules are those of `lnp_state_machine::record_line`, `find_pc_sect_line` and `create_sals_line_offset` in gdb 13.

use foldhash::HashMap;

use super::super::scopes::Scope;
use super::NewRow;
use super::program::Row;

/// A breakpoint has one location for each of these.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Site {
    file: u32,
    line: u32,
    /// The position of the innermost scope.
    scope: Option<u32>,
}

/// The rows of the input, as gdb sees them.
pub(super) struct Reading<'r> {
    rows: &'r [Row],
    files: Vec<u32>,
    /// By row, the one that gdb chooses for the row's site.
    chosen: Vec<Option<u32>>,
    /// By row, the one whose line gdb shows for the code behind it.
    shown: Vec<Option<u32>>,
}

fn canonical(files: &[u32], row: &Row) -> u32 {
    files.get(row.file as usize).copied().unwrap_or(row.file)
}

/// Which rows gdb keeps. It drops line 0, a line that repeats once it has had a discriminator, and, where the file changes
/// between rows at one address, the earlier rows, unless that would trade a statement for a row that is none.
fn recorded<'r>(rows: impl Iterator<Item = &'r Row>, files: &[u32]) -> Vec<bool> {
    let start = Row { file: 1, line: 1, ..Row::default() };
    let (mut kept, mut at_address) = (Vec::new(), Vec::<(usize, u32)>::new());
    let (mut previous, mut last_file, mut last_line) = (start, None, 0);
    let (mut has_discriminator, mut has_statement) = (false, false);
    for (index, row) in rows.enumerate() {
        if row.address != previous.address {
            has_statement = false;
            at_address.clear();
        }
        if row.file != previous.file && !row.end_sequence {
            last_file = Some(canonical(files, &previous));
        }
        has_discriminator &= row.line == previous.line && row.file == previous.file;
        has_discriminator |= row.discriminator != 0;
        let file = Some(canonical(files, row));
        let is_ignored = row.line == 0 || file != last_file && has_statement && !row.is_stmt;
        if row.end_sequence || file != last_file && !is_ignored {
            let ended = at_address.iter().filter(|&&(_, file)| Some(file) == last_file);
            ended.for_each(|&(earlier, _)| kept[earlier] = false);
        }
        let repeats = file == last_file && row.line == last_line && has_discriminator;
        kept.push(!row.end_sequence && !is_ignored && !repeats);
        at_address.push((index, canonical(files, row)));
        has_statement |= row.is_stmt;
        previous = *row;
        if row.end_sequence {
            (previous, last_file, last_line, has_discriminator) = (start, None, 0, false);
        } else if !is_ignored {
            (last_file, last_line) = (file, row.line);
        }
    }
    kept
}

/// For each row, the one that gdb shows: of the rows that it keeps at the last address, the last statement or else the last.
fn shown<'r>(rows: impl Iterator<Item = &'r Row>, kept: &[bool]) -> Vec<Option<u32>> {
    let mut best: Option<(u32, &Row)> = None;
    let step = |(index, row): (u32, &'r Row)| {
        let hides = |(_, best): (u32, &Row)| best.address == row.address && best.is_stmt && !row.is_stmt;
        if row.end_sequence || kept[index as usize] && !best.is_some_and(hides) {
            best = Some((index, row)).filter(|_| !row.end_sequence);
        }
        best.map(|(index, _)| index)
    };
    (0..).zip(rows).map(step).collect()
}

impl<'r> Reading<'r> {
    pub fn new(rows: &'r [Row], files: Vec<u32>, scopes: &[&Scope]) -> Self {
        let kept = recorded(rows.iter(), &files);
        let row = |index: u32| &rows[index as usize];
        let mut statements: Vec<u32> =
            (0..rows.len() as u32).filter(|&it| row(it).is_stmt && row(it).line != 0).collect();
        statements.sort_by_key(|&index| row(index).address);
        let mut innermost = vec![None; statements.len()];
        let rank = |address: u64| statements.partition_point(|&index| row(index).address < address);
        for (position, scope) in (0..).zip(scopes) {
            for range in scope.iter().filter(|range| !range.is_empty() && range.start != 0) {
                innermost[rank(range.start)..rank(range.end)].fill(Some(position));
            }
        }
        let sites = statements
            .iter()
            .zip(innermost)
            .map(|(&index, scope)| (index, Site { file: canonical(&files, row(index)), line: row(index).line, scope }));
        let mut first = HashMap::default();
        for (index, site) in sites.clone().filter(|&(index, _)| kept[index as usize]) {
            first.entry(site).or_insert(index);
        }
        let mut chosen = vec![None; rows.len()];
        sites.for_each(|(index, site)| chosen[index as usize] = first.get(&site).copied());
        Self { rows, shown: shown(rows.iter(), &kept), files, chosen }
    }

    /// Changes new rows so that gdb has the same breakpoints as in the input, and shows the same lines.
    pub fn preserve(&self, mut new: Vec<NewRow>) -> Vec<NewRow> {
        self.keep_breakpoints(&mut new);
        new = self.keep_shown_lines(&new);
        self.keep_breakpoints(&mut new);
        new
    }

    fn same_line(&self, one: &Row, other: &Row) -> bool {
        one.line == other.line && canonical(&self.files, one) == canonical(&self.files, other)
    }

    fn keep_shown_lines(&self, new: &[NewRow]) -> Vec<NewRow> {
        let rows = || new.iter().map(|new| &new.row);
        let now_shown = shown(rows(), &recorded(rows(), &self.files));
        let mut out = Vec::with_capacity(new.len());
        for (index, last) in new.iter().enumerate() {
            out.push(*last);
            let Some(wanted) = last.origin.and_then(|origin| self.shown[origin as usize]) else { continue };
            let (wanted, next) = (&self.rows[wanted as usize], &new[index + 1].row);
            let found = now_shown[index].map(|found| &new[found as usize].row);
            // At its own address nothing outranks a statement, but a caller is looked up by the last byte of its call.
            let is_outranked = found.is_some_and(|found| found.is_stmt && found.address == last.row.address);
            let address = last.row.address + u64::from(is_outranked);
            if address < next.address && !found.is_some_and(|found| self.same_line(found, wanted)) {
                let end = (!next.end_sequence).then(|| Row::end(next.address));
                let rows = self.showing(wanted.continued(address), last.row.continued(address));
                out.extend(rows.chain(end).map(NewRow::added));
            }
        }
        out
    }

    /// Rows at one address, of which gdb shows `wanted` and any other tool `last`. Behind a statement, even one of line 0, gdb
    /// ignores a row that is none and changes the file.
    fn showing(&self, wanted: Row, last: Row) -> impl Iterator<Item = Row> {
        let blank = Row { line: 0, column: 0, discriminator: 0, ..wanted };
        let file = canonical(&self.files, &wanted);
        let needs_other_file = last.line != 0 && last.line != wanted.line && canonical(&self.files, &last) == file;
        let other_file = (1..self.files.len() as u32 - 1).find(|&other| self.files[other as usize] != file);
        let detour = other_file.filter(|_| needs_other_file).map(|file| Row { file, ..blank });
        [Row { is_stmt: true, ..blank }, Row { discriminator: 0, ..wanted }].into_iter().chain(detour).chain([last])
    }

    /// Demotes each statement row that gdb would now choose and did not before.
    fn keep_breakpoints(&self, new: &mut [NewRow]) {
        let mut addresses = vec![None; self.rows.len()];
        for new in new.iter().filter(|new| new.starts_row) {
            new.origin.into_iter().for_each(|origin| addresses[origin as usize] = Some(new.row.address));
        }
        let misleads = |new: &NewRow| match new.origin.map(|origin| self.chosen[origin as usize]) {
            None => false,
            Some(None) => true,
            Some(Some(chosen)) => addresses[chosen as usize].is_some_and(|chosen| new.row.address < chosen),
        };
        // A demotion may bring back a row at the same address that gdb used to drop. Each round demotes a row, so this ends.
        loop {
            let kept = recorded(new.iter().map(|new| &new.row), &self.files);
            let mut is_settled = true;
            for (new, _) in new.iter_mut().zip(kept).filter(|(new, kept)| *kept && new.row.is_stmt && misleads(new)) {
                (new.row.is_stmt, is_settled) = (false, false);
            }
            if is_settled {
                return;
            }
        }
    }
}
