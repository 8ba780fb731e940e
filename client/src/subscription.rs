//! Following a stream through an outage, as when fleetd or etcd restarts.

use std::time::Duration;

use backon::{ConstantBuilder, RetryableWithContext};
use tokio::time::Instant;
use tonic::Streaming;

use crate::client::Client;
use crate::error::Error;

/// How long fleetd may be out of reach before a subscription fails.
pub const MAX_OUTAGE: Duration = Duration::from_secs(30);

const RECONNECT: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(250)).without_max_times();

/// A stream that is opened again after a transient failure.
pub struct Subscription<'a, T> {
    client: &'a Client,
    connection: Connection<T>,
    /// When the first failure since the last message came.
    outage_began: Option<Instant>,
}

enum Connection<T> {
    /// The call has not been made, or its latest attempt was not accepted.
    Closed,
    Open(Box<Streaming<T>>),
    /// The call was accepted, and its stream then failed.
    Broken,
}

impl<'a, T> Subscription<'a, T> {
    /// A subscription whose stream is opened when its first message is asked for.
    pub fn new(client: &'a Client) -> Self {
        Self { client, connection: Connection::Closed, outage_began: None }
    }

    /// A subscription that begins with a stream which is already open.
    pub fn from_stream(client: &'a Client, stream: Streaming<T>) -> Self {
        Self { client, connection: Connection::Open(Box::new(stream)), outage_began: None }
    }

    /// Whether fleetd accepted the latest call, so that any error came in the stream itself.
    pub fn was_accepted(&self) -> bool {
        !matches!(self.connection, Connection::Closed)
    }

    /// Whether there has been a transient failure since the last message.
    pub fn is_reconnecting(&self) -> bool {
        self.outage_began.is_some()
    }

    /// The next message. `open` makes the call whenever there is no stream, and `on_retry` is told
    /// of each failure that will be retried. Retries end after [`MAX_OUTAGE`], or at the client's
    /// deadline.
    ///
    /// This is cancel safe: no message is lost, and an outage goes on being timed.
    pub async fn next<F>(
        &mut self,
        open: impl Fn() -> F,
        mut on_retry: impl FnMut(&Error),
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<Streaming<T>, Error>>,
    {
        let client = self.client;
        let outage_began = &mut self.outage_began;
        let should_retry = |error: &Error| {
            if !error.is_transient() || client.is_past_deadline() {
                return false;
            }
            outage_began.get_or_insert_with(Instant::now).elapsed() < MAX_OUTAGE
        };
        let (_, message) = (|connection| attempt(connection, client, &open))
            .retry(RECONNECT)
            .context(&mut self.connection)
            .when(should_retry)
            .notify(|error, _pause| on_retry(error))
            .await;
        if message.is_ok() {
            self.outage_began = None;
        }
        message
    }
}

/// One try, in the shape that backon needs: it hands the connection on to the next try.
async fn attempt<'c, T, F>(
    connection: &'c mut Connection<T>,
    client: &Client,
    open: &impl Fn() -> F,
) -> (&'c mut Connection<T>, Result<T, Error>)
where
    F: Future<Output = Result<Streaming<T>, Error>>,
{
    let message = connection.receive(client, open).await;
    (connection, message)
}

impl<T> Connection<T> {
    async fn receive<F>(&mut self, client: &Client, open: &impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<Streaming<T>, Error>>,
    {
        loop {
            match self {
                Self::Broken => *self = Self::Closed,
                Self::Closed => *self = Self::Open(Box::new(open().await?)),
                Self::Open(stream) => {
                    let message = client.next(stream).await;
                    if message.is_err() {
                        *self = Self::Broken;
                    }
                    return message;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use tonic::Status;

    use super::*;
    use crate::{Config, Tls};

    /// No test makes a call on it, so its socket is never dialled.
    fn client() -> Client {
        let config = Config::new("unix:///nonexistent", Tls::default(), Duration::from_secs(1));
        Client::new(&config).unwrap()
    }

    /// Fails to open with each status in turn, and gives the last error and the number of retries.
    async fn fail_with(client: &Client, statuses: &[Status]) -> (String, usize) {
        let calls = Cell::new(0);
        let open = || {
            let status = statuses[calls.get()].clone();
            calls.set(calls.get() + 1);
            async { Err(Error::Status(Box::new(status))) }
        };
        let mut retries = 0;
        let mut subscription = Subscription::<()>::new(client);
        let error = subscription.next(open, |_| retries += 1).await.unwrap_err();
        assert!(!subscription.was_accepted());
        (error.to_string(), retries)
    }

    #[tokio::test]
    async fn only_a_transient_failure_is_retried() {
        let statuses = [Status::unavailable("restarting"), Status::not_found("no such thing")];
        assert_eq!(fail_with(&client(), &statuses).await, ("no such thing".into(), 1));
    }

    #[tokio::test]
    async fn nothing_is_retried_after_the_deadline() {
        let mut client = client();
        client.set_time_limit(Some(Duration::ZERO));
        let statuses = [Status::unavailable("restarting")];
        assert_eq!(fail_with(&client, &statuses).await, ("restarting".into(), 0));
    }
}
