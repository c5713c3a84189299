//! Line programs. The rows at an instruction go to its copy together and in their order, so that views keep their numbers.

mod gdb;
mod program;

use std::borrow::Cow;
use std::ops::Range;

use padfn_format::error::Result;

use super::scopes::Scope;
use super::translation::{Span, Stretch, Translation};
use gdb::Reading;
pub(super) use program::Program;
use program::Row;

#[derive(Clone, Copy)]
struct NewRow {
    row: Row,
    /// The position of the input's row. `None` for one that is added, and in old code that has a copy.
    origin: Option<u32>,
    /// It stands for the start of the input's row, and not for a later piece of its code.
    starts_row: bool,
}

impl NewRow {
    fn added(row: Row) -> Self {
        Self { row, origin: None, starts_row: false }
    }
}

/// The program for the moved code. `scopes` are those of the units that use it, each after all that hold it.
pub(super) fn convert<'s>(
    program: &Program<'s>,
    scopes: &[&Scope],
    translation: &Translation,
) -> Result<Cow<'s, [u8]>> {
    let rows = program.rows()?;
    let mut sequences = Vec::new();
    for sequence in rows.split_inclusive(|row| row.end_sequence) {
        let first = sequences.last().map_or(0, |(last, _): &(Range<usize>, _)| last.end);
        sequences.push((first..first + sequence.len(), sequence[0].address..sequence[sequence.len() - 1].address));
    }
    if !sequences.iter().any(|(_, code)| translation.has_moved(code)) {
        return Ok(Cow::Borrowed(program.bytes));
    }
    let reading = Reading::new(&rows, program.canonical_files(), scopes);
    let mut writer = Writer { old: &rows, sequence: 0..0, new: Vec::new(), open: None };
    for (sequence, code) in sequences {
        writer.sequence = sequence.start..sequence.end - 1;
        if translation.has_moved(&code) {
            translation.stretches(code).for_each(|stretch| writer.stretch(stretch));
            writer.close();
        } else {
            writer.new.extend(sequence.map(|at| NewRow { row: rows[at], origin: Some(at as u32), starts_row: true }));
        }
    }
    let new = reading.preserve(writer.new);
    Ok(Cow::Owned(program.write(new.into_iter().map(|new| new.row))))
}

/// A sequence that is being written.
struct Open {
    /// Where its code ends so far.
    end: u64,
    /// The position of the input's row that holds there.
    current: Option<usize>,
    /// The last line that is not zero.
    line: u32,
}

struct Writer<'w> {
    old: &'w [Row],
    /// The positions of the rows of the input's sequence, without its end.
    sequence: Range<usize>,
    new: Vec<NewRow>,
    open: Option<Open>,
}

impl Writer<'_> {
    /// The positions of the sequence's rows at some addresses.
    fn rows_in(&self, code: &Range<u64>) -> Range<usize> {
        let rank = |at| self.sequence.start + self.old[self.sequence.clone()].partition_point(|row| row.address < at);
        rank(code.start)..rank(code.end)
    }

    fn stretch(&mut self, stretch: Stretch) {
        match stretch {
            // With no row of its own, it is the fill behind a function.
            Stretch::Stays(old) if self.rows_in(&old).is_empty() => {}
            Stretch::Stays(old) => self.span(&Span::in_place(old)),
            Stretch::Moved { old, fragment, spans } => {
                if !fragment.is_superseded {
                    let first = self.new.len();
                    self.span(&Span::in_place(old.clone()));
                    self.new[first..].iter_mut().for_each(|new| new.origin = None);
                }
                let mut spans: Vec<_> = spans.iter().map(|span| span.clipped(&old)).collect();
                spans.retain(|span| !span.new.is_empty());
                spans.sort_unstable_by_key(|span| span.new.start);
                spans.iter().for_each(|span| self.span(span));
            }
        }
    }

    fn close(&mut self) {
        let end = self.open.take().map(|open| Row::end(open.end));
        self.new.extend(end.map(NewRow::added));
    }

    fn push(&mut self, origin: usize, row: Row, starts_row: bool) {
        let open = self.open.get_or_insert(Open { end: row.address, current: None, line: 0 });
        open.current = Some(origin);
        if row.line != 0 {
            open.line = row.line;
        }
        self.new.push(NewRow { row, origin: Some(origin as u32), starts_row });
    }

    fn span(&mut self, span: &Span) {
        let mut rows = self.rows_in(&span.old);
        let at_start = self.rows_in(&(span.old.start..span.old.start + 1));
        if !span.leads {
            rows.start = at_start.end;
        }
        // The row that holds at the span's start, unless that is one of its own.
        let inherited = rows.start.checked_sub(1).filter(|_| !span.leads || at_start.is_empty());
        // gdb may take a row for a repeat of the one ahead of it, and drop it. The end of a sequence prevents that.
        let first_line = self.old[rows.clone()].iter().map(|row| row.line).find(|&line| line != 0);
        let may_repeat = |open: &Open| open.current != rows.start.checked_sub(1) && first_line == Some(open.line);
        if self.open.as_ref().is_some_and(|open| open.end != span.new.start || may_repeat(open)) {
            self.close();
        }
        if let Some(inherited) = inherited.filter(|&row| self.open.as_ref().and_then(|it| it.current) != Some(row)) {
            self.push(inherited, self.old[inherited].continued(span.new.start), false);
        }
        for position in rows {
            let row = self.old[position];
            self.push(position, Row { address: span.new.start + (row.address - span.old.start), ..row }, true);
        }
        self.open.iter_mut().for_each(|open| open.end = span.new.end);
    }
}
