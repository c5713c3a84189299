//! `LLVM-MCA-BEGIN` and `LLVM-MCA-END`, and the markers of other tools. An instruction belongs to every region that is open.

use std::collections::BTreeMap;

use padfn_sim::Statement;

use crate::error::Result;
use crate::reports::mca::{Origin, Region};

/// The names of the regions that other tools' markers make.
pub(super) const IACA: &str = "IACA";
pub(super) const OSACA: &str = "OSACA";

fn end_marker(name: &str) -> &'static str {
    match name {
        IACA => "IACA_END",
        OSACA => "OSACA-END",
        _ => "LLVM-MCA-END",
    }
}

pub(super) struct Regions {
    all: Vec<Region>,
    open: BTreeMap<String, usize>,
    /// No marker has come yet, so the one region is the whole input.
    is_whole: bool,
    total: usize,
}

impl Regions {
    pub fn new(start: Origin) -> Self {
        Self { all: vec![Region::new(None, start)], open: [(String::new(), 0)].into(), is_whole: true, total: 0 }
    }

    pub fn begin(&mut self, name: &str, origin: &Origin) -> Result<()> {
        if std::mem::take(&mut self.is_whole) {
            (self.all, self.open, self.total) = Default::default();
        }
        if let Some(other) = self.open.insert(name.into(), self.all.len()) {
            return Err(origin
                .error(format!("overlapping regions need different names: one began at {}", self.all[other].start)));
        }
        self.all.push(Region::new(Some(name.into()), origin.clone()));
        Ok(())
    }

    /// With one region open, the end need not name it.
    pub fn end(&mut self, name: &str, origin: &Origin) -> Result<()> {
        let only =
            self.open.first_key_value().filter(|_| name.is_empty() && self.open.len() == 1).map(|open| open.0.clone());
        let Some(index) = self.open.remove(only.as_deref().unwrap_or(name)) else {
            let marker = format!("{} {}", end_marker(name), if matches!(name, IACA | OSACA) { "" } else { name });
            return Err(origin.error(format!("`{}` matches no open region", marker.trim_end())));
        };
        self.is_whole = false;
        self.all[index].name.get_or_insert_default();
        Ok(())
    }

    pub fn push(&mut self, statement: &Statement, origin: &Origin) -> Result<()> {
        self.open
            .values()
            .try_for_each(|&index| self.all[index].push(statement.clone(), origin.clone(), &mut self.total))
    }

    pub fn finish(self) -> Result<Vec<Region>> {
        match self.open.iter().min_by_key(|open| open.1) {
            Some((name, &index)) if !self.is_whole => {
                Err(self.all[index].start.error(format!("this region has no {}", end_marker(name))))
            }
            _ => Ok(self.all),
        }
    }
}
