//! The machinery behind the kinds of record. The kinds themselves are in [`crate::kinds`].

pub(crate) mod catalog;
pub(crate) mod ids;
pub(crate) mod key;
pub(crate) mod kind;
pub(crate) mod table;
