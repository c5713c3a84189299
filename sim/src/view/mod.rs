//! The views: each watches the pipeline's events, and prints in llvm-mca's layout and JSON schema.

mod bottleneck;
pub(crate) mod dispatch;
mod instructions;
mod measured;
mod page;
pub(crate) mod pressure;
pub(crate) mod registers;
pub(crate) mod retire;
pub(crate) mod scheduler;
mod summary;
mod timeline;

pub(crate) use bottleneck::{BottleneckWatch, tightest_limit};
pub use bottleneck::{Bottlenecks, Dependency, Limit, LimitKind};
pub use instructions::InstructionInfo;
pub(crate) use instructions::{print_instructions, print_resource_groups};
pub use measured::Comparison;
pub(crate) use page::{Page, json_number, rounded};
pub use summary::Summary;
pub(crate) use timeline::TimelineWatch;
pub use timeline::{Timeline, TimelineRow};
