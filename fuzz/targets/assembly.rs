//! Assembly text for `mca`, and behind the separator the code that an assembler is supposed to have made of it.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (text, code) = padfn_fuzz::halves(bytes);
    // A fuzzer has no business opening files of its own choice.
    if memchr::memmem::find(&text.to_ascii_lowercase(), b".include").is_none() {
        padfn::fuzzing::assembly(text, code);
    }
});
