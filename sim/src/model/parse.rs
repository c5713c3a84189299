//! Reads a model file. `docs/models.md` describes the format.

use super::{Access, Model, RegisterClass, RegisterFile, Resource, Timing};
use std::str::{FromStr, SplitAsciiWhitespace as Words};

type Result<T, E = String> = std::result::Result<T, E>;

/// Resources are kept in 64-bit sets.
const MAX_RESOURCES: usize = 64;

/// The error has the number of the line at fault.
pub(super) fn parse(text: &str) -> Result<Model, (usize, String)> {
    let mut model = Model::default();
    for (at, line) in text.lines().enumerate() {
        let mut words = line.split('#').next().unwrap_or_default().split_ascii_whitespace();
        if let Some(keyword) = words.next() {
            statement(&mut model, keyword, words).map_err(|cause| (at + 1, cause))?;
        }
    }
    Ok(model)
}

fn statement(model: &mut Model, keyword: &str, mut words: Words) -> Result<()> {
    let mut word = || words.next().ok_or_else(|| format!("`{keyword}` needs a value"));
    match keyword {
        "padfn-model" => {}
        "name" => model.name = word()?.into(),
        "dispatch-width" => model.machine.dispatch_width = number(word()?)?,
        "reorder-buffer" => model.machine.reorder_buffer = number(word()?)?,
        "retire-width" => model.machine.retire_width = number(word()?)?,
        "resource" if model.machine.resources.len() == MAX_RESOURCES => {
            return Err(format!("more than {MAX_RESOURCES} resources"));
        }
        "resource" => model.machine.resources.push(resource(model, word()?, words)?),
        "registers" => model.machine.register_files.push(register_file(word()?, words)?),
        "timing" => model.timings.push(timing(model, words)?),
        "classes" => {
            for class in words {
                let class: usize = number(class)?;
                model.by_class.resize(model.by_class.len().max(class + 1), None);
                model.by_class[class] = Some(model.timings.len() as u16 - 1);
            }
        }
        _ => return Err(format!("unknown keyword `{keyword}`")),
    }
    Ok(())
}

fn number<T: FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| format!("`{text}` is not a number that fits here"))
}

fn setting(word: &str) -> (&str, &str) {
    word.split_once('=').unwrap_or((word, ""))
}

/// A list like `a:1,b:2`.
fn pairs<K, V: FromStr>(list: &str, key: impl Fn(&str) -> Result<K>) -> Result<Vec<(K, V)>> {
    let pair = |item: &str| {
        let (name, value) = item.split_once(':').ok_or_else(|| format!("`{item}` needs a colon and a number"))?;
        Ok((key(name)?, number(value)?))
    };
    list.split(',').map(pair).collect()
}

fn resource_named(model: &Model, name: &str) -> Result<u8> {
    let at = model.machine.resources.iter().position(|resource| resource.name == name);
    at.map(|at| at as u8).ok_or_else(|| format!("unknown resource `{name}`"))
}

fn resource(model: &Model, name: &str, words: Words) -> Result<Resource> {
    let mut resource = Resource { name: name.into(), units: 1, ..Resource::default() };
    for word in words {
        match setting(word) {
            ("units", units) => resource.units = number(units)?,
            ("queue", size) => resource.queue = Some(number(size)?),
            ("holds", "loads") => resource.holds = Some(Access::Loads),
            ("holds", "stores") => resource.holds = Some(Access::Stores),
            ("of", names) => {
                resource.members = names.split(',').map(|name| resource_named(model, name)).collect::<Result<_>>()?;
                resource.units = resource.members.len() as u32;
            }
            _ => return Err(format!("unknown setting `{word}`")),
        }
    }
    Ok(resource)
}

fn register_file(name: &str, words: Words) -> Result<RegisterFile> {
    let class = |name: &str| {
        let found = RegisterClass::NAMES.iter().find(|known| known.0 == name);
        found.map(|known| known.1).ok_or_else(|| format!("unknown register class `{name}`"))
    };
    let mut file = RegisterFile { name: name.into(), ..RegisterFile::default() };
    for word in words {
        match setting(word) {
            ("size", size) => file.size = number(size)?,
            ("costs", costs) => file.costs = pairs(costs, class)?,
            ("eliminates", classes) => file.eliminates = classes.split(',').map(class).collect::<Result<_>>()?,
            ("moves", moves) => file.moves = number(moves)?,
            ("zero-moves-only", "") => file.zero_moves_only = true,
            _ => return Err(format!("unknown setting `{word}`")),
        }
    }
    Ok(file)
}

fn timing(model: &Model, words: Words) -> Result<Timing> {
    let mut timing = Timing::default();
    for word in words {
        match setting(word) {
            ("uops", uops) => timing.uops = number(uops)?,
            ("latency", latency) => timing.latency = number(latency)?,
            ("uses", uses) => timing.uses = pairs(uses, |name| resource_named(model, name))?,
            ("results", results) => timing.results = pairs(results, str::parse)?,
            ("late", late) => timing.late = pairs(late, str::parse)?,
            ("ignores", roles) => timing.ignores = roles.split(',').map(str::parse).collect::<Result<_>>()?,
            ("zero", "") => timing.zero = true,
            ("move", "") => timing.is_move = true,
            _ => return Err(format!("unknown setting `{word}`")),
        }
    }
    Ok(timing)
}
