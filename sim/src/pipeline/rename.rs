//! Register renaming: who last wrote each part of each register, physical register files, and move elimination.

use super::observer::{Cause, Observer};
use super::window::Window;
use crate::model::bits;
use crate::model::{MAX_REGISTER_FILES, Machine};
use crate::program::{Op, PARTS, Place, Write};

/// A sequence number plus one, above the index of one of that operation's writes. Zero for none.
type Producer = u64;
const WRITE_BITS: u32 = 8;

fn unpack(producer: Producer) -> Option<(u64, u8)> {
    Some(((producer >> WRITE_BITS).checked_sub(1)?, producer as u8))
}

#[derive(Clone, Default)]
struct Family {
    producers: [Producer; PARTS],
    /// After an eliminated move, reads go to the source *register*, even once that has been written again. That is
    /// how llvm-mca has it. The hardware model lowers such moves to operations without ports instead.
    aliases: [Option<Place>; PARTS],
    /// The parts known to be zero.
    zero: u8,
}

#[derive(Clone, Copy, Default)]
struct File {
    /// Zero for no limit.
    size: u32,
    used: u32,
    moves_left: u32,
}

pub(super) struct Renamer<'a> {
    machine: &'a Machine,
    families: Vec<Family>,
    /// The first counts all the registers of the others, and those that belong to none.
    files: [File; MAX_REGISTER_FILES + 1],
    eliminates: bool,
}

impl<'a> Renamer<'a> {
    pub fn new(machine: &'a Machine, families: usize, total_registers: u32) -> Renamer<'a> {
        let mut files = [File::default(); MAX_REGISTER_FILES + 1];
        let sizes = [total_registers].into_iter().chain(machine.register_files.iter().map(|file| file.size));
        files.iter_mut().zip(sizes).for_each(|(file, size)| file.size = size);
        let eliminates = machine.register_files.iter().any(|file| !file.eliminates.is_empty());
        Renamer { machine, families: vec![Family::default(); families], files, eliminates }
    }

    pub fn start_cycle(&mut self) {
        for (file, model) in self.files[1..].iter_mut().zip(&self.machine.register_files) {
            file.moves_left = if model.moves == 0 { u32::MAX } else { model.moves };
        }
    }

    pub fn has_room(&self, op: &Op) -> bool {
        let fits = |(file, &wanted): (&File, &u32)| wanted == 0 || file.used + wanted.min(file.size) <= file.size;
        self.files.iter().zip(&op.registers_wanted).filter(|(file, _)| file.size != 0).all(fits)
    }

    pub fn retire(&mut self, op: &Op) {
        self.files.iter_mut().zip(op.registers_taken).for_each(|(file, taken)| file.used -= taken);
    }

    fn is_zero(&self, place: Place) -> bool {
        self.families[place.family()].zero >> place.top() & 1 != 0
    }

    /// Links the newest operation to its producers, and makes it the producer of what it writes.
    pub fn rename(&mut self, window: &mut Window, op: &Op, now: u64, observer: &mut impl Observer) {
        let sequence = window.tail - 1;
        if op.is_move && self.eliminate(window, op) {
            return;
        }
        for (rank, read) in op.reads.iter().enumerate().filter(|(_, read)| !read.ignored) {
            let place = self.families[read.place.family()].aliases[read.place.top()].unwrap_or(read.place);
            let producers = &self.families[place.family()].producers;
            let mut seen = [0; PARTS];
            for part in bits(place.parts.into()) {
                if !seen.contains(&producers[part]) {
                    seen[part] = producers[part];
                    link(window, producers[part], read.late, rank as u8 + 1, now, observer);
                }
            }
        }
        for (at, write) in op.writes.iter().enumerate() {
            let family = &mut self.families[write.renamed.family()];
            let previous = family.producers[write.renamed.top()];
            let own = unpack(previous).filter(|&(producer, _)| producer == sequence);
            if write.merges && own.is_none() {
                // A merge may start early, so long as it ends after the write that it merges with.
                link(window, previous, write.latency.saturating_sub(1) as i32, 0, now, observer);
            }
            family.zero = if op.zero { family.zero | write.defined } else { family.zero & !write.defined };
            if own.is_none_or(|(_, other)| op.writes[usize::from(other)].latency <= write.latency) {
                for part in bits((write.renamed.parts | write.defined).into()) {
                    (family.producers[part], family.aliases[part]) = ((sequence + 1) << WRITE_BITS | at as u64, None);
                }
            }
        }
        self.files.iter_mut().zip(op.registers_taken).for_each(|(file, taken)| file.used += taken);
    }

    /// A move has one write and one read. An exchange has two of each, crossed.
    fn eliminate(&mut self, window: &mut Window, op: &Op) -> bool {
        let (count, file) = (op.writes.len() as u32, usize::from(op.writes[0].file));
        let pairs = || op.reads.iter().zip(op.writes.iter().rev());
        let possible = pairs().all(|(read, write)| {
            write.eliminable
                && [read.file, write.file] == [file as u8; 2]
                && (!self.machine.register_files[file - 1].zero_moves_only || self.is_zero(read.place))
        });
        if !possible || self.files[file].moves_left < count {
            return false;
        }
        self.files[file].moves_left -= count;
        let mut zeros = [false; 2];
        for (zero, (read, write)) in zeros.iter_mut().rev().skip(2 - count as usize).zip(pairs()) {
            *zero = self.is_zero(read.place);
            let source = self.families[read.renamed.family()].aliases[read.renamed.top()].unwrap_or(read.renamed);
            let family = &mut self.families[write.renamed.family()];
            bits(write.renamed.parts.into()).for_each(|part| family.aliases[part] = Some(source));
        }
        for (write, zero) in op.writes.iter().zip(zeros) {
            let known = &mut self.families[write.renamed.family()].zero;
            *known = if zero { *known | write.defined } else { *known & !write.defined };
        }
        let slot = window.slot_mut(window.tail - 1);
        (slot.eliminated, slot.zeros) = (true, zeros.into_iter().map(u8::from).sum());
        true
    }

    pub fn describe(&self, window: &Window, now: u64, state: &mut Vec<u64>) {
        for family in &self.families {
            state.extend(family.producers.map(|producer| {
                match unpack(producer) {
                    Some((sequence, write)) if sequence >= window.head => {
                        (window.tail - sequence) << 32 | u64::from(write)
                    }
                    Some((sequence, _)) => window
                        .finished(sequence)
                        .map_or(0, |done| (done + window.program.hindsight).saturating_sub(now + 1)),
                    None => 0,
                }
            }));
            if self.eliminates {
                let number = |place: Place| u64::from(place.family) << 8 | u64::from(place.parts);
                state.extend(family.aliases.map(|alias| alias.map_or(0, number)));
                state.push(family.zero.into());
            }
        }
    }
}

#[inline]
fn link(window: &mut Window, producer: Producer, late: i32, rank: u8, now: u64, observer: &mut impl Observer) {
    let Some((producer, write)) = unpack(producer) else { return };
    let cause = Cause::Register { rank, write };
    if producer >= window.head {
        let Write { latency, is_memory, .. } = window.op(producer).writes[usize::from(write)];
        let cause = if is_memory { Cause::Forwarding } else { cause };
        window.depend(producer, i64::from(latency) - i64::from(late), cause, now, observer);
    } else if late < 0
        && let Some(done) = window.finished(producer)
    {
        window.wait(window.tail - 1, producer, cause, -i64::from(late) - (now - done) as i64, now, observer);
    }
}
