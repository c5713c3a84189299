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
use crate::compiler::{Expected, Plan};
use crate::error::Result;
use crate::files::Binary;
use crate::record::Wanted;
use crate::rewrite::Job;
use crate::terminal;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    passes: Passes,
    #[command(flatten)]
    selection: Selection,
    /// Also rewrite the output of a call that only links
    #[arg(long)]
    links: bool,
    /// Exit 1 and remove an output in which code that needs an edit is left alone
    #[arg(long)]
    strict: bool,
    /// Say nothing of what is left alone
    #[arg(short, long, conflicts_with = "strict")]
    quiet: bool,
    #[command(flatten)]
    threads: Threads,
    /// The compiler and its arguments, GCC-style or cl-style. padfn's own options go ahead of it
    #[arg(value_name = "COMPILER", required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub(super) fn run(args: &Args) -> Result<ExitCode> {
    let pipeline = args.passes.pipeline(args.selection.filter()?);
    let job = Job { pipeline: &pipeline, wanted: Wanted::default(), drops_signature: false };
    let (expected, obstacle) = match Plan::of(&args.command) {
        Plan::Objects(objects) => (objects.into_iter().map(|object| Expected::under(vec![object])).collect(), None),
        Plan::Link { names, compiles } if compiles || args.links => (vec![Expected::under(names)], None),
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
    let mut status = match obstacle {
        Some(why) if compiler.success() => args.tell(&[format!("nothing padded: {why}")], true),
        _ => Status::Clean,
    };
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
        let obstacle = match Input::read(&Binary::open(output)?) {
            Ok(Input::Foreign(Foreign::Unrecognised)) => return Ok(Status::Clean),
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
