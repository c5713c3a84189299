//! Owners, modes, POSIX ACLs and other extended attributes.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use xattr::FileExt;

use super::{Access, Model, Rights};

/// The attribute in which Linux keeps a file's ACL.
pub(super) const ACL: &str = "system.posix_acl_access";
/// The attributes in which Linux keeps a hash or a signature of a file.
const INTEGRITY: [&str; 2] = ["security.ima", "security.evm"];
/// The first bytes of those values that the kernel makes by itself: IMA's two kinds of digest, and EVM's HMAC.
const KERNEL_MADE: [u8; 3] = [1, 4, 2];

const SET_USER_ID: u32 = 0o4000;
const SET_GROUP_ID: u32 = 0o2000;
const GROUP_AND_OTHERS: u32 = 0o077;
const OWNER_ONLY: u32 = 0o600;
const RWX: u32 = 0o7;

/// An ACL as Linux stores it: a version, then entries of a 16-bit tag, 16 bits of permissions and an ID, little-endian.
#[derive(Clone)]
pub(super) struct Acl(Vec<u8>);

impl Acl {
    const HEADER_SIZE: usize = 4;
    const ENTRY_SIZE: usize = 8;
    const OWNER_TAG: u8 = 0x01;
    const MASK_TAG: u8 = 0x10;
    const OTHERS_TAG: u8 = 0x20;

    pub fn from_attribute(value: io::Result<Option<Vec<u8>>>) -> io::Result<Option<Self>> {
        Ok(or_none_kept(value)?.map(Self))
    }

    /// What every entry but the owner's allows.
    fn least(&self) -> u32 {
        let entries = self.0.get(Self::HEADER_SIZE..).unwrap_or_default().chunks_exact(Self::ENTRY_SIZE);
        entries.filter(|entry| entry[0] != Self::OWNER_TAG).fold(RWX, |least, entry| least & u32::from(entry[2]))
    }

    /// Less what `bits` denies to others. The mask caps every entry but the owner's and that for others.
    fn limited_to(&self, bits: u32) -> Self {
        let mut acl = self.clone();
        for entry in acl.0.get_mut(Self::HEADER_SIZE..).unwrap_or_default().chunks_exact_mut(Self::ENTRY_SIZE) {
            if matches!(entry[0], Self::MASK_TAG | Self::OTHERS_TAG) {
                entry[2] &= (bits & RWX) as u8;
            }
        }
        acl
    }
}

/// A file system that keeps no attributes is no fault.
fn or_none_kept<T: Default>(outcome: io::Result<T>) -> io::Result<T> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Unsupported => Ok(T::default()),
        outcome => outcome,
    }
}

impl Rights {
    /// What anyone at all may do, as the bits of a mode for the group and for others.
    fn public_bits(&self) -> u32 {
        let mode = self.metadata.mode();
        let least = mode & mode >> 3 & self.acl.as_ref().map_or(RWX, Acl::least);
        least << 3 | least
    }

    /// The bits for the group and for others that give no one more than this file does. `group` is the other file's, or
    /// `None` if that has an ACL, with which its group's bits stand for further users too.
    fn bits_for(&self, group: Option<u32>) -> u32 {
        let is_alike = self.acl.is_none() && group == Some(self.metadata.gid());
        if is_alike { self.metadata.mode() & GROUP_AND_OTHERS } else { self.public_bits() }
    }

    fn depends_on_group(&self) -> bool {
        self.acl.is_some() || self.public_bits() != self.metadata.mode() & GROUP_AND_OTHERS
    }

    /// Those that a file gets if it is made with this mode, which only a trial tells: a mask or a default ACL applies.
    fn of_new_file(folder: &Path, mode: u32) -> io::Result<Self> {
        Self::of(tempfile::Builder::new().prefix(".padfn").make_in(folder, |path| create(path, mode))?.as_file())
    }
}

fn create(path: &Path, mode: u32) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(mode).open(path)
}

impl Access {
    pub fn create(&self, path: &Path) -> io::Result<File> {
        create(path, OWNER_ONLY)
    }

    /// Gives its rights to a file from [`Self::create`]. A write or a change of owner clears capabilities and set-ID bits,
    /// so the file must be complete.
    pub fn grant(&self, file: &File, destination: &Path) -> io::Result<()> {
        let model = match &self.model {
            Model::New { is_program } => &Rights::of_new_file(
                destination.parent().unwrap_or(destination),
                if *is_program { 0o777 } else { 0o666 },
            )?,
            Model::Copied(model) | Model::Replaced(model) => model,
        };
        let replaces = matches!(self.model, Model::Replaced(_));
        // Only root may give a file away, but anyone may choose one of their own groups.
        if replaces || model.depends_on_group() {
            _ = fchown(file, None, Some(model.metadata.gid()));
        }
        if replaces {
            _ = fchown(file, Some(model.metadata.uid()), None);
            copy_attributes(destination, file)?;
        }
        let own = Rights::of(file)?;
        let keeps_group = own.metadata.gid() == model.metadata.gid();
        let group = Some(own.metadata.gid());

        let limit = |group| self.limits.iter().fold(GROUP_AND_OTHERS, |bits, limit| bits & limit.bits_for(group));
        // An ACL means the same only on a file of the same group.
        let acl = model.acl.as_ref().filter(|_| keeps_group);
        let has_acl = acl.is_some_and(|acl| file.set_xattr(ACL, &acl.limited_to(limit(None)).0).is_ok());
        if replaces && model.acl.is_some() && !has_acl {
            return Err(io::Error::other("refused: its ACL and its group cannot be kept; write the output elsewhere"));
        }
        if !has_acl && own.acl.is_some() {
            // It came from the folder's default ACL.
            file.remove_xattr(ACL)?;
        }
        let allowed = if has_acl { limit(None) } else { model.bits_for(group) & limit(group) };
        let mut mode = model.metadata.mode() & (allowed | !GROUP_AND_OTHERS);
        // The set-ID bits must not pass on the rights of another owner.
        if own.metadata.uid() != model.metadata.uid() {
            mode &= !SET_USER_ID;
        }
        if !keeps_group {
            mode &= !SET_GROUP_ID;
        }
        file.set_permissions(Permissions::from_mode(mode))
    }
}

/// Copies each extended attribute but the ACL, or fails.
fn copy_attributes(from: &Path, to: &File) -> io::Result<()> {
    let refusal = |name: &OsStr, cause: &dyn std::fmt::Display| {
        let name = name.display();
        io::Error::other(format!("refused: its attribute {name} cannot be kept: {cause}; write the output elsewhere"))
    };
    for name in or_none_kept(xattr::list(from))?.filter(|name| name != ACL) {
        let Some(value) = xattr::get(from, &name).map_err(|error| refusal(&name, &error))? else { continue };
        if INTEGRITY.iter().any(|known| name == *known) {
            if value.first().is_some_and(|kind| KERNEL_MADE.contains(kind)) {
                continue;
            }
            return Err(refusal(&name, &"it is a signature, which an edit breaks"));
        }
        // A security label is often right already, and may not be the user's to set.
        if to.get_xattr(&name).ok().flatten().as_ref() != Some(&value) {
            to.set_xattr(&name, &value).map_err(|error| refusal(&name, &error))?;
        }
    }
    Ok(())
}
