//! Demangles symbols.

use std::borrow::Cow;
use std::fmt::{self, Write};

use cpp_demangle::DemangleOptions;
use msvc_demangler::DemangleFlags;

/// Back references let a short symbol stand for a name of any length. One longer than this stays mangled.
const NAME_LIMIT: usize = 1 << 16;

/// The name in the source, for an Itanium C++, Rust or MSVC symbol. Any other symbol is its own name.
pub fn demangle(symbol: &str) -> Cow<'_, str> {
    // An ELF symbol may carry its version, and 32-bit Windows puts an underscore ahead of every name.
    let (name, version) = symbol.split_at(symbol.find('@').unwrap_or(symbol.len()));
    let name = name.strip_prefix('_').filter(|rest| rest.starts_with('_')).unwrap_or(name);
    let demangled = match name.as_bytes() {
        [b'?', ..] => microsoft(symbol),
        [b'_', b'Z' | b'R', ..] => rust(name).or_else(|| itanium(name)).map(|name| name + version),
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

fn itanium(symbol: &str) -> Option<String> {
    let mut name = Bounded(String::new());
    cpp_demangle::Symbol::new(symbol).ok()?.structured_demangle(&mut name, &DemangleOptions::new()).ok()?;
    Some(name.0)
}

/// The library has no bound on its recursion. MSVC itself replaces a longer symbol by its hash.
fn microsoft(symbol: &str) -> Option<String> {
    let flags = DemangleFlags::llvm() | DemangleFlags::NO_ACCESS_SPECIFIERS | DemangleFlags::NO_MS_KEYWORDS;
    (symbol.len() <= 4096).then(|| msvc_demangler::demangle(symbol, flags).ok())?
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > NAME_LIMIT { Err(fmt::Error) } else { Ok(()) }
    }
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
    fn other_symbols_stay() {
        for symbol in ["main", "i", "_Z", "_Reset", "__init", "?", "_area@8", ""] {
            assert_eq!(demangle(symbol), symbol);
        }
    }
}
