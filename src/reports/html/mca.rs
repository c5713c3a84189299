//! The page of `padfn mca`.

use padfn_sim::{Analysis, Comparison, Options, Summary, TimelineRow, View};
use serde_json::Value;

use super::Page;
use super::detail::{Detail, Line, Run, Side};
use crate::reports::mca::Results;
use crate::terminal::count;

const TIMELINE_ROWS: usize = 128;

/// The options, with the views that the page draws turned on.
pub(crate) fn with_views(mut options: Options) -> Options {
    for view in [View::Timeline, View::ResourcePressure] {
        if !options.views.contains(&view) {
            options.views.push(view);
        }
    }
    options
}

/// Takes out of the results what only the page asked for.
pub(crate) fn keep_views(results: &mut Results, options: &Options) {
    for analysis in results.regions.iter_mut().flat_map(|region| &mut region.outcome) {
        analysis.timeline.take_if(|_| !options.views.contains(&View::Timeline));
        analysis.pressure.take_if(|_| !options.views.contains(&View::ResourcePressure));
    }
}

fn hundredths(number: f64) -> f64 {
    (number * 100.0).round() / 100.0
}

fn cells(name: &str, analysis: &Analysis) -> Vec<Value> {
    let figure = |of: fn(&Summary) -> f64| analysis.summary.as_ref().map(of).map(hundredths).into();
    vec![
        name.into(),
        analysis.instructions.len().into(),
        figure(|summary| summary.cycles as f64 / f64::from(summary.iterations)),
        figure(|summary| summary.instructions as f64 / summary.cycles as f64),
        figure(|summary| summary.block_reciprocal_throughput),
    ]
}

fn detail(name: &str, analysis: &Analysis, units: &[String]) -> Detail {
    let texts: Vec<_> = analysis.instructions.iter().map(|info| info.text.trim().replace('\t', " ")).collect();
    let line = |(nth, info): (usize, &padfn_sim::InstructionInfo)| {
        let comment =
            format!("{}, reciprocal throughput {}", count(info.uops, "µop"), hundredths(info.reciprocal_throughput));
        Line(nth.to_string(), texts[nth].clone(), Some(info.latency), 0, 0, comment, String::new())
    };
    let lines = analysis.instructions.iter().enumerate().map(line).collect();
    let row = |(nth, row): (usize, &TimelineRow)| {
        [(nth % texts.len()) as u64, row.dispatched, row.issued, row.executed, row.retired, row.stall]
    };
    let pressure = |nth: usize| match &analysis.pressure {
        Some(table) => table[nth].iter().copied().map(hundredths).collect(),
        None => vec![0.0; units.len()],
    };
    let run = Run {
        title: "the first iterations".into(),
        units: units.to_vec(),
        instructions: texts.iter().enumerate().map(|(nth, text)| (text.clone(), pressure(nth))).collect(),
        timeline: analysis
            .timeline
            .iter()
            .flat_map(|timeline| &timeline.rows)
            .take(TIMELINE_ROWS)
            .enumerate()
            .map(row)
            .collect(),
    };
    let totals = analysis.summary.iter().map(|Summary { iterations, cycles, uops, dispatch_width, .. }| {
        format!("{iterations} iterations take {cycles} cycles and {uops} µops, dispatched {dispatch_width} wide.")
    });
    let compared = analysis.comparison.as_ref().map(Comparison::text).unwrap_or_default();
    let limits =
        analysis.bottlenecks.iter().flat_map(|bottlenecks| bottlenecks.limits()).filter(|limit| limit.is_binding);
    let limits = limits.map(|limit| format!("Limited by {}, to {:.2} cycles.", limit.description, limit.alone));
    let totals = totals.chain(compared.lines().map(String::from)).chain(limits);
    let waits = analysis.bottlenecks.iter().flat_map(|bottlenecks| &bottlenecks.critical_sequence);
    let waits = waits.map(|wait| format!("Instruction {} waits for {}: {}", wait.to, wait.from, wait.description));
    let side = Side { title: "As the body of a loop", is_cured: false, lines, graph: None, runs: vec![run] };
    Detail { title: name.into(), notes: totals.chain(waits).collect(), has_latencies: true, sides: vec![side] }
}

pub(crate) fn page(results: &Results) -> String {
    let analyses = || results.regions.iter().flat_map(|region| &region.outcome);
    let cycles: u64 = analyses().filter_map(|analysis| Some(analysis.summary.as_ref()?.cycles)).sum();
    let mut page = Page {
        title: format!("padfn mca: {}", results.cpu),
        note: format!(
            "The cycles in the table are simulated, not measured. {}",
            results.note.as_deref().unwrap_or_default()
        ),
        totals: vec![
            ("Regions", results.regions.len().to_string()),
            ("Instructions", analyses().map(|analysis| analysis.instructions.len()).sum::<usize>().to_string()),
            ("Total cycles", cycles.to_string()),
        ],
        empty: "There are no regions.",
        columns: vec!["Region", "Length", "Cycles / iteration", "IPC", "Bound"],
        ..Page::default()
    };
    let mut regions = Vec::new();
    for (nth, region) in results.regions.iter().enumerate() {
        let Ok(analysis) = &region.outcome else { continue };
        let name = region.name.clone().filter(|name| !name.is_empty()).unwrap_or_else(|| format!("region {nth}"));
        page.rows.push(cells(&name, analysis));
        regions.push((name, analysis));
    }
    page.render(&regions, |(name, analysis)| detail(name, analysis, &results.units))
}
