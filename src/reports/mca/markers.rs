//! IACA's region markers, which OSACA reads too. They are instructions, so they are found in text and in files alike.

/// What follows `mov $111, %ebx` or `mov $222, %ebx`: a NOP with two prefixes.
pub(super) const MARKED_NOP: [u8; 3] = [0x64, 0x67, 0x90];
const MOV_EBX: u8 = 0xbb;
/// `movb $N, %gs:N`, for compilers with no inline assembly.
const STORE_TO_GS: [u8; 4] = [0x65, 0xc6, 0x04, 0x25];
pub(super) const START: u8 = 111;
pub(super) const END: u8 = 222;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Marker {
    Start,
    End,
}

/// A quick test, on one instruction.
pub(super) fn may_start(instruction: &[u8]) -> bool {
    instruction.starts_with(&[MOV_EBX]) || instruction.starts_with(&STORE_TO_GS)
}

/// The marker that `code` starts with, and its length.
pub(super) fn at_start_of(code: &[u8]) -> Option<(Marker, usize)> {
    let (number, length) = match *code {
        [MOV_EBX, number, 0, 0, 0, ref rest @ ..] if rest.starts_with(&MARKED_NOP) => (number, 8),
        [_, _, _, _, number, 0, 0, 0, value, ..] if code.starts_with(&STORE_TO_GS) && value == number => (number, 9),
        _ => return None,
    };
    match number {
        START => Some((Marker::Start, length)),
        END => Some((Marker::End, length)),
        _ => None,
    }
}
