//! Follows the endpoints that this machine's units need, with one watch for each query.
//!
//! A feed keeps its last answer through an outage, and through an etcd that is emptied or rewound.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::pending;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use fleet_link::{ClusterId, ClusterLink, EndpointListing, EndpointQuery};
use fleet_model::{Endpoint, Endpoints, ServiceName, ServiceOrUnit};
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{sleep, sleep_until};

use crate::storage::disk::log_failure;
use crate::storage::versioned;

/// A restored etcd has no endpoints until the machines have reported, and the leader has answered.
const TIME_TO_REPUBLISH: Duration = Duration::from_secs(5);
/// A service that changes often syncs the disk no more often than this.
const MIN_SAVE_INTERVAL: Duration = Duration::from_secs(1);

type Listings = watch::Sender<Option<EndpointListing>>;
type Watch = Box<dyn Fn(EndpointQuery, Listings) -> BoxFuture<'static, Infallible> + Send + Sync>;
/// It is `None` until there has been an answer that can be trusted.
type Answer = Option<Arc<Endpoints>>;

/// Whose word on endpoints counts. It goes with whose assignments the agent follows.
#[derive(Clone, Default, PartialEq, Eq)]
enum Source {
    #[default]
    NotYetKnown,
    /// The machine has booted alone, and goes by what it has saved.
    Disk,
    Distrusted,
    Cluster {
        id: ClusterId,
        epoch: u64,
        not_before: Instant,
    },
}

/// The file of one service. This is a stored format.
#[derive(Default, Serialize, Deserialize)]
struct Saved {
    endpoints: BTreeMap<String, Endpoint>,
}

/// All of the machine's feeds. Clones share them.
#[derive(Clone)]
pub(super) struct Catalog(Arc<Shared>);

struct Shared {
    folder: PathBuf,
    watch: OnceLock<Watch>,
    source: watch::Sender<Source>,
    feeds: Mutex<BTreeMap<EndpointQuery, Weak<FeedTask>>>,
    changes: watch::Sender<()>,
}

/// The answer to one query. Its watch ends with the last feed for that query.
pub(super) struct Feed {
    answer: watch::Receiver<Answer>,
    _task: Arc<FeedTask>,
}

struct FeedTask {
    answer: watch::Receiver<Answer>,
    task: AbortHandle,
}

impl Drop for FeedTask {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Feed {
    pub fn current(&self) -> Answer {
        self.answer.borrow().clone()
    }

    /// Waits for the first answer, and returns the latest.
    pub async fn latest(&mut self) -> Arc<Endpoints> {
        loop {
            if let Some(endpoints) = self.answer.borrow_and_update().clone() {
                return endpoints;
            }
            self.changed().await;
        }
    }

    /// Waits for an answer that [`latest`](Self::latest) has not returned.
    pub async fn changed(&mut self) {
        changed(&mut self.answer).await;
    }
}

/// Waits for the next value, which is for ever if the sender has gone.
pub(super) async fn changed<T>(receiver: &mut watch::Receiver<T>) {
    if receiver.changed().await.is_err() {
        pending::<()>().await;
    }
}

pub(super) fn query_for(service: &ServiceName) -> EndpointQuery {
    EndpointQuery::All(ServiceOrUnit::Service(service.clone()))
}

impl Catalog {
    /// Services are saved in the folder, for a boot while the cluster is down.
    pub fn new(folder: PathBuf) -> Self {
        Self(Arc::new(Shared {
            folder,
            watch: OnceLock::new(),
            source: watch::Sender::default(),
            feeds: Mutex::default(),
            changes: watch::Sender::default(),
        }))
    }

    /// Feeds that are opened from now on ask through this link.
    pub fn connect(&self, link: impl ClusterLink) {
        self.0.watch.get_or_init(|| {
            Box::new(move |query, listings| {
                let link = link.clone();
                Box::pin(async move { link.watch_endpoints(&query, &listings).await })
            })
        });
    }

    /// Takes this cluster's word, in this epoch.
    pub fn trust(&self, cluster: &ClusterId, new_epoch: u64) {
        let wait = match &*self.0.source.borrow() {
            Source::Cluster { id, epoch, .. } if id == cluster && *epoch == new_epoch => return,
            Source::NotYetKnown | Source::Disk => Duration::ZERO,
            Source::Distrusted | Source::Cluster { .. } => TIME_TO_REPUBLISH,
        };
        let not_before = Instant::now() + wait;
        self.0.source.send_replace(Source::Cluster {
            id: cluster.clone(),
            epoch: new_epoch,
            not_before,
        });
    }

    pub fn distrust(&self) {
        self.0.source.send_replace(Source::Distrusted);
    }

    pub fn go_alone(&self) {
        self.0.source.send_replace(Source::Disk);
    }

    pub fn is_alone(&self) -> bool {
        *self.0.source.borrow() == Source::Disk
    }

    pub fn follows_cluster(&self) -> bool {
        matches!(*self.0.source.borrow(), Source::Cluster { .. })
    }

    /// It changes whenever any feed does.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.0.changes.subscribe()
    }

    pub fn open(&self, query: &EndpointQuery) -> Feed {
        let mut feeds = self.feeds();
        let task = feeds.get(query).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (sender, answer) = watch::channel(None);
            let task = tokio::spawn(self.0.clone().run_feed(query.clone(), sender));
            Arc::new(FeedTask { answer, task: task.abort_handle() })
        });
        feeds.insert(query.clone(), Arc::downgrade(&task));
        Feed { answer: task.answer.clone(), _task: task }
    }

    /// The files of the services that are being followed.
    pub fn files_in_use(&self) -> Vec<PathBuf> {
        let mut feeds = self.feeds();
        feeds.retain(|_, feed| feed.strong_count() > 0);
        feeds.keys().filter_map(|query| self.0.file_of(query)).collect()
    }

    fn feeds(&self) -> MutexGuard<'_, BTreeMap<EndpointQuery, Weak<FeedTask>>> {
        self.0.feeds.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Shared {
    async fn run_feed(self: Arc<Self>, query: EndpointQuery, answer: watch::Sender<Answer>) {
        let (sender, listings) = watch::channel(None);
        let Some(watch) = self.watch.get() else { return };
        tokio::select! {
            never = watch(query.clone(), sender) => match never {},
            never = self.pass_on_trusted(&query, listings, &answer) => match never {},
            never = keep_saving(self.file_of(&query), answer.subscribe()) => match never {},
        }
    }

    async fn pass_on_trusted(
        &self,
        query: &EndpointQuery,
        mut listings: watch::Receiver<Option<EndpointListing>>,
        answer: &watch::Sender<Answer>,
    ) -> Infallible {
        let mut sources = self.source.subscribe();
        let mut newest = None;
        loop {
            let source = sources.borrow_and_update().clone();
            let listing = listings.borrow_and_update().clone();
            match (source, listing) {
                (Source::Disk, _) if answer.borrow().is_none() => {
                    self.publish(answer, self.load(query))
                }
                (Source::Cluster { not_before, .. }, _) if Instant::now() < not_before => {
                    sleep_until(not_before.into()).await;
                    continue;
                }
                (Source::Cluster { id, epoch, .. }, Some(listing))
                    if listing.cluster == id && listing.epoch == epoch =>
                {
                    // A rewind may show here before it shows in the assignments.
                    let is_rewound =
                        newest.as_ref().is_some_and(|(cluster, in_epoch, revision)| {
                            *cluster == id && *in_epoch == epoch && listing.revision < *revision
                        });
                    if !is_rewound {
                        newest = Some((id, epoch, listing.revision));
                        self.publish(answer, listing.endpoints);
                    }
                }
                _ => {}
            }
            tokio::select! {
                () = changed(&mut sources) => {}
                () = changed(&mut listings) => {}
            }
        }
    }

    fn publish(&self, answer: &watch::Sender<Answer>, endpoints: Endpoints) {
        if answer.borrow().as_deref() != Some(&endpoints) {
            answer.send_replace(Some(Arc::new(endpoints)));
            self.changes.send_replace(());
        }
    }

    fn file_of(&self, query: &EndpointQuery) -> Option<PathBuf> {
        let EndpointQuery::All(ServiceOrUnit::Service(name)) = query else { return None };
        Some(self.folder.join(name.as_str()))
    }

    /// A file that cannot be read counts as empty, so that the units start all the same.
    fn load(&self, query: &EndpointQuery) -> Endpoints {
        let Some(path) = self.file_of(query) else { return Endpoints::new() };
        let saved: Saved = versioned::read(&path).unwrap_or_else(|error| {
            tracing::warn!("{error}");
            Saved::default()
        });
        saved.endpoints.into_iter().filter_map(|(id, it)| Some((id.parse().ok()?, it))).collect()
    }
}

async fn keep_saving(path: Option<PathBuf>, mut answer: watch::Receiver<Answer>) -> Infallible {
    let Some(path) = path else { return pending().await };
    loop {
        changed(&mut answer).await;
        // The pause comes first, so that the write does not compete with those who wait for the change.
        sleep(MIN_SAVE_INTERVAL).await;
        let endpoints = answer.borrow_and_update().clone().unwrap_or_default();
        let named = endpoints.iter().map(|(id, endpoint)| (id.to_string(), endpoint.clone()));
        let saved = Saved { endpoints: named.collect() };
        let path = path.clone();
        match tokio::task::spawn_blocking(move || versioned::write_lasting(&path, &saved)).await {
            Ok(outcome) => log_failure(outcome),
            Err(error) => tracing::error!("a service's endpoints were not saved: {error}"),
        }
    }
}
