//! `padfn cc COMPILER ARG...`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};

use padfn_binfmt::{Foreign, Input};

use super::Status;
use super::options::{Passes, Selection};
use super::rewrite::rewrite_file;
use super::threads::Threads;
use crate::cli::compiler::{Expected, Plan, lto};
use crate::error::Result;
use crate::files::input::Binary;
use crate::files::store::Store;
use crate::library::rewrite::Job;
use crate::terminal;

/// How precompiled headers and modules start: GCC's, Clang's and MSVC's. They hold no machine code.
const PRECOMPILED: [&[u8]; 3] = [b"gpch", b"CPCH", b"VCPCH"];

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    passes: Passes,
    #[command(flatten)]
    selection: Selection,
    /// Also rewrite the output of a command that only links
    #[arg(long)]
    links: bool,
    /// If code needs an edit and is left alone, remove the output and exit 1
    #[arg(long)]
    strict: bool,
    /// Do not report what is left alone
    #[arg(short, long, conflicts_with = "strict")]
    quiet: bool,
    #[command(flatten)]
    threads: Threads,
    /// The compiler and its arguments, GCC-style or cl-style. padfn's own options go before it
    #[arg(value_name = "COMPILER", required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub(super) fn run(args: &Args) -> Result<ExitCode> {
    let pipeline = args.passes.pipeline(args.selection.filter()?)?;
    let job = Job { store: Store::for_fresh_builds(), ..Job::new(&pipeline) };
    let (expected, obstacle) = match Plan::of(&args.command) {
        Plan::Objects { sure, possible } => {
            let sure = sure.into_iter().map(|object| Expected::under(vec![object], true));
            (sure.chain(possible.into_iter().map(|object| Expected::under(vec![object], false))).collect(), None)
        }
        Plan::Link { names, compiles, inputs } if compiles || args.links || lto::is_among(&inputs) => {
            (vec![Expected::under(names, true)], None)
        }
        Plan::Link { .. } | Plan::Nothing => (Vec::new(), None),
        Plan::OutOfReach(why) => (Vec::new(), Some(why)),
    };
    let compiler = match Command::new(&args.command[0]).args(&args.command[1..]).status() {
        Ok(compiler) => compiler,
        Err(error) => {
            terminal::note(format_args!("cannot run {}: {error}", args.command[0].display()));
            // These are a shell's codes.
            return Ok(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }.into());
        }
    };
    let missing = expected.iter().filter_map(Expected::missing);
    let misses =
        obstacle.into_iter().chain(missing.map(|name| format!("the compiler wrote no file {}", name.display())));
    let misses: Vec<_> = misses.filter(|_| compiler.success()).map(|why| format!("nothing padded: {why}")).collect();
    let mut status = args.tell(&misses, !misses.is_empty());
    // When one of several sources fails, the objects of the others are still made.
    let outputs: Vec<_> = match compiler.success() {
        true => expected.iter().filter_map(Expected::written).collect(),
        false => expected.iter().filter(|_| expected.len() > 1).filter_map(Expected::surely_written).collect(),
    };
    args.threads.start(&outputs)?;
    for output in outputs {
        let own = args.rewrite(output, &job).unwrap_or_else(|error| {
            terminal::note(error);
            Status::Error
        });
        // If it stayed, the next build would take it for done.
        if own != Status::Clean {
            _ = std::fs::remove_file(output);
        }
        status = status.max(own);
    }
    Ok(if compiler.success() { status.into() } else { passed_on(compiler) })
}

impl Args {
    fn rewrite(&self, output: &Path, job: &Job) -> Result<Status> {
        // A build may hold code for other processors, precompiled headers and the like. None of that is an error.
        let bytes = Binary::open(output)?;
        let obstacle = match Input::read(&bytes) {
            _ if PRECOMPILED.iter().any(|magic| bytes.starts_with(magic)) => return Ok(Status::Clean),
            Ok(Input::Foreign(Foreign::Unrecognised)) => Some("not an ELF or COFF file".into()),
            Ok(Input::Foreign(foreign)) => Some(foreign.to_string()),
            Ok(Input::Object(object)) => object.obstacle().map(|reason| format!("{reason} [{}]", reason.code())),
            Err(padfn_binfmt::Error::Unsupported(why)) => Some(why),
            Ok(Input::Archive(_)) | Err(_) => None,
        };
        if let Some(why) = obstacle {
            return Ok(self.tell(&[format!("{}: passed through, nothing padded: {why}", output.display())], true));
        }
        let (summary, _) = rewrite_file(output, output, job, self.strict)?;
        Ok(self.tell(&summary.notes, summary.is_incomplete))
    }

    fn tell(&self, notes: &[String], is_incomplete: bool) -> Status {
        let fails = self.strict && is_incomplete;
        for note in notes.iter().filter(|_| !self.quiet) {
            terminal::note(format_args!("{note}{}", if fails { " (--strict)" } else { "" }));
        }
        Status::of(false, fails)
    }
}

/// A failed compiler's status as this process's own. A signal counts as it does in a shell.
fn passed_on(compiler: ExitStatus) -> ExitCode {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&compiler) {
        return (128 + signal as u8).into();
    }
    // On Windows a status has 32 bits, which `ExitCode` cannot hold.
    std::process::exit(compiler.code().unwrap_or(1))
}
