//! The main job, for one input file: read, lift, run the passes, rewrite.

use std::borrow::Cow;
use std::path::Path;
use std::time::Instant;

use padfn_binfmt::{Archive, Foreign, Function, Input, Object, Program, Reason};
use padfn_passes::{Findings, Pipeline};
use rayon::prelude::*;

use crate::dwo::{self, Destination};
use crate::error::{Context, Result, Source};
use crate::files::{self, Binary};
use crate::output::{self, Access, OutputFile};
use crate::progress;
use crate::record::{Records, Wanted};

/// What to do to each input.
pub(crate) struct Job<'j> {
    pub pipeline: &'j Pipeline,
    pub wanted: Wanted<'j>,
    pub drops_signature: bool,
}

/// A rewritten input, not yet stored.
pub(crate) struct Product<'b> {
    /// The output's bytes, or `None` if they are the input's.
    pieces: Option<Vec<Cow<'b, [u8]>>>,
    /// New `.dwo` files.
    companions: Vec<OutputFile<'b>>,
    is_linked: bool,
    /// One for an object, and one for each member of an archive.
    pub parts: Vec<Part>,
}

impl<'b> Product<'b> {
    /// The output, as pieces that follow one another.
    pub fn take_pieces(&mut self, original: &'b Binary) -> Vec<Cow<'b, [u8]>> {
        self.pieces.take().unwrap_or_else(|| vec![original[..].into()])
    }

    /// Writes the output and its companions, unless it is the input and has not changed.
    pub fn store(&mut self, original: &'b Binary, input: &Path, output: &Path) -> Result<()> {
        let is_in_place = files::is_same_file(input, output);
        if self.pieces.is_none() && is_in_place {
            return Ok(());
        }
        let access = match &original.metadata {
            Some(metadata) if is_in_place => Access::Kept(metadata),
            Some(metadata) => Access::Copied(metadata),
            None => Access::New { is_program: self.is_linked },
        };
        let pieces = self.take_pieces(original);
        self.companions.push(OutputFile { path: output.to_owned(), pieces });
        output::write(&self.companions, access)
    }
}

/// What became of one object.
pub(crate) struct Part {
    pub member: Option<String>,
    pub fate: Fate,
}

pub(crate) enum Fate {
    Examined { findings: Findings, is_fat_lto: bool, records: Box<Records> },
    PassedThrough(Foreign),
}

struct RewrittenObject {
    bytes: Option<Vec<u8>>,
    companions: Vec<OutputFile<'static>>,
    fate: Fate,
}

impl RewrittenObject {
    fn passed_through(foreign: Foreign) -> Self {
        Self { bytes: None, companions: Vec::new(), fate: Fate::PassedThrough(foreign) }
    }
}

pub(crate) fn file<'b>(bytes: &'b [u8], input: &Path, output: &Path, job: &Job) -> Result<Product<'b>> {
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
            if let Some(reason) = parsed.obstacle() {
                let advice = if reason == Reason::Signed { "; pass --drop-signature, and sign the output" } else { "" };
                return Err(format!("refused: {reason} [{}]{advice}", reason.code())).about(input);
            }
            let destination = if files::is_same_file(input, output) {
                Destination::InPlace(output)
            } else {
                Destination::File(output)
            };
            object(&parsed, input, destination, job).about(input)?
        }
    };
    progress::advance(bytes.len());
    let parts = vec![Part { member: None, fate: rewritten.fate }];
    Ok(Product {
        pieces: rewritten.bytes.map(|bytes| vec![bytes.into()]),
        companions: rewritten.companions,
        is_linked,
        parts,
    })
}

fn object(object: &Object, input: &Path, destination: Destination, job: &Job) -> padfn_binfmt::Result<RewrittenObject> {
    let start = Instant::now();
    let program = Program::lift(object)?;
    let mut functions = program.functions();
    let lifting = start.elapsed();
    let mut findings = job.pipeline.run(&mut functions)?;
    let start = Instant::now();
    let (dwos, dwo_paths) = if functions.iter().any(Function::is_edited) {
        dwo::plan(object, input, destination)?
    } else {
        Default::default()
    };
    let rewritten = program.rewrite(&functions, &dwos)?;
    findings.settle(&rewritten);
    if !findings.times.is_empty() {
        findings.times.insert(0, ("lift", lifting));
        findings.times.push(("layout and verification", start.elapsed()));
    }
    let records = job.wanted.take(input, object, &program, &functions, &findings, &rewritten)?;
    let companions = dwo_paths.into_iter().zip(rewritten.dwo_files);
    Ok(RewrittenObject {
        bytes: rewritten.bytes,
        companions: companions
            .filter_map(|(path, bytes)| Some(OutputFile { path, pieces: vec![bytes?.into()] }))
            .collect(),
        fate: Fate::Examined { findings, records, is_fat_lto: object.is_fat_lto() },
    })
}

fn members<'b>(archive: &Archive<'b>, input: &Path, output: &Path, job: &Job) -> Result<Product<'b>> {
    let rewrite = |member: &padfn_binfmt::Member| {
        let rewritten = Input::read(member.data()).and_then(|parsed| match parsed {
            Input::Object(parsed) => object(&parsed, input, Destination::Member(output), job),
            Input::Foreign(foreign) => Ok(RewrittenObject::passed_through(foreign)),
            Input::Archive(_) => Ok(RewrittenObject::passed_through(Foreign::NestedArchive)),
        });
        progress::advance(member.data().len());
        rewritten.about(Source { path: input, member: Some(&member.name()) })
    };
    let outcomes: Vec<Result<RewrittenObject>> = archive.members().par_iter().with_max_len(1).map(rewrite).collect();

    let mut product = Product { pieces: None, companions: Vec::new(), is_linked: false, parts: Vec::new() };
    let mut replacements = Vec::new();
    for (member, outcome) in archive.members().iter().zip(outcomes) {
        let rewritten = outcome?;
        replacements.push(rewritten.bytes);
        product.companions.extend(rewritten.companions);
        product.parts.push(Part { member: Some(member.name().into_owned()), fate: rewritten.fate });
    }
    refuse_other_architecture(&product.parts).about(input)?;
    if replacements.iter().any(Option::is_some) {
        product.pieces = Some(archive.write(replacements).about(input)?);
    }
    Ok(product)
}

/// A stray member passes through, but a library that is all for another processor is the wrong input.
fn refuse_other_architecture(parts: &[Part]) -> Result<(), &Foreign> {
    let mut other = None;
    for part in parts {
        match &part.fate {
            Fate::Examined { .. } => return Ok(()),
            Fate::PassedThrough(foreign @ Foreign::OtherMachine(_)) => other = Some(foreign),
            Fate::PassedThrough(_) => {}
        }
    }
    other.map_or(Ok(()), Err)
}
