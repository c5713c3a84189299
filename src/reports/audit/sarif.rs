//! An audit in SARIF 2.1.0, for code-scanning services.

use padfn_passes::PadShort;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{Audit, Finding, Gap};
use crate::reports::catalogue;

const SCHEMA: &str = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const SHORT_RETURN: &str = "short-return";
const NOT_ANALYSED: &str = "not-analysed";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

pub(crate) fn log(audit: &Audit, is_strict: bool) -> Value {
    let rule = |id, name, short, help| json!({ "id": id, "name": name, "shortDescription": { "text": short }, "fullDescription": { "text": help }, "help": { "text": help } });
    let mut rules = vec![
        rule(
            SHORT_RETURN,
            "ShortReturn",
            "A function returns too early for Intel Atom",
            "On in-order Atom cores, loading the return address within four cycles of the call stalls. \
             `padfn IN -o OUT` pads the function with NOPs.",
        ),
        rule(NOT_ANALYSED, "NotAnalysed", "Code could not be analysed", "Short returns in this code are not found."),
    ];
    let is_run = |name| name != PadShort::NAME && audit.passes.iter().any(|pass| pass == name);
    for pass in catalogue::PASSES.iter().filter(|pass| is_run(pass.name)) {
        rules.push(rule(pass.name, pass.name, pass.summary, pass.summary));
    }
    let findings = audit.findings.iter().map(result);
    let results: Vec<_> = findings.chain(audit.unanalysed.iter().map(|gap| not_analysed(gap, is_strict))).collect();
    let failures: Vec<_> =
        audit.errors.iter().map(|error| json!({ "level": "error", "message": message(error) })).collect();
    json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "padfn", "version": env!("CARGO_PKG_VERSION"), "rules": rules } },
            "invocations": [{ "executionSuccessful": failures.is_empty(), "toolExecutionNotifications": failures }],
            "results": results,
        }],
    })
}

fn result(finding: &Finding) -> Value {
    let (fault, remedy) = (&finding.message, finding.remedy());
    let link = if finding.cycles.is_some() { "" } else { ":" };
    let binary = in_binary(&finding.origin.file, Some(finding.address));
    let physical = finding.source.as_ref().map_or(binary.clone(), |source| {
        let mut region = json!({ "startLine": source.line });
        if source.column > 0 {
            region["startColumn"] = source.column.into();
        }
        json!({ "artifactLocation": { "uri": uri(&source.file) }, "region": region })
    });
    let path: Vec<_> = finding.path.iter().map(|step| &step.text).collect();
    let mut result = json!({
        "ruleId": if finding.pass == PadShort::NAME { SHORT_RETURN } else { finding.pass },
        "level": "warning",
        "message": message(&format!("{} in {}{link} {fault}; {remedy}.", finding.function, finding.origin)),
        "analysisTarget": binary["artifactLocation"],
        "locations": [{
            "physicalLocation": physical,
            "logicalLocations": [{ "kind": "function", "fullyQualifiedName": finding.function, "decoratedName": finding.symbol }],
        }],
        "partialFingerprints": { "function/v1": finding.fingerprint },
        "properties": { "address": finding.address, "cycles": finding.cycles, "fixable": finding.fixable, "path": path },
    });
    if let Some(is_known) = finding.known {
        result["baselineState"] = if is_known { "unchanged" } else { "new" }.into();
    }
    result
}

fn not_analysed(gap: &Gap, is_strict: bool) -> Value {
    json!({
        "ruleId": NOT_ANALYSED,
        "level": if is_strict { "warning" } else { "note" },
        "message": message(&format!("{}: {}.", gap.origin, gap.describe())),
        "locations": [{ "physicalLocation": in_binary(&gap.origin.file, gap.address) }],
    })
}

fn in_binary(file: &str, address: Option<u64>) -> Value {
    let mut location = json!({ "artifactLocation": { "uri": uri(file) } });
    if let Some(address) = address {
        location["address"] = json!({ "absoluteAddress": address, "kind": "instruction" });
    }
    location
}

/// In a message, `[text](target)` is a link and `{0}` a placeholder.
fn message(text: &str) -> Value {
    json!({ "text": text.replace("](", "] (").replace('{', "{{").replace('}', "}}") })
}

/// Debug information may hold Windows paths on any host.
fn uri(path: &str) -> String {
    let encode = |path: &str| utf8_percent_encode(path, RESERVED).to_string();
    match path.as_bytes() {
        [drive, b':', b'\\' | b'/', ..] if drive.is_ascii_alphabetic() => {
            format!("file:///{}{}", &path[..2], encode(&path[2..].replace('\\', "/")))
        }
        [b'/', ..] => format!("file://{}", encode(path)),
        _ => encode(&path.trim_start_matches("./").replace('\\', "/")),
    }
}
