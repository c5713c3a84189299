//! Symbols in Itanium's, Rust's and Microsoft's mangling.

#![no_main]

use padfn_binfmt::source::{demangle, demangle_as_llvm};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let symbol = String::from_utf8_lossy(bytes);
    demangle(&symbol);
    demangle_as_llvm(&symbol);
});
