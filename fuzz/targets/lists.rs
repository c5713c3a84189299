//! The small text formats: profiles, lists of names, response files, compilers' arguments, baselines and `--hex`.

#![no_main]

use padfn::{Filter, Profile};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    _ = Profile::parse(&text, 99.9);
    _ = Filter::new(&text.lines().map(String::from).collect::<Vec<_>>(), &[]);
    padfn::fuzzing::arguments(bytes);
    padfn::fuzzing::baseline(bytes);
    padfn::fuzzing::hex(&text);
});
