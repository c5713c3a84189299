//! `align-branches`: keeps jumps off 32-byte boundaries.
//!
//! With the microcode for Intel's jump conditional code erratum, Skylake and its relatives keep no jump in their micro-op
//! cache that crosses such a boundary or ends on one. That goes for calls, returns and fused pairs too.

use iced_x86::{ConditionCode, FlowControl, Instruction, Mnemonic, OpKind};
use padfn_binfmt::{Edit, Function, InstId, Reason};

use crate::pass::{Outcome, Pass};
use crate::remark::{Remark, RemarkKind};

const BOUNDARY: u32 = 32;

pub(crate) struct AlignBranches;

impl AlignBranches {
    pub const NAME: &str = "align-branches";
}

/// Whether two instructions become one micro-op, by the rules of Intel's optimisation manual.
fn fuse(first: &Instruction, jump: &Instruction) -> bool {
    use ConditionCode::*;
    let has_memory = first.op_kinds().any(|kind| kind == OpKind::Memory);
    let is_fusible = !(first.is_ip_rel_memory_operand() || has_memory && first.try_immediate(1).is_ok());
    let writes_memory = first.op0_kind() == OpKind::Memory;
    let is_ordering = !matches!(jump.condition_code(), o | no | s | ns | p | np);
    let suits = match first.mnemonic() {
        Mnemonic::Test => true,
        Mnemonic::And => !writes_memory,
        Mnemonic::Cmp => is_ordering,
        Mnemonic::Add | Mnemonic::Sub => is_ordering && !writes_memory,
        Mnemonic::Inc | Mnemonic::Dec => !writes_memory && matches!(jump.condition_code(), e | ne | l | ge | le | g),
        _ => false,
    };
    jump.is_jcc_short_or_near() && first.next_ip() == jump.ip() && is_fusible && suits
}

impl Pass for AlignBranches {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn run(&self, function: &Function) -> Outcome {
        let (mut outcome, mut meter, mut latest) = (Outcome::of_whole(function), function.edit_meter(), None);
        for last in function.each_instruction_with_cold_parts() {
            use FlowControl::*;
            let previous = latest.replace(last);
            let is_branch = match last.decoded().flow_control() {
                ConditionalBranch | UnconditionalBranch | IndirectBranch | IndirectCall | Return => true,
                Call => last.decoded().is_call_near(),
                _ => false,
            };
            if !is_branch {
                continue;
            }
            if !meter.take(1) {
                break;
            }
            // Fill cannot go into the code that another pass adds, until that is part of the input.
            if last.id() != InstId::original(last.id().place()) {
                outcome.shortfall.get_or_insert(Reason::FixedSequence);
                continue;
            }
            let first = previous.filter(|first| fuse(first.decoded(), last.decoded())).unwrap_or(last);
            // Any branch may come to lie on a boundary once code has moved, so each gets the request.
            outcome.edits.push(Edit::AvoidBoundary { first: first.id(), last: last.id(), boundary: BOUNDARY });
            let (start, end) =
                (function.address(first.id()), function.address(last.id()) + last.decoded().len() as u64);
            if start / u64::from(BOUNDARY) != end / u64::from(BOUNDARY) {
                let remark = Remark::new(RemarkKind::Passed, "OnBoundary", first.id().place());
                outcome
                    .remarks
                    .push(remark.text("a branch touches a 32-byte boundary").count("branches on a boundary", 1));
            }
        }
        outcome
    }
}
