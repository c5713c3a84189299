//! The `-j` option.

use std::path::Path;

use iced_x86::{Decoder, DecoderOptions};
use padfn_sim::Model;

use crate::error::{Error, Result};
use crate::files::streams;

/// Below this many bytes of input, starting a thread costs more than it saves.
const WORTH_THREADS: u64 = 256 << 10;

#[derive(clap::Args)]
pub(super) struct Threads {
    /// Use at most N threads [default: one for each processor]
    #[arg(short = 'j', long = "jobs", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
}

impl Threads {
    /// Sets up the threads for work on these files.
    pub fn start(&self, inputs: &[impl AsRef<Path>]) -> Result<()> {
        // A fuzzer runs many commands in one process, and sets up the threads itself.
        if cfg!(fuzzing) {
            return Ok(());
        }
        let size_of = |path: &Path| match streams::is_standard(path) {
            true => WORTH_THREADS,
            false => path.metadata().map_or(0, |file| file.len()),
        };
        let size: u64 = inputs.iter().map(|path| size_of(path.as_ref())).sum();
        super::memory::prepare_for_input(size);
        // To rayon, zero means one for each processor.
        let threads = if size < WORTH_THREADS { 1 } else { self.jobs.map_or(0, usize::from) };
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).use_current_thread();
        pool.build_global().map_err(|error| Error(format!("cannot start threads: {error}")))?;
        if rayon::current_num_threads() > 1 {
            // These tables are made on their first use. A thread that has nothing to do yet can make them now.
            rayon::spawn(|| _ = (Decoder::new(64, &[], DecoderOptions::NONE), Model::atom()));
        }
        Ok(())
    }
}
