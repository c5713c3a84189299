//! `padfn original-address FILE ADDRESS...`.

use std::fmt::Write;
use std::path::PathBuf;

use padfn_binfmt::{MoveMap, Object};

use super::Status;
use crate::error::{Context, Result};
use crate::files::streams;
use crate::terminal;

#[derive(clap::Args)]
pub(super) struct Args {
    /// A program or a shared library that padfn has written
    file: PathBuf,
    /// Addresses in that file, in hexadecimal, as a disassembler shows them
    #[arg(value_name = "ADDRESS", required = true, value_parser = hexadecimal)]
    addresses: Vec<u64>,
}

fn hexadecimal(text: &str) -> Result<u64, std::num::ParseIntError> {
    u64::from_str_radix(text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text), 16)
}

pub(super) fn run(args: &Args) -> Result<Status> {
    let (path, mut printed) = (&*args.file, String::new());
    let bytes = streams::open(path)?;
    let object = Object::read(&bytes).about(path)?;
    let maps = MoveMap::all(&object).about(path)?;
    if maps.is_empty() {
        terminal::note(format_args!("{}: no code has moved in it, so each address is its own", path.display()));
    }
    for &address in &args.addresses {
        if object.locate(address).is_none() {
            return Err(format!(
                "{address:#x} is no address of this file; subtract the address at which it was loaded"
            ))
            .about(path);
        }
        let original = maps.iter().rev().fold(address, |address, map| map.old_address(address).unwrap_or(address));
        _ = writeln!(printed, "{original:#x}");
    }
    terminal::print(&printed)?;
    Ok(Status::Clean)
}
