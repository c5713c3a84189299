//! GNU, BSD and Microsoft archives.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if bytes.starts_with(b"!<") {
        padfn_fuzz::run_commands(bytes);
    }
});
