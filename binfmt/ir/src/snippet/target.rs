//! What new code can refer to, and the fields that hold such references.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use padfn_format::place::Place;

use super::routine::Routine;
use crate::{Function, InstId};

/// Stands for the distance of an instruction that is appended to another. No fixup can reach one.
pub(crate) const APPENDED: u32 = u32::MAX;

/// Something that a snippet can call, jump to, read, or take the address of.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target(pub(crate) Aim);

impl Target {
    /// An instruction of the function that is being edited. A jump there also runs what is inserted ahead of it. In a linked
    /// file, its address is the one in the input. It may not be one that a pass has appended to another.
    pub fn code(id: InstId) -> Self {
        Self(match id.bytes_ahead() {
            0 => Aim::Code(id.place()),
            // The assembler rejects it.
            _ if id.is_appended() => Aim::Inside { place: id.place(), ahead: APPENDED },
            ahead => Aim::Inside { place: id.place(), ahead },
        })
    }

    /// The entry of any function of the same object or linked file.
    pub fn function(function: &Function) -> Self {
        Self(Aim::Code(function.entry_place()))
    }

    /// A symbol, by its name in C. An object that lacks it gets an undefined one. A linked file has to define or import it.
    pub fn symbol(name: &str) -> Self {
        Self(Aim::Symbol(Arc::new(Name { symbol: name.into(), library: None })))
    }

    /// A symbol of a shared library. A linked file that does not define it gets a new import, and loads `library`: a name for
    /// the loader to search for, or a path. In an object it is [`Self::symbol`].
    pub fn import(name: &str, library: &str) -> Self {
        Self(Aim::Symbol(Arc::new(Name { symbol: name.into(), library: Some(library.into()) })))
    }
}

impl From<Aim> for Target {
    fn from(aim: Aim) -> Self {
        Self(aim)
    }
}

impl From<&Data> for Target {
    fn from(data: &Data) -> Self {
        Self(Aim::Data(data.clone()))
    }
}

/// Data that is added to each object or linked file whose new code refers to it. Its clones are the same data.
#[derive(Clone)]
pub struct Data(Arc<Contents>);

#[derive(Debug)]
pub struct Contents {
    /// Its first bytes. The rest are zeros.
    pub bytes: Vec<u8>,
    pub size: u64,
    pub is_writable: bool,
    pub align: u64,
}

impl Data {
    /// Enough for any operand.
    const ALIGN_LIMIT: u64 = 64;

    /// So many bytes that may be written, and start as zeros. They take no room in the file.
    pub fn zeroed(size: u64) -> Self {
        Self::with(Vec::new(), size, true)
    }

    /// Bytes that may be written.
    pub fn new(bytes: Vec<u8>) -> Self {
        let size = bytes.len() as u64;
        Self::with(bytes, size, true)
    }

    /// Bytes that may only be read.
    pub fn constant(bytes: Vec<u8>) -> Self {
        let size = bytes.len() as u64;
        Self::with(bytes, size, false)
    }

    /// Zeros that have their pages to themselves, so that a file can be mapped over them.
    #[doc(hidden)]
    pub fn pages(size: u64) -> Self {
        const PAGE: u64 = 0x1000;
        Self(Arc::new(Contents {
            bytes: Vec::new(),
            size: size.next_multiple_of(PAGE),
            is_writable: true,
            align: PAGE,
        }))
    }

    fn with(bytes: Vec<u8>, size: u64, is_writable: bool) -> Self {
        let align = size.min(Self::ALIGN_LIMIT).next_power_of_two();
        Self(Arc::new(Contents { bytes, size: size.max(1), is_writable, align }))
    }

    #[doc(hidden)]
    pub fn contents(&self) -> &Contents {
        &self.0
    }
}

impl PartialEq for Data {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Data {}

impl Hash for Data {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Data({} bytes)", self.0.size)
    }
}

/// A symbol as the file spells it, and the library that defines it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Name {
    pub symbol: String,
    pub library: Option<String>,
}

/// What a fixup leads to.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Aim {
    /// A place in the input's code, ahead of what is inserted there.
    Code(Place),
    /// A point so many bytes ahead of the input's instruction at `place`, within what is inserted there.
    Inside {
        place: Place,
        ahead: u32,
    },
    /// An address of a linked file.
    Address(u64),
    /// In a linked file it is an import, which can only be called.
    Symbol(Arc<Name>),
    /// The word that the loader fills with a symbol's address.
    Slot(Arc<Name>),
    /// The GOT, from which i386 code counts.
    OffsetTable,
    /// Whatever the input's relocation of the field at this place leads to, in the same way.
    Relocation(Place),
    Data(Data),
    Routine(Arc<Routine>),
}

/// How a field holds its target.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Form {
    /// As the distance from the end of a jump or a call.
    Branch,
    /// As the distance from the end of another instruction.
    Relative,
    /// As a plain number.
    Absolute,
}

/// A field that is to hold `aim` plus `addend`. Until then it holds zeros.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Fixup {
    /// How far ahead of the end of its code the field starts. That outlasts an insertion further ahead.
    pub ahead: u32,
    pub size: u8,
    /// How far ahead of the end of its instruction the field starts.
    pub tail: u8,
    pub form: Form,
    /// It is in the code that is appended to an instruction, and not in that ahead of it.
    pub is_appended: bool,
    pub addend: i32,
    pub aim: Aim,
}

impl Fixup {
    /// The 32-bit displacement that ends an instruction, `ahead` bytes from the end of the code.
    pub fn displacement(ahead: u32, form: Form, aim: Aim, addend: i32) -> Self {
        Self { ahead, size: 4, tail: 4, form, is_appended: false, addend, aim }
    }

    /// Its bytes in code of this length.
    pub fn field(&self, length: usize) -> Range<usize> {
        let start = length - self.ahead as usize;
        start..start + usize::from(self.size)
    }
}
