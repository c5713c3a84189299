//! What the command line and the reports say of each built-in pass.

use std::fmt::Write;

pub(crate) struct PassDescription {
    pub name: &'static str,
    pub summary: &'static str,
    /// The long names of the flags that it heeds.
    pub flags: &'static [&'static str],
}

pub(crate) const PASSES: [PassDescription; 10] = [
    PassDescription {
        name: "pad-short",
        summary: "Pad returns that come too early for Intel Atom",
        flags: &["policy", "threshold"],
    },
    PassDescription { name: "unpad", summary: "Remove Atom padding", flags: &["policy", "threshold"] },
    PassDescription {
        name: "align-branches",
        summary: "Keep branches off 32-byte boundaries, for Intel's jump conditional code erratum",
        flags: &[],
    },
    PassDescription {
        name: "align-functions",
        summary: "Start each function on a boundary",
        flags: &["function-alignment"],
    },
    PassDescription {
        name: "harden-sls",
        summary: "Add int3 after returns and indirect jumps, to stop straight-line speculation",
        flags: &[],
    },
    PassDescription { name: "counters", summary: "Count instructions by kind, and change nothing", flags: &[] },
    PassDescription {
        name: "shuffle",
        summary: "Move a linked file's functions and blocks into a random order",
        flags: &["seed"],
    },
    PassDescription {
        name: "hook-entry",
        summary: "Call a hook as each function is entered",
        flags: &["hook", "hook-library"],
    },
    PassDescription { name: "return-thunk", summary: "Turn each return into a jump to __x86_return_thunk", flags: &[] },
    PassDescription {
        name: "redirect-calls",
        summary: "Lead the calls of one function to another",
        flags: &["redirect", "hook-library"],
    },
];

/// The text of `padfn passes`. `command` has the flags.
pub(crate) fn list(command: &clap::Command) -> String {
    let mut text = String::new();
    for PassDescription { name, summary, flags } in PASSES {
        _ = writeln!(text, "{name:<17}{summary}");
        for flag in command.get_arguments().filter(|flag| flag.get_long().is_some_and(|long| flags.contains(&long))) {
            let choices: Vec<_> = flag.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
            let value = flag
                .get_value_names()
                .filter(|_| choices.is_empty())
                .map_or(choices.join("|"), |names| names.join(" "));
            let usage = format!("--{} {value}", flag.get_long().unwrap_or_default());
            let (help, default) = (flag.get_help().cloned().unwrap_or_default(), flag.get_default_values());
            let default = default.first().map(|value| format!(" [default: {}]", value.display())).unwrap_or_default();
            _ = writeln!(text, "    {usage:<29}{help}{default}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_pass_has_its_entry() {
        assert_eq!(super::PASSES.map(|entry| entry.name), padfn_passes::PASS_NAMES);
    }
}
