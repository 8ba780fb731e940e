//! Why a live machine is not following its orders.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    NoSystemd,
    /// etcd has been emptied, or is not the one that the machine's units came from.
    OtherCluster,
    /// etcd lacks something that the machine has seen in it.
    Rewound,
    NoOrders,
}

impl Trouble {
    pub fn advice(self) -> &'static str {
        match self {
            Self::NoOrders => "See `journalctl --unit fleet` there",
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

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoOrders => "its orders cannot be read, so its units are left as they are",
            Self::NoSystemd => "it cannot reach systemd over D-Bus",
            Self::OtherCluster => "etcd is empty or holds another cluster than its units came from, so they are left running",
            Self::Rewound => "etcd has gone back in time, so its units are left running",
        })
    }
}
