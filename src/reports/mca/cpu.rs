//! From the name of a processor to its model.

use padfn_sim::{Bench, Fidelity, Model, Unmeasured};

use crate::error::{Error, Result};

pub(crate) fn model(cpu: &str, fidelity: Fidelity) -> Result<Model> {
    Model::built_in(cpu, fidelity).map_err(|cause| {
        let (mut names, wanted) = (Model::built_in_names(), cpu.to_lowercase());
        names.sort_by(|a, b| strsim::jaro_winkler(b, &wanted).total_cmp(&strsim::jaro_winkler(a, &wanted)));
        Error(format!("{cause}; the nearest are {}; -mcpu=help lists all", names[..3].join(", ")))
    })
}

/// The text of `-mcpu=help`.
pub(crate) fn list() -> String {
    let line = |name: &str| {
        let model = |fidelity| Model::built_in(name, fidelity).map(|model| model.name().to_owned()).unwrap_or_default();
        format!("  {name:<24}{:<18}{}\n", model(Fidelity::Llvm), model(Fidelity::Hardware))
    };
    let lines: String = Model::built_in_names().into_iter().map(line).collect();
    format!(
        "  {:<24}{:<18}--model hardware\n{lines}  native                  the processor that padfn runs on\n",
        "-mcpu", "--model llvm"
    )
}

/// The name of the processor that this runs on.
pub(crate) fn native() -> Result<&'static str> {
    let known = signature().and_then(|(vendor, signature)| named(&vendor, signature));
    known.ok_or_else(|| {
        Error("padfn has no model of this machine's processor: name one with -mcpu (see -mcpu=help), or make one with --calibrate".into())
    })
}

/// The hardware model of this processor, if it has one with mechanisms.
fn native_model() -> Option<(&'static str, Model)> {
    let name = native().ok()?;
    Some((name, Model::built_in(name, Fidelity::Hardware).ok().filter(Model::splits)?))
}

/// The model from which to calibrate: this processor's, or else its maker's latest.
pub(crate) fn nearest_to_native() -> &'static str {
    let is_intel = signature().is_some_and(|(vendor, _)| &vendor == b"Genu");
    native_model().map_or(if is_intel { "sapphirerapids" } else { "znver5" }, |known| known.0)
}

pub(crate) fn bench() -> Result<Bench, Unmeasured> {
    Bench::new(native_model().map(|known| known.1.issue_width()))
}

#[cfg(target_arch = "x86_64")]
fn signature() -> Option<([u8; 4], u32)> {
    use std::arch::x86_64::__cpuid;
    Some((__cpuid(0).ebx.to_le_bytes(), __cpuid(1).eax))
}

#[cfg(not(target_arch = "x86_64"))]
fn signature() -> Option<([u8; 4], u32)> {
    None
}

/// `vendor` is the start of CPUID's vendor string, and `signature` is EAX of leaf 1.
fn named(vendor: &[u8; 4], signature: u32) -> Option<&'static str> {
    let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
    let model = signature >> 4 & 0xf | signature >> 12 & 0xf0;
    Some(match (vendor, family, model) {
        (b"Genu", 6, 0x1c | 0x26 | 0x27 | 0x35 | 0x36) => "bonnell",
        (b"Genu", 6, 0x37 | 0x4a | 0x4c | 0x4d | 0x5a | 0x5d) => "silvermont",
        (b"Genu", 6, 0x5c | 0x5f) => "goldmont",
        (b"Genu", 6, 0x7a) => "goldmont-plus",
        (b"Genu", 6, 0x86 | 0x8a | 0x96 | 0x9c) => "tremont",
        (b"Genu", 6, 0x0f | 0x16) => "core2",
        (b"Genu", 6, 0x17 | 0x1d) => "penryn",
        (b"Genu", 6, 0x1a | 0x1e | 0x1f | 0x2e) => "nehalem",
        (b"Genu", 6, 0x25 | 0x2c | 0x2f) => "westmere",
        (b"Genu", 6, 0x2a | 0x2d) => "sandybridge",
        (b"Genu", 6, 0x3a | 0x3e) => "ivybridge",
        (b"Genu", 6, 0x3c | 0x3f | 0x45 | 0x46) => "haswell",
        (b"Genu", 6, 0x3d | 0x47 | 0x4f | 0x56) => "broadwell",
        (b"Genu", 6, 0x4e | 0x5e | 0x8e | 0x9e | 0xa5 | 0xa6) => "skylake",
        (b"Genu", 6, 0x55) => "skylake-avx512",
        (b"Genu", 6, 0x66) => "cannonlake",
        (b"Genu", 6, 0x7d | 0x7e) => "icelake-client",
        (b"Genu", 6, 0x6a | 0x6c) => "icelake-server",
        (b"Genu", 6, 0x8c | 0x8d) => "tigerlake",
        (b"Genu", 6, 0xa7) => "rocketlake",
        (b"Genu", 6, 0x97 | 0x9a) => "alderlake",
        (b"Genu", 6, 0xbe) => "gracemont",
        (b"Genu", 6, 0xb7 | 0xba | 0xbf) => "raptorlake",
        (b"Genu", 6, 0xaa | 0xac) => "meteorlake",
        (b"Genu", 6, 0xb5 | 0xc5 | 0xc6) => "arrowlake",
        (b"Genu", 6, 0xbd) => "lunarlake",
        (b"Genu", 6, 0xcc) => "pantherlake",
        (b"Genu", 6, 0x8f) => "sapphirerapids",
        (b"Genu", 6, 0xcf) => "emeraldrapids",
        (b"Genu", 6, 0xad | 0xae) => "graniterapids",
        (b"Genu", 6, 0xaf) => "sierraforest",
        (b"Auth", 0x15, 0x60..) => "bdver4",
        (b"Auth", 0x15, _) => "bdver2",
        (b"Auth", 0x16, _) => "btver2",
        (b"Auth", 0x17, ..0x30) | (b"Hygo", 0x18, _) => "znver1",
        (b"Auth", 0x17, _) => "znver2",
        (b"Auth", 0x19, 0x10..0x20 | 0x60..0x80 | 0xa0..0xb0) => "znver4",
        (b"Auth", 0x19, _) => "znver3",
        (b"Auth", 0x1a, _) => "znver5",
        _ => return None,
    })
}

#[test]
fn signatures_name_their_processors() {
    assert_eq!(named(b"Genu", 0x0001_06c2), Some("bonnell"));
    assert_eq!(named(b"Genu", 0x0005_06e3), Some("skylake"));
    assert_eq!(named(b"Auth", 0x00a0_0f11), Some("znver3"));
    assert_eq!(named(b"Auth", 0x00a1_0f11), Some("znver4"));
    assert_eq!(named(b"Genu", 0x0000_0f29), None);
}
