//! Renders one version's live files, and follows the services that they turn out to ask for.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fleet_model::{
    EndpointState, LiveInput, MachineId, Metadata, Nonce, NotRendered, Ports, ServiceName,
    ServiceView, Texts, UnitName, UnitSpec,
};
use futures_util::future::select_all;
use tokio::sync::watch;
use tokio::time::timeout;

use super::catalog::{Catalog, Feed, query_for};
use crate::inputs::live_files::read_templates;
use crate::inputs::validate::Validator;
use crate::storage::disk::DiskError;

/// A rollout's own deadline does not run during a preparation, so this wait needs one.
const PREPARATION_PATIENCE: Duration = Duration::from_secs(5 * 60);
/// Each round may show more services that the templates ask for.
const MAX_ROUNDS: usize = 10;

/// What the machine itself contributes to live files.
#[derive(Default, PartialEq, Eq)]
pub(super) struct LocalFacts {
    pub metadata: Metadata,
    pub allocated: BTreeMap<UnitName, Ports>,
}

/// What rendering and validating need, for tasks beside the loop.
#[derive(Clone)]
pub(crate) struct LiveContext {
    pub(super) catalog: Catalog,
    pub(super) machine: MachineId,
    pub(super) facts: watch::Receiver<LocalFacts>,
    pub validator: Arc<Validator>,
}

pub(crate) struct Renderer {
    catalog: Catalog,
    input: LiveInput,
    feeds: BTreeMap<ServiceName, Feed>,
    /// What has come of `input`. Many changes to endpoints show in no template.
    last_texts: Option<Texts>,
}

/// The live files for the endpoints of one moment.
pub(super) struct Rendering {
    pub outcome: Result<Texts, NotRendered>,
    /// The instances that were being withdrawn at that moment.
    pub withdrawn: BTreeSet<Nonce>,
}

impl LiveContext {
    /// The numbers of that version's ports.
    pub fn ports(&self, spec: &UnitSpec) -> Ports {
        let facts = self.facts.borrow();
        spec.discovery().port_numbers(facts.allocated.get(&spec.name).unwrap_or(&Ports::new()))
    }

    /// A renderer for the templates in the folder.
    pub fn renderer(&self, spec: &UnitSpec, folder: &Path) -> Result<Renderer, DiskError> {
        let metadata = self.facts.borrow().metadata.clone();
        let input = LiveInput {
            templates: read_templates(spec, folder)?,
            unit: spec.name.clone(),
            machine: self.machine.clone(),
            metadata,
            ports: self.ports(spec),
            own_service: spec.discovery().service.clone(),
            services: BTreeMap::new(),
        };
        Ok(Renderer {
            catalog: self.catalog.clone(),
            input,
            feeds: BTreeMap::new(),
            last_texts: None,
        })
    }
}

impl Renderer {
    /// Renders a new version, once the services have the instances that it needs.
    pub async fn render_when_possible(
        mut self,
        tell: &(dyn Fn(String) + Sync),
    ) -> Result<Texts, String> {
        let mut awaited = "the cluster's list of services".to_owned();
        let rendering = async {
            loop {
                match self.render().await.outcome {
                    Ok(texts) => return Ok(texts),
                    Err(NotRendered::Failed(why)) => return Err(why),
                    Err(NotRendered::Waiting(what)) => awaited = what,
                }
                tell(format!("its live files wait for {awaited}"));
                self.changed().await;
            }
        };
        let outcome = timeout(PREPARATION_PATIENCE, rendering).await;
        outcome.unwrap_or_else(|_| Err(format!("its live files have waited in vain for {awaited}")))
    }

    /// It waits for as long as the cluster has not answered for some service.
    pub(super) async fn render(&mut self) -> Rendering {
        let mut withdrawn = BTreeSet::new();
        for _ in 0..MAX_ROUNDS {
            withdrawn = self.read_feeds().await;
            if let Some(outcome) = self.render_once().await {
                return Rendering { outcome, withdrawn };
            }
        }
        let why = "the live files ask for more services each time that they are rendered";
        Rendering { outcome: Err(NotRendered::Failed(why.into())), withdrawn }
    }

    /// Brings the input up to date, and returns the tokens of the instances that are being withdrawn.
    async fn read_feeds(&mut self) -> BTreeSet<Nonce> {
        let mut views = BTreeMap::new();
        let mut withdrawn = BTreeSet::new();
        for (service, feed) in &mut self.feeds {
            let endpoints = feed.latest().await;
            views.insert(service.clone(), ServiceView::of(&endpoints));
            for endpoint in endpoints.values() {
                if let EndpointState::Withdrawing(token) | EndpointState::Withdrawn { token, .. } =
                    endpoint.state
                {
                    withdrawn.insert(token);
                }
            }
        }
        if views != self.input.services {
            self.input.services = views;
            self.last_texts = None;
        }
        withdrawn
    }

    /// It is `None` if the templates have asked for a service that was not followed yet.
    async fn render_once(&mut self) -> Option<Result<Texts, NotRendered>> {
        if let Some(texts) = &self.last_texts {
            return Some(Ok(texts.clone()));
        }
        let output = match fleet_render::live::render(&self.input).await {
            Ok(output) => output,
            Err(error) => return Some(Err(NotRendered::Failed(error.to_string()))),
        };
        let followed = self.feeds.len();
        for service in &output.asked {
            self.feeds
                .entry(service.clone())
                .or_insert_with(|| self.catalog.open(&query_for(service)));
        }
        if self.feeds.len() > followed {
            return None;
        }
        // After a failure, the last good files may name services that this attempt never came to.
        if let Ok(texts) = &output.outcome {
            self.feeds.retain(|service, _| output.asked.contains(service));
            self.input.services.retain(|service, _| output.asked.contains(service));
            self.last_texts = Some(texts.clone());
        }
        Some(output.outcome)
    }

    /// The services that the files ask for.
    pub(super) fn services(&self) -> BTreeSet<ServiceName> {
        self.feeds.keys().cloned().collect()
    }

    /// Waits until one of those services has changed since the last rendering.
    pub(super) async fn changed(&mut self) {
        if self.feeds.is_empty() {
            return pending().await;
        }
        select_all(self.feeds.values_mut().map(|feed| Box::pin(feed.changed()))).await;
    }
}
