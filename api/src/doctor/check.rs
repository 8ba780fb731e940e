//! The names of the checks, and how they put their findings.

use std::cmp::Reverse;

use fleet_proto::v1::Finding;
use fleet_proto::v1::finding::Level;

/// How many faults a check names before it counts the rest.
pub(super) const MAX_FAULTS_NAMED: usize = 10;

/// One thing that is checked. Its name is printed, and scripts match it.
#[derive(Clone, Copy)]
pub(super) struct Check(&'static str);

impl Check {
    pub const CERTIFICATES: Self = Self("certificates");
    pub const CLUSTER: Self = Self("cluster");
    pub const CREDENTIALS: Self = Self("credentials");
    pub const DAEMON: Self = Self("daemon");
    pub const DBUS: Self = Self("d-bus");
    pub const ETCD_ACCESS: Self = Self("etcd access");
    pub const ETCD_HEALTH: Self = Self("etcd health");
    pub const ETCD_HISTORY: Self = Self("etcd history");
    pub const ETCD_QUOTA: Self = Self("etcd quota");
    pub const ETCD_VERSION: Self = Self("etcd version");
    pub const FEATURE_LEVEL: Self = Self("feature level");
    pub const JOBS: Self = Self("jobs");
    pub const LEADER: Self = Self("leader");
    pub const MACHINES: Self = Self("machines");
    pub const SECRETS: Self = Self("secrets");
    pub const UNITS: Self = Self("units");

    pub fn ok(self, detail: impl Into<String>) -> Finding {
        self.finding(Level::Ok, detail, "")
    }

    pub fn warning(self, detail: impl Into<String>, advice: impl Into<String>) -> Finding {
        self.finding(Level::Warning, detail, advice)
    }

    pub fn problem(self, detail: impl Into<String>, advice: impl Into<String>) -> Finding {
        self.finding(Level::Problem, detail, advice)
    }

    /// Returns the gravest few of the faults. If there is none, it says `all_well` instead.
    pub fn summarize(self, mut faults: Vec<Finding>, all_well: impl Into<String>) -> Vec<Finding> {
        if faults.is_empty() {
            return vec![self.ok(all_well)];
        }
        faults.sort_by_key(|fault| Reverse(fault.level));
        if faults.len() > MAX_FAULTS_NAMED {
            let rest = faults.split_off(MAX_FAULTS_NAMED);
            faults.push(self.finding(rest[0].level(), format!("and {} more", rest.len()), ""));
        }
        faults
    }

    fn finding(
        self,
        level: Level,
        detail: impl Into<String>,
        advice: impl Into<String>,
    ) -> Finding {
        Finding {
            check: self.0.into(),
            level: level.into(),
            detail: detail.into(),
            advice: advice.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gravest_faults_come_first_and_the_rest_are_counted() {
        let mut faults = vec![Check::UNITS.warning("", ""); 12];
        faults.push(Check::UNITS.problem("", ""));
        let findings = Check::UNITS.summarize(faults, "well");
        assert_eq!(findings.len(), 11);
        assert_eq!(findings[0].level(), Level::Problem);
        assert_eq!(findings[10].detail, "and 3 more");
    }
}
