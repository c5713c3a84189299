//! What release 0.1.0 wrote about `examples/queue.o` is in `tests/stored`. It still opens, and today's JSON has all of it.

#[path = "../inspect/samples.rs"]
mod samples;

use padfn_tests::Scratch;
use samples::json;
use serde_json::Value;

fn with_stored() -> Scratch {
    let scratch = Scratch::default();
    scratch.ok("cp \"$ROOT\"/tests/stored/* \"$ROOT\"/examples/queue.o .");
    scratch
}

/// `new` may have more fields than `old`, and differs in nothing else.
#[track_caller]
fn assert_extends(new: &Value, old: &Value, path: &str) {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => old.iter().for_each(|(key, old)| {
            assert_extends(
                new.get(key).unwrap_or_else(|| panic!("{path}.{key} is gone")),
                old,
                &format!("{path}.{key}"),
            )
        }),
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            new.iter().zip(old).for_each(|(new, old)| assert_extends(new, old, &format!("{path}[]")))
        }
        _ => assert_eq!(new, old, "{path}"),
    }
}

#[test]
fn version_1_keeps_each_field() {
    let scratch = with_stored();
    for (stored, command, status) in [
        ("audit-1.json", "padfn audit queue.o --format json", 1),
        ("counters-1.json", "padfn counters queue.o --format json", 0),
        ("report-1.json", "padfn queue.o -o out.o --report new.json; cat new.json", 0),
    ] {
        assert_extends(
            &json(&scratch, command, status),
            &serde_json::from_slice(&scratch.read(stored)).unwrap(),
            stored,
        );
    }
}

#[test]
fn a_baseline_of_version_1_excuses_its_findings() {
    assert!(with_stored().ok("padfn audit queue.o --baseline audit-1.json").ends_with("0 new, 2 in the baseline\n"));
}
