//! Small parsers and formatters for what people type and read.

pub(crate) mod duration;
pub(crate) mod pairs;
pub mod printable;
pub(crate) mod suggest;
pub(crate) mod words;
