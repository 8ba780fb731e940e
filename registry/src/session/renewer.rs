//! Renewing the sessions of many workers together.
//!
//! One renewal alone takes a stream of its own, and any member but etcd's leader passes it on to that
//! in a request of its own. For thousands of workers, that would be most of the cluster's load. So when
//! heartbeats are frequent they are gathered, and go straight to the leader, several on a stream.

use std::time::Duration;

use fleet_link::{Heartbeat, HeartbeatKind, Registration, SessionId, heartbeat_timeout, retry};
use futures_util::stream;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::Channel;
use tonic_prost::ProstCodec;

use crate::error::Error;
use crate::etcd::client::EtcdClient;
use crate::etcd::leader::{EtcdLeader, Members};
use crate::registry::Registry;

const KEEP_ALIVE: PathAndQuery = PathAndQuery::from_static("/etcdserverpb.Lease/LeaseKeepAlive");
/// Heartbeats are gathered once there are this many in a second.
const FREQUENT: usize = 20;
/// They go one by one again when there are fewer than this.
const RARE: usize = 10;
/// etcd renews a stream's leases in turn, and before each it waits for the writes that are under way.
const MOST_PER_STREAM: usize = 8;
const GATHERING_TIME: Duration = Duration::from_millis(50);
/// A heartbeat whose batches fail goes alone after this many of its timeouts. That is a sixth of the
/// TTL, and so before its worker turns to another control host.
const TIMEOUTS_FOR_ELECTION: u32 = 2;
/// Heartbeats wait for as long as the member that they went to leads, so that is checked this often.
const LEADER_CHECK_INTERVAL: Duration = Duration::from_secs(1);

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

/// A heartbeat that waits for its batch. If it is dropped, it joins a later one.
struct Waiting {
    session: SessionId,
    answer: oneshot::Sender<Answer>,
}

enum Answer {
    FromEtcd(Heartbeat),
    /// Heartbeats are too rare to gather.
    RenewAlone,
}

/// It works only with an etcd that knows its clients by their certificates, or not at all.
pub struct Renewer {
    registry: Registry,
    queue: mpsc::UnboundedSender<Waiting>,
}

impl Renewer {
    /// Starts the task that sends the batches. That ends when this is dropped.
    pub fn start(registry: Registry) -> Self {
        let (queue, waiting) = mpsc::unbounded_channel();
        let sender = Sender { etcd: registry.etcd.clone(), queue: waiting, rate: Rate::default() };
        tokio::spawn(sender.run());
        Self { registry, queue }
    }

    pub async fn renew(
        &self,
        registration: &Registration,
        session: SessionId,
    ) -> Result<Heartbeat, Error> {
        // Giving up on a batch costs TLS handshakes. An etcd follower makes one for each renewal that
        // it passes on, and a refused worker makes one with every control host. Thousands of those
        // would bring a busy etcd down. So a late batch is awaited, and a failed one is tried again.
        let last_try = Instant::now() + heartbeat_timeout(registration.ttl) * TIMEOUTS_FOR_ELECTION;
        loop {
            let (answer, batched) = oneshot::channel();
            // If the task has gone, the answer's channel closes at once.
            self.queue.send(Waiting { session, answer }).ok();
            match batched.await {
                Ok(Answer::FromEtcd(heartbeat)) => return Ok(heartbeat),
                Err(_) if Instant::now() < last_try => retry::pause().await,
                Ok(Answer::RenewAlone) | Err(_) => break,
            }
        }
        self.registry.renew_session(registration, session, HeartbeatKind::Renew).await
    }
}

/// The task that sends the batches.
struct Sender {
    etcd: EtcdClient,
    queue: mpsc::UnboundedReceiver<Waiting>,
    rate: Rate,
}

impl Sender {
    async fn run(mut self) {
        while let Some(Waiting { answer, .. }) = self.queue.recv().await {
            // Its sender may have lost patience.
            answer.send(Answer::RenewAlone).ok();
            if self.rate.add(1, Instant::now()) < FREQUENT {
                continue;
            }
            if let Err(error) = self.send_while_frequent().await {
                tracing::debug!("heartbeats cannot be gathered: {error}");
                retry::pause().await;
                // Those that have come meanwhile must not wait for ever.
                let dropped = std::iter::from_fn(|| self.queue.try_recv().ok()).count();
                self.rate.add(dropped, Instant::now());
            }
        }
    }

    async fn send_while_frequent(&mut self) -> Result<(), Status> {
        let members = Members::of(&self.etcd);
        let leader = members.find_leader().await;
        let leader = leader.ok_or_else(|| Status::unavailable("etcd has no leader"))?;
        let channel = leader.client.bare_channel()?;
        tokio::select! {
            outcome = self.send_batches(channel) => outcome,
            () = wait_for_replacement(&members, &leader) => Ok(()),
        }
    }

    async fn send_batches(&mut self, channel: Channel) -> Result<(), Status> {
        let mut streams = JoinSet::new();
        let mut batch = Vec::new();
        loop {
            // A stream's failure, or the end of all heartbeats, must show even if none arrives.
            let arrival =
                timeout(LEADER_CHECK_INTERVAL, self.queue.recv_many(&mut batch, usize::MAX));
            let count = arrival.await.unwrap_or(0);
            while let Some(ended) = streams.try_join_next() {
                ended.map_err(|error| Status::from_error(error.into()))??;
            }
            if self.rate.add(count, Instant::now()) < RARE && streams.is_empty() {
                return Ok(());
            }
            while !batch.is_empty() {
                let heartbeats = batch.split_off(batch.len().saturating_sub(MOST_PER_STREAM));
                streams.spawn(send(self.etcd.clone(), channel.clone(), heartbeats));
            }
            sleep(GATHERING_TIME).await;
        }
    }
}

async fn wait_for_replacement(members: &Members, leader: &EtcdLeader) {
    loop {
        sleep(LEADER_CHECK_INTERVAL).await;
        if members.have_replaced(leader).await {
            return;
        }
    }
}

async fn send(etcd: EtcdClient, channel: Channel, heartbeats: Vec<Waiting>) -> Result<(), Status> {
    let sent = Instant::now();
    let answered = timeout(etcd.settings.longest_request(), keep_alive(channel, heartbeats)).await;
    etcd.observe_heartbeats(sent.elapsed());
    answered.unwrap_or_else(|_| Err(Status::deadline_exceeded("a batch has had no answer")))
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
        let heartbeat = if response.ttl > 0 { Heartbeat::Renewed } else { Heartbeat::SessionEnded };
        // Its sender may have lost patience.
        answer.send(Answer::FromEtcd(heartbeat)).ok();
    }
    // A stream that is dropped before its end is reset, which etcd logs as a failure.
    responses.get_mut().message().await.map(drop)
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
