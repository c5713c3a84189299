//! ELF objects with their DWARF, CFI and call-site tables, and behind the separator a `.dwo` file.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let [0x7f, b'E', b'L', b'F', _, _, _, _, _, _, _, _, _, _, _, _, 1, 0, ..] = bytes {
        padfn_fuzz::run_commands(bytes);
    }
});
