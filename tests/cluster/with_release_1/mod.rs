//! Everything that needs the binaries of release 1 (fleetd 2.0).
//!
//! `scripts/test` skips this module. `scripts/upgrade` and `scripts/make-fixtures` build the
//! binaries and run it. Without them its tests fail, so that none can seem to have run.

mod binaries;
mod make_fixtures;
mod upgrade;
