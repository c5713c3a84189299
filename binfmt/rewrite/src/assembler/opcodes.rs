//! The opcodes of direct jumps.

pub(super) const JMP_SHORT: u8 = 0xeb;
pub(super) const JMP_NEAR: u8 = 0xe9;
/// The condition's number is added to these. The near form follows an escape byte.
pub(super) const JCC_SHORT: u8 = 0x70;
pub(super) const JCC_NEAR: u8 = 0x80;
pub(super) const ESCAPE: u8 = 0x0f;
