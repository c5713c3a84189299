//! The report of a rewrite, as text.

use std::fmt::{Display, Formatter, Result};

use super::{After, FunctionReport, MODELLED, PathReport, Report, Run, Step};
use crate::reports::listing::{Line, Listing, address_width};
use crate::terminal::printable;

const CODE_LEGEND: &str = "Code is in the output's order, with its addresses before and after: `+` added, `-` removed.";
const TIMELINE_LEGEND: &str =
    "In a timeline each column is a cycle, from the call on: `s` stalled, `e` executing, `.` neither.";

impl Display for Report {
    fn fmt(&self, out: &mut Formatter) -> Result {
        writeln!(out, "Report of a rewrite with {}\n{CODE_LEGEND}", self.passes.join(", "))?;
        if self.is_for_atom() {
            writeln!(out, "{TIMELINE_LEGEND}\n{MODELLED}")?;
        }
        self.write_totals(out)?;
        for object in &self.objects {
            let origin = printable(&object.origin.to_string());
            for function in &object.functions {
                writeln!(out, "\n{origin}: {} at {:#x}", printable(&function.before.name), function.before.address)?;
                write_function(out, function)?;
            }
        }
        Ok(())
    }
}

impl Report {
    fn write_totals(&self, out: &mut Formatter) -> Result {
        let totals = &self.totals;
        let mut row = |label: &str, figure: &dyn Display| writeln!(out, "  {:<23}{figure}", format!("{label}:"));
        row("Functions changed", &totals.functions_changed)?;
        if totals.functions_moved > 0 {
            row("Functions moved", &totals.functions_moved)?;
        }
        row("Functions left alone", &totals.functions_left_alone)?;
        row("Instructions added", &totals.instructions_added)?;
        row("Instructions removed", &totals.instructions_removed)?;
        row("Bytes added", &totals.bytes_added)?;
        if self.is_for_atom() {
            row("Paths, each run once", &totals.paths)?;
            if totals.paths_not_simulated > 0 {
                row("Paths not simulated", &totals.paths_not_simulated)?;
            }
            row("Cycles", &format_args!("{} -> {}", totals.cycles_before, totals.cycles_after))?;
            row("Stall cycles", &format_args!("{} -> {}", totals.stall_before, totals.stall_after))?;
        }
        Ok(())
    }
}

fn write_function(out: &mut Formatter, function: &FunctionReport) -> Result {
    let remarks = function.remarks.iter().map(ToString::to_string);
    function.notes().chain(remarks).try_for_each(|sentence| writeln!(out, "  {}", printable(&sentence)))?;
    match &function.after {
        Some(after) => write_changes(out, &function.before, after)?,
        None => {
            let width = address_width(&function.before);
            for line in &function.before.lines {
                writeln!(out, "    {:>width$x}  {}", line.address, printable(&line.text))?;
            }
        }
    }
    for (number, PathReport { before, after }) in (1..).zip(&function.paths.listed).filter(|_| function.is_changed) {
        write!(out, "  Path {number}: {} -> {} cycles, ", before.cycles, after.cycles)?;
        writeln!(out, "of which the stall is {} -> {}", before.stall, after.stall)?;
        let width = before.cycles.max(after.cycles);
        write_timeline(out, "Before", before, width)?;
        write_timeline(out, "After", after, width)?;
    }
    Ok(())
}

/// Both listings as one. A removed line follows the line that it followed in the input.
fn write_changes(out: &mut Formatter, before: &Listing, after: &After) -> Result {
    let width = address_width(before).max(address_width(&after.listing));
    let address = |line: Option<&Line>| line.map(|line| format!("{:x}", line.address)).unwrap_or_default();
    let mut row = |sign: char, old: Option<&Line>, new: Option<&Line>| {
        let text = new.or(old).map(|line| printable(&line.text)).unwrap_or_default();
        writeln!(out, "  {sign} {:>width$}  {:>width$}  {text}", address(old), address(new))
    };
    let removed_from = |start: usize| {
        let later = before.lines[start..].iter().zip(&after.pairing.old[start..]);
        later.take_while(|(_, counterpart)| counterpart.is_none()).map(|(line, _)| line)
    };
    removed_from(0).try_for_each(|line| row('-', Some(line), None))?;
    for (line, counterpart) in after.listing.lines.iter().zip(&after.pairing.new) {
        let Some(at) = counterpart.map(|at| at as usize) else {
            row('+', None, Some(line))?;
            continue;
        };
        row(' ', Some(&before.lines[at]), Some(line))?;
        removed_from(at + 1).try_for_each(|line| row('-', Some(line), None))?;
    }
    Ok(())
}

fn write_timeline(out: &mut Formatter, title: &str, run: &Run, width: u64) -> Result {
    let ruler: String = (0..width).map(|cycle| char::from(b'0' + (cycle % 10) as u8)).collect();
    writeln!(out, "    {title:<12}{ruler}")?;
    for &Step { address, ref text, issued, executed, stall, .. } in &run.steps {
        let letter = |cycle: u64| match cycle {
            _ if (issued - stall..issued).contains(&cycle) => 's',
            _ if cycle == issued || (issued..executed).contains(&cycle) => 'e',
            _ => '.',
        };
        let address = address.map(|address| format!("{address:x}")).unwrap_or_default();
        writeln!(out, "    {address:>10}  {}  {text}", (0..width).map(letter).collect::<String>())?;
    }
    Ok(())
}
