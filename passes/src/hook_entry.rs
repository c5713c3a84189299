//! `hook-entry`: each function calls `void hook(void *function, void *return_address)` as it is entered.

use padfn_binfmt::{Function, Operand, Reason, Snippet, Target};

use crate::pass::{Outcome, Pass};
use crate::remark::{Remark, RemarkKind};

/// The pass and its settings.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct HookEntry {
    /// The hook's name in C.
    pub hook: String,
    /// For a linked file that lacks the hook: the shared library that defines it.
    pub library: Option<String>,
}

impl HookEntry {
    pub(crate) const NAME: &str = "hook-entry";
}

impl Pass for HookEntry {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn run(&self, function: &Function) -> Outcome {
        if !function.is_ordinary() || function.has_name(&self.hook) {
            return Outcome::default();
        }
        if function.is_called_by(&self.hook) {
            return Outcome { shortfall: Some(Reason::CalledByHook), ..Outcome::default() };
        }
        let hook = self.library.as_ref().map_or(Target::symbol(&self.hook), |it| Target::import(&self.hook, it));
        let operands = [Operand::Address(Target::function(function)), Operand::ReturnAddress];
        let edits = Snippet::new(function, |code| code.call_out(hook, &operands)).at_entry(function);
        let remark = Remark::new(RemarkKind::Passed, "Hook", function.entry().place()).text("calls ");
        let remarks = Vec::from_iter(edits.first().map(|_| remark.value("Hook", &self.hook).count("hooks", 1)));
        Outcome { edits, remarks, ..Outcome::default() }
    }
}
