//! Service discovery: how units offer ports, and how others find them and wait for them.
//!
//! | File | Holds |
//! |---|---|
//! | [`name`] | The name of a service. |
//! | [`port`] | A unit's named ports. |
//! | [`report`] | What a machine says of one unit: what it offers, and what it uses. |
//! | [`endpoint`] | What the leader publishes from those reports. |
//! | [`live`] | Renders a `LiveFile=` from endpoints. |
//! | [`waits`] | Finds units that would wait for each other. |

pub(crate) mod endpoint;
pub(crate) mod live;
pub(crate) mod name;
pub(crate) mod port;
pub(crate) mod report;
pub(crate) mod waits;
