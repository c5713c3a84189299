//! Writes assembled code. Instructions are copied, never encoded again: linkers match some of them byte for byte.

use padfn_format::bytes::write_uint;

use super::filler::Filler;
use super::opcodes::{ESCAPE, JCC_NEAR, JCC_SHORT, JMP_NEAR, JMP_SHORT};
use super::relax::{Assembly, What};

/// The new bytes of the code `data`.
pub(crate) fn emit(data: &[u8], assembly: &Assembly, filler: &Filler) -> Vec<u8> {
    let map = &assembly.map;
    let mut out = Vec::with_capacity(data.len().saturating_add_signed(map.growth() as isize));
    let mut copied = 0;
    for item in assembly.items.iter().filter(|item| item.old != item.new) {
        out.extend(&data[copied..item.at as usize]);
        copied = (item.at + item.old) as usize;
        let old = &data[item.at as usize..copied];
        match item.what {
            What::Fill { live, .. } => filler.write(&mut out, old, item.new as usize, live),
            What::Insertion(bytes) | What::Appendix(bytes) | What::Trailer(bytes) => out.extend(bytes),
            What::Constraint(..) => filler.write(&mut out, old, item.new as usize, true),
            What::Removal => {}
            What::Jump(_) => widen(&mut out, old),
        }
    }
    out.extend(&data[copied..]);

    let mut disturbs = map.disturbs();
    for fixup in assembly.fixups.iter().filter(|fixup| fixup.is_disturbed(&mut disturbs)) {
        let (start, end) = (map.byte(fixup.at).0 as usize, map.instruction_end(fixup.end()).0 as usize);
        let field = if end - start == fixup.len.into() {
            start + usize::from(fixup.field)..start + usize::from(fixup.field + fixup.size)
        } else {
            end - 4..end
        };
        write_uint(&mut out[field], assembly.displacement(fixup) as u64);
    }
    out
}

/// Appends the long form of a short jump, with its prefixes.
fn widen(out: &mut Vec<u8>, short: &[u8]) {
    let (prefixes, opcode) = (&short[..short.len() - 2], short[short.len() - 2]);
    out.extend(prefixes);
    match opcode {
        JMP_SHORT => out.push(JMP_NEAR),
        condition => out.extend([ESCAPE, condition - JCC_SHORT + JCC_NEAR]),
    }
    out.extend([0; 4]);
}
