//! Scheduling models of x86 processors.

#![expect(dead_code, reason = "the simulator reads the rest of a model")]

mod form;
mod model;

pub use model::Model;
