//! What helps the author of a pass: `--print-after` and `--time-passes`. Both print to standard error.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use clap::builder::PossibleValuesParser;
use padfn_passes::{PASS_NAMES, Pipeline};

use crate::error::{Error, Result, Source};
use crate::library::rewrite::{ObjectResult, Treatment};
use crate::terminal::{self, printable};

#[derive(clap::Args)]
pub(super) struct Tracing {
    /// Print each function after this pass, before layout (may be repeated)
    #[arg(long, value_name = "PASS", value_delimiter = ',', value_parser = PossibleValuesParser::new(PASS_NAMES))]
    print_after: Vec<String>,
    /// Print the time that each pass takes
    #[arg(long)]
    time_passes: bool,
}

impl Tracing {
    /// `passes` are the names of those in the pipeline.
    pub fn attach(&self, mut pipeline: Pipeline, passes: &[String]) -> Result<Pipeline> {
        for name in &self.print_after {
            if !passes.contains(name) {
                return Err(Error(format!(
                    "--print-after {name}: that pass is not among --passes {}",
                    passes.join(",")
                )));
            }
            pipeline = pipeline.print_after(name);
        }
        Ok(if self.time_passes { pipeline.timed() } else { pipeline })
    }

    pub fn print(&self, parts: &[(&Path, ObjectResult)]) {
        let (mut text, mut totals) = (String::new(), Vec::<(&str, Duration)>::new());
        for (path, part) in parts {
            let Treatment::Examined { findings, .. } = &part.treatment else { continue };
            let source = Source { path, member: part.member.as_deref() };
            for printout in &findings.printouts {
                let title = format!("# {source}: {} after {}", printout.function, printout.pass);
                [&title].into_iter().chain(&printout.lines).for_each(|line| _ = writeln!(text, "{}", printable(line)));
            }
            totals.resize(findings.times.len(), Default::default());
            totals.iter_mut().zip(&findings.times).for_each(|(total, &(step, time))| *total = (step, total.1 + time));
        }
        let all: Duration = totals.iter().map(|&(_, time)| time).sum();
        for (step, time) in totals.iter().chain(self.time_passes.then_some(&("total", all))) {
            let share = 100.0 * time.div_duration_f64(all.max(Duration::from_nanos(1)));
            _ = writeln!(text, "{:>10.3} ms {share:>5.1}%  {step}", time.as_secs_f64() * 1e3);
        }
        terminal::print_aside(&text);
    }
}
