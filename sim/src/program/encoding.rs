//! What the front end needs to know of an instruction.

use super::{Known, Program, fusion};
use crate::Statement;
use crate::model::Decoders;
use iced_x86::{CodeSize, FlowControl, OpKind};
use std::collections::HashSet;

#[derive(Clone, Debug)]
pub(crate) struct Encoding {
    pub length: u8,
    pub opcode_offset: u8,
    /// A prefix changes the length of its immediate.
    pub changes_length: bool,
    /// Micro-ops out of the decoder. Zero for a branch that fuses with the instruction before it.
    pub uops: u32,
    pub complex: bool,
    /// It could fuse with a branch.
    pub fusible: bool,
    /// Its operations, and the dispatch slots that they take.
    pub ops: u32,
    pub slots: u32,
    /// It comes from the micro-op cache.
    pub is_cached: bool,
    /// It is a taken jump, so nothing more is delivered in its cycle.
    pub ends_cycle: bool,
    /// Where it starts in its fetch block, if the predecoder comes to it by a jump or from the cache.
    pub entered_at: Option<u8>,
}

impl Encoding {
    pub(super) fn new(known: &Known, uops: u32, ops: u32, slots: u32) -> Encoding {
        let (instruction, bytes) = (known.instruction, known.statement.bytes());
        let is_64_bit = instruction.code_size() == CodeSize::Code64;
        let is_prefix = |byte: &&u8| {
            matches!(**byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3)
                || is_64_bit && **byte >> 4 == 4
        };
        let prefixes = bytes.iter().take_while(is_prefix).count();
        let escape = match bytes[prefixes..] {
            [0x0f, 0x38 | 0x3a, ..] | [0xc5, ..] => 2,
            [0x0f, ..] => 1,
            [0xc4, ..] => 3,
            _ => 0,
        };
        // The decoders go by the opcode byte, which `pop %r12` shares with `pop %rsp`.
        let pops_like_rsp = matches!(bytes, [0x5c] | [0x41, 0x5c]);
        Encoding {
            length: bytes.len() as u8,
            opcode_offset: (prefixes + escape) as u8,
            changes_length: bytes[..prefixes].contains(&0x66)
                && instruction.op_kinds().any(|kind| kind == OpKind::Immediate16),
            fusible: fusion::is_fusible(instruction),
            complex: uops > 1 || known.timing.complex || pops_like_rsp,
            uops,
            ops,
            slots,
            is_cached: false,
            ends_cycle: false,
            entered_at: None,
        }
    }
}

/// The jump erratum: Skylake's microcode keeps out of the micro-op cache each aligned chunk that holds part of a jump,
/// or of a fused pair, that crosses the end of a chunk or ends there.
fn uncached_chunks(block: &[Statement], encodings: &[Encoding], size: u64) -> HashSet<u64> {
    let jumps = (0..block.len()).filter(|&at| block[at].instruction.flow_control() != FlowControl::Next);
    let spans = jumps.map(|at| {
        let first = if encodings[at].uops == 0 { at.saturating_sub(1) } else { at };
        (block[first].instruction.ip(), block[at].instruction.next_ip())
    });
    let affected = spans.filter(|(start, end)| start / size != end / size);
    affected.flat_map(|(start, end)| [start / size, end.wrapping_sub(1) / size]).collect()
}

/// Works out which way each instruction takes through the front end.
pub(super) fn place(program: &mut Program, block: &[Statement], decoders: &Decoders) {
    let (encodings, is_loop) = (&mut program.encodings, program.is_loop);
    if encodings.is_empty() || !is_loop && decoders.cached_repeats == 0 {
        return;
    }
    let is_placed = is_loop && !block[0].spelling.is_unplaced;
    let chunk = Some(u64::from(decoders.jump_erratum)).filter(|&size| is_placed && size != 0);
    let uncached = chunk.map(|size| uncached_chunks(block, encodings, size)).unwrap_or_default();
    // Once it has left the cache, the front end comes back to it only by a jump.
    let (mut is_decoding, mut has_jumped) = (false, true);
    for (at, (statement, encoding)) in block.iter().zip(encodings).enumerate() {
        let (instruction, was_decoding) = (&statement.instruction, is_decoding && !has_jumped);
        is_decoding = was_decoding || chunk.is_some_and(|size| uncached.contains(&(instruction.ip() / size)));
        has_jumped = statement.is_taken
            || is_loop && at + 1 == block.len()
            || decoders.cached_repeats != 0 && instruction.is_jmp_short_or_near();
        (encoding.is_cached, encoding.ends_cycle) = (!is_decoding, has_jumped);
        encoding.entered_at = (!was_decoding).then(|| (instruction.ip() % u64::from(decoders.fetch_bytes)) as u8);
    }
}
