//! `padfn completions SHELL` and `padfn man`, both made from the definition of the command line.

use std::path::PathBuf;

use clap_complete::Shell;

use super::Status;
use crate::error::{Context, Result};
use crate::files::documents;
use crate::terminal;

#[derive(clap::Args)]
pub(super) struct Completions {
    /// The shell to write the script for
    shell: Shell,
}

#[derive(clap::Args)]
pub(super) struct Man {
    /// Write a page for each command to this folder, and print nothing
    #[arg(long, value_name = "DIR")]
    out_dir: Option<PathBuf>,
}

pub(super) fn completions(args: &Completions, mut command: clap::Command) -> Result<Status> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "padfn", &mut script);
    terminal::print(&script).map(|()| Status::Clean)
}

pub(super) fn man(args: &Man, command: clap::Command) -> Result<Status> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let Some(folder) = args.out_dir.as_deref() else { return terminal::print(&page(&command)).map(|()| Status::Clean) };
    std::fs::create_dir_all(folder).about(folder)?;
    for command in [&command].into_iter().chain(command.get_subcommands()) {
        let name = command.get_display_name().unwrap_or(command.get_name());
        documents::save(&folder.join(format!("{name}.1")), page(command), &[] as &[PathBuf])?;
    }
    Ok(Status::Clean)
}

fn page(command: &clap::Command) -> String {
    let mut page = Vec::new();
    clap_mangen::Man::new(command.clone()).render(&mut page).expect("a vector takes every write");
    // The examples are a table, whose lines must not be filled.
    let page = String::from_utf8_lossy(&page).replace(".SH EXTRA\n", ".SH EXAMPLES\n.nf\n");
    page.replace("\nExamples:\n", "\n").replace(".SH VERSION", ".fi\n.SH VERSION")
}
