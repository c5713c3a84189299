//! Fits each form's micro-ops, ports and latency.
//!
//! Among NOPs, a form shows the dispatch slots that it takes. Among the blockers of a class, it shows how many of its
//! micro-ops have no other port to go to. Chains show its latency. A figure changes only if the timings contradict it.

use super::ports::{Class, port_bound, ports_of};
use super::samples::{COPIES, Link, Sample, nops};
use super::{Block, Stopwatch, Timed, bounded, distance, misfit, time_all};
use crate::Model;
use crate::form::{self, Shape};
use crate::model::{Resource, Timing};
use crate::program::{is_eliminated, only_transfers};
use iced_x86::{Code, Mnemonic};

/// The forms whose blocks are timed together.
const BATCH: usize = 64;
/// The error within which a figure counts as confirmed.
const TOLERANCE: f64 = 0.1;
/// The share of a timing that is the loop around the copies.
const OVERHEAD: f64 = 0.015;
/// A form that takes more slots or cycles than this is microcode, whose ports are not searched for.
const MOST_UOPS: u32 = 8;
const MOST_CYCLES: f64 = 20.0;
const MOST_LATENCY: f64 = 1000.0;
/// Whatever takes longer than its ports explain holds this resource for the time.
const UNPIPELINED: &str = "Unpipelined";

type Uses = Vec<(u8, u32)>;

/// A form, and what was timed of it.
struct Case {
    sample: Sample,
    /// Independent copies, and the same with `nops` after each.
    spread: Timed,
    padded: Option<Timed>,
    alone: Option<Timed>,
    unchained: Option<Timed>,
    links: Vec<(Link, f64)>,
    /// For some classes, the blockers after each copy, and the cycles of a copy with them.
    blocked: Vec<(usize, u32, f64)>,
}

fn samples(stopwatch: &dyn Stopwatch) -> Vec<Sample> {
    let lea = [Shape::THREE_PART, Shape::SCALED, Shape::THREE_PART | Shape::SCALED, Shape::RELATIVE];
    let shapes = |code: Code| {
        let refined =
            lea.map(|bits| Shape(Shape::MEMORY | bits)).into_iter().filter(move |_| code.mnemonic() == Mnemonic::Lea);
        let rows = form::rows(code)
            .iter()
            .map(|row| row.shape)
            .filter(|shape| shape.0 & !(Shape::MEMORY | Shape::SAME | Shape::LOCK) == 0);
        rows.chain(refined).filter_map(move |shape| Sample::new(code, shape))
    };
    Code::values().filter(|code| stopwatch.wants(&format!("{code:?}"))).flat_map(shapes).collect()
}

fn is_access(sample: &Sample) -> bool {
    sample.shape.0 & Shape::MEMORY != 0 && sample.code.mnemonic() != Mnemonic::Lea
}

/// Times lists of blocks in one go. A block that could not be made has no time.
fn time_lists(stopwatch: &mut dyn Stopwatch, lists: Vec<Vec<Option<Block>>>) -> Vec<Vec<Option<Timed>>> {
    let mut times = time_all(stopwatch, lists.iter().flatten().flatten().cloned().collect()).into_iter();
    lists.into_iter().map(|list| list.into_iter().map(|block| block.and_then(|_| times.next()?)).collect()).collect()
}

/// Enough NOPs after each copy that dispatch is the limit.
fn padding(model: &Model, spread: &Timed) -> usize {
    model.machine.dispatch_width as usize * (1.5 * spread.cycles / COPIES as f64).ceil().max(2.0) as usize
}

fn time(model: &Model, samples: Vec<Sample>, classes: &[Class], stopwatch: &mut dyn Stopwatch) -> Vec<Case> {
    // A chain of signed divisions overflows.
    let spreads =
        time_lists(stopwatch, samples.iter().map(|sample| vec![sample.spread(&[]), sample.unchained()]).collect());
    let runnable = samples
        .into_iter()
        .zip(spreads)
        .filter_map(|(sample, spreads)| Some((sample, spreads.into_iter().flatten().next()?)));
    let (mut cases, mut lists) = (Vec::new(), Vec::new());
    for (sample, spread) in runnable {
        let each = spread.cycles / COPIES as f64;
        let (is_quick, computes) = (each <= MOST_CYCLES, !is_access(&sample) && sample.shape.0 & Shape::SAME == 0);
        let links = if computes { sample.links() } else { Vec::new() };
        // Under 512-bit instructions, Intel's cores close a vector port, so the blockers have other rates.
        let is_searched = is_quick && computes && !sample.is_512_bits_wide();
        // Intel's vector ports also take integers. Zen's do not.
        let is_apart = model.machine.mechanisms.macro_ops != 0 && !sample.has_general_register();
        let may_use =
            |class: &Class| if sample.has_vectors() { class.is_vector || !is_apart } else { !class.is_vector };
        let searched = classes.iter().enumerate().filter(|(_, class)| is_searched && may_use(class));
        let blocked: Vec<_> = searched
            .map(|(at, class)| (at, class.ports.count_ones() * (2.0 * each).ceil().max(2.0) as u32, 0.0))
            .collect();
        let mut list = vec![
            sample.spread(&nops(padding(model, &spread))).filter(|_| is_quick),
            sample.alone().filter(|_| !is_access(&sample)),
            sample.unchained(),
        ];
        list.extend(links.iter().map(|link| Some(link.block.clone())));
        list.extend(
            blocked
                .iter()
                .map(|&(at, count, _)| sample.spread(&vec![classes[at].blocker.clone(); count as usize].concat())),
        );
        lists.push(list);
        let links = links.into_iter().map(|link| (link, 0.0)).collect();
        cases.push(Case { sample, spread, padded: None, alone: None, unchained: None, links, blocked });
    }
    for (case, times) in cases.iter_mut().zip(time_lists(stopwatch, lists)) {
        let mut times = times.into_iter();
        [case.padded, case.alone, case.unchained] = [(); 3].map(|()| times.next().flatten());
        case.links.retain_mut(|link| times.next().flatten().map(|timed| link.1 = timed.cycles).is_some());
        case.blocked.retain_mut(|blocked| {
            times.next().flatten().map(|timed| blocked.2 = timed.cycles / COPIES as f64).is_some()
        });
    }
    cases
}

fn add(uses: &mut Uses, resource: u8, cycles: u32) {
    match uses.iter_mut().find(|used| used.0 == resource) {
        Some(used) => used.1 += cycles,
        None => uses.push((resource, cycles)),
    }
}

impl Case {
    /// A form that the base lacks starts as one plain micro-op.
    fn timing(&self, model: &Model) -> Timing {
        let uses = model.machine.mechanisms.integer_ports.map(|ports| (ports, 1)).into_iter().collect();
        model.timing(&self.sample.instruction).cloned().unwrap_or(Timing {
            uops: 1,
            latency: 1,
            uses,
            ..Timing::default()
        })
    }

    fn set(&self, model: &mut Model, timing: Timing) {
        model.set_timing(self.sample.code, self.sample.shape, timing);
    }

    /// Takes the other figures if `error` is smaller under them by more than `margin`.
    fn offer(&self, model: &mut Model, timing: Timing, margin: f64, error: impl Fn(&Model) -> f64) {
        let old = self.timing(model);
        if let Some(old_error) = (timing != old).then(|| error(model)).filter(|&old_error| old_error > margin) {
            self.set(model, timing);
            if error(model) > old_error - margin {
                self.set(model, old);
            }
        }
    }

    fn slots(&self, model: &Model) -> Option<u32> {
        let passed = |timed: &Timed| timed.cycles * f64::from(model.machine.dispatch_width) / COPIES as f64;
        let among_nops = passed(self.padded.as_ref()?) * (1.0 - OVERHEAD) - padding(model, &self.spread) as f64;
        Some(among_nops.round().min((passed(&self.spread) + TOLERANCE).floor()).max(1.0) as u32)
    }

    fn throughput_error(&self, model: &Model) -> f64 {
        misfit(bounded, model, [&self.spread].into_iter().chain(&self.padded))
    }

    /// The sum of squared errors with these ports, by bounds and not by simulation, which would take too long.
    fn port_error(&self, model: &Model, classes: &[Class], uses: &Uses, slots: u32) -> f64 {
        let (machine, each) = (&model.machine, self.spread.cycles / COPIES as f64);
        let width = f64::from(machine.dispatch_width);
        let own: Vec<(u64, f64)> =
            uses.iter().map(|&(resource, cycles)| (ports_of(machine, resource), cycles.into())).collect();
        // Copies that wait for each other, or for a divider, may take longer than their ports ask.
        let alone = port_bound(&own).max(f64::from(slots) / width);
        let unexplained = distance(alone, each) * if alone > each { 1.0 } else { 0.2 };
        let blocked = self.blocked.iter().map(|&(class, count, cycles)| {
            let all = [&own[..], &[(classes[class].ports, count.into())]].concat();
            distance(port_bound(&all).max(f64::from(slots + count) / width).max(each), cycles)
        });
        blocked.chain([unexplained]).map(|error| error * error).sum()
    }

    /// The classes for `count` micro-ops: each in turn gets the best, until none moves.
    fn search(&self, classes: &[Class], count: u32, error: impl Fn(&Uses) -> f64) -> Option<Uses> {
        let resources: Vec<u8> = self.blocked.iter().map(|blocked| classes[blocked.0].resource).collect();
        let mut uops = vec![*resources.first()?; count as usize];
        let uses = |uops: &[u8]| {
            let mut uses = Uses::new();
            uops.iter().for_each(|&resource| add(&mut uses, resource, 1));
            uses.sort_unstable();
            uses
        };
        for at in (0..uops.len()).cycle().take(3 * uops.len()) {
            let tried = resources
                .iter()
                .map(|&resource| (error(&uses(&[&uops[..at], &[resource], &uops[at + 1..]].concat())), resource));
            uops[at] = tried.min_by(|a, b| a.0.total_cmp(&b.0))?.1;
        }
        Some(uses(&uops))
    }

    fn fit_ports(&self, model: &mut Model, classes: &[Class]) {
        let (old, each) = (self.timing(model), self.spread.cycles / COPIES as f64);
        let Some(slots) = self.slots(model).filter(|&slots| slots <= MOST_UOPS) else { return self.set(model, old) };
        let is_whole = model.machine.mechanisms.macro_ops != 0;
        let error = |uses: &Uses| self.port_error(model, classes, uses, slots);
        // A macro-op may hold ports for more cycles than it takes slots.
        let counts = slots..=if is_whole { slots + 2 * each.ceil().min(2.0) as u32 } else { slots };
        let found = counts.filter_map(|count| self.search(classes, count, error)).chain((slots == 1).then(Uses::new));
        let cost = |uses: &Uses| {
            error(uses) + TOLERANCE.powi(2) * f64::from(uses.iter().map(|used| used.1).sum::<u32>().abs_diff(slots))
        };
        let best = found.filter(|_| !self.blocked.is_empty()).min_by(|a, b| cost(a).total_cmp(&cost(b)));

        let all_ports = classes.iter().fold(0, |all, class| all | class.ports);
        let ports: Uses =
            old.uses.iter().copied().filter(|used| ports_of(&model.machine, used.0) & all_ports != 0).collect();
        let has_slots = if is_whole { old.uops } else { ports.iter().map(|used| used.1).sum::<u32>().max(1) } == slots;
        let uses = best.filter(|best| !has_slots || error(&ports) > 1.5 * error(best) + TOLERANCE.powi(2));
        self.set(model, uses.map_or(old.clone(), |uses| Timing { uops: slots, uses, ..old }));
    }

    /// The chains, each with the copies in it.
    fn chains(&self, with_closed: bool) -> Vec<(Timed, usize)> {
        let links = self.links.iter().filter(|link| with_closed || !link.0.is_closed_by_another);
        let links = links.map(|(link, cycles)| (Timed { block: link.block.clone(), cycles: *cycles }, link.copies));
        links.chain(self.alone.clone().map(|alone| (alone, 1))).collect()
    }

    fn fit_latency(&self, model: &mut Model, with_closed: bool) {
        let chains = self.chains(with_closed);
        let error = |model: &Model| misfit(bounded, model, chains.iter().map(|chain| &chain.0));
        for (timed, copies) in &chains {
            let Some(predicted) = bounded(model, &timed.block) else { continue };
            let (old, each) = (self.timing(model), timed.cycles / *copies as f64);
            // The second guess is for a base whose results are not all as late as its latency.
            for guess in [f64::from(old.latency) + each - predicted / *copies as f64, each] {
                let latency = guess.round().clamp(1.0, MOST_LATENCY) as u32;
                let timing = Timing { latency, results: Vec::new(), late: Vec::new(), ..self.timing(model) };
                self.offer(model, timing, TOLERANCE / 2.0, error);
            }
        }
        let Some(alone) = &self.alone else { return };
        // A form may need its destination only at the end, to merge its result into that.
        for (timed, copies) in chains.iter().filter(|_| with_closed) {
            let (old, Some((updated, predicted))) =
                (self.timing(model), self.sample.updated().zip(bounded(model, &timed.block)))
            else {
                break;
            };
            let latency =
                (f64::from(old.latency) + (timed.cycles - predicted) / *copies as f64).round().clamp(1.0, MOST_LATENCY);
            let late = vec![(updated, (latency - alone.cycles).round().max(0.0) as i32)];
            self.offer(model, Timing { latency: latency as u32, results: Vec::new(), late, ..old }, TOLERANCE, error);
        }
        // One copy that is slower than many waits for its own last result.
        let waits = self.sample.pure_destination().filter(|_| alone.cycles > 1.5 * self.spread.cycles / COPIES as f64);
        self.offer(model, Timing { waits: waits.into_iter().collect(), ..self.timing(model) }, 3.0 * TOLERANCE, error);
    }

    /// Holds a unit for as long as the copies take, where the ports do not explain that.
    fn fit_throughput(&self, model: &mut Model, classes: &[Class], unpipelined: Option<u8>) {
        let (mut timing, machine) = (self.timing(model), &model.machine);
        let mechanisms = &machine.mechanisms;
        let accesses = [mechanisms.load_ports, mechanisms.simple_store_address_ports, mechanisms.store_data_ports];
        let resources = classes.iter().map(|class| class.resource).chain(accesses.into_iter().flatten());
        let ports = resources.fold(0, |all, resource| all | ports_of(machine, resource));
        timing.uses.retain(|used| ports_of(machine, used.0) & ports != 0);
        let copies = self.unchained.as_ref().unwrap_or(&self.spread);
        let error = |model: &Model| misfit(bounded, model, [copies]);
        self.offer(model, timing.clone(), TOLERANCE, error);
        let each = (copies.cycles / COPIES as f64).round().min(MOST_LATENCY) as u32;
        if let Some(unit) = unpipelined.filter(|_| each > 0) {
            let only = Timing { uses: vec![(unit, each)], ..timing.clone() };
            add(&mut timing.uses, unit, each);
            [timing, only].into_iter().for_each(|timing| self.offer(model, timing, 1.5 * TOLERANCE, error));
        }
    }

    /// With its two sources alike, a form may ignore them, and may need no port.
    fn fit_idiom(&self, model: &mut Model) {
        let Some(plain) = model.timing_of(self.sample.code, self.sample.shape.plain()).cloned() else { return };
        let ignoring = Timing { ignores: self.sample.twins(), ..plain.clone() };
        let free = Timing { uops: 1, ignores: self.sample.twins(), zero: true, ..Timing::default() };
        let error = |model: &Model| misfit(bounded, model, [&self.spread].into_iter().chain(&self.alone));
        [plain, ignoring, free].into_iter().for_each(|timing| self.offer(model, timing, TOLERANCE / 2.0, error));
    }

    /// A form with a memory operand mostly computes as its form on registers does, or not at all.
    fn fit_access(&self, model: &mut Model, base: &Model) {
        let (old, mechanisms) = (self.timing(model), model.machine.mechanisms.clone());
        let Some(operands) = form::operands(&self.sample.instruction) else { return };
        let accessing = |mut uses: Uses| {
            let stores = [mechanisms.simple_store_address_ports, mechanisms.store_data_ports]
                .map(|ports| ports.filter(|_| operands.stores));
            stores
                .into_iter()
                .chain([mechanisms.load_ports.filter(|_| operands.loads)])
                .flatten()
                .for_each(|ports| add(&mut uses, ports, 1));
            Timing { uses, ..old.clone() }
        };
        let [known, on_registers] =
            [base, model].map(|model| model.timing_of(self.sample.code, Shape(0)).map(|timing| timing.uses.clone()));
        let (derived, bare) = (on_registers.clone().map(accessing), accessing(Uses::new()));
        let transfers = only_transfers(&self.sample.instruction);
        let start = match &derived {
            _ if transfers => &bare,
            Some(derived) if known != on_registers && self.sample.shape.0 & Shape::LOCK == 0 => derived,
            _ => &old,
        };
        self.set(model, start.clone());
        let error = |model: &Model| self.throughput_error(model);
        // Beside a load, one more micro-op hardly shows. So it is never dropped for a slight gain.
        let offers = [Some((old.clone(), 0.5)), derived.map(|timing| (timing, 0.5)), Some((bare, 2.0))];
        offers.into_iter().flatten().for_each(|(timing, margin)| self.offer(model, timing, margin * TOLERANCE, error));
        if let Some(uops) = self.slots(model).filter(|_| mechanisms.macro_ops != 0) {
            self.offer(model, Timing { uops, ..self.timing(model) }, TOLERANCE / 3.0, error);
        }
    }
}

/// Returns how many forms were timed.
pub(super) fn fit(model: &mut Model, classes: &[Class], stopwatch: &mut dyn Stopwatch) -> usize {
    let (base, mut samples) = (model.clone(), samples(stopwatch));
    let (count, mut cases) = (samples.len(), Vec::new());
    let total = count + count / 8;
    while !samples.is_empty() {
        stopwatch.progress(count - samples.len(), total);
        cases.extend(time(model, samples.drain(..samples.len().min(BATCH)).collect(), classes, stopwatch));
    }
    let unpipelined = model.change_machine(|machine| {
        machine.resources.iter().position(|resource| resource.name == UNPIPELINED).unwrap_or_else(|| {
            machine.resources.push(Resource { name: UNPIPELINED.into(), ..Resource::default() });
            machine.resources.len() - 1
        }) as u8
    });
    let is_same = |case: &&Case| case.sample.shape.0 & Shape::SAME != 0;
    let runs = |case: &&Case| {
        let instruction = case.spread.block[0].instruction();
        !is_access(&case.sample) && !is_same(case) && !is_eliminated(instruction, &base.machine.mechanisms)
    };
    for case in cases.iter().filter(runs) {
        case.fit_ports(model, classes);
        case.fit_latency(model, false);
    }
    // These rest on the figures of other forms.
    for (at, case) in cases.iter().enumerate() {
        stopwatch.progress(count + at / 8, total);
        if runs(&case) {
            case.fit_latency(model, true);
            case.fit_throughput(model, classes, unpipelined);
        }
    }
    cases.iter().filter(is_same).for_each(|case| case.fit_idiom(model));
    for case in cases.iter().filter(|case| is_access(&case.sample)) {
        case.fit_access(model, &base);
        let is_locked = case.sample.shape.0 & Shape::LOCK != 0 || case.sample.code.mnemonic() == Mnemonic::Xchg;
        if is_locked || model.timing_of(case.sample.code, Shape(0)).is_none() {
            case.fit_throughput(model, classes, unpipelined);
        }
    }
    cases.len()
}
