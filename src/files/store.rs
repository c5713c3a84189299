//! Puts the outputs of a run on disk, so that none harms another file: an input, another output, or a checksum.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use padfn_binfmt::Reason;

use crate::error::{Context, Result};
use crate::files::access::{Access, Model, Rights};
use crate::files::checksum::Checksums;
use crate::files::dwo::{Placement, Users};
use crate::files::input::{Binary, is_same_file};
use crate::files::output::{self, Durability, OutputFile};
use crate::files::streams;

/// What was made of one input.
pub(crate) struct Output<'o> {
    pub path: &'o Path,
    pub pieces: Vec<Cow<'o, [u8]>>,
    pub companions: Vec<Companion>,
    pub is_changed: bool,
    pub is_linked: bool,
}

/// A new `.dwo` file.
pub(crate) struct Companion {
    pub placement: Placement,
    pub bytes: Vec<u8>,
}

/// What the inputs of one run have to know of each other, and of the files around them.
#[derive(Default)]
pub(crate) struct Store {
    /// A compiler has just made the inputs. It can do so again, and no checksum of them exists yet.
    are_inputs_fresh: bool,
    pub dwo_users: Users,
    checksums: Checksums,
    /// By its real path, each file that the run reads or writes, and the name under which it does.
    claims: Mutex<HashMap<PathBuf, PathBuf>>,
}

/// The path behind any links, where there is one.
fn real(path: &Path) -> PathBuf {
    if streams::is_standard(path) { path.into() } else { output::destination(path).unwrap_or_else(|_| path.into()) }
}

impl Store {
    pub fn for_fresh_builds() -> Self {
        Self { are_inputs_fresh: true, ..Self::default() }
    }

    /// Pairs each input with its output, and drops a pair that is an earlier one under other names. Fails if two inputs
    /// would go to one file, or one onto another.
    pub fn plan<'p>(&mut self, inputs: &'p [PathBuf], outputs: &'p [PathBuf]) -> Result<Vec<(&'p Path, &'p Path)>> {
        let real_inputs: Vec<_> = inputs.iter().map(|input| real(input)).collect();
        let readers: HashMap<_, _> = real_inputs.iter().zip(inputs).collect();
        let (mut writers, mut pairs) = (HashMap::new(), Vec::new());
        let claims = self.claims.get_mut().expect("no thread panics");
        for ((input, real_input), output) in inputs.iter().zip(&real_inputs).zip(outputs) {
            let place = if input == output { real_input.clone() } else { real(output) };
            if let Some(other) = readers.get(&place).filter(|_| place != *real_input) {
                return Err(format!("the output of {} would replace the input {}", input.display(), other.display()))
                    .about(&**output);
            }
            match writers.insert(place.clone(), (input, real_input)) {
                None => pairs.push((&**input, &**output)),
                Some((_, other)) if other == real_input => {}
                Some((other, _)) => {
                    return Err(format!("both {} and {} would be written here", other.display(), input.display()))
                        .about(&**output);
                }
            }
            claims.extend([(real_input.clone(), input.clone()), (place, output.clone())]);
        }
        let (inputs, outputs): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
        self.dwo_users = Users::find(&inputs, &outputs);
        Ok(pairs)
    }

    /// The file that holds a checksum for the linked file at `path`.
    pub fn checksum_of(&self, path: &Path) -> Option<PathBuf> {
        (!self.are_inputs_fresh && !streams::is_standard(path)).then(|| self.checksums.of(path)).flatten()
    }

    /// Writes an output and its companions, unless it is the input and has not changed.
    pub fn write(&self, input: &Path, original: &Binary, output: Output) -> Result<()> {
        let is_in_place = is_same_file(input, output.path);
        if is_in_place && !output.is_changed {
            return Ok(());
        }
        if let Some(file) = (output.is_changed && output.is_linked).then(|| self.checksum_of(output.path)).flatten() {
            let (file, code) = (file.display(), Reason::SelfChecking.code());
            let advice = "write the output elsewhere, and make a checksum for it";
            return Err(format!("refused: it would not match its checksum in {file} [{code}]; {advice}"))
                .about(output.path);
        }
        let access = match original.rights.clone() {
            Some(rights) if is_in_place => Access { model: Model::Replaced(rights), limits: Vec::new() },
            Some(rights) => Access { model: Model::Copied(rights), limits: Vec::new() },
            None => {
                Access { model: Model::New { is_program: output.is_linked }, limits: Vec::from_iter(Rights::at(input)) }
            }
        };
        let mut files = Vec::new();
        for Companion { placement, bytes } in output.companions {
            self.claim(&placement.path)?;
            files.push(OutputFile {
                access: companion_access(&placement, &access),
                path: placement.path,
                pieces: vec![bytes.into()],
            });
        }
        let replaces_source = files.iter().any(|file| matches!(file.access.model, Model::Replaced(_)));
        let is_only_copy = (is_in_place || replaces_source) && !self.are_inputs_fresh;
        files.push(OutputFile { path: output.path.into(), pieces: output.pieces, access });
        output::write(&files, if is_only_copy { Durability::Synced } else { Durability::Cached })
    }

    /// Fails if a link makes a companion one file with another of the run.
    fn claim(&self, path: &Path) -> Result<()> {
        let mut claims = self.claims.lock().expect("no thread panics");
        match claims.entry(real(path)).or_insert_with(|| path.into()) {
            other if other == path => Ok(()),
            other => Err(format!("this is one file with {}, which the run also uses", other.display())).about(path),
        }
    }
}

/// A `.dwo` file that is replaced keeps its rights. A new one is made from the old one and from the object.
fn companion_access(placement: &Placement, object: &Access) -> Access {
    let Some((source, rights)) = placement.source.as_deref().and_then(|path| Some((path, Rights::at(path)?))) else {
        return object.clone();
    };
    let limits = match &object.model {
        _ if is_same_file(source, &placement.path) => {
            return Access { model: Model::Replaced(rights), limits: Vec::new() };
        }
        Model::Copied(object) | Model::Replaced(object) => vec![object.clone()],
        Model::New { .. } => object.limits.clone(),
    };
    Access { model: Model::Copied(rights), limits }
}
