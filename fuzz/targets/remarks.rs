//! Remarks, as YAML or bitstream, through to the annotated source.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| padfn::fuzzing::remarks(bytes));
