//! The daemon's metrics as text. Those of this machine are worked out only when someone asks.

use std::sync::{Mutex, PoisonError};

use fleet_link::Reports;
use fleet_pki::Validity;
use fleet_registry::metrics::{METRICS, label};

use super::cgroups::Sample;
use super::usage;
use crate::doctor::CertificateFile;
use crate::error::ApiError;
use crate::service::Service;

/// A scrape clears and recounts shared gauges, so two at once would count units twice.
static SCRAPE_LOCK: Mutex<()> = Mutex::new(());

pub(crate) async fn scrape(service: &Service) -> Result<String, ApiError> {
    let mut sample = None;
    if let Some(daemon) = &service.daemon {
        // The other metrics are worth having on a host whose cgroups cannot be read.
        sample = usage::sample(daemon).await.inspect_err(|error| tracing::debug!("{error}")).ok();
    }

    let _guard = SCRAPE_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(daemon) = &service.daemon {
        METRICS.ready.set(daemon.not_ready_reason().is_none().into());
        set_states(daemon.reports.borrow().as_ref().unwrap_or(&Reports::default()));
    }
    set_usage(sample.as_ref());
    for CertificateFile { kind, path } in service.certificate_files() {
        // A certificate that cannot be read is as good as expired.
        let expiry = Validity::of(&path).map_or(0, |validity| validity.until as i64);
        METRICS.certificate_expiry.of(kind.label()).set(expiry);
    }
    Ok(METRICS.encode()?)
}

fn set_states(reports: &Reports) {
    METRICS.agent_units.clear();
    METRICS.unit_ready.clear();
    METRICS.unit_restarts.clear();
    for (name, status) in &reports.units {
        METRICS.agent_units.of(status.phase.word()).inc();
        // A job has metrics of its own, and a unit that is refused here may be well elsewhere.
        let is_elsewhere = status.installed.is_none() && status.refusal().is_some();
        if status.job.is_some() || is_elsewhere {
            continue;
        }
        let labels = [label("unit", name)];
        let restarts = reports.restarts.get(name).copied().unwrap_or_default();
        METRICS.unit_ready.get_or_create(&labels).set(status.is_ready().into());
        METRICS.unit_restarts.get_or_create(&labels).inc_by(restarts.into());
    }
}

fn set_usage(sample: Option<&Sample>) {
    METRICS.unit_cpu.clear();
    METRICS.unit_memory.clear();
    // Each copy that `fleetctl run` makes has a new name, and would be a new series.
    let units =
        sample.iter().flat_map(|it| &it.units).filter(|(name, _)| name.original().is_none());
    for (name, counters) in units {
        let labels = [label("unit", name)];
        if let Some(cpu) = counters.cpu {
            METRICS.unit_cpu.get_or_create(&labels).inc_by(cpu.as_secs_f64());
        }
        if let Some(bytes) = counters.memory_bytes {
            METRICS.unit_memory.get_or_create(&labels).set(bytes as i64);
        }
    }
}
