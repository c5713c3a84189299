//! What reports ask of a function and its instructions.
