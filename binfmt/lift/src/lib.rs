//! Turns code sections into functions, data and fill.
//!
//! Most functions need no edit, and a pass can tell from a few instructions. So [`Lifted::new`] reads only symbols and
//! unwind tables, and the analysis of the whole object runs once something needs it.
//!
//! There are two front ends. `object` has relocations to go by, and `linked` has only instructions, unwind tables and what
//! the loader knows. Both fill one [`Analysis`], whose fields mean the same whichever did. [`pinning`] then looks for code
//! whose address or length matters to the program.

mod analysis;
pub mod body;
mod declared;
pub mod decode;
mod epilog;
pub mod extent;
mod hidden;
mod imports;
pub mod jump_table;
mod lifted;
mod linked;
pub mod mark;
mod no_return;
mod object;
mod patch_space;
mod pinned_ranges;
pub mod pinning;
mod sequences;
pub mod skim;
mod superseded;
pub mod text;
mod trial;

pub use analysis::Analysis;
pub use declared::Declared;
pub use extent::FUNCTION_ALIGN;
pub use lifted::Lifted;
pub use pinned_ranges::PinnedRanges;
