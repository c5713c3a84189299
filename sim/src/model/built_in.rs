//! The models that come with padfn.

use super::Model;
use super::dump::AVX512_HEADING;
use super::parse::{Origin, VERSION, parse};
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
    "sapphirerapids" "znver1" "znver2" "znver3" "znver4" "znver5");
/// In a hardware model, the lines behind this one are not part of the `base` of a file of version 1, whose results stay.
/// Calibrated files list only what differs from their base, so once released, any change to a model needs a new version.
const SINCE_VERSION_2: &str = "# Since version 2";

/// What `--calibrate` found on Golden Cove, the core of both Sapphire Rapids and Alder Lake.
const GOLDEN_COVE: &str = include_str!("../../models/measured/golden-cove.forms");

/// Each line has a model, then the processors that it stands for.
const LLVM_ALIASES: &str = include_str!("../../models/llvm/aliases.txt");
const HARDWARE_ALIASES: &str = include_str!("../../models/hardware/aliases.txt");

const UNREFINED: &str =
    "LLVM's figures and rules, with nothing added for this processor. Not checked against measurements.";

fn text_for(cpu: &str, aliases: &str, texts: &[(&'static str, &'static str)]) -> Option<(&'static str, &'static str)> {
    let model = aliases.lines().find(|line| line.split(' ').any(|name| name == cpu))?.split(' ').next()?;
    texts.iter().find(|known| known.0 == model).copied()
}

fn measured_forms(model: &str) -> String {
    match model {
        "sapphirerapids" => GOLDEN_COVE.into(),
        "alderlake" => GOLDEN_COVE.split(AVX512_HEADING).next().unwrap_or_default().replace("SPRPort", "ADLPPort"),
        _ => String::new(),
    }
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
        Model::built_in_as_of(cpu, fidelity, VERSION)
    }

    pub(super) fn built_in_as_of(cpu: &str, fidelity: Fidelity, version: u32) -> Result<Model, Error> {
        let refined = (fidelity == Fidelity::Hardware).then(|| text_for(cpu, HARDWARE_ALIASES, HARDWARE));
        if let Some(Some((model, text))) = refined {
            return match version {
                1 => parse(text.split(SINCE_VERSION_2).next().unwrap_or_default(), Origin::Written),
                _ => parse(&(text.to_owned() + &measured_forms(model)), Origin::Written),
            };
        }
        let (_, text) = text_for(cpu, LLVM_ALIASES, LLVM).ok_or_else(|| Error::UnknownCpu(cpu.into()))?;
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
