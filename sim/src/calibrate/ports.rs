//! Finds the execution ports, with no counter to ask.
//!
//! A blocker is an instruction of one micro-op that depends on nothing. Its rate is the number of its ports, and the
//! rate of two blockers together is the number that they have between them. Sets of ports are chosen to fit those rates.

use super::samples::block;
use super::{Block, Stopwatch, distance, time_all};
use crate::Model;
use crate::model::{Machine, Resource, bits};

/// The most ports to choose from, which bounds the search.
const MAX_PORTS: usize = 16;
/// How much better another set must fit, in squared errors. A processor never spreads micro-ops perfectly.
const MARGIN: f64 = 0.02;
const SWEEPS: usize = 4;

/// A set of ports that some instructions have, with a blocker for it.
pub(super) struct Class {
    pub resource: u8,
    /// A bit for each plain resource, by its number in the model.
    pub ports: u64,
    pub blocker: Block,
    pub is_vector: bool,
}

/// The first is the plainest integer instruction. They write only registers that `samples` leaves free.
fn blockers() -> Vec<(Block, bool)> {
    let integer = [
        block!(cmp(r14, 1)),
        block!(rorx(rsi, r14, 1)),
        block!(imul_3(rsi, r14, 3)),
        block!(lea(rsi, ptr(r14 + r14 * 4))),
        block!(movsxd(rsi, r14d)),
        block!(andn(rsi, r14, rdi)),
    ];
    let vector = [
        block!(vpand(xmm14, xmm15, xmm13)),
        block!(vpaddsw(xmm14, xmm15, xmm13)),
        block!(vpmullw(xmm14, xmm15, xmm13)),
        block!(vpsllw(xmm14, xmm15, 1)),
        block!(vpshufd(xmm14, xmm15, 1)),
        block!(vpackssdw(xmm14, xmm15, xmm13)),
        block!(vaddps(xmm14, xmm15, xmm13)),
        block!(vmulps(xmm14, xmm15, xmm13)),
        block!(vpmovmskb(esi, xmm15)),
    ];
    integer.into_iter().map(|block| (block, false)).chain(vector.into_iter().map(|block| (block, true))).collect()
}

pub(super) fn ports_of(machine: &Machine, resource: u8) -> u64 {
    match &machine.resources[usize::from(resource)].members[..] {
        [] => 1 << resource,
        members => members.iter().fold(0, |set, member| set | 1 << member),
    }
}

pub(super) fn add_port(machine: &mut Machine) -> u8 {
    let name = format!("Port{}", machine.resources.len());
    machine.resources.push(Resource { name, ..Resource::default() });
    machine.resources.len() as u8 - 1
}

/// Gives a resource `count` units. It keeps its number, so the forms that use it follow.
pub(super) fn resize(machine: &mut Machine, resource: u8, count: u32) {
    let mut changed = machine.resources[usize::from(resource)].clone();
    if changed.units == count {
        return;
    }
    changed.stated_units = changed.members.is_empty().then_some(count);
    if !changed.members.is_empty() {
        changed.members.resize_with(count as usize, || add_port(machine));
    }
    machine.resources[usize::from(resource)] = changed;
}

/// The resource for a set of ports, which is added if there is none.
fn resource_of(machine: &mut Machine, ports: u64) -> u8 {
    (0..machine.resources.len() as u8).find(|&resource| ports_of(machine, resource) == ports).unwrap_or_else(|| {
        let name = format!("Group{}", machine.resources.len());
        machine.resources.push(Resource {
            name,
            members: bits(ports).map(|port| port as u8).collect(),
            ..Resource::default()
        });
        machine.resources.len() as u8 - 1
    })
}

/// The least cycles in which micro-ops get through their ports. Each entry is a set of ports and a count.
pub(super) fn port_bound(uops: &[(u64, f64)]) -> f64 {
    let unions = uops
        .iter()
        .flat_map(|a| uops.iter().map(move |b| a.0 | b.0))
        .chain([uops.iter().fold(0, |all, uop| all | uop.0)]);
    let load = |union: u64| {
        uops.iter().filter(|uop| uop.0 & !union == 0).map(|uop| uop.1).sum::<f64>()
            / f64::from(union.count_ones().max(1))
    };
    unions.map(load).fold(0.0, f64::max)
}

struct Blocker {
    block: Block,
    is_vector: bool,
    count: u32,
    ports: u64,
}

/// Chooses each blocker's ports from `pool`. `pairs` has the cycles of two blockers together, each as often as it has ports.
fn assign(blockers: &mut [Blocker], pairs: &[(usize, usize, f64)], pool: &[usize], width: u32) {
    let spread = |choice: u32| bits(choice.into()).fold(0, |set, at| set | 1 << pool[at]);
    for sweep in 0..SWEEPS {
        for at in 0..blockers.len() {
            let is_settled = |blocker: &Blocker| blocker.ports.count_ones() == blocker.count;
            let error = |ports: u64| {
                let own = pairs.iter().filter(|pair| pair.0 == at || pair.1 == at);
                let others =
                    own.map(|&(a, b, cycles)| (&blockers[a + b - at], cycles)).filter(|other| is_settled(other.0));
                let squared = |(other, cycles): (&Blocker, f64)| {
                    let rate = (ports | other.ports).count_ones().min(width);
                    distance(f64::from(blockers[at].count + other.count) / f64::from(rate), cycles).powi(2)
                };
                others.map(squared).sum::<f64>()
            };
            // Among equals, as much as possible stays as it was.
            let cost = |ports: u64| {
                error(ports) + MARGIN * f64::from((ports & !blockers[at].ports).count_ones()) / (sweep + 1) as f64
            };
            let choices =
                (0..1u32 << pool.len()).filter(|choice| choice.count_ones() == blockers[at].count).map(spread);
            let best = choices.map(|ports| (cost(ports), ports)).min_by(|a, b| a.0.total_cmp(&b.0));
            blockers[at].ports = best.map_or(0, |best| best.1);
        }
    }
}

/// Adds the ports and groups that the timings call for, and returns the classes, the plainest integer one first.
pub(super) fn fit(model: &mut Model, stopwatch: &mut dyn Stopwatch) -> Vec<Class> {
    let (blocks, kinds): (Vec<Block>, Vec<bool>) = blockers().into_iter().unzip();
    let machine = &model.machine;
    let mechanisms = &machine.mechanisms;
    let accesses = [mechanisms.load_ports, mechanisms.simple_store_address_ports].into_iter().flatten();
    let for_memory = accesses.fold(0, |set, resource| set | ports_of(machine, resource));
    let has_one_unit = |ports: &u64| bits(*ports).all(|port| machine.resources[port].units == 1);
    let blocker = |(timed, is_vector): (Option<super::Timed>, bool)| {
        let timed = timed?;
        let known = model.timing(timed.block[0].instruction()).and_then(|timing| timing.uses.first());
        let ports = known.map(|used| ports_of(machine, used.0) & !for_memory).filter(has_one_unit).unwrap_or(0);
        let count = Some(timed.cycles.recip().round() as u32)
            .filter(|&count| distance(f64::from(count), timed.cycles.recip()) < 0.15)?;
        Some(Blocker { block: timed.block, is_vector, count, ports })
    };
    let mut blockers: Vec<Blocker> = time_all(stopwatch, blocks).into_iter().zip(kinds).filter_map(blocker).collect();

    let indexes: Vec<(usize, usize)> = (0..blockers.len()).flat_map(|a| (0..a).map(move |b| (a, b))).collect();
    let repeated = |at: usize| vec![blockers[at].block.clone(); blockers[at].count as usize].concat();
    let times = time_all(stopwatch, indexes.iter().map(|&(a, b)| [repeated(a), repeated(b)].concat()).collect());
    // On Zen, vectors have ports of their own, whatever else slows such a pair down.
    let pair = |((a, b), timed): ((usize, usize), Option<super::Timed>)| {
        let are_apart = mechanisms.macro_ops != 0 && blockers[a].is_vector != blockers[b].is_vector;
        let unhindered =
            (f64::from(blockers[a].count + blockers[b].count) / f64::from(machine.dispatch_width)).max(1.0);
        Some((a, b, if are_apart { unhindered } else { timed?.cycles }))
    };
    let pairs: Vec<_> = indexes.into_iter().zip(times).filter_map(pair).collect();

    // Ports that the model lacks get the numbers behind its resources, until it is known which are needed.
    let known = blockers.iter().fold(0, |set, blocker| set | blocker.ports);
    let pool: Vec<usize> = bits(known).chain(machine.resources.len()..u64::BITS as usize).take(MAX_PORTS).collect();
    assign(&mut blockers, &pairs, &pool, machine.dispatch_width);
    let highest = blockers.iter().filter_map(|blocker| blocker.ports.checked_ilog2()).max().unwrap_or(0);
    let classes = model.change_machine(|machine| {
        while machine.resources.len() <= highest as usize {
            add_port(machine);
        }
        let mut classes: Vec<Class> = Vec::new();
        for Blocker { block, is_vector, ports, .. } in blockers {
            if ports != 0 && !classes.iter().any(|class| class.ports == ports) {
                classes.push(Class { resource: resource_of(machine, ports), ports, blocker: block, is_vector });
            }
        }
        machine.mechanisms.integer_ports =
            classes.first().map(|class| class.resource).or(machine.mechanisms.integer_ports);
        classes
    });
    classes.unwrap_or_default()
}
