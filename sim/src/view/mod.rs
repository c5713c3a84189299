//! The views: each watches the pipeline's events, and prints in llvm-mca's layout and JSON schema.

mod bottleneck;
pub(crate) mod dispatch;
mod instructions;
mod page;
pub(crate) mod pressure;
pub(crate) mod registers;
pub(crate) mod retire;
pub(crate) mod scheduler;
mod summary;
mod timeline;

pub(crate) use bottleneck::BottleneckWatch;
pub use bottleneck::{Bottlenecks, Dependency};
pub use instructions::InstructionInfo;
pub(crate) use instructions::{print_instructions, print_resource_groups};
pub(crate) use page::{Page, json_number};
pub use summary::Summary;
pub(crate) use timeline::TimelineWatch;
pub use timeline::{Timeline, TimelineRow};
