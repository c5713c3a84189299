//! The pass that `docs/tutorial.md` builds: turns `add $1, %reg` into the shorter `inc %reg`.

use padfn::iced_x86::{Code, Encoder, Instruction, OpKind, RflagsBits};
use padfn::{Edit, Filter, Function, Outcome, Pass, Pipeline, Remark};

/// The bytes of `inc %reg`, if `old` is `add $1, %reg`.
fn as_increment(old: &Instruction, bitness: u32) -> Option<Vec<u8>> {
    let code = match old.code() {
        Code::Add_rm32_imm8 => Code::Inc_rm32,
        Code::Add_rm64_imm8 => Code::Inc_rm64,
        _ => return None,
    };
    if old.op0_kind() != OpKind::Register || old.immediate8() != 1 {
        return None;
    }
    let mut encoder = Encoder::new(bitness);
    encoder.encode(&Instruction::with1(code, old.op0_register()).ok()?, 0).ok()?;
    Some(encoder.take_buffer())
}

struct Increment;

impl Pass for Increment {
    fn name(&self) -> &'static str {
        "increment"
    }

    fn run(&self, function: &Function) -> Outcome {
        let mut outcome = Outcome::default();
        let liveness = function.liveness();
        for block in function.cfg().blocks() {
            for inst in block.instructions() {
                let Some(bytes) = as_increment(inst.decoded(), function.bitness()) else { continue };
                let id = inst.id();
                if function.may_delete(id) && !liveness.after(id).has_flags(RflagsBits::CF) {
                    outcome.edits.push(Edit::Replace { id, bytes });
                    outcome.remarks.push(Remark::passed(id.place(), "add becomes inc".into()));
                }
            }
        }
        outcome
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args_os().skip(1);
    let (input, output) = arguments.next().zip(arguments.next()).ok_or("usage: increment IN OUT")?;
    let pipeline = Pipeline::new(vec![Box::new(Increment)], Filter::default());
    let reports = padfn::rewrite(input, output, &pipeline)?;
    for function in reports.iter().flat_map(|report| &report.findings.functions) {
        for remark in &function.remarks {
            println!("{:?} in {:?}: {}", remark.kind, function.name, remark.message());
        }
    }
    Ok(())
}
