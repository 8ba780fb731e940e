//! Tells systemd when the daemon is ready, and what `systemctl status` should say of it.

use std::convert::Infallible;

use fleet_link::{Reports, SessionState};
use fleet_model::MachineCondition;
use sd_notify::NotifyState;
use tokio::sync::watch;

/// What systemd is told.
struct Status {
    /// Ready means that registering has been tried. An etcd outage must not hold up a host's boot.
    is_ready: bool,
    text: String,
}

/// Tells systemd the status at once, and again whenever it changes.
pub async fn report_status(
    mut session: watch::Receiver<SessionState>,
    mut reports: watch::Receiver<Option<Reports>>,
) -> Infallible {
    let mut last_sent = String::new();
    loop {
        let condition = reports.borrow_and_update().as_ref().and_then(|reports| reports.condition);
        let status = Status::of(&session.borrow_and_update(), condition);
        if status.text != last_sent {
            status.send();
            last_sent = status.text;
        }
        tokio::select! {
            Ok(()) = session.changed() => {}
            Ok(()) = reports.changed() => {}
            // Both senders have gone, so nothing can change any more.
            else => return std::future::pending().await,
        }
    }
}

impl Status {
    fn of(session: &SessionState, condition: Option<MachineCondition>) -> Self {
        let text = match (session, condition) {
            (SessionState::Opening, _) => "Registering".into(),
            (SessionState::Open { .. }, None) => "Registered".into(),
            (SessionState::Open { .. }, Some(condition)) => format!("Registered, but {condition}"),
            (SessionState::Failed(cause), _) => cause.to_string(),
        };
        Self { is_ready: *session != SessionState::Opening, text }
    }

    fn send(&self) {
        let mut states = Vec::new();
        if self.is_ready {
            states.push(NotifyState::Ready);
        }
        states.push(NotifyState::Status(&self.text));
        if let Err(error) = sd_notify::notify(&states) {
            tracing::warn!("cannot notify systemd: {error}");
        }
    }
}
