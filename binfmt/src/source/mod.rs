//! Source lines of machine code.
