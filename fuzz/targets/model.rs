//! A model file, and behind the separator some machine code to simulate on it.

#![no_main]

use padfn::sim::{Model, Options, Statement, Tables, View, analyse};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (text, mut code) = padfn_fuzz::halves(bytes);
    let Ok(model) = Model::parse(&String::from_utf8_lossy(text)) else { return };
    let statements = std::iter::from_fn(|| {
        let statement = Statement::decode(64, code, 0)?;
        code = &code[statement.bytes().len()..];
        Some(statement)
    });
    let block: Vec<_> = statements.take(24).filter(|statement| model.supports(statement.instruction())).collect();

    let mut options = Options::default();
    options.iterations = 6;
    match bytes.len() % 64 {
        0 => _ = Model::parse(&model.to_string()).expect("a dumped model can be read"),
        1..8 => options.tables = Some(Tables::Full),
        8..32 => {
            use View::*;
            options.views.extend([BottleneckAnalysis, DispatchStats, SchedulerStats, RetireStats, RegisterFileStats]);
            options.views.extend([ShowEncoding, ShowBarriers, Timeline]);
        }
        _ => {}
    }
    if let Ok(analysis) = analyse(&model, &block, &options) {
        analysis.text();
        analysis.json("");
    }
});
