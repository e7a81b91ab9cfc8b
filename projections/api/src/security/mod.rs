//! Who may do what, and the keys and secrets.

mod access;
mod keys;
mod namespaces;
mod pin;
mod secrets;

pub use access::*;
pub use keys::*;
pub use namespaces::*;
pub use pin::Pin;
pub use secrets::*;
