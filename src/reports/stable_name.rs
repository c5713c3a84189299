//! What stays the same of a function's name when a program is built again.

use padfn_binfmt::source::demangle;

/// The demangled name, which has no Rust hash, less the serial numbers that compilers give to their copies of a function:
/// `.constprop.3`, `.llvm.8812`.
pub(crate) fn stable_name(symbol: &str) -> String {
    let mut words = symbol.split('.');
    let stem = words.next().unwrap_or_default();
    let is_serial = |word: &&str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit());
    let plain: Vec<_> = [stem].into_iter().chain(words.filter(|word| !is_serial(word))).collect();
    demangle(plain.join(".").trim_end_matches(".llvm")).into_owned()
}

#[cfg(test)]
mod tests {
    use super::stable_name;

    #[test]
    fn serial_numbers_and_hashes_go() {
        assert_eq!(stable_name("step.constprop.3.isra.0"), "step.constprop.isra");
        assert_eq!(stable_name("_ZN3geo4area17h0123456789abcdefE.llvm.8812"), "geo::area");
        assert_eq!(stable_name("sha256"), "sha256");
    }
}
