//! Asks systemd which run of each unit is the current one, to prove that none was restarted.
//!
//! Process IDs alone would not do, because timers, sockets, paths and mounts have no process.

use std::collections::BTreeMap;

use crate::harness::Cluster;

/// One run of a unit. systemd gives a unit a new invocation ID whenever it starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invocation {
    id: String,
    /// Only a service has one.
    main_pid: Option<String>,
}

/// The active units, by host and name.
pub type Invocations = BTreeMap<(usize, String), Invocation>;

impl Cluster {
    /// The units that fleetd has installed and that are active, on all hosts.
    pub fn invocations(&self) -> Invocations {
        let mut invocations = Invocations::new();
        for host in 1..=self.hosts.len() {
            for (unit, invocation) in self.invocations_on(host) {
                invocations.insert((host, unit), invocation);
            }
        }
        invocations
    }

    /// The units that fleetd has installed on one host and that are active, by name.
    pub fn invocations_on(&self, host: usize) -> BTreeMap<String, Invocation> {
        let script = "ls /run/fleet/units | xargs --no-run-if-empty \
            systemctl show --property Id,ActiveState,InvocationID,MainPID --";
        let shown = self.on(host, script);

        let mut invocations = BTreeMap::new();
        for block in shown.split_terminator("\n\n") {
            let properties: BTreeMap<_, _> =
                block.lines().filter_map(|line| line.split_once('=')).collect();
            if properties["ActiveState"] != "active" {
                continue;
            }
            let invocation = Invocation {
                id: properties["InvocationID"].to_owned(),
                main_pid: properties.get("MainPID").map(ToString::to_string),
            };
            assert!(!invocation.id.is_empty(), "an active unit has no invocation ID:\n{block}");
            invocations.insert(properties["Id"].to_owned(), invocation);
        }
        invocations
    }
}

/// Fails unless each unit in `before` is still in the same run. Other units may have been added.
#[track_caller]
pub fn assert_not_restarted(before: &Invocations, after: &Invocations) {
    for (key, invocation) in before {
        let (host, unit) = key;
        assert_eq!(after.get(key), Some(invocation), "{unit} on host{host} was stopped");
    }
}
