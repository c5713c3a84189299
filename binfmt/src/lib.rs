//! Object files as padfn sees them.
