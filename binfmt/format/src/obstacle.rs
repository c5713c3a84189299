//! Recognises the files and the code that any edit would break, whatever their format.

use memchr::memmem;

use crate::Reason;
use crate::model::{Object, Pinned, Role};

/// The tables of Go and of .NET.
const RUNTIME_SECTIONS: &[&[u8]] =
    &[b".gopclntab", b".data.rel.ro.gopclntab", b".go.buildinfo", b".note.go.buildid", b".managed", b"__managedcode"];
/// The tables with which a kernel patches its own code and handles its faults. In an object their relocations show which
/// functions they concern, so only those are left alone.
const KERNEL_SECTIONS: &[&[u8]] = &[b"__ex_table", b".orc_unwind", b".altinstructions"];
/// Go's table of functions, where sections have no such names.
const GO_SYMBOL: &[u8] = b"runtime.pclntab";
/// What opens the data of a Go program, where sections have no such names.
const GO_MARK: &[u8] = b"\xff Go buildinf:";
const GO_MARK_REACH: usize = 4096;

/// Parts of the names by which FIPS modules find the bytes that they hash.
const SELF_CHECK_SYMBOLS: &[&[u8]] =
    &[b"FIPS_text_start", b"bcm_text_start", b"BORINGSSL_integrity_test", b"wolfCrypt_FIPS_first"];
/// The setting that holds the hash of OpenSSL's FIPS provider.
const FIPS_PROVIDER_MARK: &[u8] = b"module-mac\0";
/// Where libgcrypt and GnuTLS keep a hash of themselves.
const SELF_CHECK_SECTIONS: &[&[u8]] = &[b".note.fdo.integrity", b".hmac"];
/// NSIS installers hold a CRC of the whole file, and a kernel's signature covers it.
const TRAILER_MARKS: &[&[u8]] = &[b"NullsoftInst", b"~Module signature appended~"];
/// How many bytes at either end of a trailer are searched for those.
const TRAILER_HEAD: usize = 1024;
const TRAILER_TAIL: usize = 64;
/// The most that V8 aligns a built-in function to.
const BUILTIN_ALIGN: i64 = 64;

/// `trailer` is what follows the last section of a linked file.
pub fn find(object: &Object, trailer: &[u8]) -> Option<Reason> {
    let has_section = |names: &[&[u8]]| object.sections.iter().any(|section| names.contains(&section.name));
    let data = || object.sections_with(Role::Data).map(|(_, section)| &section.data);
    let symbols = || object.symbols.iter().filter(|symbol| symbol.section.is_some()).map(|symbol| symbol.name);
    let is_fips_provider = symbols().any(|name| name == b"OSSL_provider_init")
        && data().any(|data| memmem::find(data, FIPS_PROVIDER_MARK).is_some());
    let ends = [&trailer[..trailer.len().min(TRAILER_HEAD)], &trailer[trailer.len().saturating_sub(TRAILER_TAIL)..]];
    let opens_go_data = |data: &[u8]| memmem::find(&data[..data.len().min(GO_MARK_REACH)], GO_MARK).is_some();
    let has_own_tables = match object.is_linked() {
        true => has_section(KERNEL_SECTIONS) || data().any(|data| opens_go_data(data)),
        false => symbols().any(|name| name == GO_SYMBOL),
    };
    if has_own_tables || has_section(RUNTIME_SECTIONS) {
        Some(Reason::OwnTables)
    } else if object.is_linked() && object.sections.iter().any(|section| section.name.starts_with(b"UPX")) {
        Some(Reason::Packed)
    } else if has_section(SELF_CHECK_SECTIONS)
        || is_fips_provider
        || symbols().any(|name| SELF_CHECK_SYMBOLS.iter().any(|end| name.ends_with(end)))
        || TRAILER_MARKS.iter().any(|mark| ends.iter().any(|end| memmem::find(end, mark).is_some()))
    {
        Some(Reason::SelfChecking)
    } else {
        None
    }
}

/// V8 keeps its built-in functions in one blob, which it finds them in by plain offsets and which it copies when it starts.
pub fn copied_code(object: &Object) -> Option<Pinned> {
    let builtins = object.symbols.iter().filter(|symbol| symbol.name.starts_with(b"Builtins_"));
    let mut builtins =
        builtins.filter_map(|symbol| Some((symbol.section.filter(|&id| object.is_code(id))?, symbol))).peekable();
    let section = builtins.peek()?.0;
    object.symbols.iter().find(|symbol| symbol.name.starts_with(b"v8_"))?;
    let ends = builtins
        .filter(|&(id, _)| id == section)
        .map(|(_, symbol)| (symbol.value, symbol.value.saturating_add_unsigned(symbol.size)));
    let (start, end) = ends.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)))?;
    // The fill behind the last one is part of the blob.
    Some(Pinned::between(section, start, end.saturating_add(BUILTIN_ALIGN), Reason::OwnTables))
}

/// LLVM's control-flow integrity makes a table of jumps of one size, and other objects compute with its address.
pub fn indexed_code(object: &Object) -> impl Iterator<Item = Pinned> {
    let symbols = if object.is_linked() { &[] } else { &object.symbols[..] };
    let is_table = |name: &[u8]| name.ends_with(b"_global_addr") && memmem::find(name, b"__typeid_").is_some();
    let tables = symbols.iter().filter(move |symbol| is_table(symbol.name)).filter_map(|symbol| symbol.section);
    tables.map(|section| Pinned::whole(section, Reason::AddressArithmetic))
}
