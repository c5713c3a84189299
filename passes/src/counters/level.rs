//! The micro-architecture levels of the x86-64 psABI, which `-march=x86-64-v2` and the like name.

use std::fmt::{self, Display};
use std::str::FromStr;

use iced_x86::CpuidFeature::{self, *};
use iced_x86::{CodeSize, Instruction, Mnemonic};

use super::extensions;

/// What each level adds to the one before. The first also has what the psABI leaves unsaid, as every x86-64 processor has it.
const ADDITIONS: [&[CpuidFeature]; 4] = [
    &[CMOV, CX8, FPU, FXSR, MMX, SYSCALL, SSE, SSE2, CLFSH, MSR, RDPMC, SEP, SMM, TSC],
    &[CMPXCHG16B, POPCNT, SSE3, SSSE3, SSE4_1, SSE4_2],
    &[AVX, AVX2, BMI1, BMI2, F16C, FMA, LZCNT, MOVBE, XSAVE],
    &[AVX512F, AVX512BW, AVX512CD, AVX512DQ, AVX512VL],
];
/// `lahf` and `sahf` are an extension only in 64-bit mode, and the decoder has no name for it.
const LAHF_SAHF: Requirement = Requirement { extension: "lahf_sahf", level: Some(Level(2)) };

/// One of `x86-64-v1` to `x86-64-v4`. Each has all that the lower ones have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level(u8);

/// An extension that an instruction needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Requirement {
    /// Its name.
    pub extension: &'static str,
    /// The lowest level that has it. None has AES, for one.
    pub level: Option<Level>,
}

impl Level {
    /// What an instruction needs that this level lacks.
    pub fn lacks(self, instruction: &Instruction) -> impl Iterator<Item = Requirement> + use<> {
        let features = if extensions::runs_anywhere(instruction) { &[] } else { instruction.cpuid_features() };
        let requirement = |&feature: &CpuidFeature| {
            let level = (1..).zip(ADDITIONS).find(|(_, added)| added.contains(&feature)).map(|(level, _)| Self(level));
            Some(Requirement { extension: extensions::name(feature)?, level })
        };
        let moves_flags = matches!(instruction.mnemonic(), Mnemonic::Lahf | Mnemonic::Sahf)
            && instruction.code_size() == CodeSize::Code64;
        let all = features.iter().filter_map(requirement).chain(moves_flags.then_some(LAHF_SAHF));
        all.filter(move |needed| needed.level.is_none_or(|level| level > self))
    }
}

impl FromStr for Level {
    type Err = &'static str;

    /// `x86-64-v2`, or just `v2`. Compilers call the first level `x86-64`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_lowercase().replace('_', "-");
        match text.strip_prefix("x86-64-").unwrap_or(&text) {
            "v1" | "x86-64" => Ok(Self(1)),
            "v2" => Ok(Self(2)),
            "v3" => Ok(Self(3)),
            "v4" => Ok(Self(4)),
            _ => Err("the levels are x86-64-v1, x86-64-v2, x86-64-v3 and x86-64-v4"),
        }
    }
}

impl Display for Level {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "x86-64-v{}", self.0)
    }
}
