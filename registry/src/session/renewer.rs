//! Renewing the sessions of many workers together.
//!
//! One renewal alone takes a stream of its own, and any member but etcd's leader passes it on to that
//! in a request of its own. For thousands of workers, that would be most of the cluster's load. So when
//! heartbeats are frequent they are gathered, and go straight to the leader, several on a stream.

use std::time::Duration;

use etcd_client::Client;
use fleet_link::{Heartbeat, HeartbeatKind, Registration, SessionId, heartbeat_timeout};
use futures_util::StreamExt;
use futures_util::stream::{self, FuturesUnordered};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::Channel;
use tonic_prost::ProstCodec;

use crate::error::Error;
use crate::etcd::client::EtcdClient;
use crate::registry::Registry;

const KEEP_ALIVE: PathAndQuery = PathAndQuery::from_static("/etcdserverpb.Lease/LeaseKeepAlive");
/// With fewer heartbeats than this in a second, each is sent by itself.
const FREQUENT: usize = 20;
const MOST_PER_STREAM: usize = 8;
const GATHERING_TIME: Duration = Duration::from_millis(50);
/// A member that is no longer the leader still works, but slowly. So it is asked again this often.
const LEADER_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// etcd's `LeaseKeepAliveRequest`. etcd-client can renew only one lease on a stream.
#[derive(prost::Message)]
struct KeepAliveRequest {
    #[prost(int64, tag = "1")]
    id: i64,
}

#[derive(prost::Message)]
struct KeepAliveResponse {
    #[prost(int64, tag = "2")]
    id: i64,
    /// It is zero for a lease that has ended.
    #[prost(int64, tag = "3")]
    ttl: i64,
}

/// A heartbeat that waits for its batch. Dropping it has its sender renew the session by itself.
struct Waiting {
    session: SessionId,
    answer: oneshot::Sender<Heartbeat>,
}

/// It works only with an etcd that knows its clients by their certificates, or not at all.
pub struct Renewer {
    registry: Registry,
    queue: mpsc::UnboundedSender<Waiting>,
    /// It changes whenever etcd has answered a batch.
    answered: watch::Sender<()>,
}

impl Renewer {
    /// Starts the task that sends the batches. That ends when this is dropped.
    pub fn start(registry: Registry) -> Self {
        let (queue, waiting) = mpsc::unbounded_channel();
        let answered = watch::Sender::default();
        tokio::spawn(send_batches(registry.etcd.clone(), waiting, answered.clone()));
        Self { registry, queue, answered }
    }

    pub async fn renew(
        &self,
        registration: &Registration,
        session: SessionId,
    ) -> Result<Heartbeat, Error> {
        let (answer, mut batched) = oneshot::channel();
        // If the task has gone, the answer's channel closes at once.
        self.queue.send(Waiting { session, answer }).ok();
        loop {
            let others = self.answered.subscribe();
            match timeout(heartbeat_timeout(registration.ttl), &mut batched).await {
                Ok(Ok(heartbeat)) => return Ok(heartbeat),
                // etcd's leader is only busy, and a second renewal would make it busier.
                Err(_) if others.has_changed().is_ok_and(|were_answered| were_answered) => {}
                Ok(Err(_)) | Err(_) => break,
            }
        }
        self.registry.renew_session(registration, session, HeartbeatKind::Renew).await
    }
}

async fn send_batches(
    etcd: EtcdClient,
    mut queue: mpsc::UnboundedReceiver<Waiting>,
    answered: watch::Sender<()>,
) {
    let mut rate = Rate::default();
    let mut leader = None;
    let mut streams = JoinSet::new();
    let mut batch = Vec::new();
    while let count @ 1.. = queue.recv_many(&mut batch, usize::MAX).await {
        let is_frequent = rate.add(count, Instant::now()) >= FREQUENT;
        let outcomes: Vec<_> = std::iter::from_fn(|| streams.try_join_next()?.ok()).collect();
        if outcomes.contains(&Stream::Failed) {
            leader = None;
        }
        if outcomes.contains(&Stream::Answered) {
            answered.send_replace(());
        }
        let Some(Leader { channel, .. }) = leader.as_ref().filter(|_| is_frequent) else {
            // Nobody waits for the search, which is slow when a member is down.
            batch.clear();
            if is_frequent {
                leader = Leader::among(etcd.each_member()).await;
            }
            continue;
        };

        // etcd renews a stream's leases in turn, and before each it waits for the writes that are
        // under way. So while it is slow, each heartbeat gets a stream of its own.
        let per_stream = if streams.is_empty() { MOST_PER_STREAM } else { 1 };
        while !batch.is_empty() {
            let heartbeats = batch.split_off(batch.len().saturating_sub(per_stream));
            streams.spawn(send(channel.clone(), heartbeats, etcd.settings.longest_request()));
        }
        sleep(GATHERING_TIME).await;
        if let Some(known) = leader.take_if(|it| it.checked_at.elapsed() >= LEADER_CHECK_INTERVAL) {
            // A leader that is too busy to say is kept. If it has failed, so will its streams.
            if known.ask_if_leading().await != Some(false) {
                leader = Some(Leader { checked_at: Instant::now(), ..known });
            }
        }
    }
}

/// How a stream has ended.
#[derive(PartialEq, Eq)]
enum Stream {
    Answered,
    Failed,
}

async fn send(channel: Channel, heartbeats: Vec<Waiting>, limit: Duration) -> Stream {
    let answered = timeout(limit, keep_alive(channel, heartbeats)).await;
    match answered.unwrap_or_else(|_| Err(Status::deadline_exceeded("it has had no answer"))) {
        Ok(()) => Stream::Answered,
        Err(error) => {
            tracing::debug!("a batch of heartbeats has failed: {error}");
            Stream::Failed
        }
    }
}

async fn keep_alive(channel: Channel, heartbeats: Vec<Waiting>) -> Result<(), Status> {
    let mut grpc = Grpc::new(channel);
    grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
    let requests = heartbeats.iter().map(|waiting| KeepAliveRequest { id: waiting.session.0 });
    let requests = tonic::Request::new(stream::iter(Vec::from_iter(requests)));
    let mut responses = grpc.streaming(requests, KEEP_ALIVE, ProstCodec::default()).await?;
    for Waiting { session, answer } in heartbeats {
        let response: Option<KeepAliveResponse> = responses.get_mut().message().await?;
        let response = response.filter(|response| response.id == session.0);
        let response = response.ok_or_else(|| Status::internal("a lease has had no answer"))?;
        // Its sender may have lost patience.
        answer
            .send(if response.ttl > 0 { Heartbeat::Renewed } else { Heartbeat::SessionEnded })
            .ok();
    }
    // A stream that is dropped before its end is reset, which etcd logs as a failure.
    responses.get_mut().message().await.map(drop)
}

struct Leader {
    member: EtcdClient,
    channel: Channel,
    checked_at: Instant,
}

impl Leader {
    /// The first of these members to say that it leads.
    async fn among(members: Vec<EtcdClient>) -> Option<Self> {
        let mut answers: FuturesUnordered<_> = members.into_iter().map(Self::if_leading).collect();
        while let Some(answer) = answers.next().await {
            if answer.is_some() {
                return answer;
            }
        }
        None
    }

    async fn if_leading(member: EtcdClient) -> Option<Self> {
        let channel = member.bare_channel().ok()?;
        let candidate = Self { member, channel, checked_at: Instant::now() };
        candidate.ask_if_leading().await?.then_some(candidate)
    }

    /// It is `None` if the member does not answer in time.
    async fn ask_if_leading(&self) -> Option<bool> {
        let ask = self.member.call(|mut client: Client| async move { client.status().await });
        let status = timeout(self.member.settings.request_timeout, ask).await.ok()?.ok()?;
        Some(status.header()?.member_id() == status.leader())
    }
}

/// Counts heartbeats by the second.
#[derive(Default)]
struct Rate {
    second_began: Option<Instant>,
    in_this_second: usize,
    in_last_second: usize,
}

impl Rate {
    /// Takes in more heartbeats, and gives the latest rate.
    fn add(&mut self, count: usize, now: Instant) -> usize {
        if self.second_began.is_none_or(|began| now >= began + Duration::from_secs(1)) {
            self.second_began = Some(now);
            self.in_last_second = std::mem::take(&mut self.in_this_second);
        }
        self.in_this_second += count;
        self.in_this_second.max(self.in_last_second)
    }
}
