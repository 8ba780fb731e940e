//! Finds release 1's programs, and puts them on the lab's hosts.

use std::fs;
use std::path::PathBuf;

use crate::harness::Cluster;

/// The path of `fleetd`, `fleetctl` or `fleetd.deb`, as `scripts/build-release-1` leaves them.
fn release_1_file(name: &str) -> PathBuf {
    let folder = std::env::var_os("FLEETD_2_0_BIN")
        .expect("FLEETD_2_0_BIN must name a folder with release 1; scripts/upgrade sets it");
    let path = PathBuf::from(folder).join(name);
    assert!(path.exists(), "{} is missing; see scripts/build-release-1", path.display());
    path
}

impl Cluster {
    /// Boots bare hosts, and installs release 1's package on them.
    pub fn bare_with_release_1(hosts: &[&str]) -> Self {
        let package = release_1_file("fleetd.deb");
        let c = Self::without_fleetd(hosts);
        c.install(&package);
        c.share_release_1();
        c
    }

    /// Copies release 1's programs to `/shared/release-1`, where they outlast an upgrade.
    pub fn share_release_1(&self) {
        let folder = self.shared().join("release-1");
        fs::create_dir(&folder).unwrap();
        for program in ["fleetd", "fleetctl"] {
            fs::copy(release_1_file(program), folder.join(program)).unwrap();
        }
    }

    /// Runs release 1's fleetctl on a host, and returns its standard output. It must succeed.
    #[track_caller]
    pub fn old_ctl(&self, host: usize, arguments: &str) -> String {
        self.on(host, &format!("cd /shared && release-1/fleetctl {arguments}"))
    }
}
