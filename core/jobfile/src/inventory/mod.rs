//! The inventory file, CKE's cluster templates, and the sources of machines.

mod dates;
mod json;
mod machines;
mod settings;
mod table;
mod template;

pub use self::{
    machines::{read_machines, read_reply},
    settings::read_inventory,
};
