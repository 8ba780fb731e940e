//! Lets the pure drafting of a rollout call the sandbox.

use std::time::{Duration, Instant};

use fleet_model::stack::{Outline, Rendered, Renderer, Source, StackError, Vars};
use tokio::runtime::Handle;

/// After this long, a request previews no more children. Slow children must not keep their parent
/// from being applied, as that may be what mends them.
const PREVIEW_TIME: Duration = Duration::from_secs(20);

/// Renders for one request. Its methods block, so they are for a blocking thread alone.
#[derive(Clone)]
pub(crate) struct SandboxRenderer {
    runtime: Handle,
    began: Instant,
}

impl SandboxRenderer {
    pub fn new() -> Self {
        Self { runtime: Handle::current(), began: Instant::now() }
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
        if self.began.elapsed() > PREVIEW_TIME {
            let why = format!("rendering has taken over {PREVIEW_TIME:?} already");
            return Err(StackError::Unavailable(why));
        }
        self.render(source, inherited)
    }
}
