//! What padfn tells of code: audits, counters, listings, simulations and remarks, as text, JSON or HTML.

pub(crate) mod audit;
pub(crate) mod catalogue;
pub(crate) mod counters;
pub(crate) mod html;
pub(crate) mod layout;
pub(crate) mod listing;
pub(crate) mod location;
pub(crate) mod mca;
pub(crate) mod opt_report;
pub(crate) mod record;
pub(crate) mod remarks;
pub(crate) mod rewrite;
pub(crate) mod stable_name;
pub(crate) mod table;
