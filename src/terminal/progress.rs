//! A progress bar on standard error, if that is a terminal and the run turns out long. It counts bytes of input.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError::Timeout};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

const PATIENCE: Duration = Duration::from_millis(500);
const FRAME: Duration = Duration::from_millis(100);
const LOOK: &str = "{spinner} [{wide_bar}] {bytes} of {total_bytes}, {elapsed}";

static DONE: AtomicU64 = AtomicU64::new(0);

pub(crate) fn advance(bytes: usize) {
    DONE.fetch_add(bytes as u64, Relaxed);
}

/// Runs `work`, which must print nothing. The bar is gone when this returns.
pub(crate) fn during<T>(inputs: &[impl AsRef<Path>], work: impl FnOnce() -> T) -> T {
    if !io::stderr().is_terminal() {
        return work();
    }
    let total = inputs.iter().filter_map(|path| path.as_ref().metadata().ok()).map(|file| file.len()).sum::<u64>();
    DONE.store(0, Relaxed);
    std::thread::scope(|scope| {
        let (_working, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            if ended.recv_timeout(PATIENCE) != Err(Timeout) {
                return;
            }
            let style = ProgressStyle::with_template(LOOK).expect("the template is valid").progress_chars("=> ");
            let bar = ProgressBar::new(total).with_style(style).with_elapsed(PATIENCE);
            while ended.recv_timeout(FRAME) == Err(Timeout) {
                let done = DONE.load(Relaxed);
                bar.update(|state| {
                    state.set_len(total.max(done));
                    state.set_pos(done);
                });
            }
            bar.finish_and_clear();
        });
        work()
    })
}

/// Runs a stage of a long job, which must print nothing, and meanwhile shows its name and its time.
pub(crate) fn stage<T>(name: &'static str, work: impl FnOnce() -> T) -> T {
    let style = ProgressStyle::with_template("{spinner} {msg}, {elapsed}").expect("the template is valid");
    // It draws only on a terminal.
    let spinner = ProgressBar::new_spinner().with_style(style).with_message(name);
    if io::stderr().is_terminal() {
        spinner.enable_steady_tick(FRAME);
    }
    let result = work();
    spinner.finish_and_clear();
    result
}
