//! What the command line and the reports say of each built-in pass.

use std::fmt::Write;

pub(crate) struct Entry {
    pub name: &'static str,
    pub summary: &'static str,
    /// The long names of the flags that it heeds.
    pub flags: &'static [&'static str],
}

pub(crate) const PASSES: [Entry; 6] = [
    Entry {
        name: "pad-short",
        summary: "Pad returns that come too early for Intel Atom",
        flags: &["policy", "threshold"],
    },
    Entry { name: "unpad", summary: "Take Atom padding out", flags: &["policy", "threshold"] },
    Entry {
        name: "align-branches",
        summary: "Keep branches off 32-byte boundaries, for Intel's jump conditional code erratum",
        flags: &[],
    },
    Entry { name: "align-functions", summary: "Start each function on a boundary", flags: &["function-alignment"] },
    Entry {
        name: "harden-sls",
        summary: "Put int3 behind returns and indirect jumps, against straight-line speculation",
        flags: &[],
    },
    Entry { name: "counters", summary: "Count instructions by kind, and change nothing", flags: &[] },
];

/// The text of `padfn passes`. `command` has the flags.
pub(crate) fn list(command: &clap::Command) -> String {
    let mut text = String::new();
    for Entry { name, summary, flags } in PASSES {
        _ = writeln!(text, "{name:<17}{summary}");
        for flag in command.get_arguments().filter(|flag| flag.get_long().is_some_and(|long| flags.contains(&long))) {
            let choices: Vec<_> = flag.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
            let value = flag
                .get_value_names()
                .filter(|_| choices.is_empty())
                .map_or(choices.join("|"), |names| names.join(" "));
            let usage = format!("--{} {value}", flag.get_long().unwrap_or_default());
            let (help, default) = (flag.get_help().cloned().unwrap_or_default(), flag.get_default_values());
            _ = writeln!(text, "    {usage:<29}{help} [default: {}]", default.join(",".as_ref()).display());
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
