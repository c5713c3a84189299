//! Reads a model file. `docs/models.md` describes the format.

use super::{
    Access, Layout, MAX_FIGURE, MAX_REGISTER_FILES, Machine, Model, RegisterClass, RegisterFile, Resource, Timing,
};
use crate::form::{self, Shape};
use crate::{Error, Fidelity};
use iced_x86::Code;
use std::str::{FromStr, SplitAsciiWhitespace as Words};
use std::sync::{Arc, LazyLock};

type Result<T, E = String> = std::result::Result<T, E>;

/// Version 2 differs only in what `base CPU hardware` stands for.
pub(super) const VERSION: u32 = 2;
/// Resources and their units are kept in 64-bit sets.
pub(super) const MAX_RESOURCES: usize = 64;

/// Who wrote the text. Class numbers change with the generated data, so only that may use them.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Generated,
    Written,
}

impl Model {
    /// Reads a model file.
    pub fn parse(text: &str) -> Result<Model, Error> {
        parse(text, Origin::Written)
    }
}

pub(super) fn parse(text: &str, origin: Origin) -> Result<Model, Error> {
    let mut lines = (1..).zip(text.lines().flat_map(|line| line.split('\r'))).filter_map(|(line, text)| {
        let mut words = text.split('#').next().unwrap_or_default().split_ascii_whitespace();
        Some((line, words.next()?, words))
    });
    let (mut last, version) = match lines.next().map(|(line, keyword, mut words)| (line, keyword, words.next())) {
        Some((line, "padfn-model", Some("1"))) => (line, 1),
        Some((line, "padfn-model", Some("2"))) => (line, VERSION),
        Some((line, "padfn-model", version)) => {
            let cause = format!("this padfn reads models of version 1 and 2, not `{}`", version.unwrap_or_default());
            return Err(Error::Model { line, cause });
        }
        other => {
            let cause = format!("a model starts with `padfn-model {VERSION}`");
            return Err(Error::Model { line: other.map_or(1, |first| first.0), cause });
        }
    };
    let mut lines = lines.peekable();
    let mut model = match lines.next_if(|line| line.1 == "base") {
        Some((line, _, words)) => base(words, version).map_err(|cause| Error::Model { line, cause })?,
        None => {
            let (name, machine, note, timings, by_class, by_form) = Default::default();
            Model { name, machine, note, timings, by_class, by_form }
        }
    };
    let mut names = Some(lines.clone().filter(|line| line.1 == "resource").filter_map(|mut line| line.2.next()));
    for (line, keyword, words) in lines {
        let declared =
            names.take_if(|_| keyword == "resource").map_or(Ok(()), |names| declare_resources(&mut model, names));
        declared
            .and_then(|()| statement(&mut model, keyword, words, origin))
            .map_err(|cause| Error::Model { line, cause })?;
        last = line;
    }
    complete(Arc::make_mut(&mut model.machine), origin)
        .map(|()| model)
        .map_err(|cause| Error::Model { line: last, cause })
}

fn base(mut words: Words, version: u32) -> Result<Model> {
    let name = words.next().ok_or("`base` needs a value")?;
    let fidelity = match words.next() {
        None | Some("llvm") => Fidelity::Llvm,
        Some("hardware") => Fidelity::Hardware,
        Some(word) => return Err(unknown(word)),
    };
    finished(words)?;
    Ok(Model { note: None, ..Model::built_in_as_of(name, fidelity, version).map_err(|error| error.to_string())? })
}

fn finished(mut words: Words) -> Result<()> {
    words.next().map_or(Ok(()), |extra| Err(format!("`{extra}` is one word too many")))
}

fn statement(model: &mut Model, keyword: &str, mut words: Words, origin: Origin) -> Result<()> {
    let mut word = || words.next().ok_or_else(|| format!("`{keyword}` needs a value"));
    let latest = (model.timings.len() as u16).checked_sub(1).ok_or("no `timing` line comes before this one");
    let machine = Arc::make_mut(&mut model.machine);
    match keyword {
        "base" => return Err("`base` comes straight after `padfn-model`".into()),
        "name" => model.name = word()?.into(),
        "note" => model.note = Some(words.by_ref().collect::<Vec<_>>().join(" ")),
        "dispatch-width" => machine.dispatch_width = number(word()?)?,
        "reorder-buffer" => machine.reorder_buffer = number(word()?)?,
        "retire-width" => machine.retire_width = number(word()?)?,
        "resource" => return resource(model, word()?, words, origin),
        "registers" => return register_file(&mut machine.register_files, word()?, words),
        "timing" if model.timings.len() == usize::from(u16::MAX) => return Err("too many `timing` lines".into()),
        "timing" => return timing(model, words).map(|timing| model.timings.push(timing)),
        "classes" if origin == Origin::Generated => {
            for class in words.by_ref() {
                let class = number::<u32>(class)? as usize;
                model.by_class.resize(model.by_class.len().max(class + 1), None);
                model.by_class[class] = Some(latest?);
            }
        }
        "forms" => {
            for pattern in words.by_ref() {
                let latest = latest?;
                model.by_form.extend(forms(pattern)?.into_iter().map(|form| (form, latest)));
            }
        }
        _ => mechanism(model, keyword, word())?,
    }
    finished(words)
}

fn mechanism(model: &mut Model, keyword: &str, value: Result<&str>) -> Result<()> {
    let port = value.clone().and_then(|name| resource_named(model, name));
    let mechanisms = &mut Arc::make_mut(&mut model.machine).mechanisms;
    if let Some((_, figure)) = mechanisms.figures().into_iter().find(|known| known.0 == keyword) {
        *figure = number(value?)?;
    } else if let Some((_, choice)) = mechanisms.ports().into_iter().find(|known| known.0 == keyword) {
        *choice = Some(port?);
    } else if let Some((_, choice)) = mechanisms.units().into_iter().find(|known| known.0 == keyword) {
        *choice = if value? == "none" { None } else { Some(port?) };
    } else {
        return Err(format!("unknown keyword `{keyword}`"));
    }
    Ok(())
}

/// The forms that `NAME:SHAPE` stands for. A `*` ends a name that stands for all that start so.
fn forms(pattern: &str) -> Result<Vec<(Code, Shape)>> {
    static NAMES: LazyLock<Vec<(String, Code)>> = LazyLock::new(|| {
        let mut names: Vec<_> = Code::values().map(|code| (format!("{code:?}"), code)).collect();
        names.sort_unstable();
        names
    });
    let (name, shape) = pattern.split_once(':').ok_or_else(|| format!("`{pattern}` needs a shape, such as `:reg`"))?;
    let (shape, start): (Shape, _) = (shape.parse()?, name.trim_end_matches('*'));
    let found: Vec<_> = NAMES[NAMES.partition_point(|known| &known.0[..] < start)..]
        .iter()
        .take_while(|known| known.0 == name || start != name && known.0.starts_with(start))
        .filter(|known| form::find(known.1, shape).or(form::find(known.1, shape.plain())).is_some())
        .map(|known| (known.1, shape))
        .collect();
    if found.is_empty() { Err(format!("unknown form `{pattern}`")) } else { Ok(found) }
}

fn number<T: FromStr + Copy + Into<i64>>(text: &str) -> Result<T> {
    let fits = |&value: &T| value.into().unsigned_abs() <= MAX_FIGURE.into();
    text.parse().ok().filter(fits).ok_or_else(|| format!("`{text}` is not a whole number of at most {MAX_FIGURE}"))
}

fn positive(text: &str) -> Result<u32> {
    number(text).and_then(|value| if value == 0 { Err("0 is too little here".into()) } else { Ok(value) })
}

fn unknown(word: &str) -> String {
    format!("unknown setting `{word}`")
}

fn setting(word: &str) -> (&str, &str) {
    word.split_once('=').unwrap_or((word, ""))
}

/// A list like `a:1,b:2`.
fn pairs<K, V: FromStr + Copy + Into<i64>>(list: &str, key: impl Fn(&str) -> Result<K>) -> Result<Vec<(K, V)>> {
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

/// A line that names a known resource changes only the settings that it gives.
fn resource(model: &mut Model, name: &str, words: Words, origin: Origin) -> Result<()> {
    let at = usize::from(resource_named(model, name)?);
    let mut resource = model.machine.resources[at].clone();
    // A count that was stated for other members does not hold for these.
    resource.stated_units.take_if(|_| words.clone().any(|word| setting(word).0 == "of"));
    for word in words {
        match setting(word) {
            ("units", units) => resource.stated_units = Some(positive(units)?),
            ("cycles", cycles) => resource.cycles = Some(positive(cycles)?),
            ("queue", "none") => resource.queue = None,
            ("queue", size) => resource.queue = Some(positive(size)?),
            ("holds", "none") => resource.holds = None,
            ("holds", "loads") => resource.holds = Some(Access::Loads),
            ("holds", "stores") => resource.holds = Some(Access::Stores),
            ("of", names) => {
                resource.members = names.split(',').map(|name| resource_named(model, name)).collect::<Result<_>>()?;
                if origin == Origin::Written && resource.distinct_members().count() < resource.members.len() {
                    return Err("`of` names each member once".into());
                }
            }
            _ => return Err(unknown(word)),
        }
    }
    let resources = &mut Arc::make_mut(&mut model.machine).resources;
    for other in resources.iter_mut().filter(|other| other.holds == resource.holds) {
        other.holds = None;
    }
    resources[at] = resource;
    Ok(())
}

/// Gives each resource its number, so that a group can come before its members.
fn declare_resources<'t>(model: &mut Model, names: impl Iterator<Item = &'t str>) -> Result<()> {
    for name in names {
        if resource_named(model, name).is_err() {
            Arc::make_mut(&mut model.machine).resources.push(Resource { name: name.into(), ..Resource::default() });
        }
        if model.machine.resources.len() > MAX_RESOURCES {
            return Err(format!("the model has more than {MAX_RESOURCES} resources"));
        }
    }
    Ok(())
}

/// Checks what no one line can show, and works out the layout.
pub(super) fn complete(machine: &mut Machine, origin: Origin) -> Result<()> {
    let is_group = |&member: &u8| !machine.resources[usize::from(member)].members.is_empty();
    if let Some(group) = machine.resources.iter().find(|group| group.members.iter().any(is_group)) {
        return Err(format!("the group `{}` has a group among its members", group.name));
    }
    for at in 0..machine.resources.len() {
        let units_of = |&member: &u8| machine.resources[usize::from(member)].stated_units.unwrap_or(1);
        let together = machine.resources[at].distinct_members().map(units_of).sum::<u32>().max(1);
        let resource = &mut machine.resources[at];
        // LLVM gives a group one unit for each entry of its list, which may repeat a member.
        let entries = resource.members.len() as u32;
        if origin == Origin::Generated && entries != 0 && entries != together {
            resource.stated_units = Some(entries);
        }
        resource.units = resource.stated_units.unwrap_or(together);
    }
    if machine.plain_resources().map(|plain| plain.units as usize).sum::<usize>() > MAX_RESOURCES {
        return Err(format!("the model has more than {MAX_RESOURCES} units"));
    }
    if machine.dispatch_width == 0 {
        return Err("the model needs a `dispatch-width` of at least 1".into());
    }
    machine.layout = Layout::new(machine);
    machine.mechanisms.check(machine.is_in_order())
}

/// A line that names a known file changes only the settings that it gives.
fn register_file(files: &mut Vec<RegisterFile>, name: &str, words: Words) -> Result<()> {
    let class = |name: &str| {
        let found = RegisterClass::NAMES.iter().find(|known| known.0 == name);
        found.map(|known| known.1).ok_or_else(|| format!("unknown register class `{name}`"))
    };
    let at = files.iter().position(|file| file.name == name).unwrap_or(files.len());
    if at == MAX_REGISTER_FILES {
        return Err(format!("more than {MAX_REGISTER_FILES} register files"));
    }
    if at == files.len() {
        files.push(RegisterFile { name: name.into(), ..RegisterFile::default() });
    }
    let file = &mut files[at];
    for word in words {
        match setting(word) {
            ("size", size) => file.size = number(size)?,
            ("costs", costs) => file.costs = pairs(costs, class)?,
            ("eliminates", "none") => file.eliminates.clear(),
            ("eliminates", classes) => file.eliminates = classes.split(',').map(class).collect::<Result<_>>()?,
            ("moves", moves) => file.moves = number(moves)?,
            ("zero-moves-only", "") => file.zero_moves_only = true,
            ("all-moves", "") => file.zero_moves_only = false,
            _ => return Err(unknown(word)),
        }
    }
    Ok(())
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
            ("waits", roles) => timing.waits = roles.split(',').map(str::parse).collect::<Result<_>>()?,
            ("zero", "") => timing.zero = true,
            ("move", "") => timing.is_move = true,
            ("complex", "") => timing.complex = true,
            _ => return Err(unknown(word)),
        }
    }
    let uses = &timing.uses;
    if (0..uses.len()).any(|at| uses[at].1 == 0 || uses[..at].iter().any(|earlier| earlier.0 == uses[at].0)) {
        return Err("`uses` names each resource once, for at least one cycle".into());
    }
    if timing.results.iter().any(|result| result.1 > timing.latency) {
        return Err("no result can take longer than `latency`".into());
    }
    Ok(timing)
}
