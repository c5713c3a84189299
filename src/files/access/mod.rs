//! Decides who may use an output.
//!
//! The invariant: no one but its owner may do more with an output than with each file that it was made from. An output is
//! made for its owner alone, and is opened up only once its group and its ACL are settled.

use std::fs::{File, Metadata};
use std::io;
use std::path::Path;

use crate::files::streams;

/// Who may use a file.
#[derive(Clone)]
pub(crate) struct Rights {
    metadata: Metadata,
    #[cfg(unix)]
    acl: Option<unix::Acl>,
}

impl Rights {
    pub fn of(file: &File) -> io::Result<Self> {
        Ok(Self {
            metadata: file.metadata()?,
            #[cfg(unix)]
            acl: unix::Acl::from_attribute(xattr::FileExt::get_xattr(file, unix::ACL))?,
        })
    }

    /// `None` unless the path leads to a plain file. `-` leads to the one that standard input is redirected from.
    pub fn at(path: &Path) -> Option<Self> {
        let path = if streams::is_standard(path) { Path::new("/dev/stdin") } else { path };
        Some(Self {
            metadata: path.metadata().ok().filter(Metadata::is_file)?,
            #[cfg(unix)]
            acl: unix::Acl::from_attribute(xattr::get_deref(path, unix::ACL)).ok()?,
        })
    }
}

/// The file whose rights an output takes.
#[derive(Clone)]
pub(crate) enum Model {
    /// Any new file in the output's folder, under the user's mask.
    New {
        #[cfg_attr(not(unix), expect(dead_code, reason = "only Unix marks a file as a program"))]
        is_program: bool,
    },
    /// A file whose permissions and ACL it takes.
    Copied(Rights),
    /// The file that it replaces. It takes the other extended attributes too, and the owner where that is allowed.
    Replaced(Rights),
}

/// Whom an output belongs to, and who may use it.
#[derive(Clone)]
pub(crate) struct Access {
    pub model: Model,
    /// Further files that the output tells of. It gives no more access than any of them.
    pub limits: Vec<Rights>,
}

#[cfg(unix)]
mod unix;

#[cfg(not(unix))]
impl Access {
    pub fn create(&self, path: &Path) -> io::Result<File> {
        File::create_new(path)
    }

    pub fn grant(&self, file: &File, _destination: &Path) -> io::Result<()> {
        match &self.model {
            Model::New { .. } => Ok(()),
            Model::Copied(model) | Model::Replaced(model) => file.set_permissions(model.metadata.permissions()),
        }
    }
}
