//! Block coverage of a linked x86-64 program, with or without symbols: the program prints the address of each block to
//! standard error when it first runs it.
//!
//! Run it as `cargo run --example coverage IN OUT`.

use std::collections::BTreeMap;

use padfn::iced_x86::Mnemonic;
use padfn::iced_x86::code_asm::{byte_ptr, ptr, rsp};
use padfn::{Data, Filter, Function, InstId, Operand, Outcome, Pass, Pipeline, ProgramPass, Snippet, Target};

const RED_ZONE: i32 = 128;
const STANDARD_ERROR: u64 = 2;

/// Numbers the blocks of the whole program, so that each has a byte of one table.
struct Coverage;

struct Probes {
    numbers: BTreeMap<InstId, usize>,
    seen: Data,
    format: Data,
}

/// Where each block's probe goes. An `endbr64` has to stay first.
fn sites(function: &Function) -> impl Iterator<Item = InstId> {
    let blocks = function.cfg().blocks().iter();
    let firsts =
        blocks.filter_map(|block| block.instructions().iter().find(|it| it.decoded().mnemonic() != Mnemonic::Endbr64));
    firsts.map(|inst| inst.id())
}

impl ProgramPass for Coverage {
    fn name(&self) -> &'static str {
        "coverage"
    }

    fn plan(&self, functions: &[Function]) -> Box<dyn Pass> {
        let numbers: BTreeMap<_, _> = functions.iter().flat_map(sites).zip(0..).collect();
        let size = numbers.values().max().map_or(0, |&last| last as u64 + 1);
        Box::new(Probes { numbers, seen: Data::zeroed(size), format: Data::constant(b"block %#lx\n\0".into()) })
    }
}

impl Pass for Probes {
    fn name(&self) -> &'static str {
        "coverage"
    }

    fn run(&self, function: &Function) -> Outcome {
        let probe = |id: InstId| {
            Snippet::new(function, |code| {
                let seen = byte_ptr(code.memory(&self.seen) + self.numbers[&id] as i32);
                let mut done = code.create_label();
                code.lea(rsp, ptr(rsp - RED_ZONE))?;
                code.pushfq()?;
                code.cmp(seen, 0)?;
                code.jne(done)?;
                code.mov(seen, 1)?;
                let format = Operand::Address((&self.format).into());
                let operands = [Operand::Constant(STANDARD_ERROR), format, Operand::Constant(function.address(id))];
                code.call_out(Target::import("dprintf", "libc.so.6"), &operands)?;
                code.set_label(&mut done)?;
                code.popfq()?;
                code.lea(rsp, ptr(rsp + RED_ZONE))
            })
            .before(id)
        };
        let mut outcome = Outcome::default();
        outcome.edits.extend(sites(function).map(probe));
        outcome
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [input, output] = &std::env::args_os().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: coverage IN OUT".into());
    };
    let pipeline = Pipeline::new(Vec::new(), Filter::default()).then_program(Box::new(Coverage));
    for function in padfn::rewrite(input, output, &pipeline)?.iter().flat_map(|report| &report.findings.functions) {
        if let Some(reason) = function.left_alone {
            println!("{} has no probes: {reason}", function.name.escape_debug());
        }
    }
    Ok(())
}
