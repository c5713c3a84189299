//! Reads and compares the code of linked files. The verifiers of in-place patches and of moved code share it.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction, OpKind};
use padfn_format::model::Object;
use padfn_format::place::Place;
use padfn_lift::Lifted;
use padfn_lift::decode::is_call;

/// How many bytes are compared at a time.
const CHUNK: usize = 64;

/// The instruction at an address. It is invalid if no code lies there.
pub(super) fn decode(object: &Object, address: u64) -> Instruction {
    let bytes = object.locate_code(address).map(|place| &object.section(place.section).data[place.offset as usize..]);
    Decoder::with_ip(object.bitness, bytes.unwrap_or_default(), address, DecoderOptions::AMD).decode()
}

/// Whether an instruction is a direct jump, conditional or not, with no operand-size prefix. AMD's processors cut the target
/// of one that has the prefix to 16 bits, which is why [`decode`] reads code as they do.
pub(super) fn is_plain_branch(instruction: &Instruction) -> bool {
    (instruction.is_jmp_short_or_near() || instruction.is_jcc_short_or_near())
        && instruction.op0_kind() != OpKind::NearBranch16
}

pub(super) fn is_plain_jump(instruction: &Instruction) -> bool {
    instruction.is_jmp_short_or_near() && is_plain_branch(instruction)
}

/// Whether both files have the same bytes where an instruction of either stands.
pub(super) fn is_unchanged(old: &Object, new: &Object, instruction: &Instruction) -> bool {
    let (address, length) = (instruction.ip(), instruction.len());
    old.bytes_at(address).get(..length) == new.bytes_at(address).get(..length)
}

/// `None` if the instructions differ, and true if they are conditional jumps with opposite conditions. A call differs from one
/// at another address, as it pushes that.
pub(super) fn is_inverted(old: &Instruction, new: &Instruction) -> Option<bool> {
    if [old, new].iter().all(|jump| jump.is_jcc_short_or_near() && is_plain_branch(jump)) {
        let mut opposite = *old;
        opposite.negate_condition_code();
        let is_same = old.condition_code() == new.condition_code();
        return (is_same || opposite.condition_code() == new.condition_code()).then_some(!is_same);
    }
    (old == new && !old.is_invalid() && (old.ip() == new.ip() || !is_call(old))).then_some(false)
}

/// The offsets at which two sections differ, up to the end of the shorter.
pub(super) fn differences(old: &[u8], new: &[u8]) -> impl Iterator<Item = u32> {
    let chunks = old.chunks(CHUNK).zip(new.chunks(CHUNK)).enumerate().filter(|(_, (old, new))| old != new);
    chunks.flat_map(|(nth, (old, new))| {
        (0..old.len().min(new.len())).filter(|&at| old[at] != new[at]).map(move |at| (nth * CHUNK + at) as u32)
    })
}

/// The dead fill that holds a place.
pub(super) fn fill_holding<'p>(lifted: &'p Lifted, place: Place) -> Option<&'p Range<u32>> {
    let fills = &lifted.analysis().text(place.section).fills;
    let fill = fills.get(fills.partition_point(|fill| fill.range.end <= place.offset))?;
    (fill.range.start <= place.offset).then_some(&fill.range)
}
