//! `harden-sls`: a trap behind each return and indirect jump.
//!
//! Some processors go on speculatively past such an instruction, into whatever follows it. An `int3` stops them.

use iced_x86::FlowControl;
use padfn_binfmt::{Edit, Function, Inst, Reason, Trap};

use crate::pass::{Outcome, Pass};
use crate::remark::{Remark, RemarkKind};

const INT3: u8 = 0xcc;

pub(crate) struct HardenSls;

impl HardenSls {
    pub const NAME: &str = "harden-sls";
}

impl Pass for HardenSls {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn run(&self, function: &Function) -> Outcome {
        let (mut outcome, mut meter) = (Outcome::of_whole(function), function.edit_meter());
        let needs_trap =
            |inst: &Inst| matches!(inst.decoded().flow_control(), FlowControl::Return | FlowControl::IndirectBranch);
        for inst in function.each_instruction_with_cold_parts().filter(needs_trap).take_while(|_| meter.take(1)) {
            let append = || Edit::Append { after: inst.id(), bytes: vec![INT3] };
            match function.trap_behind(&inst) {
                Trap::Present => continue,
                // Nothing is amiss, but another pass's edit must not take the trap away.
                Trap::Unclaimed => {
                    outcome.edits.extend(function.is_proved(inst.id()).then(append));
                    continue;
                }
                Trap::Missing => {}
            }
            let place = inst.id().place();
            outcome.remarks.push(if function.is_proved(inst.id()) {
                outcome.edits.push(append());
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
