//! New code that may branch, call, and refer to data: bytes, and the fixups that a back end fills in.
//!
//! | Module | Job |
//! |---|---|
//! | [`target`] | What new code can refer to |
//! | [`assembler`] | What a pass writes it with |
//! | [`resolve`] | What a symbol stands for in one file |
//! | [`encode`] | From instructions to bytes and fixups |
//! | [`stack`] | Its paths, and how far each has moved the stack pointer, for the unwind tables |
//! | [`routine`] | The code that padfn adds for snippets to call, and its one form of frame |
//! | [`call_out`], [`redirect`] | The two kinds of routine |

mod assembler;
mod call_out;
mod encode;
mod redirect;
mod resolve;
pub(crate) mod routine;
pub(crate) mod stack;
pub(crate) mod target;

use iced_x86::{Decoder, DecoderOptions, IcedError};
use padfn_format::Reason;
use padfn_lift::decode::{is_direct_branch, is_landing_mark, is_nop};

use crate::{Edit, Function, Inst, InstId};
pub use assembler::Assembler;
pub(crate) use assembler::POP_AND_LEA;
pub use call_out::Operand;
pub(crate) use redirect::Caller;
use target::{Aim, Fixup};

/// New code for one function. Unlike plain bytes, it may branch, call, refer to data and move the stack pointer.
///
/// It becomes an [`Edit`] by saying where it goes. If it breaks a rule, applying that edit gives an error which names the
/// instruction and the rule. If the file cannot take it, the function is left alone with a [`Reason`].
///
/// padfn keeps addresses and unwind tables true. That the code keeps the registers, the flags and the red zone which the
/// function still needs is up to the pass, unless it only [calls out](Assembler::call_out).
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Snippet {
    pub(crate) bytes: Vec<u8>,
    pub(crate) fixups: Vec<Fixup>,
    /// Some instruction changes the stack pointer.
    pub(crate) moves_stack: bool,
    /// Some instruction refers to another of the snippet.
    pub(crate) has_labels: bool,
    pub(crate) fault: Option<Fault>,
    /// Its place comes from a flow graph of moved code, so it needs no check, and may be behind a call.
    pub(crate) is_placed_by_graph: bool,
}

/// Why a snippet cannot be used.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The pass has broken this rule.
    Invalid(String),
    /// The file or the function cannot take it.
    Refused(Reason),
}

/// Where a snippet goes, relative to its instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Position {
    Before,
    /// Ahead of a function's first instruction, where jumps from within pass it by.
    Entry,
    After,
    InsteadOf,
}

impl Snippet {
    /// Assembles what `write` adds to an empty assembler.
    pub fn new(function: &Function, write: impl FnOnce(&mut Assembler) -> Result<(), IcedError>) -> Self {
        Assembler::new(function)
            .and_then(|mut code| write(&mut code).and_then(|()| code.finish()))
            .unwrap_or_else(|error| Self { fault: Some(Fault::Invalid(error.to_string())), ..Self::default() })
    }

    /// Puts it ahead of an instruction. All that reached the instruction now reaches the snippet.
    pub fn before(self, id: InstId) -> Edit {
        Edit::Snippet { id, position: Position::Before, snippet: Box::new(self) }
    }

    /// Puts it behind an instruction, under the rules of [`Edit::Append`]. Behind a conditional jump, it runs when the jump
    /// is not taken.
    pub fn after(self, id: InstId) -> Edit {
        Edit::Snippet { id, position: Position::After, snippet: Box::new(self) }
    }

    /// Puts it in place of any instruction. If control runs off its end, it has to have moved the stack pointer as that
    /// instruction did. In place of a return or a jump, it may not run off its end.
    pub fn instead_of(self, id: InstId) -> Edit {
        Edit::Snippet { id, position: Position::InsteadOf, snippet: Box::new(self) }
    }

    /// Makes it run once in each call of a function: behind any `endbr`, and not again when a loop leads back to the first
    /// instruction. It gives no edits if the function starts with this very call out, so a pass may be run twice.
    pub fn at_entry(self, function: &Function) -> Vec<Edit> {
        let entry = function.entry();
        let mark = function.instruction(entry).filter(|first| is_landing_mark(first.decoded()));
        if self.stands_at(function, mark.and_then(|mark| function.next(&mark)).unwrap_or(entry)) {
            return Vec::new();
        }
        if mark.is_some() {
            return vec![self.after(entry)];
        }
        let loops = function.jumps_to_entry().into_iter().map(|jump| Self::jump_past(function, &jump, entry));
        loops.chain([Edit::Snippet { id: entry, position: Position::Entry, snippet: Box::new(self) }]).collect()
    }

    /// The same jump, to the instruction `id` itself and not to what is being put ahead of it.
    fn jump_past(function: &Function, jump: &Inst, id: InstId) -> Edit {
        let past = Aim::Inside { place: id.place(), ahead: id.bytes_ahead() };
        Self::new(function, |code| code.branch_like(jump, past)).instead_of(jump.id())
    }

    /// Whether the function has this code at an instruction, with a call of the same routine. Other targets cannot be recognised
    /// once they are linked, so only code that calls out is found again. Padding and fill may have come between its instructions.
    fn stands_at(&self, function: &Function, id: InstId) -> bool {
        let following = |inst: &Inst| function.instruction(function.next(inst)?);
        let mut found = std::iter::successors(function.instruction(id), following).filter(|inst| !inst.is_nop());
        let own = Decoder::new(function.bitness(), &self.bytes, DecoderOptions::NONE).into_iter();
        let mut has_same_routine = false;
        let is_same = own.filter(|own| !is_nop(own)).all(|own| {
            let Some(inst) = found.next().filter(|inst| inst.decoded().code() == own.code()) else { return false };
            let is_within =
                |fixup: &&Fixup| (own.ip()..own.next_ip()).contains(&(fixup.field(self.bytes.len()).start as u64));
            match self.fixups.iter().find(is_within).map(|fixup| &fixup.aim) {
                Some(Aim::Routine(routine)) => {
                    has_same_routine = routine::tag_called(function, &inst) == Some(routine.tag());
                    has_same_routine
                }
                Some(_) => true,
                None => is_direct_branch(&own) || *inst.decoded() == own,
            }
        });
        is_same && has_same_routine
    }

    /// Says that its place comes from a [flow graph](crate::flow).
    #[doc(hidden)]
    #[must_use]
    pub fn placed_by_graph(self) -> Self {
        Self { is_placed_by_graph: true, ..self }
    }

    /// Code that leaves the stack pointer alone, as bytes and the fixups in them. A pass that makes millions has no time to assemble each.
    #[doc(hidden)]
    pub fn from_parts(bytes: Vec<u8>, fixups: Vec<Fixup>, has_labels: bool) -> Self {
        Self { bytes, fixups, has_labels, ..Self::default() }
    }
}
