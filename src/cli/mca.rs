//! `padfn mca`.

use std::ffi::OsString;

use super::Status;
use crate::error::{Error, Result};

#[derive(clap::Args)]
pub(super) struct Args {
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    words: Vec<OsString>,
}

pub(super) fn run(_: &Args) -> Result<Status> {
    Err(Error("mca is not built yet".into()))
}
