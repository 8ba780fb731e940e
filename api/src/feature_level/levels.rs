//! Which hosts decide the cluster's feature level, and what that level allows.

use std::collections::BTreeMap;
use std::fmt;

use fleet_model::{Enrolment, Feature, FeatureLevel, MachineId, Presence};

/// With an own etcd every machine may need an upgrade, and a message must still be readable.
const MAX_HOSTS_NAMED: usize = 10;

/// A host, with the feature level of its daemon.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Host {
    id: MachineId,
    hostname: String,
    level: FeatureLevel,
    is_alive: bool,
    /// Whether it may lead or serve the API, and so has a say in the cluster's level.
    is_control: bool,
}

/// Hosts as a message names them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct HostList(Vec<Host>);

/// A unit needs a feature that not every control host has.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{subject} uses {feature}, which needs feature level {}, and the cluster is at level {level}; upgrade fleetd on {outdated}",
    .feature.level()
)]
pub(crate) struct FeatureNotAllowed {
    subject: String,
    feature: Feature,
    level: FeatureLevel,
    outdated: HostList,
}

/// Some hosts are at a lower level than others.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct MixedLevels {
    pub cluster: FeatureLevel,
    pub highest: FeatureLevel,
    /// The control hosts and workers that are below the highest level.
    pub outdated: HostList,
}

/// The feature level of every live machine, and of every control host that is down.
pub(crate) struct HostLevels {
    /// They are sorted by ID.
    hosts: Vec<Host>,
}

impl HostLevels {
    /// Works the levels out from all enrolments, and from the presences of all live machines.
    pub fn new<'a>(
        enrolments: impl IntoIterator<Item = (&'a MachineId, &'a Enrolment)>,
        presences: impl IntoIterator<Item = (&'a MachineId, &'a Presence)>,
    ) -> Self {
        let mut has_enrolments = false;
        let mut hosts = BTreeMap::new();
        for (id, enrolment) in enrolments {
            has_enrolments = true;
            // A control host that is down still counts, because it may come back and lead.
            if enrolment.is_control {
                let host = Host {
                    id: id.clone(),
                    hostname: enrolment.hostname.clone(),
                    level: enrolment.feature_level,
                    is_alive: false,
                    is_control: true,
                };
                hosts.insert(id, host);
            }
        }
        // An enrolment has only a copy of the level that was last seen, so a presence replaces it.
        for (id, presence) in presences {
            // A cluster with its own etcd has no enrolments, and any of its machines may lead.
            let is_control = !has_enrolments || hosts.contains_key(id);
            let host = Host {
                id: id.clone(),
                hostname: presence.hostname.clone(),
                level: presence.feature_level,
                is_alive: true,
                is_control,
            };
            hosts.insert(id, host);
        }
        Self { hosts: hosts.into_values().collect() }
    }

    /// The cluster's level, which is the lowest among its control hosts.
    ///
    /// If there is none, as before any daemon has started, nothing holds this program back.
    pub fn cluster_level(&self) -> FeatureLevel {
        self.control_hosts().map(|host| host.level).min().unwrap_or(FeatureLevel::CURRENT)
    }

    /// Fails unless the cluster's level allows the feature that `subject`, such as a unit, uses.
    pub fn check(
        &self,
        subject: impl fmt::Display,
        feature: Feature,
    ) -> Result<(), FeatureNotAllowed> {
        let level = self.cluster_level();
        if level.allows(feature) {
            return Ok(());
        }
        let outdated = self.control_hosts().filter(|host| !host.level.allows(feature));
        let outdated = HostList(outdated.cloned().collect());
        Err(FeatureNotAllowed { subject: subject.to_string(), feature, level, outdated })
    }

    /// Says which hosts are behind the others, if any is. Workers count here, because one that is
    /// behind is not given the units that need more.
    pub fn mixed(&self) -> Option<MixedLevels> {
        let highest = self.hosts.iter().map(|host| host.level).max()?;
        let outdated: Vec<_> =
            self.hosts.iter().filter(|host| host.level < highest).cloned().collect();
        if outdated.is_empty() {
            return None;
        }
        Some(MixedLevels { cluster: self.cluster_level(), highest, outdated: HostList(outdated) })
    }

    fn control_hosts(&self) -> impl Iterator<Item = &Host> {
        self.hosts.iter().filter(|host| host.is_control)
    }
}

impl fmt::Display for HostList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, host) in self.0.iter().take(MAX_HOSTS_NAMED).enumerate() {
            let separator = if index == 0 { "" } else { ", " };
            // The level of a host that is down may be stale, and starting it may be all it needs.
            let state = if host.is_alive { "" } else { ", not alive" };
            write!(f, "{separator}{} ({}{state})", host.id.short(), host.hostname)?;
        }
        if self.0.len() > MAX_HOSTS_NAMED {
            write!(f, " and {} more", self.0.len() - MAX_HOSTS_NAMED)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: FeatureLevel = FeatureLevel::FIRST;
    const NEW: FeatureLevel = FeatureLevel::CURRENT;

    /// The machine `m1` has the hostname `host-m1`.
    #[derive(Default)]
    struct TestCluster {
        enrolments: BTreeMap<MachineId, Enrolment>,
        presences: BTreeMap<MachineId, Presence>,
    }

    impl TestCluster {
        fn control(mut self, id: &str, level: FeatureLevel) -> Self {
            self.enrolments.insert(id.parse().unwrap(), control_enrolment(id, level));
            self
        }

        fn worker(mut self, id: &str, level: FeatureLevel) -> Self {
            let enrolment = Enrolment { is_control: false, ..control_enrolment(id, level) };
            self.enrolments.insert(id.parse().unwrap(), enrolment);
            self
        }

        fn alive(mut self, id: &str, feature_level: FeatureLevel) -> Self {
            let hostname = format!("host-{id}");
            let presence = Presence { hostname, feature_level, ..Presence::default() };
            self.presences.insert(id.parse().unwrap(), presence);
            self
        }

        fn levels(&self) -> HostLevels {
            HostLevels::new(&self.enrolments, &self.presences)
        }

        /// The message with which a stateful unit is refused, if it is.
        fn refusal(&self) -> Option<String> {
            let outcome = self.levels().check("db.service", Feature::Stateful);
            outcome.err().map(|error| error.to_string())
        }
    }

    fn control_enrolment(id: &str, feature_level: FeatureLevel) -> Enrolment {
        Enrolment {
            lineage: None,
            is_control: true,
            public_key: Vec::new(),
            address: [10, 0, 0, 1].into(),
            hostname: format!("host-{id}"),
            expires: 0,
            joined: 0,
            feature_level,
        }
    }

    #[test]
    fn a_refusal_names_the_feature_and_only_the_control_hosts_that_lack_it() {
        let cluster = TestCluster::default()
            .control("m1", NEW)
            .alive("m1", NEW)
            .control("m2", OLD)
            .alive("m2", OLD)
            .control("m3", OLD)
            .worker("m4", OLD)
            .alive("m4", OLD);
        assert_eq!(
            cluster.refusal().unwrap(),
            "db.service uses Stateful=, which needs feature level 2, and the cluster is at level 1; \
             upgrade fleetd on m2 (host-m2), m3 (host-m3, not alive)"
        );
    }

    #[test]
    fn a_live_hosts_presence_overrules_its_enrolment() {
        let upgraded = TestCluster::default().control("m1", OLD).alive("m1", NEW);
        assert_eq!(upgraded.refusal(), None);
        let downgraded = TestCluster::default().control("m1", NEW).alive("m1", OLD);
        assert_eq!(downgraded.levels().cluster_level(), OLD);
    }

    #[test]
    fn a_control_host_that_is_down_counts_with_its_enrolment() {
        let with_second_at = |level| {
            TestCluster::default().control("m1", NEW).alive("m1", NEW).control("m2", level).levels()
        };
        assert_eq!(with_second_at(OLD).cluster_level(), OLD);
        assert_eq!(with_second_at(NEW).cluster_level(), NEW);
    }

    #[test]
    fn workers_and_machines_with_no_enrolment_do_not_hold_the_cluster_back() {
        let cluster = TestCluster::default()
            .control("m1", NEW)
            .worker("m2", OLD)
            .alive("m2", OLD)
            .alive("m3", OLD);
        assert_eq!(cluster.refusal(), None);
    }

    #[test]
    fn with_no_enrolments_every_live_machine_counts() {
        let cluster = TestCluster::default().alive("m1", NEW).alive("m2", OLD);
        assert!(cluster.refusal().unwrap().ends_with("upgrade fleetd on m2 (host-m2)"));
        assert_eq!(TestCluster::default().refusal(), None);
    }

    #[test]
    fn a_long_list_of_hosts_is_cut_short() {
        let mut cluster = TestCluster::default();
        for number in 10..22 {
            cluster = cluster.alive(&format!("m{number}"), OLD);
        }
        assert!(cluster.refusal().unwrap().ends_with("m19 (host-m19) and 2 more"));
    }

    #[test]
    fn levels_are_mixed_only_if_they_differ() {
        for level in [OLD, NEW] {
            let cluster = TestCluster::default().alive("m1", level).alive("m2", level);
            assert_eq!(cluster.levels().mixed(), None);
        }
        let cluster = TestCluster::default().control("m1", NEW).worker("m2", OLD);
        assert_eq!(cluster.levels().mixed(), None, "a worker that is down does not count");

        let mixed = cluster.alive("m2", OLD).levels().mixed().unwrap();
        assert_eq!(mixed.cluster, NEW);
        assert_eq!(mixed.highest, NEW);
        assert_eq!(mixed.outdated.to_string(), "m2 (host-m2)");
    }
}
