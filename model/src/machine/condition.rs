//! Why a live machine is not acting on its assignments. Such a machine gets no new units.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A fault that an agent reports of its whole machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MachineCondition {
    /// The agent cannot reach systemd.
    NoSystemd,
    /// etcd has been emptied, or is not the one that the machine's units came from.
    OtherCluster,
    /// etcd lacks something that the machine has seen in it.
    Rewound,
    /// The agent cannot read its assignments.
    NoOrders,
    /// The agent has work to do and is getting nowhere, whatever the cause.
    Stalled,
    /// There is no room to write unit files.
    DiskFull,
}

impl MachineCondition {
    /// Whether the fault is in what etcd holds, and not on the machine.
    pub fn is_about_the_registry(self) -> bool {
        matches!(self, Self::OtherCluster | Self::Rewound | Self::NoOrders)
    }

    /// What an operator should do about it.
    pub fn advice(self) -> &'static str {
        match self {
            Self::NoOrders => "See `journalctl --unit fleet` there",
            Self::Stalled => "See `journalctl --unit fleet` and `systemctl list-jobs` there",
            Self::DiskFull => "Free some space there; see `df /run` and `df --inodes /run`",
            Self::NoSystemd => "Run `systemctl start dbus` there",
            Self::OtherCluster => {
                "Run `fleetctl restore FILE`, or mend etcd_servers. To drop the units, stop and then start fleet there"
            }
            Self::Rewound => {
                "Run `fleetctl restore FILE`, or `fleetctl accept-rewind` to go on from what etcd has"
            }
        }
    }
}

impl fmt::Display for MachineCondition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoOrders => "its orders cannot be read, so its units are left as they are",
            Self::Stalled => "its agent is making no progress, so the state of its units is unknown",
            Self::DiskFull => "/run or its units_directory is full or read-only",
            Self::NoSystemd => "it cannot reach systemd over D-Bus",
            Self::OtherCluster => "etcd is empty or holds another cluster than its units came from, so they are left running",
            Self::Rewound => "etcd has gone back in time, so its units are left running",
        })
    }
}
