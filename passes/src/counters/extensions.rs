//! The instruction-set extensions that an instruction needs, by the names of their CPUID flags.

use std::sync::LazyLock;

use iced_x86::CpuidFeature::{self, *};
use iced_x86::{Instruction, Mnemonic};

/// What is part of every processor that padfn is for, and so no extension.
const BASE: &[CpuidFeature] =
    &[INTEL8086, INTEL186, INTEL286, INTEL386, INTEL486, X64, CPUID, MULTIBYTENOP, PAUSE, FPU287, FPU387];

/// What Bonnell and Saltwell have. Some models lack 64-bit mode or VMX.
const ATOM: &[CpuidFeature] = &[
    FPU, MMX, SSE, SSE2, SSE3, SSSE3, MOVBE, CMOV, CX8, CMPXCHG16B, FXSR, CLFSH, MONITOR, MSR, RDPMC, SEP, SMM,
    SYSCALL, TSC, VMX,
];

/// By feature.
static NAMES: LazyLock<Vec<String>> =
    LazyLock::new(|| CpuidFeature::values().map(|feature| format!("{feature:?}").to_lowercase()).collect());

pub(super) fn name(feature: CpuidFeature) -> Option<&'static str> {
    (!BASE.contains(&feature)).then(|| NAMES[feature as usize].as_str())
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    CpuidFeature::values().filter_map(name)
}

pub(super) fn needed_by(instruction: &Instruction) -> impl Iterator<Item = &'static str> + use<> {
    let features = instruction.cpuid_features().iter();
    features.filter_map(|&feature| name(if matches!(feature, FPU287 | FPU387) { FPU } else { feature }))
}

pub(super) fn is_on_atom(extension: &str) -> bool {
    ATOM.iter().any(|&feature| name(feature) == Some(extension))
}

/// Compilers emit these for any processor: an older one takes `tzcnt` for `bsf`, and the others for NOPs.
pub(super) fn runs_anywhere(instruction: &Instruction) -> bool {
    use Mnemonic::{Endbr32, Endbr64, Rdsspd, Rdsspq, Tzcnt};
    matches!(instruction.mnemonic(), Endbr32 | Endbr64 | Rdsspd | Rdsspq | Tzcnt)
}

pub(super) fn runs_on_atom(instruction: &Instruction) -> bool {
    runs_anywhere(instruction)
        || instruction.cpuid_features().iter().all(|feature| BASE.contains(feature) || ATOM.contains(feature))
}
