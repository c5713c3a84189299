//! Writes a model as a file that stands alone.

use super::parse::VERSION;
use super::{Access, Machine, Model, RegisterClass, Timing};
use crate::form::{self, Shape};
use iced_x86::{Code, EncodingKind};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};

const FORMS_A_LINE: usize = 4;
pub(super) const AVX512_HEADING: &str = "# AVX-512";

/// ` key=a,b`, or nothing for an empty list.
fn list(out: &mut Formatter, key: &str, items: impl Iterator<Item = impl Display>) -> fmt::Result {
    let items: Vec<String> = items.map(|item| item.to_string()).collect();
    if items.is_empty() { Ok(()) } else { write!(out, " {key}={}", items.join(",")) }
}

fn switches<const N: usize>(out: &mut Formatter, switches: [(&str, bool); N]) -> fmt::Result {
    switches.iter().filter(|switch| switch.1).try_for_each(|switch| write!(out, " {}", switch.0))?;
    writeln!(out)
}

/// Under a `base`, what is off must be said too.
fn machine(out: &mut Formatter, machine: &Machine, has_base: bool) -> fmt::Result {
    let Machine { dispatch_width, reorder_buffer, retire_width, resources, .. } = machine;
    writeln!(out, "dispatch-width {dispatch_width}\nreorder-buffer {reorder_buffer}\nretire-width {retire_width}")?;
    let name = |&resource: &u8| &resources[usize::from(resource)].name;
    for resource in resources {
        write!(out, "resource {}", resource.name)?;
        list(out, "of", resource.distinct_members().map(name))?;
        list(out, "units", resource.stated_units.iter())?;
        list(out, "cycles", resource.cycles.iter())?;
        list(out, "queue", resource.queue.iter())?;
        let holds = |access| resource.holds == Some(access);
        switches(out, [("holds=loads", holds(Access::Loads)), ("holds=stores", holds(Access::Stores))])?;
    }
    let class =
        |class: RegisterClass| RegisterClass::NAMES.iter().find(|known| known.1 == class).map_or("", |known| known.0);
    for file in &machine.register_files {
        write!(out, "registers {} size={} moves={}", file.name, file.size, file.moves)?;
        list(out, "costs", file.costs.iter().map(|&(kind, cost)| format!("{}:{cost}", class(kind))))?;
        list(out, "eliminates", file.eliminates.iter().copied().map(class))?;
        switches(out, [("zero-moves-only", file.zero_moves_only)])?;
    }
    let mut mechanisms = machine.mechanisms.clone();
    for (keyword, figure) in mechanisms.figures().into_iter().filter(|entry| has_base || *entry.1 != 0) {
        writeln!(out, "{keyword} {figure}")?;
    }
    for (keyword, ports) in mechanisms.ports() {
        ports.iter().try_for_each(|ports| writeln!(out, "{keyword} {}", name(ports)))?;
    }
    for (keyword, unit) in mechanisms.units().into_iter().filter(|entry| has_base || entry.1.is_some()) {
        writeln!(out, "{keyword} {}", unit.as_ref().map_or("none", |unit| name(unit)))?;
    }
    Ok(())
}

fn timing(out: &mut Formatter, machine: &Machine, timing: &Timing) -> fmt::Result {
    write!(out, "timing uops={} latency={}", timing.uops, timing.latency)?;
    let used = |&(resource, cycles): &(u8, u32)| format!("{}:{cycles}", machine.resources[usize::from(resource)].name);
    list(out, "uses", timing.uses.iter().map(used))?;
    list(out, "results", timing.results.iter().map(|(role, cycles)| format!("{role}:{cycles}")))?;
    list(out, "late", timing.late.iter().map(|(role, cycles)| format!("{role}:{cycles}")))?;
    list(out, "ignores", timing.ignores.iter())?;
    list(out, "waits", timing.waits.iter())?;
    switches(out, [("zero", timing.zero), ("move", timing.is_move), ("complex", timing.complex)])
}

/// The text that [`Model::parse`] reads.
impl Display for Model {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "padfn-model {VERSION}")?;
        writeln!(out, "# The built-in figures start from LLVM 22's (Apache-2.0 WITH LLVM-exception).")?;
        Some(&self.name).filter(|name| !name.is_empty()).iter().try_for_each(|name| writeln!(out, "name {name}"))?;
        self.note.iter().try_for_each(|note| writeln!(out, "note {note}"))?;
        machine(out, &self.machine, false)?;

        let generated = Code::values().flat_map(|code| form::rows(code).iter().map(move |row| (code, row.shape)));
        self.write_forms(out, generated.chain(self.by_form.keys().copied()))
    }
}

impl Model {
    fn write_forms(&self, out: &mut Formatter, all: impl Iterator<Item = (Code, Shape)>) -> fmt::Result {
        let mut forms: BTreeMap<u16, Vec<String>> = BTreeMap::new();
        for (code, shape) in all.collect::<BTreeSet<_>>() {
            if let Some(number) = self.number_of(code, shape) {
                forms.entry(number).or_default().push(form::name(code, shape));
            }
        }
        for (number, names) in forms {
            timing(out, &self.machine, &self.timings[usize::from(number)])?;
            names.chunks(FORMS_A_LINE).try_for_each(|names| writeln!(out, "  forms {}", names.join(" ")))?;
        }
        Ok(())
    }

    /// A file that starts from `base`, a built-in hardware model, and lists only the forms that differ from it.
    pub(crate) fn changes(&self, base: &Model, name: &str, note: &str) -> String {
        let changed = |is_avx512: bool| {
            self.by_form.keys().copied().filter(move |&(code, shape)| {
                let names_mask = form::name(code, shape).starts_with("VEX_K");
                self.timing_of(code, shape) != base.timing_of(code, shape)
                    && is_avx512 == (code.encoding() == EncodingKind::EVEX || names_mask)
            })
        };
        let text = fmt::from_fn(|out| {
            writeln!(out, "padfn-model {VERSION}\nbase {} hardware\nname {name}\nnote {note}", base.name)?;
            machine(out, &self.machine, true)?;
            writeln!(out, "# Forms")?;
            self.write_forms(out, changed(false))?;
            writeln!(out, "{AVX512_HEADING}")?;
            self.write_forms(out, changed(true))
        });
        text.to_string()
    }
}
