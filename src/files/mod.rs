//! File handling: finds and reads inputs and the files that go with them, and writes outputs safely.

pub(crate) mod access;
pub(crate) mod checksum;
pub(crate) mod debug_file;
pub(crate) mod documents;
pub(crate) mod dwo;
pub(crate) mod external;
pub(crate) mod input;
pub(crate) mod output;
pub(crate) mod scan;
pub(crate) mod store;
pub(crate) mod streams;
