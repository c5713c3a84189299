//! Writes a placed section. Instructions are copied, never encoded again: linkers match some of them byte for byte.

use super::place::{Placement, What, displacement};
use crate::bytes::write_uint;
use crate::lift::filler::Filler;
use crate::lift::text::Text;
use crate::model::{Object, SectionId};

pub(super) fn section(object: &Object, id: SectionId, text: &Text, placement: &Placement) -> Vec<u8> {
    let (data, map) = (&object.section(id).data, &placement.map);
    let filler = Filler::new(object.bitness, data, text);
    let mut out = Vec::with_capacity(data.len().saturating_add_signed(map.growth() as isize));
    let mut copied = 0;
    for item in placement.items.iter().filter(|item| item.old != item.new) {
        out.extend(&data[copied..item.at as usize]);
        copied = (item.at + item.old) as usize;
        let old = &data[item.at as usize..copied];
        match item.what {
            What::Fill { live, .. } => filler.write(&mut out, old, item.new as usize, live),
            What::Insertion(bytes) | What::Appendix(bytes) | What::Trailer(bytes) => out.extend(bytes),
            What::Wish(..) => filler.write(&mut out, old, item.new as usize, true),
            What::Removal => {}
            What::Jump(_) => widen(&mut out, old),
        }
    }
    out.extend(&data[copied..]);

    let mut disturbs = map.disturbs();
    for link in placement.links.iter().filter(|link| link.is_disturbed(&mut disturbs)) {
        let (start, end) = (map.byte(link.at).0 as usize, map.instruction_end(link.end()).0 as usize);
        let field = if end - start == link.len.into() {
            start + usize::from(link.field)..start + usize::from(link.field + link.size)
        } else {
            end - 4..end
        };
        write_uint(&mut out[field], displacement(map, link) as u64);
    }
    out
}

/// Appends the long form of a short jump, with its prefixes.
fn widen(out: &mut Vec<u8>, short: &[u8]) {
    let (prefixes, opcode) = (&short[..short.len() - 2], short[short.len() - 2]);
    out.extend(prefixes);
    match opcode {
        0xeb => out.push(0xe9),
        condition => out.extend([0x0f, condition + 0x10]),
    }
    out.extend([0; 4]);
}
