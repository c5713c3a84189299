//! `padfn instrument`.

use std::io::Read;
use std::path::{Path, PathBuf};

use padfn_binfmt::Program;
use padfn_passes::Filter;

use super::Status;
use super::summary::{self, Summary};
use super::threads::Threads;
use crate::error::{Context, Result};
use crate::files::input::Binary;
use crate::files::store::{Output, Store};
use crate::files::streams;
use crate::library::linked::{self, Product, Subject};
use crate::terminal::{self, progress};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    files: Files,
    /// The file to which each run of the output adds its counts
    #[arg(long, value_name = "FILE")]
    profile: PathBuf,
}

// What instrument and optimize both take.
#[derive(clap::Args)]
pub(super) struct Files {
    /// A program or a shared library for x86-64 Linux
    #[arg(value_name = "IN")]
    pub input: PathBuf,
    /// Write the output to this file
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    /// Leave the functions alone whose symbol matches (may be repeated)
    #[arg(long, value_name = "GLOB")]
    skip: Vec<String>,
    /// Print what changed, and which functions were left alone and why
    #[arg(long)]
    stats: bool,
    #[command(flatten)]
    threads: Threads,
}

impl Files {
    /// Reads and lifts the input, for a job that also gets its bytes.
    pub fn with_subject<T>(&self, job: impl FnOnce(&Subject, &Binary) -> Result<T>) -> Result<T> {
        if streams::is_standard(&self.output) {
            return Err("the output has to be a file").about(&*self.output);
        }
        crate::files::output::destination(&self.output).about(&*self.output)?;
        let filter = Filter::new(&[], &self.skip).map_err(|error| crate::error::Error(error.to_string()))?;
        self.threads.start(&[&self.input])?;
        let bytes = streams::open(&self.input)?;
        let object = linked::read(&bytes, &self.input)?;
        let program = Program::lift(&object).about(&*self.input)?;
        job(&Subject { path: &self.input, object: &object, program: &program, filter: &filter }, &bytes)
    }

    /// Writes a product, with the rights of the input.
    pub fn store(&self, original: &Binary, product: &Product, path: &Path) -> Result<()> {
        let (pieces, is_changed) = (vec![product.bytes.as_deref().unwrap_or(original).into()], product.bytes.is_some());
        Store::default().write(
            &self.input,
            original,
            Output { path, pieces, companions: Vec::new(), is_changed, is_linked: true },
        )
    }

    /// Says what was left alone.
    pub fn tell(&self, product: &Product) -> Result<()> {
        let summary = Summary::new(&self.input, std::slice::from_ref(&product.result));
        summary.notes.iter().for_each(terminal::note);
        if self.stats { terminal::print(&summary::statistics(&[summary])) } else { Ok(()) }
    }
}

pub(super) fn run(Args { files, profile }: &Args) -> Result<Status> {
    let others = [&files.input, &files.output];
    let is_same = |other: &&PathBuf| std::path::absolute(other).ok() == std::path::absolute(profile).ok();
    if streams::is_standard(profile) || others.iter().any(is_same) || profile.is_dir() {
        return Err("the profile needs a file of its own").about(&**profile);
    }
    files.with_subject(|subject, original| {
        let (product, header) = progress::stage("instrumenting", || subject.instrument(profile))?;
        files.store(original, &product, &files.output)?;
        // The program never overwrites a file that is not its own profile.
        let mut old = Vec::new();
        let read =
            profile.is_file().then(|| std::fs::File::open(profile)?.take(header.len() as u64).read_to_end(&mut old));
        if read.is_some_and(|read| read.is_ok_and(|size| size > 0)) && old != header {
            terminal::note(format!(
                "{}: it is not this build's profile, so no run is counted until it is removed",
                profile.display()
            ));
        }
        files.tell(&product).map(|()| Status::Clean)
    })
}
