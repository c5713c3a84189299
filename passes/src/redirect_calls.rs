//! `redirect-calls`: the calls and tail calls of one function go to another.
//!
//! It reaches the calls within one object, which the linker's `--wrap` cannot. Pointers to the old function keep their value.

use iced_x86::OpKind;
use padfn_binfmt::{Function, Reason, Snippet, Target};

use crate::pass::{Outcome, Pass};
use crate::remark::{Remark, RemarkKind};

/// The pass and its settings.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct RedirectCalls {
    /// Each old function with its new one, by their names in C. A new function's own calls of its old one stay.
    pub redirects: Vec<(String, String)>,
    /// For a linked file that lacks a new function: the shared library that defines it.
    pub library: Option<String>,
}

impl RedirectCalls {
    pub(crate) const NAME: &str = "redirect-calls";
}

impl Pass for RedirectCalls {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn run(&self, function: &Function) -> Outcome {
        let mut outcome = Outcome::of_whole(function);
        // A cold part is named after its function.
        let is_part_of =
            |new: &str| function.has_name(new) || function.names().any(|it| it.starts_with(&format!("{new}.")));
        let redirects: Vec<_> = self.redirects.iter().filter(|(_, new)| !is_part_of(new)).collect();
        for inst in function.each_instruction_with_cold_parts() {
            let Some((old, new)) = redirects.iter().find(|(old, _)| function.calls(&inst, old)) else { continue };
            // What a register holds is known only if every way to the call is.
            let is_through_register = inst.decoded().op0_kind() == OpKind::Register;
            if !function.is_proved(inst.id()) || is_through_register && !function.cfg().is_complete() {
                outcome.shortfall.get_or_insert(Reason::UnprovedCode);
                continue;
            }
            let target = self.library.as_ref().map_or(Target::symbol(new), |library| Target::import(new, library));
            outcome.edits.push(Snippet::new(function, |code| code.call_instead(&inst, target)).instead_of(inst.id()));
            let remark =
                Remark::new(RemarkKind::Passed, "Redirect", inst.id().place()).text("calls ").value("New", new);
            outcome.remarks.push(remark.text(" in place of ").value("Old", old).count("calls", 1));
        }
        outcome
    }
}
