//! A pass of one's own: turns `mov $0, %reg` into the shorter `xor %reg, %reg`, where no one reads the flags.
//!
//! Run it as `cargo run --example zero_idiom IN OUT`.

use padfn::iced_x86::{Code, Encoder, Instruction};
use padfn::{Edit, Filter, Function, Outcome, Pass, Pipeline, Remark};

struct ZeroIdiom;

impl Pass for ZeroIdiom {
    fn name(&self) -> &'static str {
        "zero-idiom"
    }

    fn run(&self, function: &Function) -> Outcome {
        let (liveness, mut outcome) = (function.liveness(), Outcome::default());
        for inst in function.cfg().blocks().iter().flat_map(|block| block.instructions()) {
            let (id, old) = (inst.id(), inst.decoded());
            let clears = old.code() == Code::Mov_r32_imm32 && old.immediate32() == 0;
            if !clears || !function.may_delete(id) || liveness.after(id).has_status_flags() {
                continue;
            }
            let mut encoder = Encoder::new(function.bitness());
            let xor = Instruction::with2(Code::Xor_rm32_r32, old.op0_register(), old.op0_register());
            if xor.and_then(|xor| encoder.encode(&xor, 0)).is_ok() {
                outcome.edits.push(Edit::Replace { id, bytes: encoder.take_buffer() });
                outcome.remarks.push(Remark::passed(id.place(), "clears a register by xor".into()));
            }
        }
        outcome
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [input, output] = &std::env::args_os().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: zero_idiom IN OUT".into());
    };
    let pipeline = Pipeline::new(vec![Box::new(ZeroIdiom)], Filter::default());
    for report in padfn::rewrite(input, output, &pipeline)? {
        for function in &report.findings.functions {
            for remark in &function.remarks {
                println!("{}: {}", function.name.escape_debug(), remark.message());
            }
        }
    }
    Ok(())
}
