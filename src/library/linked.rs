//! The jobs whose passes are planned for one linked file: instrumenting it, and optimising it.

use std::path::Path;
use std::sync::Arc;

use padfn_binfmt::{Function, Input, Object, Program, Rewritten};
use padfn_passes::counts::Counts;
use padfn_passes::instrument::{Instrument, Openers};
use padfn_passes::optimize::{Plan, Step};
use padfn_passes::{Filter, Findings, Pass, Pipeline};
use rayon::prelude::*;

use super::rewrite::{ObjectResult, Treatment, refuse_obstacle};
use crate::error::{Context, Result};
use crate::files::{debug_file, documents, streams};
use crate::reports::record::Wanted;

/// A linked x86-64 ELF file, lifted.
pub(crate) struct Subject<'s> {
    pub path: &'s Path,
    pub object: &'s Object<'s>,
    pub program: &'s Program<'s>,
    pub filter: &'s Filter,
}

/// What came of a job.
pub(crate) struct Product {
    /// `None` if nothing has changed.
    pub bytes: Option<Vec<u8>>,
    pub result: ObjectResult,
}

/// Parses a file, and refuses it unless its code can move.
pub(crate) fn read<'b>(bytes: &'b [u8], path: &Path) -> Result<Object<'b>> {
    let object = match Input::read(bytes).about(path)? {
        Input::Object(object) if object.is_linked() => object,
        Input::Foreign(foreign) => return Err(foreign).about(path),
        _ => return Err("it is not linked: give the program or the shared library that it goes into").about(path),
    };
    refuse_obstacle(&object).about(path)?;
    padfn_binfmt::can_move(&object).map_err(|cause| format!("its code cannot move: {cause}")).about(path)?;
    Ok(object)
}

impl Subject<'_> {
    /// Gives the instrumented file, and the header that its profile starts with.
    pub fn instrument(&self, profile: &Path) -> Result<(Product, Vec<u8>)> {
        let path = std::path::absolute(profile).about(profile)?;
        for openers in [Openers::Initializers, Openers::AllEntries] {
            let mut functions = self.program.functions();
            let sure: Vec<_> = (0..functions.len())
                .filter(|&index| openers == Openers::AllEntries || Instrument::is_sure_to_open(&functions[index]))
                .collect();
            if sure.is_empty() {
                continue;
            }
            let pass = Instrument::new(&functions, path.as_os_str().as_encoded_bytes(), openers).about(self.path)?;
            let header = pass.header.clone();
            let (findings, rewritten) = self.run(&mut functions, vec![Box::new(pass)])?;
            let has_opener = |index: &usize| {
                rewritten.changed.binary_search(index).is_ok() && !rewritten.partly_moved.contains(index)
            };
            if sure.iter().any(has_opener) {
                let product = self.product(&functions, findings, rewritten, &Wanted::default())?;
                // They hold millions of patches.
                functions.into_par_iter().for_each(drop);
                return Ok((product, header));
            }
        }
        Err("none of its functions can be instrumented").about(self.path)
    }

    /// The sum of some profiles.
    pub fn counts(&self, profiles: &[impl AsRef<Path>]) -> Result<Counts> {
        let (functions, mut sum) = (self.program.functions(), Counts::default());
        for path in profiles.iter().map(AsRef::as_ref) {
            sum = Counts::read(&streams::open(path)?, documents::decode, &functions).about(path)?.plus(&sum);
        }
        Ok(sum)
    }

    pub fn optimize(&self, counts: Counts, steps: &[Step], wanted: &Wanted) -> Result<(Product, Arc<Plan>)> {
        let mut functions = self.program.functions();
        let plan = Arc::new(Plan::new(&functions, counts, steps));
        let (findings, mut rewritten) = self.run(&mut functions, plan.passes())?;
        // A way into the old code costs speed at most.
        rewritten.partly_moved.clear();
        Ok((self.product(&functions, findings, rewritten, wanted)?, plan))
    }

    fn run(&self, functions: &mut [Function], passes: Vec<Box<dyn Pass>>) -> Result<(Findings, Rewritten)> {
        debug_file::attach(self.object, self.program, self.path);
        let findings = Pipeline::new(passes, self.filter.clone()).run(functions).about(self.path)?;
        Ok((
            findings,
            padfn_binfmt::rewrite(self.program, functions, &[], padfn_binfmt::Moving::Always).about(self.path)?,
        ))
    }

    fn product(
        &self,
        functions: &[Function],
        mut findings: Findings,
        rewritten: Rewritten,
        wanted: &Wanted,
    ) -> Result<Product> {
        findings.settle(&rewritten);
        let examined =
            crate::reports::rewrite::Input { path: self.path, object: self.object, program: self.program, functions };
        let records = wanted.take(examined, &findings, &rewritten).about(self.path)?;
        let treatment = Treatment::Examined {
            findings,
            records,
            is_fat_lto: false,
            dropped_debug_link: rewritten.dropped_debug_link,
        };
        Ok(Product { bytes: rewritten.bytes, result: ObjectResult { member: None, treatment } })
    }
}
