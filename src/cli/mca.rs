//! `padfn mca`.

mod calibration;
mod flags;

use std::ffi::OsString;
use std::path::Path;

use padfn_binfmt::{Foreign, Input};
use padfn_sim::{Fidelity, Model, Syntax};

use super::Status;
use crate::error::{Context, Result};
use crate::files::input::Binary;
use crate::files::{documents, streams};
use crate::reports::html;
use crate::reports::mca::{Region, Results, Run, assembly, binary, cpu};
use crate::terminal;
use flags::{Dialect, Flags, ModelKind, Skip};

// The flags are parsed apart from the other commands', since each may have one dash.
#[derive(clap::Args)]
pub(super) struct Args {
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    words: Vec<OsString>,
}

/// The definition of the flags, for completions and the man page.
pub(super) fn command() -> clap::Command {
    Flags::with_switches()
}

pub(super) fn run(args: &Args) -> Result<Status> {
    let flags = Flags::read(&args.words);
    if flags.mcpu == "help" {
        return terminal::print(&cpu::list()).map(|()| Status::Clean);
    }
    let mut taken: Vec<&Path> =
        flags.input.iter().chain(&flags.model_file).chain(&flags.selection.profile).map(|path| &**path).collect();
    for path in flags.output.iter().chain(&flags.report).filter(|path| !streams::is_standard(path)) {
        documents::check_destination(path, &taken)?;
        taken.push(path);
    }
    let text = if flags.calibrate {
        calibration::run(&flags.mcpu)?
    } else {
        let (cpu, model) = model(&flags)?;
        if flags.dump_model { model.to_string() } else { analyse(&flags, &cpu, &model)? }
    };
    documents::save(flags.output.as_deref().unwrap_or(Path::new("-")), text, &inputs(&flags)).map(|()| Status::Clean)
}

/// The files that the output tells of.
fn inputs(flags: &Flags) -> Vec<&Path> {
    let reads_code = flags.hex.is_none() && !flags.dump_model && !flags.calibrate;
    let code = reads_code.then(|| flags.input.as_deref().unwrap_or(Path::new("-")));
    code.into_iter().chain(flags.model_file.as_deref()).chain(flags.selection.profile.as_deref()).collect()
}

fn model(flags: &Flags) -> Result<(String, Model)> {
    if let Some(path) = flags.model_file.as_deref() {
        let model = Model::parse(&documents::decode(&Binary::open(path)?)).about(path)?;
        return Ok((if model.name().is_empty() { path.display().to_string() } else { model.name().into() }, model));
    }
    let name = if flags.mcpu == "native" { cpu::native()? } else { &flags.mcpu };
    let fidelity = if flags.model == ModelKind::Llvm { Fidelity::Llvm } else { Fidelity::Hardware };
    Ok((name.into(), cpu::model(name, fidelity)?))
}

fn analyse(flags: &Flags, cpu: &str, model: &Model) -> Result<String> {
    let (regions, syntax) = regions(flags)?;
    let options = flags.options(model.is_in_order(), syntax);
    let skips = matches!(flags.skip_unsupported_instructions, Skip::LackSched | Skip::Any);
    let draws = flags.report.as_deref().is_some_and(documents::is_html);
    let observed = if draws { html::mca::with_views(options.clone()) } else { options.clone() };
    let mut results = Results::new(regions, &Run { model, cpu, skips, measures: flags.measure, options: &observed })?;
    let page = draws.then(|| html::mca::page(&results));
    if draws {
        html::mca::keep_views(&mut results, &options);
    }
    let render = |as_json: bool| match as_json {
        true => results.json(model, flags.parameters(cpu, model.is_in_order())),
        false => results.text(),
    };
    if let Some(path) = flags.report.as_deref() {
        documents::save(path, page.unwrap_or_else(|| render(documents::has_extension(path, "json"))), &inputs(flags))?;
    }
    Ok(render(flags.wants_json()))
}

fn regions(flags: &Flags) -> Result<(Vec<Region>, Syntax)> {
    let bitness = flags.bitness()?;
    let syntax = if matches!(flags.x86_asm_syntax, Dialect::Intel) { Syntax::Intel } else { Syntax::Att };
    if let Some(digits) = &flags.hex {
        return Ok((binary::from_hex(digits, bitness)?, syntax));
    }
    let (path, bytes) = match flags.input.as_deref().filter(|path| !streams::is_standard(path)) {
        Some(path) => (path, Binary::open(path)?),
        None => {
            let path = Path::new("<stdin>");
            (path, Binary::from_stream(std::io::stdin()).about(path)?)
        }
    };
    match Input::read(&bytes).about(path)? {
        Input::Foreign(Foreign::Unrecognised) if flags.selection.is_given() => {
            Err("not an object, archive or program; in assembly text, LLVM-MCA-BEGIN and LLVM-MCA-END choose the code")
                .about(path)
        }
        Input::Foreign(Foreign::Unrecognised) => {
            let skips_errors = matches!(flags.skip_unsupported_instructions, Skip::ParseFailure | Skip::Any);
            assembly::regions(
                &bytes,
                path,
                &assembly::Settings {
                    assembler: flags.assembler.as_deref(),
                    bitness,
                    syntax,
                    skips_errors,
                    takes_latencies: flags.takes_latencies(),
                },
            )
        }
        input => Ok((flags.selection.regions(&input, path)?, syntax)),
    }
}
