//! The D-Bus client behind [`crate::manager::Manager`].

mod bus;
mod calls;
mod causes;
mod object_path;
mod signals;
pub(crate) mod tools;

pub use bus::Systemd;
