//! Replaces `popcnt` with a loop, so that x86-64 code runs on a processor that lacks it.
//!
//! Run it as `cargo run --example popcnt IN OUT`.

use std::cell::LazyCell;

use padfn::iced_x86::code_asm::{AsmRegister64, eax, ecx, get_gpr32, get_gpr64, ptr, rax, rcx, rsp};
use padfn::iced_x86::{Code, IcedError, Mnemonic, OpKind, Register, RflagsBits};
use padfn::{Assembler, Filter, Function, Inst, Outcome, Pass, Pipeline, Reason, Snippet};

const RED_ZONE: i32 = 128;

struct Popcnt;

fn count_bits(code: &mut Assembler, popcnt: &Inst, count: AsmRegister64) -> Result<(), IcedError> {
    let old = popcnt.decoded();
    let (bits, low_bits) = if count == rax { (rcx, ecx) } else { (rax, eax) };
    code.lea(rsp, ptr(rsp - RED_ZONE))?;
    code.push(bits)?;
    if old.op1_kind() == OpKind::Memory {
        let source = code.memory_of(popcnt) + if old.memory_base() == Register::RSP { RED_ZONE + 8 } else { 0 };
        if old.code() == Code::Popcnt_r64_rm64 { code.mov(bits, source) } else { code.mov(low_bits, source) }?;
    } else if let Some(source) = get_gpr64(old.op1_register()) {
        code.mov(bits, source)?;
    } else if let Some(source) = get_gpr32(old.op1_register()) {
        code.mov(low_bits, source)?;
    }
    let mut again = code.create_label();
    code.xor(count, count)?;
    code.set_label(&mut again)?;
    code.shr(bits, 1)?;
    code.adc(count, 0)?;
    code.test(bits, bits)?;
    code.jnz(again)?;
    // This sets the flags as `popcnt` does, but for the parity.
    code.test(count, count)?;
    code.pop(bits)?;
    code.lea(rsp, ptr(rsp + RED_ZONE))
}

impl Pass for Popcnt {
    fn name(&self) -> &'static str {
        "popcnt"
    }

    fn run(&self, function: &Function) -> Outcome {
        let mut outcome = Outcome::default();
        let liveness = LazyCell::new(|| function.liveness_by_convention());
        let code = function.cfg().blocks().iter().flat_map(|block| block.instructions());
        for popcnt in code.filter(|inst| inst.decoded().mnemonic() == Mnemonic::Popcnt) {
            let (id, count) = (popcnt.id(), popcnt.decoded().op0_register());
            let is_plain = !count.is_gpr16() && !liveness.after(id).has_flags(RflagsBits::PF);
            let Some(count) = get_gpr64(count.full_register()).filter(|_| is_plain) else {
                outcome.shortfall = Some(Reason::FixedSequence);
                continue;
            };
            outcome.edits.push(Snippet::new(function, |code| count_bits(code, popcnt, count)).instead_of(id));
        }
        outcome
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [input, output] = &std::env::args_os().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: popcnt IN OUT".into());
    };
    let pipeline = Pipeline::new(vec![Box::new(Popcnt)], Filter::default());
    for function in padfn::rewrite(input, output, &pipeline)?.iter().flat_map(|report| &report.findings.functions) {
        if let Some(reason) = function.left_alone {
            println!("{} still needs popcnt: {reason}", function.name.escape_debug());
        }
    }
    Ok(())
}
