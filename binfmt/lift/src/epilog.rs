//! Win64 epilogs.
//!
//! Unwind codes describe only the prolog. Windows takes the frame to stand everywhere else, unless the bytes at the
//! instruction pointer are the rest of an epilog: a stack adjustment, pops, and a return or a tail call. An instruction put
//! among those would be unwound as if the frame were still whole.

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, Register};
use padfn_format::place::Place;

use crate::Lifted;
use crate::decode::Reader;

fn takes_frame_down(instruction: &Instruction) -> bool {
    matches!(instruction.code(), Code::Pop_r64 | Code::Leaveq)
        || instruction.op0_register() == Register::RSP
            && matches!(instruction.mnemonic(), Mnemonic::Add | Mnemonic::Sub | Mnemonic::Lea | Mnemonic::Mov)
}

/// See [`Lifted::is_within_epilog`].
pub(crate) fn is_within_epilog(lifted: &Lifted, place: Place) -> bool {
    let framed_from =
        || lifted.frame_holding(place).and_then(|frame| Some(frame.start().plus(frame.framed_from?.into())));
    if !lifted.object.is_win64() || framed_from().is_none_or(|from| place < from) {
        return false;
    }
    let mut reader = Reader::new(lifted.object, place.section);
    let Some(step) = reader.read(place.offset) else { return false };
    let leaves = match step.instruction.flow_control() {
        FlowControl::Return => return true,
        FlowControl::IndirectBranch => true,
        FlowControl::UnconditionalBranch => reader.destination(&step).is_none_or(|to| lifted.starts_function(to)),
        _ => false,
    };
    (leaves || step.instruction.code() == Code::Pop_r64)
        && (lifted.analysis().text(place.section).previous(place.offset))
            .and_then(|previous| reader.read(previous))
            .is_some_and(|previous| takes_frame_down(&previous.instruction))
}
