//! The leader waits before it gives a machine up, while the fault may be the control plane's.
//!
//! Besides the leader's, the machines are only sessions in real etcd.

use std::time::{Duration, Instant};

use fleet_link::{Heartbeat, HeartbeatKind};
use fleet_registry::Registry;
use futures_util::{StreamExt, stream};
use tokio::runtime::Runtime;

use crate::harness::{Cluster, PREFIX, assert_has, becomes};
use crate::many_workers::Worker;
use crate::registry::patient_registry;

const NEVER_LATE: Duration = Duration::from_secs(3_600);
const REQUESTS_AT_ONCE: usize = 16;

/// Machines that send a heartbeat only when the test does.
struct Machines {
    registry: Registry,
    runtime: Runtime,
}

impl Machines {
    fn of(c: &Cluster) -> Self {
        Self { registry: patient_registry(c), runtime: Runtime::new().unwrap() }
    }

    /// Their IDs are the group's name and a number.
    fn register(&self, group: &str, count: usize, ttl: Duration) -> Vec<Worker> {
        let register = |number| Worker::register(&self.registry, format!("{group}{number}"), ttl);
        self.runtime
            .block_on(stream::iter(0..count).map(register).buffered(REQUESTS_AT_ONCE).collect())
    }

    fn renew(&self, machines: &[Worker]) {
        for Worker { registration, session } in machines {
            let renewal = self.registry.renew_session(registration, *session, HeartbeatKind::Renew);
            assert_eq!(self.runtime.block_on(renewal).unwrap(), Heartbeat::Renewed);
        }
    }
}

/// To the leader, this is the same as if the sessions of the group's machines had run out.
fn let_vanish(c: &Cluster, group: &str) {
    c.etcd(&format!("del --prefix {PREFIX}alive/{group}"));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn no_machine_is_given_up_while_many_others_are_late_with_their_heartbeats() {
    const TTL_OF_LATE_ONES: u64 = 70;
    let c = Cluster::boot(&["agent_ttl=30"]);
    c.unit("web", "MachineID=11111111");
    c.unit("db", "MachineID=11111111");
    let machines = Machines::of(&c);
    for (group, count) in [("punctual", 350), ("first", 1), ("rest", 100)] {
        machines.register(group, count, NEVER_LATE);
    }
    // A quarter are late, which is far from a mass loss.
    let late = machines.register("late", 150, Duration::from_secs(TTL_OF_LATE_ONES));
    c.outlast(TTL_OF_LATE_ONES / 2);

    let_vanish(&c, "first");
    c.await_log(1, "are given time to return");
    c.ctl("start web");
    assert_eq!(c.keys("lost/"), [""; 0]);
    assert_has(&c.try_ctl("list-machines").stderr, "Machine first0 is gone. Its units are held");

    // With so many waiting for a verdict, the plan waits too.
    let_vanish(&c, "rest");
    c.ctl("start --no-block db");
    machines.renew(&late);
    becomes(101, || c.keys("lost/").len());
    becomes(true, || c.ctl("events --lines 1").contains("db.service"));
    let events = c.ctl("events --lines 1000");
    let after_last_verdict = events.rsplit("is lost").next().unwrap();
    assert!(after_last_verdict.contains("db.service on 11111111 placed"), "{events}");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_mass_loss_is_held_past_its_grace_while_machines_are_returning() {
    let c = Cluster::boot(&["mass_loss_grace=9"]);
    let machines = Machines::of(&c);
    machines.register("worker", 3, Duration::from_secs(5));
    becomes(3, || c.ctl("events").matches("along with most others").count());

    let before_return = Instant::now();
    machines.register("worker", 1, NEVER_LATE);
    becomes(true, || !c.keys("lost/").is_empty());
    assert!(before_return.elapsed() >= Duration::from_secs(10));
    becomes(2, || c.keys("lost/").len());
}
