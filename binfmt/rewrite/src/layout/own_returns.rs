//! Returns that jumps get for themselves, where NOPs cannot stand ahead of the shared one.
//!
//! They go behind their function and outside its unwind range. There Windows takes code for a leaf, which is the state at
//! a `ret`.

use padfn_lift::decode::INT3;
use padfn_lift::mark;
use padfn_lift::text::{CodeSection, Fixup};

use crate::assembler::{Item, What};

/// The offset behind a jump's function at which code can be added, with nothing running into it.
pub(super) fn site(data: &[u8], text: &CodeSection, jump: u32) -> Option<u32> {
    text.fixups.binary_search_by_key(&jump, |fixup| fixup.at).ok()?;
    let end = text.regions.holding(jump)?.end;
    match text.opaque_at(end - 1) {
        Some(table) => Some(table.range.end),
        None => (text.has(end, mark::AFTER_STOP) || data[end as usize - 1] == INT3).then_some(end),
    }
}

/// Adds the items of one section's returns, and points the jumps at them. `wanted` holds each jump with its code.
pub(super) fn add<'f>(
    (data, align): (&[u8], u32),
    text: &CodeSection,
    wanted: impl Iterator<Item = (u32, &'f [u8])>,
    items: &mut Vec<Item<'f>>,
    fixups: &mut [Fixup],
) {
    let mut wanted: Vec<_> = wanted.filter_map(|(jump, code)| Some((site(data, text, jump)?, code, jump))).collect();
    wanted.sort_unstable();
    for group in wanted.chunk_by(|one, next| one.0 == next.0) {
        let (at, mut beyond) = (group[0].0, 0);
        for alike in group.chunk_by(|one, next| one.1 == next.1) {
            let code = alike[0].1;
            items.push(Item { at, old: 0, new: code.len() as u32, what: What::Appendix(code) });
            for &(.., jump) in alike {
                let fixup = &mut fixups[fixups.partition_point(|fixup| fixup.at < jump)];
                (fixup.target, fixup.beyond) = (at.into(), Some(beyond));
            }
            beyond += code.len() as u32;
        }
        if text.opaque_at(at - 1).is_some() && at < text.len() {
            items.push(Item {
                at,
                old: 0,
                new: 0,
                what: What::Fill { modulus: align, residue: at % align, live: false },
            });
        }
    }
}
