//! What goes wrong in a chaos run, and how each fault is healed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use fleet_lab::{Host, eventually};

use super::{HOSTS, MEMBERS};
use crate::harness::{Cluster, becomes};
use crate::machine_conditions::{EMPTY_RUN, FILL_RUN};

const FAULTS_AT_ONCE: usize = 3;
/// Under the TTL and past it, so that some faults are ridden out and some are losses.
const BRIEF_MS: Range<u64> = 200..3_000;
const LONG_MS: Range<u64> = 5_000..10_000;
const TICK_MS: u64 = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillDaemon,
    RestartDaemon,
    FreezeDaemon,
    CutOffHost,
    ResetHost,
    RebootHost,
    FillRun,
    RestartBus,
    ReexecSystemd,
    EnableUnit,
    MaskUnit,
    UnlinkUnit,
    StopUnit,
    RestartUnit,
    KillEtcd,
    FreezeEtcd,
    CutOffEtcd,
}

use Fault::*;
/// Faults that leave units running beside a dead daemon count twice: they test the fence.
pub const ALL_FAULTS: [Fault; 19] = [
    KillDaemon,
    RestartDaemon,
    FreezeDaemon,
    FreezeDaemon,
    CutOffHost,
    CutOffHost,
    ResetHost,
    RebootHost,
    FillRun,
    RestartBus,
    ReexecSystemd,
    EnableUnit,
    MaskUnit,
    UnlinkUnit,
    StopUnit,
    RestartUnit,
    KillEtcd,
    FreezeEtcd,
    CutOffEtcd,
];

/// A host or an etcd member, by its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum FaultTarget {
    Host(usize),
    Member(usize),
}

/// A fault that is yet to be healed.
struct Active {
    fault: Fault,
    target: FaultTarget,
    /// The unit that it has tampered with, if any.
    unit: Option<String>,
    ends_ms: u64,
}

/// Injects faults, in an order that its seed fixes.
pub struct Injector {
    rng: Rng,
    pub counts: BTreeMap<Fault, usize>,
    /// The units that were stopped or masked by hand.
    touched: BTreeSet<String>,
}

impl Injector {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), counts: BTreeMap::new(), touched: BTreeSet::new() }
    }

    pub fn take_touched_units(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.touched)
    }

    /// Injects a round of faults, and heals them all.
    pub fn run_round(&mut self, c: &Cluster, fault_types: &[Fault], count: usize) {
        let start = Instant::now();
        let mut active: Vec<Active> = Vec::new();
        let mut clock = 0;
        let mut injected = 0;
        while injected < count || !active.is_empty() {
            clock += TICK_MS;
            std::thread::sleep(Duration::from_millis(clock).saturating_sub(start.elapsed()));
            for over in active.extract_if(.., |fault| fault.ends_ms <= clock) {
                heal(c, &over).unwrap();
            }
            let fault = *self.rng.choice(fault_types).unwrap();
            let target = match fault {
                KillEtcd | FreezeEtcd | CutOffEtcd => {
                    FaultTarget::Member(self.rng.usize(..MEMBERS))
                }
                _ => FaultTarget::Host(self.rng.usize(..HOSTS)),
            };
            let is_busy = active.iter().any(|other| other.target == target);
            if injected == count || active.len() == FAULTS_AT_ONCE || is_busy {
                continue;
            }
            let is_brief = !fault.lasts() || self.rng.u8(..5) < 3;
            let lasts = self.rng.u64(if is_brief { BRIEF_MS } else { LONG_MS });
            let unit = inject(c, fault, target, self.rng.usize(..)).unwrap();
            println!("{clock:>6} ms: {fault:?} {target:?} {unit:?} for {lasts} ms");
            if let (StopUnit | MaskUnit, Some(unit)) = (fault, &unit) {
                self.touched.insert(unit.clone());
            }
            active.push(Active { fault, target, unit, ends_ms: clock + lasts });
            *self.counts.entry(fault).or_default() += 1;
            injected += 1;
        }
    }
}

impl Fault {
    /// Whether it goes on until it is healed.
    fn lasts(self) -> bool {
        !matches!(
            self,
            KillDaemon
                | RestartDaemon
                | RestartBus
                | ReexecSystemd
                | EnableUnit
                | UnlinkUnit
                | StopUnit
                | RestartUnit
        )
    }
}

/// Injects a fault. If it concerns a unit, `pick` chooses among those on the host, and that unit is
/// returned.
fn inject(c: &Cluster, fault: Fault, target: FaultTarget, pick: usize) -> Result<Option<String>> {
    let host = match target {
        FaultTarget::Host(index) => &c.hosts[index],
        FaultTarget::Member(index) => {
            let member = &c.etcd[index];
            match fault {
                KillEtcd => member.power_off()?,
                FreezeEtcd => member.set_frozen(true)?,
                _ => member.cut_off()?,
            }
            return Ok(None);
        }
    };
    // The host may still be booting from an earlier fault.
    let run = |script: &str| {
        eventually(|| host.run(&format!("systemctl is-active fleet && {script}"))).map(drop)
    };
    match fault {
        KillDaemon => run("systemctl kill --signal KILL fleet")?,
        RestartDaemon => run("systemctl restart --no-block fleet")?,
        FreezeDaemon => run("systemctl kill --signal STOP fleet")?,
        CutOffHost => host.cut_off()?,
        ResetHost => host.power_off()?,
        RebootHost => run("systemctl poweroff --no-block")?,
        FillRun => run(FILL_RUN)?,
        RestartBus => run("systemctl restart dbus")?,
        ReexecSystemd => run("systemctl daemon-reexec")?,
        _ => return tamper_with_unit(host, fault, pick),
    }
    Ok(None)
}

/// Does to one of a host's units what an operator or a configuration tool might.
fn tamper_with_unit(host: &Host, fault: Fault, pick: usize) -> Result<Option<String>> {
    let listing = eventually(|| host.run("ls /run/fleet/units"))?;
    let units: Vec<_> = listing.lines().filter(|name| !name.contains("@.")).collect();
    let Some(unit) = pick.checked_rem(units.len()).map(|index| units[index]) else {
        return Ok(None);
    };
    let script = match fault {
        EnableUnit => format!("systemctl enable {unit}"),
        MaskUnit => format!("systemctl mask --force {unit}"),
        UnlinkUnit => format!("rm /run/systemd/system/{unit} && systemctl daemon-reload"),
        StopUnit => format!("systemctl stop --no-block {unit}"),
        _ => format!("systemctl try-restart --no-block {unit}"),
    };
    // systemctl refuses some of these for some units, and the unit may just have left.
    host.run(&format!("{script} || true"))?;
    Ok(Some(unit.to_owned()))
}

fn heal(c: &Cluster, Active { fault, target, unit, .. }: &Active) -> Result<()> {
    match (*target, fault) {
        (FaultTarget::Member(index), KillEtcd) => c.etcd[index].start(),
        (FaultTarget::Member(index), FreezeEtcd) => c.etcd[index].set_frozen(false),
        (FaultTarget::Member(index), _) => c.etcd[index].reconnect(),
        (FaultTarget::Host(index), _) => {
            let host = &c.hosts[index];
            match (fault, unit) {
                (FreezeDaemon, _) => {
                    host.run("systemctl kill --signal CONT fleet || true").map(drop)
                }
                (CutOffHost, _) => host.reconnect(),
                (ResetHost, _) => host.power_on(),
                (RebootHost, _) => {
                    becomes(false, || host.is_on());
                    host.power_off().and_then(|()| host.power_on())
                }
                (FillRun, _) => host.run(EMPTY_RUN).map(drop),
                (MaskUnit, Some(unit)) => host.run(&format!("systemctl unmask {unit}")).map(drop),
                _ => Ok(()),
            }
        }
    }
}
