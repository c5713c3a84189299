//! From symbols to the names in the source: C++ in the Itanium and Microsoft schemes, and Rust.

mod codes;
mod itanium;
mod microsoft;
mod names;

pub use itanium::demangle_as_llvm;
pub use names::{demangle, demangle_operand, is_meant_by};
