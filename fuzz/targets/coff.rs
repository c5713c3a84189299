//! COFF objects with their CodeView and their Win64 unwind and exception tables.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let [0x64, 0x86, ..] | [0x4c, 0x01, ..] | [0, 0, 0xff, 0xff, ..] = bytes {
        padfn_fuzz::run_commands(bytes);
    }
});
