//! Rules most functions out by their first few instructions, without decoding any.

use padfn_binfmt::{Function, Place, SkimKind, Skimmer};

/// The paths double with each conditional jump.
const COUNT_LIMIT: u32 = 6;

/// True only if no path from the entry returns, pops, or reads through the stack or frame pointer before it has passed
/// `count` instructions. NOPs, landing marks and calls of the next instruction do not count. False says nothing.
pub(super) fn leaves_stack_unread(function: &Function, count: u32) -> bool {
    count <= COUNT_LIMIT && Skimmer::new(function).is_some_and(|code| is_clear(&code, code.start(), count))
}

fn is_clear(code: &Skimmer, mut at: Place, count: u32) -> bool {
    for left in (0..count).rev() {
        let Some(skimmed) = code.at(at).filter(|skimmed| !skimmed.may_read_stack()) else { return false };
        let end = at.section.at(at.offset + skimmed.len);
        let target = || code.destination(at, &skimmed);
        let is_clear_from = |target: Place| code.leaves_at(target) || is_clear(code, target, left);
        match skimmed.kind() {
            SkimKind::Return => return false,
            SkimKind::Call if target() == Some(end) => return false,
            SkimKind::Branch if left > 0 && !target().is_none_or(is_clear_from) => return false,
            SkimKind::Jump => return left == 0 || target().is_none_or(is_clear_from),
            _ => at = end,
        }
    }
    true
}
