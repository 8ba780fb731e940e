//! Lets the drafting of a rollout, which is pure and synchronous, render templates in the sandbox.

use std::time::{Duration, Instant};

use fleet_model::stack::{Outline, Rendered, Renderer, Source, StackError, Vars};
use tokio::runtime::Handle;

/// After this long, a request previews no more children. Slow children must not keep their parent
/// from being applied, as that may be what mends them.
const PREVIEW_TIME_LIMIT: Duration = Duration::from_secs(20);

/// Renders for one request. Its methods block, so they may be called only on a blocking thread.
pub(super) struct SandboxRenderer {
    runtime: Handle,
    started: Instant,
}

impl SandboxRenderer {
    /// This must be called inside the runtime, and starts the clock of [`PREVIEW_TIME_LIMIT`].
    pub fn new() -> Self {
        Self { runtime: Handle::current(), started: Instant::now() }
    }
}

impl Renderer for SandboxRenderer {
    fn outline(&self, source: &Source) -> Result<Outline, StackError> {
        self.runtime.block_on(fleet_render::stack::outline(source))
    }

    fn render(&self, source: &Source, inherited: &Vars) -> Result<Rendered, StackError> {
        self.runtime.block_on(fleet_render::stack::render(source, inherited))
    }

    fn preview(&self, source: &Source, inherited: &Vars) -> Result<Rendered, StackError> {
        if self.started.elapsed() > PREVIEW_TIME_LIMIT {
            let reason = format!("rendering has taken over {PREVIEW_TIME_LIMIT:?} already");
            return Err(StackError::Unavailable(reason));
        }
        self.render(source, inherited)
    }
}
