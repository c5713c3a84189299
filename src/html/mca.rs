//! The page of `padfn mca`.

use padfn_sim::{Analysis, Options, Summary, TimelineRow, View};

use super::detail::{Block, Detail, Graph, Line, Run, Side};
use super::{Entry, Page};
use crate::mca::Results;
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
    for (_, analysis) in &mut results.regions {
        analysis.timeline.take_if(|_| !options.views.contains(&View::Timeline));
        analysis.pressure.take_if(|_| !options.views.contains(&View::ResourcePressure));
    }
}

fn hundredths(number: f64) -> f64 {
    (number * 100.0).round() / 100.0
}

fn entry(name: String, analysis: &Analysis, units: &[String]) -> Entry {
    let texts: Vec<_> = analysis.instructions.iter().map(|info| info.text.trim().replace('\t', " ")).collect();
    let line = |(nth, info): (usize, &padfn_sim::InstructionInfo)| {
        let comment =
            format!("{}, reciprocal throughput {}", count(info.uops, "µop"), hundredths(info.reciprocal_throughput));
        Line(nth.to_string(), texts[nth].clone(), Some(info.latency), 0, 0, comment)
    };
    let code = Block(0, analysis.instructions.iter().enumerate().map(line).collect(), Vec::new(), 0);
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
    let figure = |of: fn(&Summary) -> f64| analysis.summary.as_ref().map(of).map(hundredths).into();
    let cells = vec![
        name.clone().into(),
        texts.len().into(),
        figure(|summary| summary.cycles as f64 / f64::from(summary.iterations)),
        figure(|summary| summary.instructions as f64 / summary.cycles as f64),
        figure(|summary| summary.block_reciprocal_throughput),
    ];
    let totals = analysis.summary.iter().map(|Summary { iterations, cycles, uops, dispatch_width, .. }| {
        format!("{iterations} iterations take {cycles} cycles and {uops} µops, dispatched {dispatch_width} wide.")
    });
    let waits = analysis.bottlenecks.iter().flat_map(|bottlenecks| &bottlenecks.critical_sequence);
    let waits = waits.map(|wait| format!("Instruction {} waits for {}: {}", wait.to, wait.from, wait.description));
    let graph = Graph { entry: None, blocks: vec![code], omitted: 0 };
    let side = Side { title: "As the body of a loop", is_cured: false, graph, runs: vec![run] };
    Entry { cells, detail: Detail { title: name, address: 0, notes: totals.chain(waits).collect(), sides: vec![side] } }
}

pub(crate) fn page(results: &Results) -> String {
    let analyses = || results.regions.iter().map(|(_, analysis)| analysis);
    let cycles: u64 = analyses().filter_map(|analysis| Some(analysis.summary.as_ref()?.cycles)).sum();
    let mut page = Page {
        title: format!("padfn mca: {}", results.cpu),
        note: format!("These cycles are simulated, not measured. {}", results.note.as_deref().unwrap_or_default()),
        totals: vec![
            ("Regions", results.regions.len().to_string()),
            ("Instructions", analyses().map(|analysis| analysis.instructions.len()).sum::<usize>().to_string()),
            ("Total cycles", cycles.to_string()),
        ],
        columns: vec!["Region", "Length", "Cycles / iteration", "IPC", "Bound"],
        ..Page::default()
    };
    for (nth, (name, analysis)) in results.regions.iter().enumerate() {
        let name = name.clone().filter(|name| !name.is_empty()).unwrap_or_else(|| format!("region {nth}"));
        page.add(entry(name, analysis, &results.units));
    }
    page.render()
}
