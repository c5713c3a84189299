//! The constants of Win64 unwind data, under the names that Microsoft's "x64 exception handling" gives them.
//!
//! The verifiers have their own, so that a wrong one in the rewriter cannot hide itself.

/// A `RUNTIME_FUNCTION` holds the addresses of its code's start and end, and then that of its `UNWIND_INFO`.
pub const RUNTIME_FUNCTION_SIZE: usize = 12;
pub const INFO_FIELD: u64 = 8;
/// An `UNWIND_INFO` starts with its version and flags, the prolog's size, the count of slots, and the frame register.
pub const HEADER_SIZE: usize = 4;
pub const SLOT_SIZE: usize = 2;
pub const UNW_FLAG_CHAININFO: u8 = 4;
/// The version from which on epilogs are listed.
pub const VERSION_WITH_EPILOGS: u8 = 2;

const UWOP_ALLOC_LARGE: u8 = 1;
const UWOP_SAVE_NONVOL: u8 = 4;
const UWOP_SAVE_NONVOL_FAR: u8 = 5;
pub const UWOP_EPILOG: u8 = 6;
/// Version 1 has an obsolete operation of two more slots here, and one of one more slot in place of `UWOP_EPILOG`.
pub const UWOP_SPARE_CODE: u8 = 7;
const UWOP_SAVE_XMM128: u8 = 8;
const UWOP_SAVE_XMM128_FAR: u8 = 9;

/// The first byte of an `UNWIND_INFO`.
#[derive(Clone, Copy)]
pub struct Head(pub u8);

impl Head {
    pub fn version(self) -> u8 {
        self.0 & 0b111
    }

    pub fn flags(self) -> u8 {
        self.0 >> 3
    }
}

/// The second byte of an unwind code.
#[derive(Clone, Copy)]
pub struct Code(pub u8);

impl Code {
    pub fn operation(self) -> u8 {
        self.0 & 0xf
    }

    pub fn info(self) -> u8 {
        self.0 >> 4
    }

    /// How many further slots hold its operand.
    pub fn extra_slots(self) -> usize {
        match self.operation() {
            UWOP_ALLOC_LARGE if self.info() == 0 => 1,
            UWOP_SAVE_NONVOL | UWOP_SAVE_XMM128 => 1,
            UWOP_ALLOC_LARGE | UWOP_SAVE_NONVOL_FAR | UWOP_SAVE_XMM128_FAR => 2,
            _ => 0,
        }
    }
}
