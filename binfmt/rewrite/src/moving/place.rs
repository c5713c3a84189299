//! Puts the copies in order, gives them addresses, and writes them with all that leads to them.

use std::ops::Range;

use foldhash::HashSet;
use padfn_format::bytes::write_uint;
use padfn_format::error::{Error, Result, unsupported};
use padfn_format::image::{CannotExtend, NewSection, Overlay, SectionKind};
use padfn_format::loaded::Loaded;
use padfn_format::model::Role;
use padfn_format::move_map::{CODE_SECTION, EXCEPTION_SECTION, Forward, MAP_SECTION, MoveMap, MovedFragment, Part};
use padfn_format::place::Place;
use padfn_ir::{Chain, Function, Patches};
use padfn_lift::body::{Body, Fragment};
use padfn_lift::decode::INT3;
use padfn_lift::jump_table::JumpTable;
use padfn_lift::{FUNCTION_ALIGN, Lifted};
use padfn_metadata::moved::unwind::{self, Placed, StackStep};
use padfn_symbolize::LineStarts;
use rayon::prelude::*;

use super::copy::{CopiedPart, Sources, copy};
use super::redirect::Redirects;
use super::select::may_copy_partly;
use super::tables::{self, Clones};
use super::{CannotMove, Selection};
use crate::assembler::{Jump, Operand, OutOfReach};
use crate::extension::{Cie, Extension, Fde};
use crate::snippets::linked::{Imports, Linked};

/// The section of the cloned jump tables.
pub(super) const DATA_SECTION: &str = ".padfn.rodata";
/// How many parts a thread writes at a time.
const BATCH: usize = 256;

/// What has moved.
pub struct Moved {
    pub map: MoveMap,
    /// The fragments in which some way in still runs the old code.
    pub still_running: HashSet<Fragment>,
    pub imports: Imports,
}

/// The copy of one fragment.
struct Copy<'l> {
    parts: Vec<CopiedPart>,
    /// Its code that has no copy. Sorted.
    staying: Vec<Range<Place>>,
    /// The tables of its jumps, each with whether the jump can go through a clone.
    tables: Vec<(&'l JumpTable, bool)>,
}

/// Adds the copies of the selected fragments to an overlay that has the edits which are made in place.
pub fn write(
    lifted: &Lifted,
    loaded: &Loaded,
    selection: &Selection,
    functions: &[Function],
    patches: &Patches,
    lines: &LineStarts,
    overlay: &mut Overlay,
) -> Result<Moved> {
    let object = lifted.object;
    let mut added = Linked::new(object, patches)?;
    let mut copies = copy_all(
        lifted,
        &Sources { lifted, patches, lines, added: &added, may_copy_partly: may_copy_partly(lifted) },
        selection,
        functions,
    )?;
    let (clones, labels) = choose_clones(lifted, &copies);
    let staying: Vec<_> = copies.iter().flat_map(|copy| copy.staying.clone()).collect();
    let redirects = Redirects::plan(lifted, loaded, (selection, &staying), overlay, labels);
    let still_running = redirects
        .unserved
        .iter()
        .filter_map(|&entrance| Some(selection.fragments[selection.position(entrance)?]))
        .collect();
    let mut layout = Layout::new(lifted, selection, &mut copies, &still_running);

    let (generated, mut encoded_map) =
        rayon::join(|| unwind::generate(object, lifted.frames(), &layout.map, &layout.steps), || layout.map.encode());
    let generated = generated?;
    let (mut entries, cave_entries) = (generated.entries().clone(), cave_entries(lifted, &redirects));
    entries.groups.extend(cave_entries.clone().into_iter().chain(added.unwind_entries()));
    let read_only = |name, size: u64, align| NewSection { name, kind: SectionKind::ReadOnly, size, align };
    let wanted = [
        NewSection { name: CODE_SECTION, kind: SectionKind::Code, size: layout.size, align: layout.align },
        read_only(DATA_SECTION, clones.size, Clones::ALIGN),
        read_only(EXCEPTION_SECTION, generated.exception_tables_size(), 4),
        read_only(MAP_SECTION, encoded_map.len() as u64, 1),
    ];
    let wanted: Vec<_> = wanted.into_iter().chain(added.sections()).collect();
    let sections: Vec<_> = wanted.iter().copied().filter(|section| section.size > 0).collect();
    let extension = Extension::reserve(lifted, &sections, &entries).map_err(cannot_extend)?;
    drop(entries);
    let address_of = |wanted: &NewSection| {
        sections.iter().position(|section| section.name == wanted.name).map_or(0, |index| extension.address(index))
    };
    let addresses: Vec<_> = wanted.iter().map(address_of).collect();
    let &[code_address, data_address, exception_address, _, ref others @ ..] = &addresses[..] else { unreachable!() };
    added.place(others);

    layout.map.place(&mut encoded_map, code_address);

    let forwards: Vec<Forward> = layout.map.fragments.par_iter().map(MovedFragment::forward).collect();
    let resolve = |old: u64| layout.map.fragment_at(old).and_then(|index| forwards[index].address(old)).unwrap_or(old);
    let resolve_place = |place: Place| resolve(object.address(place));
    let clone_of =
        |table: u64, is_absolute: bool| clones.offset(table, is_absolute).map_or(table, |offset| data_address + offset);
    let out_of_reach = |OutOfReach| cannot_extend(CannotExtend::OutOfReach);
    let resolve_operand = |operand, target| match operand {
        Operand::Branch => resolve(target),
        Operand::Address => clone_of(target, false),
        Operand::Memory => target,
        Operand::Added => added.address(target),
    };
    let code = layout.write(&copies, code_address, resolve_operand, clone_of).map_err(out_of_reach)?;
    let (added_contents, imports) = added.finish(object, patches, resolve_operand).map_err(out_of_reach)?;
    drop(copies);
    redirects.write(lifted, overlay, resolve_place).map_err(out_of_reach)?;
    let Placed { mut entries, exception_tables } = generated.place(object, code_address, exception_address, overlay)?;
    entries.groups.extend(cave_entries.into_iter().chain(added.unwind_entries()));
    let contents = [code, clones.write(data_address, resolve_place), exception_tables, encoded_map];
    let contents = contents.into_iter().chain(added_contents).zip(wanted).filter(|(_, section)| section.size > 0);
    extension.fill(contents.map(|(bytes, _)| bytes).collect(), &entries, overlay)?;
    Ok(Moved { map: layout.map, still_running, imports })
}

fn cannot_extend(cause: CannotExtend) -> Error {
    unsupported!("its code cannot move: {}", CannotMove::Segment(cause))
}

fn copy_all<'l>(
    lifted: &'l Lifted,
    sources: &Sources,
    selection: &Selection,
    functions: &[Function],
) -> Result<Vec<Copy<'l>>> {
    // Where functions share a fragment, the first one's order holds. A cold part that has a name comes after its function.
    let (cold, hot): (Vec<usize>, Vec<usize>) =
        selection.functions.iter().partition(|&&index| functions[index].is_cold(functions[index].entry()));
    let mut orders: Vec<(usize, Vec<&Chain>)> = vec![(0, Vec::new()); selection.fragments.len()];
    for index in hot.into_iter().chain(cold) {
        for chain in &functions[index].order {
            let mut positions: Vec<_> = chain.blocks.iter().filter_map(|&block| selection.position(block)).collect();
            positions.sort_unstable();
            positions.dedup();
            for position in positions {
                let (owner, chains) = &mut orders[position];
                if chains.is_empty() || *owner == index {
                    *owner = index;
                    chains.push(chain);
                }
            }
        }
    }
    let copy_one = |(&fragment, (_, chains)): (&Fragment, &(usize, Vec<&Chain>))| {
        let body = Body::read(lifted, fragment).map_err(|reason| unsupported!("{reason}"))?;
        let jumps =
            body.indirect_jumps(lifted).flat_map(|(place, jump)| jump.tables().map(move |table| (place, table)));
        let (parts, staying) = copy(sources, &body, chains);
        let can_clone = |place, table| {
            tables::can_use_clone(lifted, &body, place, table)
                && tables::is_named_by_copy(lifted, &body, &staying, table)
                && !tables::is_edited(sources, &body, place, table)
        };
        let jumps = jumps.filter(|(place, _)| !staying.iter().any(|code| code.contains(place)));
        let tables = jumps.map(|(place, table)| (table, can_clone(place, table))).collect();
        Ok(Copy { parts, staying, tables })
    };
    selection.fragments.par_iter().zip(&orders).map(copy_one).collect()
}

/// The tables that every jump through them can use a clone of, and the cases of all other tables.
fn choose_clones<'l>(lifted: &'l Lifted, copies: &[Copy<'l>]) -> (Clones<'l>, Vec<Place>) {
    let mut uses: Vec<_> = copies.iter().flat_map(|copy| &copy.tables).copied().collect();
    uses.sort_unstable_by_key(|&(table, can_clone)| (table.start, can_clone));
    uses.dedup_by_key(|(table, _)| table.start);
    uses.retain(|&(_, can_clone)| can_clone);
    let is_cloned = |table: &JumpTable| uses.binary_search_by_key(&table.start, |(other, _)| other.start).is_ok();
    let labels = lifted
        .analysis()
        .tables
        .values()
        .filter(|table| !is_cloned(table))
        .flat_map(|table| &table.targets)
        .copied()
        .collect();
    (Clones::new(lifted, uses.iter().map(|&(table, _)| table)), labels)
}

/// The unwind entries of the jumps in code caves.
fn cave_entries(lifted: &Lifted, redirects: &Redirects) -> Option<(Cie, Vec<Fde>)> {
    let entry = |cave: Place| {
        let start = lifted.object.address(cave);
        Fde { code: start..start + u64::from(Jump::Near.len()), lsda: None, instructions: Vec::new() }
    };
    let entries: Vec<_> = redirects.caves().map(entry).collect();
    let has_table = lifted.object.sections_with(Role::EhFrame).next().is_some();
    (has_table && !entries.is_empty()).then(|| (Cie::at_entry(lifted.object.bitness), entries))
}

/// Where each part stands in the new code section.
struct Layout {
    /// Its parts' addresses count from the section's start, until that is known.
    map: MoveMap,
    /// The position of each part's fragment, and of the part within that, in the order of the section.
    order: Vec<(usize, usize)>,
    size: u64,
    align: u64,
    /// Their addresses count from the section's start.
    steps: Vec<StackStep>,
}

impl Layout {
    /// Takes the runs out of the copies.
    fn new(lifted: &Lifted, selection: &Selection, copies: &mut [Copy], still_running: &HashSet<Fragment>) -> Self {
        let describe = |(fragment, copy): (&Fragment, &mut Copy)| MovedFragment {
            old: lifted.object.address(fragment.start)..lifted.object.address(fragment.places().end),
            is_superseded: !still_running.contains(fragment) && copy.staying.is_empty(),
            parts: copy.parts.iter_mut().map(|part| Part { start: 0, runs: std::mem::take(&mut part.runs) }).collect(),
        };
        let mut map = MoveMap { fragments: selection.fragments.iter().zip(&mut *copies).map(describe).collect() };
        let parts = copies.iter().enumerate().flat_map(|(fragment, copy)| {
            copy.parts.iter().enumerate().map(move |(nth, part)| (part.rank, fragment, nth))
        });
        let mut ranked: Vec<_> = parts.collect();
        ranked.par_sort_unstable();
        let (mut size, mut align) = (0_u64, FUNCTION_ALIGN);
        let mut steps = Vec::new();
        for &(_, fragment, nth) in &ranked {
            let part = &copies[fragment].parts[nth];
            let start = size.next_multiple_of(part.align.into());
            map.fragments[fragment].parts[nth].start = start;
            steps.extend(
                part.steps.iter().map(|it| StackStep { address: start + u64::from(it.offset), depth: it.depth }),
            );
            (size, align) = (start + u64::from(part.code.len()), align.max(part.align.into()));
        }
        Self { map, order: ranked.into_iter().map(|(_, fragment, nth)| (fragment, nth)).collect(), size, align, steps }
    }

    /// The section's bytes. `resolve` gives the address that a reference has to reach, and `clone_of` that of a table's clone.
    fn write(
        &self,
        copies: &[Copy],
        address: u64,
        resolve: impl Fn(Operand, u64) -> u64 + Sync,
        clone_of: impl Fn(u64, bool) -> u64 + Sync,
    ) -> Result<Vec<u8>, OutOfReach> {
        let start_of = |&(fragment, nth): &(usize, usize)| self.map.fragments[fragment].parts[nth].start;
        let mut bytes = vec![INT3; self.size as usize];
        let (mut batches, mut rest) = (Vec::new(), &mut bytes[..]);
        for parts in self.order.chunks(BATCH).rev() {
            let (earlier, own) = rest.split_at_mut((start_of(&parts[0]) - address) as usize);
            batches.push((parts, own));
            rest = earlier;
        }
        batches.into_par_iter().try_for_each(|(parts, out)| {
            for position in parts {
                let (part, start) = (&copies[position.0].parts[position.1], start_of(position));
                let out = &mut out[(start - start_of(&parts[0])) as usize..][..part.code.len() as usize];
                part.code.write_at(start, out, &resolve)?;
                for &(field, table) in &part.table_fields {
                    let clone = i32::try_from(clone_of(table, true) as i64).map_err(|_| OutOfReach)?;
                    write_uint(&mut out[field as usize..][..size_of::<i32>()], clone as u64);
                }
            }
            Ok(())
        })?;
        Ok(bytes)
    }
}
