//! Renders child stacks beside the leader's loop, so that a slow template holds up no scheduling.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fleet_link::retry;
use fleet_model::stack::{InvalidStack, Rendered, StackError, StackName};
use fleet_scheduler::rollout::{FinishedRender, FinishedRenders, RenderInput};
use tokio::sync::Notify;
use tokio::sync::oneshot::{self, error::TryRecvError};
use tokio::task::{AbortHandle, JoinSet};

/// The pause after the host has failed to run the renderer.
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// The renders that rollouts have asked for. Dropping it ends those that are running.
pub(crate) struct ChildRenders {
    tasks: JoinSet<()>,
    running: BTreeMap<StackName, Running>,
    finished: FinishedRenders,
    /// Makes the leader's loop take another pass.
    wake_leader: Arc<Notify>,
}

struct Running {
    input: RenderInput,
    task: AbortHandle,
    outcome: oneshot::Receiver<Result<Rendered, InvalidStack>>,
}

impl ChildRenders {
    pub fn new(wake_leader: Arc<Notify>) -> Self {
        Self {
            tasks: JoinSet::new(),
            running: BTreeMap::new(),
            finished: FinishedRenders::new(),
            wake_leader,
        }
    }

    /// The results so far. It never waits.
    pub fn finished(&mut self) -> &FinishedRenders {
        while let Some(ended) = self.tasks.try_join_next() {
            if let Err(error) = ended
                && error.is_panic()
            {
                tracing::error!("the task that renders a child stack has failed: {error}");
            }
        }
        self.running.retain(|name, running| match running.outcome.try_recv() {
            Ok(outcome) => {
                let input = running.input.clone();
                self.finished.insert(name.clone(), FinishedRender { input, outcome });
                false
            }
            Err(error) => error == TryRecvError::Empty,
        });
        &self.finished
    }

    /// Starts each wanted render that is new, and forgets those that are no longer wanted.
    pub fn reconcile(&mut self, wanted: BTreeMap<StackName, RenderInput>) {
        self.finished.retain(|name, finished| wanted.get(name) == Some(&finished.input));
        self.running.retain(|name, running| {
            let is_wanted = wanted.get(name) == Some(&running.input);
            if !is_wanted {
                running.task.abort();
            }
            is_wanted
        });
        for (name, input) in wanted {
            if !self.finished.contains_key(&name) && !self.running.contains_key(&name) {
                self.start(name, input);
            }
        }
    }

    fn start(&mut self, name: StackName, input: RenderInput) {
        let (sender, outcome) = oneshot::channel();
        let wake_leader = self.wake_leader.clone();
        let rendering = render(name.clone(), input.clone());
        let task = self.tasks.spawn(async move {
            if sender.send(rendering.await).is_ok() {
                wake_leader.notify_one();
            }
        });
        self.running.insert(name, Running { input, task, outcome });
    }
}

/// Tries until there is a verdict on the stack itself, since the verdict is stored for good.
async fn render(name: StackName, input: RenderInput) -> Result<Rendered, InvalidStack> {
    let attempt = || async {
        match fleet_render::stack::render(&input.source, &input.inherited).await {
            Ok(rendered) => Ok(Ok(rendered)),
            Err(StackError::Invalid(why)) => Ok(Err(why)),
            Err(StackError::Unavailable(why) | StackError::Forbidden(why)) => Err(why),
        }
    };
    let warn = |why: &_| tracing::warn!("the stack {name} has yet to follow its parent: {why}");
    retry::until_ok(retry::every(RETRY_AFTER), attempt, warn).await
}
