//! Staying connected to systemd, waking for each event, and deciding when to end.

use std::time::{Duration, Instant};

use fleet_model::MachineCondition;
use tokio::time::{sleep, sleep_until};

use super::agent::Agent;
use super::inputs::{Exit, Inputs};
use crate::diff::{Action, Actions};
use crate::manager::{BusError, Manager, Reply, Signal, Signals, unless_refused};
use crate::names;
use crate::report::report_unobserved;

const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
/// Nothing tells the agent that space has been freed, so it looks this often while the disk is full.
const FULL_DISK_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// How the agent has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    /// Units may still be running, so the machine must stay registered until its lease ends.
    UnitsKept,
    /// The machine may leave the cluster at once.
    UnitsStopped,
}

impl Agent {
    /// Drives systemd until the daemon is to end, and connects again whenever that is needed.
    pub(super) async fn stay_connected<M: Manager, F: Reply<(M, Signals)>>(
        &mut self,
        connect: impl Fn() -> F + Send,
        inputs: &mut Inputs,
    ) -> Departure {
        let mut last_error = String::new();
        loop {
            let error = match connect().await {
                Ok((systemd, signals)) => match self.drive(&systemd, signals, inputs).await {
                    Ok(departure) => return departure,
                    Err(error) => error.to_string(),
                },
                Err(error) => {
                    self.report_without_systemd(inputs);
                    error.to_string()
                }
            };
            if error != last_error {
                tracing::warn!("{error}; units keep running while fleetd connects again");
                last_error = error;
            } else if inputs.is_exit_requested() {
                // systemd is gone for longer than a moment, so no unit can be stopped.
                return Departure::UnitsKept;
            }
            sleep(RECONNECT_PAUSE).await;
        }
    }

    fn report_without_systemd(&mut self, inputs: &mut Inputs) {
        self.take_delivery(inputs);
        self.watchdog.disarm();
        let reports = self.desired.as_ref().map(|desired| {
            let assigned = desired.wanted.values();
            report_unobserved(MachineCondition::NoSystemd, self.host.versions(), assigned)
        });
        self.reports.send_replace(reports);
    }

    /// The loop itself. It runs for as long as one connection to systemd lasts.
    async fn drive(
        &mut self,
        systemd: &impl Manager,
        mut signals: Signals,
        inputs: &mut Inputs,
    ) -> Result<Departure, BusError> {
        self.watchdog.arm();
        self.catch_up_with(systemd).await?;
        let mut resync_at = Instant::now() + self.settings.resync_interval;
        let mut signals_read_at = Instant::now();
        loop {
            let exit = *inputs.exit.borrow_and_update();
            if let Some(exit) = exit
                && !self.is_leaving
            {
                if will_be_succeeded(exit, systemd).await? {
                    return Ok(Departure::UnitsKept);
                }
                self.begin_to_leave();
            }

            let waiting = self.reconcile(systemd, inputs, signals_read_at).await?;
            if self.is_leaving && is_done_stopping(systemd, &waiting).await? {
                return Ok(self.departure(&waiting));
            }

            let deadline = self.next_deadline(signals_read_at, resync_at);
            let received = self.wait_for_event(&mut signals, inputs, deadline).await?;
            signals_read_at = Instant::now();
            self.take_delivery(inputs);
            self.driver(systemd).handle_signals(received).await?;
            if Instant::now() >= resync_at {
                self.resync(systemd).await?;
                resync_at = Instant::now() + self.settings.resync_interval;
            }
        }
    }

    async fn catch_up_with(&mut self, systemd: &impl Manager) -> Result<(), BusError> {
        // The results of jobs from an earlier connection will never come, nor word of restarts.
        for unit in self.host.installed.values_mut() {
            unit.awaited_job = None;
            unit.active_since = None;
        }
        self.driver(systemd).adopt_unlinked().await?;
        self.repair_and_observe(systemd).await
    }

    /// When the loop must wake even if nothing happens.
    fn next_deadline(&self, after: Instant, resync_at: Instant) -> Instant {
        let disk_poll = self.host.is_disk_full.then(|| Instant::now() + FULL_DISK_POLL_INTERVAL);
        let deadlines = [self.host.next_deadline(after), disk_poll];
        deadlines.into_iter().flatten().fold(resync_at, Instant::min)
    }

    /// Sleeps until anything happens, and returns the signals that systemd has sent, if any.
    async fn wait_for_event(
        &mut self,
        signals: &mut Signals,
        inputs: &mut Inputs,
        deadline: Instant,
    ) -> Result<Vec<Signal>, BusError> {
        let mut received = Vec::new();
        self.watchdog.disarm();
        tokio::select! {
            // Signals come first, so that no pass decides on a state that is known to be old.
            biased;
            count = signals.recv_many(&mut received, usize::MAX) => if count == 0 {
                return Err(BusError::Lost("the connection was reset".into()));
            },
            // The delivery stays marked as new until `take_delivery` has read it.
            Ok(()) = inputs.deliveries.changed() => inputs.deliveries.mark_changed(),
            Ok(()) = inputs.exit.changed() => {}
            Ok(()) = inputs.fences.changed() => {}
            Ok(()) = inputs.is_alone.changed() => inputs.is_alone.mark_changed(),
            () = self.probes.changed() => {}
            () = self.discovery.changed() => {}
            () = self.preparations.wait_for_any() => {}
            () = self.runs.finish_next(&mut self.host) => {}
            () = sleep_until(deadline.into()) => {}
        }
        self.watchdog.arm();
        Ok(received)
    }

    /// To leave would free a fenced unit's lock, and start a second copy of a service at once. So
    /// the machine stays registered while either may still be running.
    fn departure(&self, still_stopping: &Actions) -> Departure {
        let holds_locks = !self.host.fences.in_use.is_empty();
        let has_processes = still_stopping.keys().any(names::is_service);
        if holds_locks || has_processes { Departure::UnitsKept } else { Departure::UnitsStopped }
    }
}

/// Whether another agent will take over the units as soon as this one has ended.
async fn will_be_succeeded(exit: Exit, systemd: &impl Manager) -> Result<bool, BusError> {
    match exit {
        Exit::Reload => Ok(true),
        Exit::Terminate => Ok(unless_refused(systemd.will_restart_us().await)? == Some(true)),
    }
}

/// Whether a daemon that is stopping its units has nothing more to wait for. At shutdown, systemd
/// stops sockets, timers and mounts only after this daemon has exited, so it cannot wait for those.
async fn is_done_stopping(systemd: &impl Manager, waiting: &Actions) -> Result<bool, BusError> {
    if waiting.is_empty() {
        return Ok(true);
    }
    let stopped_later = unless_refused(systemd.ordered_after_us().await)?.unwrap_or_default();
    Ok(waiting.iter().all(|(name, action)| {
        *action == Action::WaitForStop && stopped_later.contains(&name.in_systemd())
    }))
}
