//! The calls that the agent makes to systemd.

mod causes;
mod signals;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use fleet_model::{SystemdState, UnitName};
use zbus::connection::Builder;
use zbus::proxy::CacheProperties;
use zbus::{Connection, DBusError};
use zbus::{OwnedObjectPath, OwnedVariant};
use zbus_systemd::systemd1::ManagerProxy;

use crate::manager::{BusError, Job, JobKind, Manager, Queued, Seen, Signals, unless_refused};

const SERVICE: &str = "org.freedesktop.systemd1";
/// systemd answers nothing while it reloads, which can take many seconds on a full host.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// An answer that is an error concerns one call, unless the bus gave it for want of systemd. To
/// take it for a lost connection would make the agent connect, ask and fail again for ever.
impl From<zbus::Error> for BusError {
    fn from(error: zbus::Error) -> Self {
        const OF_THE_BUS: [&str; 6] =
            ["NoReply", "ServiceUnknown", "NameHasNoOwner", "Disconnected", "TimedOut", "Timeout"];
        let (name, text) = match &error {
            zbus::Error::MethodError(name, text, _) => (name.to_string(), text.as_deref()),
            zbus::Error::FDO(standard) => (standard.name().to_string(), standard.description()),
            zbus::Error::SignatureMismatch(..) => return Self::Refused(error.to_string()),
            _ => return Self::Lost(error.to_string()),
        };
        let standard = name.strip_prefix("org.freedesktop.DBus.Error.").unwrap_or_default();
        if OF_THE_BUS.contains(&standard) || standard.starts_with("Spawn") {
            return Self::Lost(error.to_string());
        }
        Self::Refused(text.map_or(name.clone(), str::to_owned))
    }
}

pub struct Systemd {
    manager: ManagerProxy<'static>,
}

fn job_kind(name: &str) -> JobKind {
    match name {
        "start" | "restart" => JobKind::Start,
        "stop" => JobKind::Stop,
        _ => JobKind::Other,
    }
}

fn strings(names: &[UnitName]) -> Vec<String> {
    names.iter().map(UnitName::to_string).collect()
}

impl Systemd {
    pub async fn connect(user: bool) -> Result<(Self, Signals), BusError> {
        let connect = async {
            let bus = if user { Builder::session() } else { Builder::system() };
            let connection = bus.method_timeout(CALL_TIMEOUT).build().await?;
            let manager = ManagerProxy::builder(&connection).cache_properties(CacheProperties::No);
            let manager = manager.build().await?;
            let signals = signals::listen(&connection).await?;
            manager.subscribe().await?;
            Ok((Self { manager }, signals))
        };
        let outcome = tokio::time::timeout(CONNECT_TIMEOUT, connect).await;
        outcome.unwrap_or_else(|_| Err(BusError::Lost("connecting timed out".into())))
    }

    fn connection(&self) -> &Connection {
        self.manager.inner().connection()
    }

    async fn list(&self, names: &[UnitName]) -> Result<Vec<Seen>, BusError> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let units = self.manager.list_units_by_names(strings(names)).await?;
        let seen = units.into_iter().map(|(_, _, load, active, sub, _, _, job_id, job, _)| {
            let job = (job_id != 0).then(|| Job { id: job_id, kind: job_kind(&job) });
            Seen { state: SystemdState { load, active, sub }, job, trouble: None }
        });
        Ok(seen.collect())
    }

    /// `interface` is the last part of its name, such as `Unit` or `Service`.
    async fn property<T: TryFrom<OwnedVariant>>(
        &self,
        name: &UnitName,
        interface: &str,
        property: &str,
    ) -> Result<T, BusError> {
        let path = OwnedObjectPath::try_from(signals::unit_path(name));
        self.get(&path.map_err(|e| BusError::Refused(e.to_string()))?, interface, property).await
    }

    async fn get<T: TryFrom<OwnedVariant>>(
        &self,
        path: &OwnedObjectPath,
        interface: &str,
        property: &str,
    ) -> Result<T, BusError> {
        let (properties, body) =
            (Some("org.freedesktop.DBus.Properties"), (format!("{SERVICE}.{interface}"), property));
        let reply =
            self.connection().call_method(Some(SERVICE), path, properties, "Get", &body).await?;
        let value: OwnedVariant = reply.body().deserialize()?;
        value.try_into().map_err(|_| BusError::Refused(format!("{property} has an unknown type")))
    }
}

impl Manager for Systemd {
    async fn look_up(&self, names: &[UnitName]) -> Result<Vec<Seen>, BusError> {
        match self.list(names).await {
            Ok(seen) if seen.len() == names.len() => return Ok(seen),
            Err(lost @ BusError::Lost(_)) => return Err(lost),
            // systemd skips, or fails the call for, a name that it cannot take.
            Ok(_) | Err(BusError::Refused(_)) => {}
        }
        let mut all = Vec::new();
        for name in names {
            let trouble = match self.list(std::slice::from_ref(name)).await.map(|mut s| s.pop()) {
                Ok(Some(seen)) => {
                    all.push(seen);
                    continue;
                }
                Ok(None) => "systemd has no such kind of unit".into(),
                Err(BusError::Refused(why)) => why,
                Err(lost) => return Err(lost),
            };
            let [load, active, sub] = ["not-found", "inactive", "dead"].map(String::from);
            all.push(Seen {
                state: SystemdState { load, active, sub },
                job: None,
                trouble: Some(trouble),
            });
        }
        Ok(all)
    }

    async fn remembers_any(&self, names: &[UnitName]) -> Result<bool, BusError> {
        for name in names {
            let path = match self.manager.get_unit(name.to_string()).await.map_err(BusError::from) {
                Err(BusError::Refused(_not_in_memory)) => continue,
                path => path?,
            };
            if self.get::<String>(&path, "Unit", "LoadState").await? != "not-found" {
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

    async fn queue(&self, name: &UnitName, kind: JobKind) -> Result<Queued, BusError> {
        let verb = if kind == JobKind::Stop { "stop" } else { "start" };
        let (id, .., affected) =
            self.manager.enqueue_unit_job(name.to_string(), verb.into(), "replace".into()).await?;
        let others = affected.into_iter().filter_map(|(id, _, unit, _, kind)| {
            Some((unit.parse().ok()?, Job { id, kind: job_kind(&kind) }))
        });
        Ok(Queued { job: Job { id, kind }, others: others.collect() })
    }

    async fn reset_failed(&self, name: &UnitName) -> Result<(), BusError> {
        Ok(self.manager.reset_failed_unit(name.to_string()).await?)
    }

    async fn pin(&self, name: &UnitName, pinned: bool) -> Result<(), BusError> {
        let name = name.to_string();
        Ok(if pinned {
            self.manager.ref_unit(name).await
        } else {
            self.manager.unref_unit(name).await
        }?)
    }

    async fn fragment(&self, name: &UnitName) -> Result<Option<PathBuf>, BusError> {
        let path: String = self.property(name, "Unit", "FragmentPath").await?;
        Ok((!path.is_empty()).then(|| path.into()))
    }

    async fn started(&self, name: &UnitName) -> Result<u64, BusError> {
        self.property(name, "Unit", signals::STARTED).await
    }

    async fn began(&self, name: &UnitName) -> Result<u64, BusError> {
        self.property(name, "Unit", "InactiveExitTimestamp").await
    }

    async fn restarts(&self, name: &UnitName) -> Result<u32, BusError> {
        self.property(name, "Service", "NRestarts").await
    }

    async fn trouble(&self, name: &UnitName, seen: &Seen) -> Result<Option<String>, BusError> {
        causes::trouble(self, name, seen).await
    }

    async fn was_skipped(&self, name: &UnitName) -> Result<bool, BusError> {
        causes::was_skipped(self, name).await
    }

    async fn will_restart_us(&self) -> Result<bool, BusError> {
        let pid = std::process::id();
        let unit = self.manager.get_unit_by_pid(pid).await?;
        let (id, job): (u32, OwnedObjectPath) = self.get(&unit, "Unit", "Job").await?;
        if id != 0 {
            return Ok(self.get::<String>(&job, "Job", "JobType").await? != "stop");
        }
        Ok(self.get::<u32>(&unit, "Service", "MainPID").await? == pid
            && self.get::<String>(&unit, "Service", "Restart").await? == "always")
    }

    async fn ordered_after_us(&self) -> Result<BTreeSet<UnitName>, BusError> {
        let unit = self.manager.get_unit_by_pid(std::process::id()).await?;
        let (own_job, _): (u32, OwnedObjectPath) = self.get(&unit, "Unit", "Job").await?;
        let mut units = BTreeSet::new();
        let mut visited = BTreeSet::from([own_job]);
        let mut pending = vec![own_job];
        while let Some(job) = pending.pop() {
            let waiting = self.manager.get_job_after(job).await.map_err(BusError::from);
            for (id, unit, ..) in unless_refused(waiting)?.unwrap_or_default() {
                if visited.insert(id) {
                    pending.push(id);
                    units.extend(unit.parse::<UnitName>().ok());
                }
            }
        }
        Ok(units)
    }
}
