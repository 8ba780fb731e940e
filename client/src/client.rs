//! The connection to fleetd, which puts a deadline on every call. The calls are in `rpc/`.

use std::time::Duration;

use fleet_proto::v1::fleet_client::FleetClient;
use tokio::time::{Instant, timeout, timeout_at};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Request, Response, Status, Streaming};

use crate::config::{Config, ConfigError, RequestObserver};
use crate::error::{Error, Server};

/// The generated client, which has no deadlines.
type Stub = FleetClient<InterceptedService<Channel, BearerToken>>;

/// A client of fleetd's gRPC API. Clones share one connection.
#[derive(Clone)]
pub struct Client {
    stub: Stub,
    server: Server,
    pub(crate) request_timeout: Duration,
    pub(crate) render_timeout: Duration,
    /// When every call and stream must have ended.
    deadline: Option<Instant>,
    on_request: Option<RequestObserver>,
}

impl Client {
    /// Makes a client that connects on first use, and again after a break.
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        let token = BearerToken::new(config.token.as_deref())?;
        // A listing grows with the cluster, so answers have no limit on their size.
        let stub = FleetClient::with_interceptor(config.channel()?, token)
            .max_decoding_message_size(usize::MAX);
        Ok(Self {
            stub,
            server: config.server(),
            request_timeout: config.request_timeout,
            render_timeout: config.render_timeout,
            deadline: None,
            on_request: config.on_request,
        })
    }

    /// Gives each call at least this long, as those that carry the whole cluster need.
    pub fn with_min_request_timeout(mut self, minimum: Duration) -> Self {
        self.request_timeout = self.request_timeout.max(minimum);
        self
    }

    /// Limits all later calls and streams together to `limit` from now. `None` lifts the limit.
    pub fn set_time_limit(&mut self, limit: Option<Duration>) {
        self.deadline = limit.and_then(|limit| Instant::now().checked_add(limit));
    }

    /// When the time limit runs out, if there is one.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Whether the time limit has run out.
    pub fn is_past_deadline(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    /// A stream's next message, within the time limit. The stream's end is an error.
    pub async fn next<T>(&self, stream: &mut Streaming<T>) -> Result<T, Error> {
        self.next_or_end(stream).await?.ok_or(Error::StreamEnded)
    }

    /// A stream's next message within the time limit, or `None` at its end.
    pub async fn next_or_end<T>(&self, stream: &mut Streaming<T>) -> Result<Option<T>, Error> {
        let message = match self.deadline {
            Some(deadline) => match timeout_at(deadline, stream.message()).await {
                Ok(message) => message,
                Err(_elapsed) => return Err(Error::DeadlineExceeded),
            },
            None => stream.message().await,
        };
        message.map_err(|status| Error::from_status(status, &self.server))
    }

    /// Whatever is called on this must be awaited through [`Self::call`].
    pub(crate) fn stub(&self) -> Stub {
        self.stub.clone()
    }

    /// Awaits a call for as long as an ordinary answer may take.
    pub(crate) async fn call<T>(
        &self,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, Error> {
        self.call_within(self.request_timeout, call).await
    }

    /// Awaits a call for `limit`, or until the deadline if that comes first.
    pub(crate) async fn call_within<T>(
        &self,
        mut limit: Duration,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, Error> {
        if let Some(observe) = self.on_request {
            observe(&self.server, std::any::type_name::<T>());
        }
        if let Some(deadline) = self.deadline {
            limit = limit.min(deadline.saturating_duration_since(Instant::now()));
        }
        match timeout(limit, call).await {
            Ok(Ok(response)) => Ok(response.into_inner()),
            Ok(Err(status)) => Err(Error::from_status(status, &self.server)),
            Err(_elapsed) => Err(Error::Timeout { server: self.server.clone(), limit }),
        }
    }
}

/// Puts the token, if there is one, on every request.
#[derive(Clone)]
pub(crate) struct BearerToken(Option<AsciiMetadataValue>);

impl BearerToken {
    fn new(token: Option<&str>) -> Result<Self, ConfigError> {
        let Some(token) = token else { return Ok(Self(None)) };
        let header = format!("Bearer {token}").parse().map_err(ConfigError::InvalidToken)?;
        Ok(Self(Some(header)))
    }
}

impl Interceptor for BearerToken {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}
