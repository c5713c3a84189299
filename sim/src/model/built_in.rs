//! The models that come with padfn.

use super::Model;
use super::parse::{Origin, parse};
use crate::Error;
use std::sync::LazyLock;

/// What a model aims to agree with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fidelity {
    /// llvm-mca 22.
    Llvm,
    /// Real processors.
    #[default]
    Hardware,
}

macro_rules! texts {
    ($folder:literal: $($name:literal)*) => {
        &[$(($name, include_str!(concat!("../../models/", $folder, "/", $name, ".model")))),*]
    };
}

const LLVM: &[(&str, &str)] = texts!("llvm":
    "atom" "silvermont" "sandybridge" "haswell" "broadwell" "skylake" "skylake-avx512" "icelake-server" "alderlake"
    "sapphirerapids" "lunarlake" "btver2" "bdver2" "znver1" "znver2" "znver3" "znver4");
const HARDWARE: &[(&str, &str)] = texts!("hardware":
    "atom" "sandybridge" "ivybridge" "haswell" "broadwell" "skylake" "skylake-avx512" "icelake-server" "alderlake"
    "sapphirerapids");

/// Each line has a model, then the processors that it stands for.
const LLVM_ALIASES: &str = include_str!("../../models/llvm/aliases.txt");
const HARDWARE_ALIASES: &str = include_str!("../../models/hardware/aliases.txt");

const UNREFINED: &str =
    "LLVM's figures and rules, with nothing added for this processor. Not checked against measurements.";

fn text_for(cpu: &str, aliases: &str, texts: &[(&str, &'static str)]) -> Option<&'static str> {
    let model = aliases.lines().find(|line| line.split(' ').any(|name| name == cpu))?.split(' ').next()?;
    texts.iter().find(|known| known.0 == model).map(|known| known.1)
}

impl Model {
    /// LLVM 22's model of the in-order Atom (Bonnell and Saltwell).
    pub fn atom() -> &'static Model {
        static ATOM: LazyLock<Model> =
            LazyLock::new(|| Model::built_in("atom", Fidelity::Llvm).expect("a built-in model"));
        &ATOM
    }

    /// The model of a processor, by any of LLVM's names for it.
    pub fn built_in(cpu: &str, fidelity: Fidelity) -> Result<Model, Error> {
        let refined = (fidelity == Fidelity::Hardware).then(|| text_for(cpu, HARDWARE_ALIASES, HARDWARE));
        if let Some(Some(text)) = refined {
            return parse(text, Origin::Written);
        }
        let text = text_for(cpu, LLVM_ALIASES, LLVM).ok_or_else(|| Error::UnknownCpu(cpu.into()))?;
        Ok(Model { note: refined.map(|_| UNREFINED.into()), ..parse(text, Origin::Generated)? })
    }

    /// Every name that [`Model::built_in`] takes, sorted.
    pub fn built_in_names() -> Vec<&'static str> {
        let mut names: Vec<&str> = LLVM_ALIASES.split_ascii_whitespace().collect();
        names.sort_unstable();
        names.dedup();
        names
    }
}
