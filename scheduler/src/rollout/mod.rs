//! Rollouts, as a pure state machine: the cluster, its stacks and a clock go in, and writes come out.
//!
//! A *revision* lists groups of instances, and says of each unit what it was and what it is to be.
//! A *rollout* takes the cluster to one revision, as a deployment does in Nomad. It keeps no list of
//! work. Each pass compares the revision with the units' records and their machines' reports, so a
//! new leader neither repeats nor skips anything.
//!
//! # The life of a rollout
//!
//! 1. **Request.** The API calls [`draft`] (`request/draft.rs`). `request/declaration.rs` works out
//!    what the operator wants, and `revision.rs` adds what is there now and what must go. The API
//!    stores the result. For a child stack whose parent has changed, `children.rs` does the same.
//! 2. **Passes.** The leader calls [`roll`] (`roll.rs`) before each placement plan.
//!    `advance/lifecycle.rs` takes the groups in order, and `advance/progress.rs` moves each on.
//!    `advance/action.rs` says what an instance needs, and `advance/readiness.rs` how it is doing.
//! 3. **Canaries.** The first instances of a group must stay ready until all of them have passed,
//!    and perhaps until an operator promotes them (`advance/canaries.rs`).
//! 4. **Window.** The others follow zone by zone, with no more than `max_in_flight` down at once
//!    (`advance/window.rs`). `advance/writes.rs` changes an instance's records, and
//!    `advance/in_flight.rs` watches it until it has stayed ready or has failed.
//! 5. **Finish.** After the last group the revision is the stack's current one, and is recorded as
//!    a release (`advance/finish.rs`).
//! 6. **Rollback.** A failure stalls the rollout or reverses it (`advance/lifecycle.rs`). A rollback
//!    is the same rollout with its groups in reverse (`batch.rs`), and with each unit's `before`
//!    and `after` swapped. An *undo* is different: it is a new rollout, of an earlier release
//!    (`request/undo.rs`).
//!
//! Meanwhile an operator may pause, resume, promote or reverse the rollout with [`control`].
//!
//! A secret's new value goes out by rollouts too, which the leader begins (`secrets/`).

mod advance;
mod batch;
mod children;
mod clock;
mod control;
mod input;
mod removals;
mod request;
mod revision;
mod roll;
mod secrets;

pub use children::{FinishedRender, FinishedRenders, RenderInput};
pub use clock::Clock;
pub use control::{Control, control};
pub use input::{RolloutInput, Stamp};
pub use request::{Confining, Draft, EarlierValues, RolloutOptions, RolloutRequest, draft};
pub use roll::{RolloutPlan, RolloutScope, roll, scope};
pub use secrets::change::SecretWrite;
pub use secrets::request::{
    SetSecret, assign_secret, check_secret_is_unused, is_teams_secret, set_secret,
};
pub use secrets::users::units_by_secret;
