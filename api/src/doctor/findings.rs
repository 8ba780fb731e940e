//! What is well and what is not, of the daemon and the cluster, and what to do about it.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use fleet_model::stack::State;
use fleet_model::{MachineCondition, MachineId, Unit};
use fleet_pki::Validity;
use fleet_proto::v1::Finding;
use fleet_proto::v1::finding::Level;
use fleet_registry::{Error, Records, now};

use crate::overview::rows;
use crate::recovery::IF_EMPTIED;

const MOST_OF_A_KIND: usize = 10;
/// For a certificate that does not renew itself.
const NOTICE_SECONDS: u64 = 30 * 24 * 60 * 60;

pub(super) fn finding(
    check: &str,
    level: Level,
    detail: impl Into<String>,
    advice: &str,
) -> Finding {
    Finding {
        check: check.into(),
        level: level.into(),
        detail: detail.into(),
        advice: advice.into(),
    }
}

pub(super) fn fine(check: &str, detail: impl Into<String>) -> Finding {
    finding(check, Level::Ok, detail, "")
}

/// The first few of the faults, or else that all is well.
pub(super) fn or_fine(
    check: &str,
    faults: impl IntoIterator<Item = Finding>,
    well: impl Into<String>,
) -> Vec<Finding> {
    let mut faults = Vec::from_iter(faults);
    faults.sort_by_key(|fault| std::cmp::Reverse(fault.level));
    if let Some(next) = faults.get(MOST_OF_A_KIND) {
        let more =
            finding(check, next.level(), format!("and {} more", faults.len() - MOST_OF_A_KIND), "");
        faults.splice(MOST_OF_A_KIND.., [more]);
    }
    if faults.is_empty() { vec![fine(check, well)] } else { faults }
}

fn date(seconds: u64) -> String {
    const YEAR_9999: u64 = 253_402_300_799;
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds.min(YEAR_9999)))
        .to_string()
}

pub(super) fn daemon(unreadiness: Option<String>) -> Finding {
    match unreadiness {
        None => fine("daemon", "registered, and following its orders"),
        Some(cause) => finding(
            "daemon",
            Level::Problem,
            cause,
            "See `journalctl --unit fleet` on the host that was asked",
        ),
    }
}

pub(super) fn certificate(
    file: &Path,
    validity: Result<Validity, String>,
    renews_itself: bool,
    now: u64,
) -> Finding {
    let advice = if renews_itself {
        "See `journalctl --unit fleet` for why it is not renewed"
    } else {
        "Replace the file; no restart is needed"
    };
    let validity @ Validity { until, .. } = match validity {
        Ok(validity) => validity,
        Err(cause) => return finding("certificates", Level::Problem, cause, advice),
    };
    let worry_from = if renews_itself {
        validity.renewal().midpoint(until)
    } else {
        until.saturating_sub(NOTICE_SECONDS)
    };
    let about = |what| format!("{} {what} {}", file.display(), date(until));
    match now {
        _ if now >= until => finding("certificates", Level::Problem, about("expired at"), advice),
        _ if now >= worry_from => {
            finding("certificates", Level::Warning, about("expires at"), advice)
        }
        _ => fine("certificates", about("lasts until")),
    }
}

/// `is_control` is `None` on a host that has not joined with a token.
pub(super) fn unread(error: &Error, is_control: Option<bool>) -> Finding {
    let advice = match is_control.filter(|_| error.is_denial()) {
        Some(false) => {
            return fine("cluster", "not checked, as this is a worker; ask a control host");
        }
        Some(true) => {
            "If etcd was emptied, restore it. If this host was removed, stop fleet here, or run `fleetd join` with a new token"
        }
        None => "Mend that, and ask again",
    };
    finding("cluster", Level::Problem, format!("not checked: {error}"), advice)
}

/// The stored units that a machine's metadata has made ambiguous since, one for each text.
fn ambiguities(records: &Records) -> impl Iterator<Item = String> {
    let machines: Vec<_> = records.machines().collect();
    let mut texts = BTreeSet::new();
    let units = records.unit_names().filter_map(|name| records.unit(name).ok().flatten());
    units
        .filter(move |unit| texts.insert(unit.intent.text))
        .filter_map(move |unit| machines.iter().find_map(|machine| machine.ambiguity(&unit.spec)))
}

/// A unit that waits for its own machine to be uncordoned is down because an operator has asked.
fn is_stopped_by_a_drain(records: &Records, unit: &str) -> bool {
    let tie = |name| records.placement(name).filter(|it| it.is_waiting())?.tied_to.as_ref();
    let Ok(Some(Unit { spec, .. })) = unit.parse().map_or(Ok(None), |name| records.unit(&name))
    else {
        return false;
    };
    // A follower waits with the unit that it follows.
    let mut machines = spec.placement.machine_of.iter().chain([&spec.name]).filter_map(tie);
    machines.any(|id| records.is_alive(id) && records.cordoned().any(|cordoned| cordoned == id))
}

/// A certificate that ends before `horizon` should have been renewed.
pub(super) fn cluster(records: &Records, leader: Option<&MachineId>, horizon: u64) -> Vec<Finding> {
    let name = |id: &MachineId| {
        records
            .presence(id)
            .map_or(id.short().into(), |presence| format!("{} ({})", id.short(), presence.hostname))
    };
    let leader = match leader {
        Some(id) => fine("leader", name(id)),
        None => finding(
            "leader",
            Level::Problem,
            "no engine leads, so nothing is scheduled",
            "Start fleet on a control host, or on one without disable_engine",
        ),
    };

    let troubled = |is_of_the_bus, check| {
        let troubles = records
            .conditions()
            .filter(move |(_, trouble)| (*trouble == MachineCondition::NoSystemd) == is_of_the_bus);
        troubles.map(move |(id, trouble)| {
            finding(check, Level::Problem, format!("{}: {trouble}", name(id)), trouble.advice())
        })
    };
    let awaited = records.awaited().map(|id| {
        finding(
            "machines",
            Level::Warning,
            format!("{} is gone, and its units wait for it", name(id)),
            "Bring it back, or run `fleetctl remove-machine`",
        )
    });
    let absent = records
        .enrolments()
        .filter(|(id, _)| !records.is_alive(id) && records.awaited().all(|awaited| awaited != *id));
    let absent = absent.map(|(id, enrolment)| {
        finding(
            "machines",
            Level::Warning,
            format!("{} ({}) has joined, but is not alive", id.short(), enrolment.hostname),
            "Start fleet there, or run `fleetctl remove-machine`",
        )
    });
    let overdue = records
        .enrolments()
        .filter(|(id, enrolment)| records.is_alive(id) && enrolment.expires < horizon)
        .map(|(id, enrolment)| {
            finding(
                "certificates",
                Level::Warning,
                format!("that of {} expires at {}", name(id), date(enrolment.expires)),
                "See `journalctl --unit fleet` there for why it is not renewed",
            )
        });

    let rows = rows(records);
    let stuck = rows.iter().filter(|row| row.stuck).map(|row| {
        let (place, look) = match row.machine.get(..MachineId::SHORT_CHARS) {
            Some(id) => (format!(" on {id}"), "journal"),
            None => (String::new(), "explain"),
        };
        finding(
            "units",
            if is_stopped_by_a_drain(records, &row.unit) { Level::Warning } else { Level::Problem },
            format!("{}{place} is {}: {}", row.unit, row.state, row.detail),
            &format!("See `fleetctl {look} {}`", row.unit),
        )
    });
    let damaged = records
        .damage()
        .into_iter()
        .map(|line| finding("units", Level::Problem, line, "Destroy the unit and submit it again"));
    let stalled = records.stacks().filter(|(_, stack)| stack.rollout.state == State::Stalled).map(
        |(name, stack)| {
            finding(
                "units",
                Level::Problem,
                format!("the rollout of {name} has stalled: {}", stack.rollout.problems.join("; ")),
                &format!("See `fleetctl rollout status {name}`"),
            )
        },
    );
    let pending = rows
        .iter()
        .filter(|row| ["pending", "waiting", "starting", "stopping"].contains(&row.state.as_str()))
        .count();

    let ambiguous = ambiguities(records).map(|why| {
        finding("units", Level::Warning, why, "It counts as a number until you change the file")
    });
    let disabled = records.credentials().filter(|(_, it)| it.is_disabled && !it.has_expired(now()));
    let disabled = disabled.map(|(name, _)| {
        finding(
            "credentials",
            Level::Warning,
            format!("{name} came from a backup, and is disabled"),
            &format!("Run `fleetctl credential confirm {name}`, or revoke it"),
        )
    });

    let emptied = records
        .check_not_emptied()
        .err()
        .map(|error| finding("units", Level::Problem, error.to_string(), IF_EMPTIED));

    [
        vec![leader],
        or_fine(
            "machines",
            troubled(false, "machines").chain(awaited).chain(absent),
            format!("{} alive", records.machines().count()),
        ),
        or_fine("d-bus", troubled(true, "d-bus"), "no machine is without it"),
        or_fine("certificates", overdue, "no other machine's is overdue for renewal"),
        or_fine(
            "units",
            damaged.chain(emptied).chain(stalled).chain(stuck).chain(ambiguous),
            format!("none has failed or lacks a place; {pending} on their way"),
        ),
        disabled.take(MOST_OF_A_KIND).collect(),
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_a_worry_once_its_renewal_is_overdue_or_its_end_is_near() {
        const DAY: u64 = 24 * 60 * 60;
        let level = |renews, day| {
            certificate(
                Path::new("a.pem"),
                Ok(Validity { from: 0, until: 200 * DAY }),
                renews,
                day * DAY,
            )
            .level()
        };
        assert_eq!(
            [149, 151, 200].map(|day| level(true, day)),
            [Level::Ok, Level::Warning, Level::Problem]
        );
        assert_eq!(
            [169, 171, 200].map(|day| level(false, day)),
            [Level::Ok, Level::Warning, Level::Problem]
        );
    }

    #[test]
    fn the_gravest_faults_come_first_and_the_rest_are_counted() {
        let faults = [Level::Warning; 12]
            .into_iter()
            .chain([Level::Problem])
            .map(|level| finding("units", level, "", ""));
        let found = or_fine("units", faults, "well");
        assert_eq!(
            (found.len(), found[0].level(), &*found[10].detail),
            (11, Level::Problem, "and 3 more")
        );
    }
}
