//! `harden-sls`: a trap behind each return and indirect jump.
//!
//! Some processors go on speculatively past such an instruction, into whatever follows it. An `int3` stops them.

use iced_x86::{Code, FlowControl};
use padfn_binfmt::{Edit, Function, Reason};

use crate::pass::{Outcome, Pass};
use crate::remark::{Remark, RemarkKind};

pub(crate) struct HardenSls;

impl HardenSls {
    pub const NAME: &str = "harden-sls";
}

impl Pass for HardenSls {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn run(&self, function: &Function) -> Outcome {
        let (listing, mut outcome) = (function.own_instructions(), Outcome::of_whole(function));
        for (nth, inst) in listing.iter().enumerate() {
            // A trap that is mere fill may go when code moves.
            let has_trap = listing
                .get(nth + 1)
                .is_some_and(|next| next.decoded().code() == Code::Int3 && function.is_proved(next.id()));
            if has_trap || !matches!(inst.decoded().flow_control(), FlowControl::Return | FlowControl::IndirectBranch) {
                continue;
            }
            let place = inst.id().place();
            outcome.remarks.push(if function.is_proved(inst.id()) {
                outcome.edits.push(Edit::Append { after: inst.id(), bytes: vec![0xcc] });
                Remark::new(RemarkKind::Passed, "Trap", place).text("takes an int3 behind it").count("traps", 1)
            } else {
                outcome.shortfall.get_or_insert(Reason::UnprovedCode);
                Remark::new(RemarkKind::Missed, "Trap", place)
                    .text("gets no int3: nothing is seen to reach it, so it may be data [")
                    .value("Reason", Reason::UnprovedCode.code())
                    .text("]")
            });
        }
        outcome
    }
}
