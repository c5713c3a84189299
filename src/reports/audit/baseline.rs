//! Tells new findings from those of an earlier audit. A baseline is that audit's JSON.

use std::collections::HashMap;
use std::path::Path;

use padfn_binfmt::Inst;
use serde::Deserialize;

use super::{Audit, VERSION};
use crate::error::{Context, Result};
use crate::files::documents;
use crate::files::input::Binary;
use crate::files::scan::Origin;
use crate::reports::stable_name::stable_name;

#[derive(Deserialize)]
pub(crate) struct Baseline {
    findings: Vec<Known>,
}

#[derive(Deserialize)]
struct Known {
    #[serde(flatten)]
    origin: Origin,
    fingerprint: String,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

/// What a finding is known by. It holds no address: a function with no symbol goes by the mnemonics on its path.
pub(super) fn fingerprint(symbol: Option<&str>, path: &[Inst]) -> String {
    let mnemonics = path.iter().filter(|inst| !inst.is_nop()).map(|inst| format!("{:?}", inst.decoded().mnemonic()));
    match symbol {
        Some(symbol) => stable_name(symbol),
        None => format!("<{}>", mnemonics.collect::<Vec<_>>().join(" ").to_lowercase()),
    }
}

impl Baseline {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&Binary::open(path)?).about(path)
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = documents::decode(bytes);
        let invalid = |error| format!("not a baseline, which `padfn audit --format json` writes: {error}");
        let Versioned { version } = serde_json::from_str(&text).map_err(invalid)?;
        if version > VERSION {
            return Err(format!("a baseline of version {version} needs a later padfn"));
        }
        serde_json::from_str(&text).map_err(invalid)
    }

    /// Each entry excuses one finding: one in the same object if there is any, and else one in another, as files are
    /// renamed and functions move between them.
    pub fn apply(&self, audit: &mut Audit) {
        let mut anywhere: HashMap<&str, usize> = HashMap::new();
        let mut by_object: HashMap<(Origin, String), usize> = HashMap::new();
        for Known { origin, fingerprint } in &self.findings {
            *anywhere.entry(fingerprint).or_default() += 1;
            *by_object.entry((origin.clone(), fingerprint.clone())).or_default() += 1;
        }
        let take = |left: Option<&mut usize>| left.filter(|left| **left > 0).map(|left| *left -= 1).is_some();
        for finding in &mut audit.findings {
            let is_in_place = take(by_object.get_mut(&(finding.origin.clone(), finding.fingerprint.clone())));
            finding.known = Some(is_in_place && take(anywhere.get_mut(&*finding.fingerprint)));
        }
        for finding in audit.findings.iter_mut().filter(|finding| finding.is_new()) {
            finding.known = Some(take(anywhere.get_mut(&*finding.fingerprint)));
        }
        audit.count();
    }
}
