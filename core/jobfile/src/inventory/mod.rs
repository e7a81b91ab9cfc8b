//! The inventory file, CKE's cluster templates, and the sources of machines.

mod dates;
mod json;
mod listing;
mod machines;
mod settings;
mod table;
mod template;

pub use self::{
    listing::Listing,
    machines::{read_machines, read_reply},
    settings::read_inventory,
};
