//! What the accesses of a block do to each other on their way to the data cache.
//!
//! The values of pointers are unknown, so each is taken to point to the start of a cache line.

use super::Known;
use super::addresses::{Access, Traffic, Value};
use crate::model::Mechanisms;
use iced_x86::{Mnemonic, Register};

const LINE: u64 = 64;
const BANK: u64 = 4;

#[derive(Clone, Copy, Default)]
pub(super) struct Contention {
    /// The load reads the bank that most loads of the block read.
    pub shares_bank: bool,
    /// The store takes a cycle to commit, as it cannot go together with the one before it.
    pub commits: bool,
    /// The store has less than a word, whose check bits have to be read and written back, and it hits that word in each
    /// iteration.
    pub merges: bool,
}

/// The banks that a load reads in every iteration, a bit for each.
fn banks(access: &Access) -> u16 {
    let moves = !access.start.constant.wrapping_sub(access.previous.constant).is_multiple_of(LINE);
    let bytes = (0..access.size).filter(|_| !moves || access.size == LINE);
    bytes.fold(0, |banks, byte| banks | 1 << (access.start.constant.wrapping_add(byte) % LINE / BANK))
}

/// Whether a store writes the same `line` bytes as the one before it. Where the pointer moves on, whether it mostly does.
fn shares_line(before: Value, store: &Access, line: u64) -> bool {
    let (here, there) = (store.start.constant, before.constant);
    let is_near = match store.start == store.previous {
        true => here / line == there / line,
        false => (here.wrapping_sub(there) as i64).unsigned_abs() <= line / 2,
    };
    before.unknown == store.start.unknown && is_near && store.size < line
}

pub(super) fn contention(traffic: &[Traffic], mechanisms: &Mechanisms) -> Vec<Contention> {
    let banks: Vec<u16> = traffic.iter().map(|traffic| traffic.load.as_ref().map_or(0, banks)).collect();
    let busiest = (0..LINE / BANK).max_by_key(|bank| banks.iter().filter(|&banks| banks >> bank & 1 != 0).count());
    let shares =
        |banks: &u16| Contention { shares_bank: banks >> busiest.unwrap_or(0) & 1 != 0, ..Contention::default() };
    let mut all: Vec<Contention> = banks.iter().map(shares).collect();

    // Two stores in a row to one line commit together. If all are to one line, the ports are the narrower limit.
    let stores: Vec<(usize, Access)> =
        traffic.iter().enumerate().filter_map(|(at, one)| Some((at, one.store?))).collect();
    let line = if mechanisms.commit_bytes == 0 { LINE } else { mechanisms.commit_bytes.into() };
    let follows = |nth: usize| {
        let before = nth.checked_sub(1).map_or(stores[stores.len() - 1].1.previous, |before| stores[before].1.start);
        shares_line(before, &stores[nth].1, line)
    };
    if let Some(first) = (0..stores.len()).find(|&nth| !follows(nth)) {
        let mut has_room = false;
        for nth in (first..stores.len()).chain(0..first) {
            has_room = !(has_room && follows(nth));
            let (at, store) = stores[nth];
            all[at].commits = has_room;
            all[at].merges = store.size < BANK && store.start == store.previous;
        }
    }
    all
}

/// Memory renaming: whether the load of instruction `at` is handed the register that its store wrote.
pub(super) fn is_renamed(
    block: &[Known],
    traffic: &[Traffic],
    at: usize,
    is_loop: bool,
    mechanisms: &Mechanisms,
) -> bool {
    let Some(source) = traffic[at].source.filter(|source| source.covers && source.starts_alike) else { return false };
    // A predictor learns a loop's few accesses, whatever their addresses, but not those of a block that is repeated.
    let is_followed = |access: Access| match mechanisms.renames_by_prediction {
        0 => access.base.is_gpr(),
        _ => is_loop || access.base == Register::RSP,
    };
    let suits = |at: usize, access: Option<Access>| {
        let (instruction, Some(access)) = (block[at].instruction, access) else { return false };
        let mut registers = (0..instruction.op_count()).map(|operand| instruction.op_register(operand));
        let updates =
            traffic[at].load.is_some() && traffic[at].store.is_some() && instruction.op1_register() != Register::None;
        (matches!(access.size, 4 | 8) || access.size == 1 && mechanisms.renames_bytes != 0)
            && is_followed(access)
            && (access.index == Register::None || mechanisms.renames_indexed != 0)
            && (!updates || mechanisms.renames_updates != 0)
            && registers.all(|register| register == Register::None || register.is_gpr())
            && !instruction.has_lock_prefix()
            && !matches!(instruction.mnemonic(), Mnemonic::Movsx | Mnemonic::Movsxd | Mnemonic::Xchg)
    };
    mechanisms.memory_renaming != 0 && suits(at, traffic[at].load) && suits(source.store, traffic[source.store].store)
}
