//! The report of a rewrite, as text.

use std::fmt::{Display, Formatter, Result};

use super::{LeftAlone, PathReport, Report, Run, Step};
use crate::terminal::printable;

const LEGEND: &str = "In a timeline each column is a cycle, from the call on: `s` stalled, `e` executing, `.` neither.";

fn timeline(out: &mut Formatter, title: &str, run: &Run, width: u64) -> Result {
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

impl Display for Report {
    fn fmt(&self, out: &mut Formatter) -> Result {
        writeln!(out, "MCA report for {}\n{}\n{LEGEND}", self.cpu, self.note)?;
        for object in &self.objects {
            for function in &object.functions {
                writeln!(
                    out,
                    "\n{}: {} at {:#x}",
                    printable(&object.name),
                    printable(&function.name),
                    function.address
                )?;
                for (number, PathReport { before, after }) in (1..).zip(&function.paths) {
                    write!(out, "  Path {number}: {} -> {} cycles, ", before.cycles, after.cycles)?;
                    writeln!(out, "of which the stall is {} -> {}", before.stall, after.stall)?;
                    let width = before.cycles.max(after.cycles);
                    timeline(out, "Before", before, width)?;
                    timeline(out, "After", after, width)?;
                }
                if function.paths.is_empty() && function.paths_not_simulated == 0 {
                    writeln!(out, "  No short path of it stalls or has changed.")?;
                }
                function.omissions().try_for_each(|sentence| writeln!(out, "  {sentence}"))?;
            }
        }
        let totals = &self.totals;
        writeln!(out, "\nTotals, with each path run once")?;
        writeln!(out, "  Functions changed:     {}", totals.functions_changed)?;
        writeln!(out, "  Paths:                 {}", totals.paths)?;
        if totals.paths_not_simulated > 0 {
            writeln!(out, "  Paths not simulated:   {}", totals.paths_not_simulated)?;
        }
        writeln!(out, "  Cycles:                {} -> {}", totals.cycles_before, totals.cycles_after)?;
        writeln!(out, "  Stall cycles:          {} -> {}", totals.stall_before, totals.stall_after)?;
        writeln!(out, "  Bytes added:           {}", totals.bytes_added)?;
        writeln!(out, "  Functions left alone:  {}", totals.functions_left_alone)?;
        for object in &self.objects {
            for LeftAlone { function, code, reason } in &object.left_alone {
                writeln!(out, "    {}: {}: {reason} [{code}]", printable(&object.name), printable(function))?;
            }
        }
        Ok(())
    }
}
