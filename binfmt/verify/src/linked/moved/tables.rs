//! The addresses that the operands of a copy name: the old ones, or those of jump tables' clones.

use padfn_format::bytes::{read_int, read_uint};
use padfn_format::model::Section;
use padfn_lift::jump_table::EntryKind;

use super::copies::Edges;
use super::{Mismatch, addresses};
use crate::linked::container::{is_position_independent, is_writable};

/// The operands of one fragment's copy.
#[derive(Default)]
pub(super) struct TableUses {
    /// The addresses that it names as the old code does, by a RIP-relative operand.
    kept: Vec<u64>,
    changed: Vec<Changed>,
}

struct Changed {
    old: u64,
    new: u64,
    /// The fault if `old` is no jump table.
    astray: Mismatch,
}

impl TableUses {
    pub fn note(&mut self, old: u64, new: u64, astray: Mismatch) {
        if old == new { self.kept.push(old) } else { self.changed.push(Changed { old, new, astray }) }
    }

    /// The entries of a table may count from its address, which the code may take twice. So a copy has to use one table
    /// throughout, the old one or a single clone. Gives the addresses of the tables that are cloned.
    pub fn check(mut self, edges: Edges) -> Result<Vec<u64>, Mismatch> {
        self.changed.sort_by_key(|operand| operand.old);
        for uses in self.changed.chunk_by(|one, next| one.old == next.old) {
            check_clone(edges, &uses[0])?;
            Mismatch::MixedTables(uses[0].old).unless(uses.iter().all(|operand| operand.new == uses[0].new))?;
        }
        let is_cloned = |address: &&u64| self.changed.binary_search_by_key(*address, |operand| operand.old).is_ok();
        match self.kept.iter().find(is_cloned) {
            Some(&table) => Err(Mismatch::MixedTables(table)),
            None => Ok(self.changed.iter().map(|operand| operand.old).collect()),
        }
    }
}

/// Neither table can be written, and each entry of the clone leads to the target of the old one.
fn check_clone(edges: Edges, &Changed { old, new, astray }: &Changed) -> Result<(), Mismatch> {
    let (lifted, differs) = (edges.moved.lifted, Mismatch::JumpTable(old));
    let table = lifted.object.locate(old).and_then(|start| lifted.analysis().tables.get(&start)).ok_or(astray)?;
    let holds_clone = |section: &&&Section| addresses(section).contains(&new);
    let home = edges.moved.added.iter().find(holds_clone).ok_or(astray)?;
    differs.unless(!is_writable(home) && !is_writable(lifted.object.section(table.start.section)))?;
    let size = usize::from(table.entry.size());
    let entries = home.data[(new - home.address) as usize..].get(..size * table.targets.len()).ok_or(differs)?;
    entries.chunks_exact(size).zip(&table.targets).try_for_each(|(entry, &target)| {
        let leads_to = match table.entry {
            // An address in a clone has no relocation. A table of addresses may have holes, so only a bound tells its length.
            EntryKind::Absolute { .. } if table.is_bounded && !is_position_independent(lifted.object) => {
                read_uint(entry)
            }
            EntryKind::Relative { base, is_signed, .. } => {
                let base = if base == table.start { new } else { lifted.object.address(base) };
                base.wrapping_add(if is_signed { read_int(entry) as u64 } else { read_uint(entry) })
            }
            _ => return Err(differs),
        };
        edges.check(leads_to, lifted.object.address(target), differs)
    })
}
