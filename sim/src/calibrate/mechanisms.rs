//! Fits the widths and the mechanisms. Each setting has blocks whose time hangs on it, and gets the value under which
//! the simulator comes closest on those.

use super::samples::{block, nops};
use super::{Block, Stopwatch, Timed, misfit, ports, simulated, time_all};
use crate::model::{Machine, Resource};
use crate::{Error, Model, Statement};

/// How much better a value must fit to take the place of the base's.
const MARGIN: f64 = 0.02;
/// How far a timed rate may lie above the true one. It may lie much further below: Zen 3's three ports load 2.4 a cycle.
const EXCESS: f64 = 0.2;

/// The dispatch width, and how many loads and stores run in a cycle.
pub(super) fn fit_widths(model: &mut Model, stopwatch: &mut dyn Stopwatch) -> Result<(), Error> {
    // The stack is spared the `cache-unit`.
    let loads = block!(mov(rax, qword_ptr(rsp)); mov(rcx, qword_ptr(rsp + 8)); mov(rdx, qword_ptr(rsp + 16)); mov(rbx, qword_ptr(rsp + 24)));
    let stores = block!(mov(qword_ptr(rsp + 32), rsi); mov(qword_ptr(rsp + 40), rsi));
    let blocks = vec![
        block!(xor(eax, eax); nop(); mov(rbx, rcx); xorps(xmm0, xmm0)),
        // Zen 5 takes the zero idioms of the first block at less than its full width.
        block!(cmp(r14, 1); mov(rbx, rcx); mov(rdx, rcx); xorps(xmm0, xmm0)),
        loads.clone(),
        stores.clone(),
        [loads, stores].concat(),
    ];
    let rate = |timed: Option<Timed>| timed.map(|timed| timed.block.len() as f64 / timed.cycles);
    let rates: Option<Vec<f64>> = time_all(stopwatch, blocks).into_iter().map(rate).collect();
    let Some(&[idioms, moves, loads, stores, both]) = rates.as_deref() else {
        return Err(Error::Calibration("even a load or a NOP cannot be timed".into()));
    };
    let [width, loads, stores] = [idioms.max(moves), loads, stores].map(|rate| ((rate - EXCESS).ceil() as u32).max(1));
    let changed = model.change_machine(|machine| {
        machine.dispatch_width = width;
        machine.retire_width = machine.retire_width.max(width);
        let front = &mut machine.mechanisms.decoders;
        (front.cache_width, front.cached_repeats) = (front.cache_width.max(width), 1);
        let own = machine.mechanisms.clone();
        let (Some(load), Some(address), Some(data)) =
            (own.load_ports, own.simple_store_address_ports, own.store_data_ports)
        else {
            return;
        };
        ports::resize(machine, load, loads);
        ports::resize(machine, data, stores);
        // Stores have ports of their own for their addresses if they do not slow the loads down.
        let are_shared = machine.resources[usize::from(address)]
            .members
            .iter()
            .any(|member| machine.resources[usize::from(load)].members.contains(member));
        if are_shared && both > f64::from(loads) + 0.6 && stores > 1 {
            let address = if address == load { ports::add_port(machine) } else { address };
            machine.resources[usize::from(address)].members = (0..stores).map(|_| ports::add_port(machine)).collect();
            machine.mechanisms.store_address_ports = Some(address);
            machine.mechanisms.simple_store_address_ports = Some(address);
        }
    });
    changed.ok_or_else(|| Error::Calibration("the processor has more ports than a model can hold".into()))
}

/// So many units, each busy for so many cycles.
type Rate = (u32, u32);

enum Values {
    Figure(Vec<u32>),
    /// A resource of this name with one of these rates, or none.
    Unit(&'static str, &'static [Rate]),
}

struct Setting {
    keyword: &'static str,
    values: Values,
    blocks: Vec<Block>,
}

fn figure(keyword: &'static str, values: impl IntoIterator<Item = u32>, blocks: impl Into<Vec<Block>>) -> Setting {
    Setting { keyword, values: Values::Figure(values.into_iter().collect()), blocks: blocks.into() }
}

fn unit(keyword: &'static str, name: &'static str, rates: &'static [Rate], blocks: impl Into<Vec<Block>>) -> Setting {
    Setting { keyword, values: Values::Unit(name, rates), blocks: blocks.into() }
}

/// The block as the body of a loop.
fn looped(mut body: Block) -> Block {
    body.extend(block!(dec(ecx)));
    body.push(Statement::decode(64, &[0x75, 0], 0).expect("jne"));
    body.iter_mut().for_each(|statement| statement.spelling.is_unplaced = true);
    body
}

/// A loop of three long NOPs, whose jump ends on a boundary of 32 bytes.
fn ending_on_boundary() -> Block {
    const NOP: [u8; 10] = [0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0];
    let code: [(&[u8], u64); 5] = [(&NOP, 0), (&NOP, 10), (&NOP[2..], 20), (&[0xff, 0xc9], 28), (&[0x75, 0xe0], 30)];
    code.into_iter().flat_map(|(bytes, address)| Statement::decode(64, bytes, address)).collect()
}

/// A long chain that starts afresh in each iteration. How far it overlaps with the next shows the reorder buffer. Its
/// links are few and slow, or the scheduler would fill up first.
fn apart(distance: usize) -> Block {
    [block!(movaps(xmm0, xmm1)), vec![block!(divsd(xmm0, xmm1)); 20].concat(), nops(distance)].concat()
}

/// In an order in which no block depends on a later setting.
fn settings() -> Vec<Setting> {
    let product = block!(imul_2(rax, rax));
    let through = |store: Block, load: Block| [store, load, product.clone()].concat();
    vec![
        figure(
            "integer-move-elimination",
            0..3,
            [
                block!(mov(rbx, rax); add(rbx, rsi); mov(rax, rbx); add(rax, rsi)),
                block!(movzx(ebx, al); add(ebx, esi); movzx(eax, bl); add(eax, esi)),
            ],
        ),
        figure(
            "vector-move-elimination",
            0..2,
            [block!(movaps(xmm1, xmm0); paddd(xmm1, xmm2); movaps(xmm0, xmm1); paddd(xmm0, xmm2))],
        ),
        figure(
            "immediate-folding",
            [0, 128, 1024],
            [block!(add(rax, 1)), block!(lea(rax, ptr(rax + 200)); add(rax, rsi))],
        ),
        figure("adder-bypass", 0..3, [block!(addsd(xmm0, xmm1); mulsd(xmm0, xmm1))]),
        figure("chase-latency", 2..8, [block!(mov(rax, qword_ptr(rax)))]),
        figure("load-latency", 2..8, [block!(mov(rax, qword_ptr(rax)); add(rax, rsi); sub(rax, rsi))]),
        figure(
            "complex-address-delay",
            0..3,
            [block!(mov(rax, qword_ptr(rax + rsi * 8)); add(rax, rsi); sub(rax, rsi))],
        ),
        figure("vector-load-latency", 3..12, [block!(movq(xmm0, qword_ptr(rax)); movq(rax, xmm0))]),
        figure("wide-load-latency", 3..12, [block!(vmovdqu(ymm0, ymmword_ptr(rax)); vmovq(rax, xmm0))]),
        figure(
            "forwarding-latency",
            2..14,
            [through(block!(mov(qword_ptr(rdi), rax)), block!(mov(eax, dword_ptr(rdi + 4))))],
        ),
        figure(
            "vector-forwarding-latency",
            2..16,
            [block!(movups(xmmword_ptr(rdi), xmm0); movups(xmm0, xmmword_ptr(rdi)); mulps(xmm0, xmm1))],
        ),
        figure(
            "forwarding-interval",
            0..14,
            [block!(add(word_ptr(rdi), si)), block!(add(byte_ptr(rdi + 8), 1)), block!(add(word_ptr(rdi + 8), 1))],
        ),
        figure(
            "failed-forwarding-latency",
            5..36,
            [through(block!(mov(byte_ptr(rdi), al)), block!(mov(eax, dword_ptr(rdi))))],
        ),
        figure("failed-forwarding-interval", 0..32, [block!(mov(byte_ptr(rdi), bl); mov(eax, dword_ptr(rdi)))]),
        figure(
            "memory-renaming",
            0..2,
            [through(block!(mov(qword_ptr(rsp + 8), rax)), block!(mov(rax, qword_ptr(rsp + 8))))],
        ),
        figure(
            "renames-by-prediction",
            0..2,
            [through(block!(mov(qword_ptr(rdi + 8), rax)), block!(mov(rax, qword_ptr(rdi + 8))))],
        ),
        figure(
            "renames-bytes",
            0..2,
            [through(block!(mov(byte_ptr(rsp + 8), al)), block!(movzx(eax, byte_ptr(rsp + 8))))],
        ),
        figure(
            "renames-indexed",
            0..2,
            [looped(through(block!(mov(qword_ptr(rdi + rsi), rax)), block!(mov(rax, qword_ptr(rdi + rsi)))))],
        ),
        figure("renames-updates", 0..2, [block!(add(qword_ptr(rsp + 8), rsi))]),
        unit(
            "store-commit",
            "StoreCommit",
            &[(1, 1)],
            [block!(mov(qword_ptr(rdi), rax); mov(qword_ptr(rdi + 64), rax))],
        ),
        figure("commit-bytes", [32, 64], [block!(mov(qword_ptr(rdi), rax); mov(qword_ptr(rdi + 32), rax))]),
        figure("narrow-store-interval", 0..8, [block!(mov(byte_ptr(rdi), al); mov(qword_ptr(rdi + 64), rax))]),
        unit(
            "load-bank",
            "LoadBank",
            &[(1, 1), (2, 1)],
            [block!(mov(rax, qword_ptr(rsp))), block!(mov(rax, qword_ptr(rsp)); mov(rcx, qword_ptr(rsp + 64)))],
        ),
        unit(
            "cache-unit",
            "CacheUnit",
            &[(5, 2), (9, 4)],
            [
                block!(mov(rax, qword_ptr(rdi + 8)); test(rax, rax)),
                block!(cmp(qword_ptr(rdi + 16), 0); mov(rbx, rsi)),
                block!(mov(rax, qword_ptr(rdi)); mov(rcx, qword_ptr(rdi + 72)); cmp(rax, rcx)),
                block!(mov(rax, qword_ptr(rdi + 8)); add(rax, 1); mov(qword_ptr(rdi + 80), rax)),
            ],
        ),
        unit(
            "vector-load-unit",
            "VectorLoad",
            &[(1, 1), (2, 1)],
            [
                block!(movups(xmm0, xmmword_ptr(rdi)); movups(xmm1, xmmword_ptr(rdi + 16)); movups(xmm2, xmmword_ptr(rdi + 32))),
            ],
        ),
        unit(
            "vector-store-unit",
            "VectorStore",
            &[(1, 1)],
            [block!(movups(xmmword_ptr(rdi), xmm0); movups(xmmword_ptr(rdi + 16), xmm0))],
        ),
        figure("indexed-fusion", 0..2, [[block!(mov(qword_ptr(rdi + rsi), rax)), nops(11)].concat()]),
        unit("jump-unit", "JumpUnit", &[(2, 3), (1, 2)], [looped(nops(1)), looped(nops(2))]),
        // Only Skylake's kin have it, and only with newer microcode. So it is never turned on.
        figure("jump-erratum", [0], [ending_on_boundary()]),
        figure("uop-cache-width", 4..13, (4..13).map(|count| looped(nops(count))).collect::<Vec<_>>()),
        figure(
            "reorder-buffer",
            [96, 128, 168, 192, 224, 256, 320, 352, 448, 512, 576, 768],
            [100, 200, 300, 400, 600].map(apart),
        ),
    ]
}

/// The settings, each with the timings of its blocks.
pub(super) struct Probes(Vec<(Setting, Vec<Timed>)>);

fn set_unit(machine: &mut Machine, keyword: &str, name: &str, rate: Option<Rate>) {
    let known = machine.resources.iter().position(|resource| resource.name == name);
    let unit = rate.map(|(units, cycles)| {
        machine.resources.extend(known.is_none().then(|| Resource { name: name.into(), ..Resource::default() }));
        let at = known.unwrap_or(machine.resources.len() - 1);
        let resource = &mut machine.resources[at];
        (resource.stated_units, resource.cycles) = (Some(units), Some(cycles));
        at as u8
    });
    machine.mechanisms.units().into_iter().filter(|known| known.0 == keyword).for_each(|known| *known.1 = unit);
}

impl Setting {
    fn choices(&self) -> usize {
        match &self.values {
            Values::Figure(values) => values.len(),
            Values::Unit(_, rates) => 1 + rates.len(),
        }
    }

    fn choose(&self, machine: &mut Machine, choice: usize) {
        match &self.values {
            Values::Figure(values) => {
                let mut figures = machine.mechanisms.figures();
                figures.push(("reorder-buffer", &mut machine.reorder_buffer));
                figures.into_iter().filter(|known| known.0 == self.keyword).for_each(|known| *known.1 = values[choice]);
            }
            Values::Unit(name, rates) => {
                set_unit(machine, self.keyword, name, choice.checked_sub(1).map(|at| rates[at]))
            }
        }
        // The dispatch width was timed on code from the micro-op cache.
        let front = &mut machine.mechanisms.decoders;
        front.cache_width = front.cache_width.max(machine.dispatch_width);
    }
}

impl Probes {
    pub fn time(stopwatch: &mut dyn Stopwatch) -> Probes {
        let settings = settings();
        let mut timed =
            time_all(stopwatch, settings.iter().flat_map(|setting| setting.blocks.clone()).collect()).into_iter();
        let with_times = |setting: Setting| {
            let own = timed.by_ref().take(setting.blocks.len()).flatten().collect();
            (setting, own)
        };
        Probes(settings.into_iter().map(with_times).collect())
    }

    pub fn fit(&self, model: &mut Model) {
        for (setting, timed) in &self.0 {
            let (start, mut least) = (model.clone(), misfit(simulated, model, timed) - MARGIN);
            for choice in 0..setting.choices() {
                let mut trial = start.clone();
                let error = trial
                    .change_machine(|machine| setting.choose(machine, choice))
                    .map(|()| misfit(simulated, &trial, timed));
                if let Some(error) = error.filter(|&error| error < least) {
                    (*model, least) = (trial, error);
                }
            }
        }
    }
}
