//! The calls that the agent makes to systemd. [`Manager`] documents each.

use std::collections::BTreeSet;
use std::path::PathBuf;

use fleet_model::{ProcessExit, SystemdName, SystemdState};
use zbus::OwnedObjectPath;

use super::bus::Systemd;
use super::{causes, signals};
use crate::manager::{BusError, Enqueued, Job, JobKind, Manager, ObservedState, unless_refused};

/// The job ID that systemd gives for a unit that has no job.
const NO_JOB: u32 = 0;

impl Manager for Systemd {
    async fn look_up(&self, names: &[SystemdName]) -> Result<Vec<ObservedState>, BusError> {
        match self.list(names).await {
            Ok(states) if states.len() == names.len() => return Ok(states),
            Err(lost @ BusError::Lost(_)) => return Err(lost),
            // systemd skips, or fails the call for, a name that it cannot take.
            Ok(_) | Err(BusError::Refused(_)) => {}
        }
        let mut states = Vec::new();
        for name in names {
            states.push(self.look_up_alone(name).await?);
        }
        Ok(states)
    }

    async fn has_any_in_memory(&self, names: &[SystemdName]) -> Result<bool, BusError> {
        for name in names {
            let path = match self.manager.get_unit(name.to_string()).await.map_err(BusError::from) {
                Err(BusError::Refused(_not_in_memory)) => continue,
                path => path?,
            };
            if self.property_at::<String>(&path, "Unit", "LoadState").await? != "not-found" {
                return Ok(true);
            }
            // systemd looks again for the file of a unit that it has not found, but not while that runs.
            if self.property_at::<String>(&path, "Unit", "ActiveState").await? == "active" {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn reload(&self) -> Result<(), BusError> {
        self.manager.reload().await.map_err(|error| match error.into() {
            BusError::Refused(why) => {
                BusError::Refused(format!("systemd refuses to reload: {why}"))
            }
            lost => lost,
        })
    }

    async fn enqueue(&self, name: &SystemdName, kind: JobKind) -> Result<Enqueued, BusError> {
        let verb = match kind {
            JobKind::Stop => "stop",
            JobKind::Reload => "reload",
            JobKind::Start | JobKind::Other => "start",
        };
        let (id, .., affected) =
            self.manager.enqueue_unit_job(name.to_string(), verb.into(), "replace".into()).await?;
        let others = affected.into_iter().filter_map(|(id, _, unit, _, verb)| {
            let job = Job { id, kind: job_kind(&verb) };
            Some((unit.parse().ok()?, job))
        });
        Ok(Enqueued { job: Job { id, kind }, others: others.collect() })
    }

    async fn reset_failed(&self, name: &SystemdName) -> Result<(), BusError> {
        Ok(self.manager.reset_failed_unit(name.to_string()).await?)
    }

    async fn pin(&self, name: &SystemdName) -> Result<(), BusError> {
        Ok(self.manager.ref_unit(name.to_string()).await?)
    }

    async fn unpin(&self, name: &SystemdName) -> Result<(), BusError> {
        Ok(self.manager.unref_unit(name.to_string()).await?)
    }

    async fn fragment_path(&self, name: &SystemdName) -> Result<Option<PathBuf>, BusError> {
        let path: String = self.property(name, "Unit", "FragmentPath").await?;
        Ok((!path.is_empty()).then(|| path.into()))
    }

    async fn active_since(&self, name: &SystemdName) -> Result<u64, BusError> {
        self.property(name, "Unit", signals::ACTIVE_SINCE).await
    }

    async fn start_began_at(&self, name: &SystemdName) -> Result<u64, BusError> {
        self.property(name, "Unit", "InactiveExitTimestamp").await
    }

    async fn restart_count(&self, name: &SystemdName) -> Result<u32, BusError> {
        self.property(name, "Service", "NRestarts").await
    }

    async fn failure_cause(
        &self,
        name: &SystemdName,
        observed: &ObservedState,
    ) -> Result<Option<String>, BusError> {
        causes::failure_cause(self, name, observed).await
    }

    async fn main_exit(&self, name: &SystemdName) -> Result<Option<ProcessExit>, BusError> {
        causes::main_exit(self, name).await
    }

    async fn was_skipped(&self, name: &SystemdName) -> Result<bool, BusError> {
        causes::was_skipped(self, name).await
    }

    async fn will_restart_us(&self) -> Result<bool, BusError> {
        let pid = std::process::id();
        let unit = self.manager.get_unit_by_pid(pid).await?;
        let (job_id, job): (u32, OwnedObjectPath) = self.property_at(&unit, "Unit", "Job").await?;
        if job_id != NO_JOB {
            let verb: String = self.property_at(&job, "Job", "JobType").await?;
            return Ok(verb != "stop");
        }
        // The signal came from someone else, so it is up to the service's `Restart=`.
        let main_pid: u32 = self.property_at(&unit, "Service", "MainPID").await?;
        if main_pid != pid {
            return Ok(false);
        }
        let restart: String = self.property_at(&unit, "Service", "Restart").await?;
        Ok(restart == "always")
    }

    async fn ordered_after_us(&self) -> Result<BTreeSet<SystemdName>, BusError> {
        let unit = self.manager.get_unit_by_pid(std::process::id()).await?;
        let (own_job, _): (u32, OwnedObjectPath) = self.property_at(&unit, "Unit", "Job").await?;
        let mut units = BTreeSet::new();
        let mut visited = BTreeSet::from([own_job]);
        let mut pending = vec![own_job];
        while let Some(job) = pending.pop() {
            let waiting = self.manager.get_job_after(job).await.map_err(BusError::from);
            for (id, unit, ..) in unless_refused(waiting)?.unwrap_or_default() {
                if visited.insert(id) {
                    pending.push(id);
                    units.extend(unit.parse::<SystemdName>().ok());
                }
            }
        }
        Ok(units)
    }
}

impl Systemd {
    async fn list(&self, names: &[SystemdName]) -> Result<Vec<ObservedState>, BusError> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let names = names.iter().map(SystemdName::to_string).collect();
        let units = self.manager.list_units_by_names(names).await?;
        let states = units.into_iter().map(|(_, _, load, active, sub, _, _, id, verb, _)| {
            let job = (id != NO_JOB).then(|| Job { id, kind: job_kind(&verb) });
            ObservedState { state: SystemdState { load, active, sub }, job, failure_cause: None }
        });
        Ok(states.collect())
    }

    /// A name that systemd cannot take is shown as not found, with systemd's reason.
    async fn look_up_alone(&self, name: &SystemdName) -> Result<ObservedState, BusError> {
        let listed = self.list(std::slice::from_ref(name)).await;
        let cause = match listed.map(|mut states| states.pop()) {
            Ok(Some(observed)) => return Ok(observed),
            Ok(None) => "systemd has no such kind of unit".into(),
            Err(BusError::Refused(why)) => why,
            Err(lost) => return Err(lost),
        };
        let state = SystemdState {
            load: "not-found".into(),
            active: "inactive".into(),
            sub: "dead".into(),
        };
        Ok(ObservedState { state, job: None, failure_cause: Some(cause) })
    }
}

fn job_kind(verb: &str) -> JobKind {
    match verb {
        "start" | "restart" => JobKind::Start,
        "stop" => JobKind::Stop,
        _ => JobKind::Other,
    }
}
