//! The front end of Intel's big cores, after the descriptions in the uiCA and Facile papers (Abel, Reineke and others).
//!
//! A block that ends in a branch is a loop, and runs from the micro-op cache. Any other is taken to be laid out end to
//! end, starting on a fetch boundary, and goes through the predecoder and the decoders, unless the model caches it too.
//! `program::encoding` decides the way of each instruction.

use crate::model::Decoders;
use crate::program::{Encoding, Op, Program};
use std::collections::VecDeque;

/// A place in the endless run of instructions.
#[derive(Clone, Copy, Default)]
struct Cursor {
    instruction: usize,
    /// The sequence number of its first operation.
    sequence: u64,
}

pub(super) struct Decoding<'a> {
    limits: &'a Decoders,
    code: &'a [Encoding],
    predecode: Cursor,
    /// Where the next instruction to predecode starts, from the start of the current fetch block.
    offset: i32,
    predecoder_pause: u32,
    /// The length-changing prefix of the next instruction has been paid for.
    prefix_paid: bool,
    /// The instruction queue, between predecoder and decoders.
    marked: VecDeque<usize>,
    delivered: u64,
    decoder_pause: u32,
    queued_uops: u32,
}

impl<'a> Decoding<'a> {
    pub fn new(limits: &'a Decoders, program: &'a Program) -> Decoding<'a> {
        Decoding {
            limits,
            code: &program.encodings,
            predecode: Cursor::default(),
            offset: program.encodings[0].entered_at.map_or(0, i32::from),
            predecoder_pause: 0,
            prefix_paid: false,
            marked: VecDeque::new(),
            delivered: 0,
            decoder_pause: 0,
            queued_uops: 0,
        }
    }

    pub fn deliver(&mut self, end: u64) -> u64 {
        if self.code[self.predecode.instruction].is_cached && self.marked.is_empty() {
            self.read_cache(end);
        } else {
            self.mark(end);
            self.decode();
        }
        self.delivered
    }

    pub fn consume(&mut self, op: &Op) {
        self.queued_uops -= op.uops;
    }

    pub fn fetched(&self) -> u64 {
        self.predecode.sequence
    }

    fn advance(&mut self) -> usize {
        let Cursor { instruction, sequence } = self.predecode;
        let sequence = sequence + u64::from(self.code[instruction].ops);
        self.predecode = Cursor { instruction: (instruction + 1) % self.code.len(), sequence };
        self.offset = self.code[self.predecode.instruction].entered_at.map_or(self.offset, i32::from);
        instruction
    }

    fn emit(&mut self, encoding: &Encoding) {
        self.delivered += u64::from(encoding.ops);
        self.queued_uops += encoding.slots;
    }

    fn read_cache(&mut self, end: u64) {
        let mut uops = 0;
        while self.predecode.sequence < end && self.queued_uops < self.limits.uop_queue {
            let encoding = &self.code[self.predecode.instruction];
            if !encoding.is_cached || uops > 0 && uops + encoding.uops > self.limits.cache_width {
                break;
            }
            uops += encoding.uops;
            self.emit(encoding);
            self.advance();
            if encoding.ends_cycle {
                break;
            }
        }
    }

    /// Finds the instructions that end in one fetch block.
    fn mark(&mut self, end: u64) {
        let (block, width) = (self.limits.fetch_bytes as i32, self.limits.predecode_width as usize);
        if self.predecoder_pause > 0 {
            self.predecoder_pause -= 1;
            return;
        }
        if self.marked.len() + width > self.limits.instruction_queue as usize {
            return;
        }
        for count in 0.. {
            let next = &self.code[self.predecode.instruction];
            if self.predecode.sequence >= end || next.is_cached {
                return;
            }
            if self.offset + i32::from(next.length) > block {
                // After a full group, an opcode in this block costs another look at it.
                if count < width || self.offset + i32::from(next.opcode_offset) >= block {
                    self.offset -= block;
                }
                return;
            }
            if count == width {
                return;
            }
            if next.changes_length && self.limits.prefix_stall > 0 && !std::mem::replace(&mut self.prefix_paid, true) {
                self.predecoder_pause = self.limits.prefix_stall - 1;
                return;
            }
            self.prefix_paid = false;
            self.offset += i32::from(next.length);
            let instruction = self.advance();
            self.marked.push_back(instruction);
            if next.ends_cycle {
                return;
            }
        }
    }

    /// Only the first decoder takes instructions of several micro-ops. Past four, they come from microcode.
    fn decode(&mut self) {
        if self.decoder_pause > 0 {
            self.decoder_pause -= 1;
            return;
        }
        if self.queued_uops + self.limits.decode_uops > self.limits.uop_queue {
            return;
        }
        let (mut used, mut uops) = (0, 0);
        while let Some(next) = self.marked.front().map(|&instruction| &self.code[instruction]) {
            let takes_decoder = next.uops != 0;
            let decoders = self.limits.count - u32::from(next.fusible && self.limits.last_decoder_fuses == 0);
            if takes_decoder
                && used > 0
                && (next.complex || used >= decoders || uops + next.uops > self.limits.decode_uops)
            {
                break;
            }
            self.marked.pop_front();
            self.emit(next);
            (used, uops) = (used + u32::from(takes_decoder), uops + next.uops);
            if next.uops > 4 {
                self.decoder_pause = next.uops.div_ceil(4) - 1 + self.limits.microcode_stall;
                break;
            }
            if next.ends_cycle {
                break;
            }
        }
    }

    pub fn describe(&self, state: &mut Vec<u64>) {
        let small = [self.offset as u32, self.predecoder_pause, self.prefix_paid.into(), self.decoder_pause];
        state.extend(small.map(u64::from));
        state.push(self.marked.len() as u64);
    }
}
