//! `return-thunk`: each `ret` becomes a jump to `__x86_return_thunk`, as with `-mfunction-return=thunk-extern`.
//!
//! The program supplies the thunk, and so decides in one place how returns are guarded against speculation.

use iced_x86::{Code, Mnemonic};
use padfn_binfmt::{Function, Inst, Reason, Snippet, Target};

use crate::pass::{Outcome, Pass};
use crate::remark::{Remark, RemarkKind};

const THUNK: &str = "__x86_return_thunk";

pub(crate) struct ReturnThunk;

impl ReturnThunk {
    pub const NAME: &str = "return-thunk";
}

impl Pass for ReturnThunk {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn run(&self, function: &Function) -> Outcome {
        // The thunks of compilers end in the one real return, and lifting knows i386's by theirs.
        if function.is_thunk() {
            return Outcome::default();
        }
        let mut outcome = Outcome::of_whole(function);
        let is_return = |inst: &Inst| inst.decoded().mnemonic() == Mnemonic::Ret;
        for inst in function.each_instruction_with_cold_parts().filter(is_return) {
            let obstacle = match inst.decoded().code() {
                _ if !function.is_proved(inst.id()) => Some(Reason::UnprovedCode),
                Code::Retnq | Code::Retnd => None,
                // It also pops its arguments, which the thunk does not.
                _ => Some(Reason::CallingConvention),
            };
            let place = inst.id().place();
            if let Some(reason) = obstacle {
                outcome.shortfall.get_or_insert(reason);
                let remark =
                    Remark::new(RemarkKind::Missed, "Return", place).text(format!("stays a return: {reason} ["));
                outcome.remarks.push(remark.value("Reason", reason.code()).text("]"));
                continue;
            }
            let jump = Snippet::new(function, |code| {
                let thunk = code.label(Target::symbol(THUNK));
                code.jmp(thunk)
            });
            outcome.edits.push(jump.instead_of(inst.id()));
            let remark = Remark::new(RemarkKind::Passed, "Return", place).text("jumps to the thunk");
            outcome.remarks.push(remark.count("returns", 1));
        }
        outcome
    }
}
