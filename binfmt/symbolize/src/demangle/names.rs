//! Demangles symbols.

use std::borrow::Cow;

use super::{itanium, microsoft};

/// The name in the source, for an Itanium C++, Rust or MSVC symbol. Any other symbol is its own name.
pub fn demangle(symbol: &str) -> Cow<'_, str> {
    demangle_with(symbol, |found| found.declaration)
}

/// For an instruction's operand, where the type that MSVC puts into a variable's symbol would read as assembly.
pub fn demangle_operand(symbol: &[u8]) -> String {
    let symbol = String::from_utf8_lossy(symbol);
    let (import, symbol) = symbol.strip_prefix("__imp_").map_or(("", &*symbol), |rest| ("__imp_", rest));
    format!("{import}{}", demangle_with(symbol, |found| found.name))
}

/// Whether `name` is a symbol, or its demangled name with or without the signature.
pub fn is_meant_by(symbol: &str, name: &str) -> bool {
    let full = demangle(symbol);
    let is_whole = |(at, _): (usize, &str)| {
        let (before, after) = (&full[..at], &full[at + name.len()..]);
        (before.is_empty() || before.ends_with([' ', '*', '&']) && !before.contains(['(', '<']))
            && (after.is_empty() || after.starts_with(['(', '@']))
    };
    !name.is_empty() && (symbol == name || full.match_indices(name).any(is_whole))
}

fn demangle_with(symbol: &str, choose: fn(microsoft::Symbol) -> String) -> Cow<'_, str> {
    // An ELF symbol may carry its version, and 32-bit Windows puts an underscore ahead of every name.
    let (name, version) = symbol.split_at(symbol.find('@').unwrap_or(symbol.len()));
    let name = name.strip_prefix('_').filter(|rest| rest.starts_with('_')).unwrap_or(name);
    let demangled = match name.as_bytes() {
        [b'?', ..] => microsoft::parse(symbol).map(choose),
        [b'_', b'Z' | b'R', ..] => rust(name).or_else(|| itanium::parse(name, false)).map(|name| name + version),
        _ => None,
    };
    demangled.map_or(Cow::Borrowed(symbol), Cow::Owned)
}

/// Rust's older symbols are Itanium's in form, and are told by the hash at their end.
fn rust(symbol: &str) -> Option<String> {
    let name = rustc_demangle::try_demangle(symbol).ok()?;
    let plain = format!("{name:#}");
    (symbol.starts_with("_R") || plain != name.to_string()).then_some(plain)
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn each_scheme_is_demangled() {
        for (symbol, name) in [
            ("_ZN3geo5Point4normEv", "geo::Point::norm()"),
            ("__ZN3geo4areaEii", "geo::area(int, int)"),
            ("_ZN3geo4areaEii@@GEO_1", "geo::area(int, int)@@GEO_1"),
            ("_ZN3geo4area17h0123456789abcdefE", "geo::area"),
            ("_RNvCs1234_3geo4area", "geo::area"),
            ("?area@geo@@YAHHH@Z", "int geo::area(int, int)"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }

    #[test]
    fn what_llvm_fails_on_is_demangled_too() {
        for (symbol, name) in [
            ("_ZZ3runvENK3$_1clIRdEEDaOT_", "auto run()::$_1::operator()<double&>(double&) const"),
            ("_Z1fIIicEEvDpT_", "void f<int, char>(int, char)"),
            ("_ZNK1AcvSt6vectorIiSaIiEEEv", "A::operator std::vector<int, std::allocator<int>>() const"),
        ] {
            assert_eq!((&*demangle(symbol), crate::demangle_as_llvm(symbol)), (name, None));
        }
    }

    #[test]
    fn symbols_that_nest_or_grow_without_end_stay() {
        let digit = |nth: u32| char::from_digit(nth, 36).unwrap().to_ascii_uppercase();
        let doubling: String = (0..35).map(|nth| format!("S_IS{0}_S{0}_E", digit(nth))).collect();
        let tenfold: String = (0..9).map(|nth| format!("P6AX{}@Z", nth.to_string().repeat(10))).collect();
        for symbol in [
            format!("?f@@YAXPAH{tenfold}@Z"),
            format!("?f@@YAX{}H{}@Z", "V?$a@".repeat(30), "@@V1@V1@".repeat(29) + "@@"),
            format!("_Z1f1AIiE{doubling}"),
            format!("_Z1f{}i", "P".repeat(100_000)),
            format!("_Z1fI{}", "J".repeat(100_000)),
            format!("_Z{}", "Z".repeat(100_000)),
            format!("?f@@YAX{}@Z", "PA".repeat(2000)),
            format!("?f@@YAX{}", "V?$a@".repeat(800)),
        ] {
            assert_eq!(demangle(&symbol), symbol);
        }
    }

    #[test]
    fn other_symbols_stay() {
        for symbol in ["main", "i", "_Z", "_Reset", "__init", "?", "_area@8", ""] {
            assert_eq!(demangle(symbol), symbol);
        }
    }
}
