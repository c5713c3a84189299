//! Scheduling models of x86 processors.
