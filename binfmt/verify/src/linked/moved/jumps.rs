//! Reads direct jumps, and tells how one that is encoded anew relates to the old one.

use iced_x86::{Code, Decoder, DecoderOptions, Instruction};

use super::BITNESS;
use crate::linked::code::{is_inverted, is_plain_jump};

pub(super) const JMP_REL8: u8 = 0xeb;
pub(super) const JMP_REL32: u8 = 0xe9;
pub(super) const SHORT_JUMP_SIZE: u64 = 2;
pub(super) const NEAR_JUMP_SIZE: u64 = 5;
const NEAR_JCC_SIZE: u64 = 6;
const JCC_REL8: u8 = 0x70;
const TWO_BYTE_ESCAPE: u8 = 0x0f;
const JCC_REL32: u8 = 0x80;
/// The low bits of a conditional jump's opcode. The lowest negates the condition.
const CONDITION: u8 = 0x0f;

/// A direct jump with no prefix.
#[derive(Clone, Copy)]
pub(super) struct Jump {
    pub condition: Option<u8>,
    pub target: u64,
}

impl Jump {
    /// `None` unless the bytes are just such a jump. Nearly all are, and this is far quicker than a decoder.
    pub fn read(bytes: &[u8], address: u64) -> Option<Self> {
        let near = |rel32: [u8; 4]| i32::from_le_bytes(rel32);
        let (condition, distance) = match *bytes {
            [JMP_REL8, rel8] => (None, (rel8 as i8).into()),
            [JMP_REL32, a, b, c, d] => (None, near([a, b, c, d])),
            [code, rel8] if code & !CONDITION == JCC_REL8 => (Some(code & CONDITION), (rel8 as i8).into()),
            [TWO_BYTE_ESCAPE, code, a, b, c, d] if code & !CONDITION == JCC_REL32 => {
                (Some(code & CONDITION), near([a, b, c, d]))
            }
            _ => return None,
        };
        Some(Self { condition, target: (address + bytes.len() as u64).wrapping_add_signed(distance.into()) })
    }
}

/// What has become of a direct jump to `target`. Its copy jumps to `new`.
#[derive(Clone, Copy)]
pub(super) enum Branch {
    Dropped { target: u64 },
    Kept { target: u64, new: u64, is_conditional: bool },
    Inverted { target: u64, new: u64 },
}

impl Branch {
    /// `None` if the two are not the same jump.
    pub fn of_plain(before: Jump, after: Jump) -> Option<Self> {
        let (target, new) = (before.target, after.target);
        match (before.condition, after.condition) {
            (one, other) if one == other => Some(Self::Kept { target, new, is_conditional: one.is_some() }),
            (Some(one), Some(other)) if one ^ other == 1 => Some(Self::Inverted { target, new }),
            _ => None,
        }
    }

    /// The same for the starts of two stretches of code, if both are short jumps, or near conditional ones. Also gives that size.
    pub fn of_same_size(old: &[u8], at: u64, new: &[u8], in_output: u64) -> Option<(u32, Self)> {
        let size = if *old.first()? == TWO_BYTE_ESCAPE { NEAR_JCC_SIZE } else { SHORT_JUMP_SIZE };
        let read = |code: &[u8], address| Jump::read(code.get(..size as usize)?, address);
        Some((size as u32, Self::of_plain(read(old, at)?, read(new, in_output)?)?))
    }

    /// The same for a jump with a prefix, and for `jrcxz` and `loop`. Those have only a short form, so their copies may hop:
    /// `jrcxz 1f; jmp 2f; 1: jmp target; 2:`.
    pub fn of_any(before: Instruction, bytes: &[u8], address: u64) -> Option<Self> {
        let (target, end) = (before.near_branch_target(), address + bytes.len() as u64);
        let copy: Vec<_> = Decoder::with_ip(BITNESS, bytes, address, DecoderOptions::AMD).into_iter().collect();
        let is_counted = |jump: &Instruction| {
            (before.is_jcx_short() || before.is_loop() || before.is_loopcc()) && jump.code() == before.code()
        };
        let kept =
            |jump: &Instruction, is_conditional| Self::Kept { target, new: jump.near_branch_target(), is_conditional };
        match &copy[..] {
            [] => is_plain_jump(&before).then_some(Self::Dropped { target }),
            [jump] if is_plain_jump(&before) => is_plain_jump(jump).then(|| kept(jump, false)),
            [jump] if is_counted(jump) || before.code() == Code::Xbegin_rel32 && jump.code() == before.code() => {
                Some(kept(jump, true))
            }
            [jump] if before.is_jcc_short_or_near() => Some(match is_inverted(&before, jump)? {
                true => Self::Inverted { target, new: jump.near_branch_target() },
                false => kept(jump, true),
            }),
            [test, skip, jump] if is_counted(test) && is_plain_jump(skip) && is_plain_jump(jump) => {
                (test.near_branch_target() == jump.ip() && skip.near_branch_target() == end).then(|| kept(jump, true))
            }
            _ => None,
        }
    }
}
