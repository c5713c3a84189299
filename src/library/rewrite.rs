//! The main job, for one input file: read, lift, run the passes, rewrite.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::time::Instant;

use padfn_binfmt::{Archive, ExternalUses, Foreign, Function, Input, Linkage, Member, Object, Program, Reason};
use padfn_passes::{Findings, Pipeline};
use rayon::prelude::*;

use crate::error::{Context, Result, Source};
use crate::files::dwo::{self, Destination};
use crate::files::external;
use crate::files::input::{Binary, is_same_file};
use crate::files::store::{Companion, Output, Store};
use crate::reports;
use crate::reports::record::{Records, Wanted};
use crate::terminal::progress;

/// What to do to each input.
pub(crate) struct Job<'j> {
    pub pipeline: &'j Pipeline,
    pub wanted: Wanted,
    pub drops_signature: bool,
    pub store: Store,
    /// What the other inputs of the run do with its code.
    pub external_uses: ExternalUses,
}

impl<'j> Job<'j> {
    /// A job for one input, with no report.
    pub fn new(pipeline: &'j Pipeline) -> Self {
        Self {
            pipeline,
            wanted: Wanted::default(),
            drops_signature: false,
            store: Store::default(),
            external_uses: ExternalUses::default(),
        }
    }
}

/// A rewritten input, not yet stored.
pub(crate) struct RewrittenFile<'b> {
    /// The output's bytes, or `None` if they are the input's.
    pieces: Option<Vec<Cow<'b, [u8]>>>,
    /// New `.dwo` files.
    companions: Vec<Companion>,
    is_linked: bool,
    /// One for an object, and one for each member of an archive.
    pub parts: Vec<ObjectResult>,
}

impl<'b> RewrittenFile<'b> {
    /// The output, as pieces that follow one another.
    pub fn take_pieces(&mut self, original: &'b Binary) -> Vec<Cow<'b, [u8]>> {
        self.pieces.take().unwrap_or_else(|| vec![original[..].into()])
    }

    /// Writes the output and its companions, unless it is the input and has not changed.
    pub fn store(&mut self, original: &'b Binary, input: &Path, output: &Path, store: &Store) -> Result<()> {
        let (is_changed, is_linked) = (self.pieces.is_some(), self.is_linked);
        let (pieces, companions) = (self.take_pieces(original), std::mem::take(&mut self.companions));
        store.write(input, original, Output { path: output, pieces, companions, is_changed, is_linked })
    }

    /// The file with a checksum that holds for the input, and not for the output.
    pub fn outdated_checksum(&self, input: &Path, store: &Store) -> Option<PathBuf> {
        (self.pieces.is_some() && self.is_linked).then(|| store.checksum_of(input)).flatten()
    }
}

/// What became of one object.
pub(crate) struct ObjectResult {
    pub member: Option<String>,
    pub treatment: Treatment,
}

pub(crate) enum Treatment {
    Examined { findings: Findings, is_fat_lto: bool, dropped_debug_link: bool, records: Box<Records> },
    PassedThrough(Foreign),
}

struct RewrittenObject {
    bytes: Option<Vec<u8>>,
    companions: Vec<Companion>,
    treatment: Treatment,
}

impl RewrittenObject {
    fn passed_through(foreign: Foreign) -> Self {
        Self { bytes: None, companions: Vec::new(), treatment: Treatment::PassedThrough(foreign) }
    }
}

pub(crate) fn file<'b>(bytes: &'b [u8], input: &Path, output: &Path, job: &Job) -> Result<RewrittenFile<'b>> {
    let parsed = Input::read(bytes).about(input)?;
    let is_linked = matches!(&parsed, Input::Object(object) if object.is_linked());
    let rewritten = match parsed {
        Input::Archive(archive) => return members(&archive, input, output, job),
        Input::Foreign(foreign) if foreign.is_lto() => RewrittenObject::passed_through(foreign),
        Input::Foreign(foreign) => return Err(foreign).about(input),
        Input::Object(mut parsed) => {
            if job.drops_signature {
                parsed.drop_signature();
            }
            refuse_obstacle(&parsed).about(input)?;
            padfn_binfmt::external::heed(&mut parsed, &job.external_uses);
            let destination =
                if is_same_file(input, output) { Destination::InPlace(output) } else { Destination::File(output) };
            object(&parsed, input, destination, job).about(input)?
        }
    };
    progress::advance(bytes.len());
    let parts = vec![ObjectResult { member: None, treatment: rewritten.treatment }];
    Ok(RewrittenFile {
        pieces: rewritten.bytes.map(|bytes| vec![bytes.into()]),
        companions: rewritten.companions,
        is_linked,
        parts,
    })
}

pub(super) fn refuse_obstacle(object: &Object) -> Result<(), String> {
    let Some(reason) = object.obstacle() else { return Ok(()) };
    let advice = if reason == Reason::Signed { "; pass --drop-signature, and sign the output" } else { "" };
    Err(format!("refused: {reason} [{}]{advice}", reason.code()))
}

fn object(object: &Object, input: &Path, destination: Destination, job: &Job) -> padfn_binfmt::Result<RewrittenObject> {
    let start = Instant::now();
    let program = Program::lift(object)?;
    let mut functions = program.functions();
    let lifting = start.elapsed();
    let mut findings = job.pipeline.run(&mut functions)?;
    let start = Instant::now();
    let (dwos, placements) = if functions.iter().any(Function::is_edited) {
        crate::files::debug_file::attach(object, &program, input);
        dwo::plan(object, input, destination, &job.store.dwo_users)?
    } else {
        Default::default()
    };
    let rewritten = padfn_binfmt::rewrite(&program, &functions, &dwos, job.pipeline.moving())?;
    findings.settle(&rewritten);
    if !findings.times.is_empty() {
        findings.times.insert(0, ("lift", lifting));
        findings.times.push(("layout and verification", start.elapsed()));
    }
    let examined = reports::rewrite::Input { path: input, object, program: &program, functions: &functions };
    let records = job.wanted.take(examined, &findings, &rewritten)?;
    let companions = placements.into_iter().zip(rewritten.dwo_files);
    Ok(RewrittenObject {
        bytes: rewritten.bytes,
        companions: companions.filter_map(|(placement, bytes)| Some(Companion { placement, bytes: bytes? })).collect(),
        treatment: Treatment::Examined {
            findings,
            records,
            is_fat_lto: object.is_fat_lto(),
            dropped_debug_link: rewritten.dropped_debug_link,
        },
    })
}

fn members<'b>(archive: &Archive<'b>, input: &Path, output: &Path, job: &Job) -> Result<RewrittenFile<'b>> {
    let rewrite = |member: &Member, uses: &ExternalUses| {
        let name = member.name();
        let source = Source { path: input, member: Some(&name) };
        let foreign = match Input::read(member.data()).about(source)? {
            Input::Object(mut parsed) => {
                // A module that checks itself may span several members, so the whole archive is refused.
                refuse_obstacle(&parsed).about(source)?;
                padfn_binfmt::external::heed(&mut parsed, &job.external_uses);
                padfn_binfmt::external::heed(&mut parsed, uses);
                return Ok((
                    object(&parsed, input, Destination::Member(output), job).about(source)?,
                    padfn_binfmt::external::linkage(&parsed),
                ));
            }
            Input::Foreign(foreign) => foreign,
            Input::Archive(_) => Foreign::NestedArchive,
        };
        Ok((RewrittenObject::passed_through(foreign), Linkage::default()))
    };
    let first_try =
        |member: &Member| rewrite(member, &ExternalUses::default()).inspect(|_| progress::advance(member.data().len()));
    let outcomes: Vec<Result<_>> = archive.members().par_iter().with_max_len(1).map(first_try).collect();
    let (mut outcomes, linkages): (Vec<_>, Vec<_>) = outcomes.into_iter().collect::<Result<_>>()?;

    // One member seldom reaches into another's code, so it is quicker to find that out afterwards, and to redo the few.
    let changed = outcomes.iter().zip(&linkages).filter(|(outcome, _)| outcome.bytes.is_some());
    let code = changed.flat_map(|(_, linkage)| &linkage.defined).copied().collect();
    let objects: Vec<_> = archive.members().iter().map(Member::data).collect();
    let uses = external::among_objects(&objects, &linkages, &code);
    for ((member, outcome), linkage) in archive.members().iter().zip(&mut outcomes).zip(&linkages) {
        if uses.concern(linkage) {
            *outcome = rewrite(member, &uses)?.0;
        }
    }

    let mut product = RewrittenFile { pieces: None, companions: Vec::new(), is_linked: false, parts: Vec::new() };
    let mut replacements = Vec::new();
    for (member, rewritten) in archive.members().iter().zip(outcomes) {
        replacements.push(rewritten.bytes);
        product.companions.extend(rewritten.companions);
        product.parts.push(ObjectResult { member: Some(member.name().into_owned()), treatment: rewritten.treatment });
    }
    refuse_other_architecture(&product.parts).about(input)?;
    if replacements.iter().any(Option::is_some) {
        product.pieces = Some(archive.write(replacements).about(input)?);
    }
    Ok(product)
}

/// A stray member passes through, but a library that is all for another processor is the wrong input.
fn refuse_other_architecture(parts: &[ObjectResult]) -> Result<(), &Foreign> {
    let mut other = None;
    for part in parts {
        match &part.treatment {
            Treatment::Examined { .. } => return Ok(()),
            Treatment::PassedThrough(foreign @ Foreign::OtherMachine(_)) => other = Some(foreign),
            Treatment::PassedThrough(_) => {}
        }
    }
    other.map_or(Ok(()), Err)
}
