//! ELF and PE programs and libraries, and behind the separator a PDB.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let [0x7f, b'E', b'L', b'F', _, _, _, _, _, _, _, _, _, _, _, _, 2 | 3, 0, ..] | [b'M', b'Z', ..] = bytes {
        padfn_fuzz::run_commands(bytes);
    }
});
