//! The front end: how fast operations reach dispatch.

use super::decode::Decoding;
use crate::Options;
use crate::model::Machine;
use crate::program::{Op, Program};

pub(super) enum FrontEnd<'a> {
    Unlimited,
    Queue(Queue<'a>),
    Decoding(Decoding<'a>),
}

/// A micro-op queue that is filled at a flat rate.
pub(super) struct Queue<'a> {
    ops: &'a [Op],
    size: u32,
    /// Instructions a cycle.
    rate: u32,
    used: u32,
    delivered: u64,
}

impl Queue<'_> {
    fn entries(&self, op: &Op) -> u32 {
        if op.fused { 0 } else { op.uops.clamp(1, self.size) }
    }

    fn fill(&mut self, end: u64) -> u64 {
        let mut left = self.rate;
        while self.delivered < end && left > 0 {
            let op = &self.ops[(self.delivered % self.ops.len() as u64) as usize];
            if self.used + self.entries(op) > self.size {
                break;
            }
            self.used += self.entries(op);
            self.delivered += 1;
            left -= u32::from(op.last);
        }
        self.delivered
    }
}

impl<'a> FrontEnd<'a> {
    /// A queue that the user has sized takes the place of the model's own front end.
    pub fn new(machine: &'a Machine, program: &'a Program, options: &Options) -> FrontEnd<'a> {
        if options.micro_op_queue != 0 {
            let rate = if options.decoder_throughput == 0 { u32::MAX } else { options.decoder_throughput };
            FrontEnd::Queue(Queue { ops: &program.ops, size: options.micro_op_queue, rate, used: 0, delivered: 0 })
        } else if !program.encodings.is_empty() {
            FrontEnd::Decoding(Decoding::new(&machine.mechanisms.decoders, program))
        } else {
            FrontEnd::Unlimited
        }
    }

    /// Runs for a cycle. Operations before the sequence number that it returns may be dispatched.
    pub fn deliver(&mut self, end: u64) -> u64 {
        match self {
            FrontEnd::Unlimited => end,
            FrontEnd::Queue(queue) => queue.fill(end),
            FrontEnd::Decoding(decoding) => decoding.deliver(end),
        }
    }

    pub fn consume(&mut self, op: &Op) {
        match self {
            FrontEnd::Unlimited => {}
            FrontEnd::Queue(queue) => queue.used -= queue.entries(op),
            FrontEnd::Decoding(decoding) => decoding.consume(op),
        }
    }

    /// The first operation that no stage has taken yet.
    pub fn fetched(&self, dispatched: u64) -> u64 {
        match self {
            FrontEnd::Unlimited => dispatched,
            FrontEnd::Queue(queue) => queue.delivered,
            FrontEnd::Decoding(decoding) => decoding.fetched(),
        }
    }

    pub fn describe(&self, dispatched: u64, state: &mut Vec<u64>) {
        state.push(self.fetched(dispatched) - dispatched);
        if let FrontEnd::Decoding(decoding) = self {
            decoding.describe(state);
        }
    }
}
