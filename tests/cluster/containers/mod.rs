//! Quadlet files, with real Podman and a real registry.

mod failures;
mod images;
mod inside;
mod lifecycle;
mod shop;

use fleet_lab::{Blueprint, Lab};

use crate::harness::{Cluster, becomes, blueprint};

/// Both run on host 1 and hold the same images. The second wants a password.
const REGISTRY: &str = "10.77.0.1:5000";
const PRIVATE_REGISTRY: &str = "10.77.0.1:5001";

const START_REGISTRIES: &str = r#"set -e; mkdir -p /var/registry; cd /var/registry
htpasswd -Bbc users ci 's3:cret' 2>/dev/null
serve() {
    printf 'version: 0.1\nstorage: {filesystem: {rootdirectory: %s}}\nhttp: {addr: ":%s"}\n%s\n' \
        $PWD/data $1 "$2" >$1.yml
    systemd-run --quiet --unit lab-registry-$1 docker-registry serve $PWD/$1.yml
    until curl --silent --output /dev/null localhost:$1; do sleep 0.1; done
}
serve 5000; serve 5001 "auth: {htpasswd: {realm: lab, path: $PWD/users}}""#;

/// A command that serves the image's files, and ends as soon as it is told to.
const SERVE: &str = "RunInit=true\nExec=httpd -f -p 80 -h /";

impl Cluster {
    /// Boots hosts that have Podman, with `app:1` in the registries. Its `/version` says "one".
    fn with_podman(hosts: &[&str]) -> Self {
        let c = Self(Lab::boot(&Blueprint { has_podman: true, ..blueprint(hosts) }).unwrap());
        c.on(1, START_REGISTRIES);
        c.push_app("1", "one");
        c
    }

    /// The same for a cluster of one control host and its workers, but with no image.
    fn joined_with_podman(hosts: &[&str]) -> Self {
        let c = Self::bare_from(Blueprint { has_podman: true, ..blueprint(hosts) });
        let [_, worker] = c.init();
        for host in 2..=hosts.len() {
            c.on(host, &worker);
        }
        c.on(1, START_REGISTRIES);
        c
    }

    /// Pushes an image of the files that the script makes in its folder. It is built in a store of
    /// its own, so that host 1 must pull it like any other.
    fn push_image(&self, name: &str, script: &str, flags: &str) {
        let podman = "podman --root /var/build --runroot /run/build";
        self.on(
            1,
            &format!(
                "set -e; cd $(mktemp -d); chmod 755 .; {script}
                tar -c . | {podman} import --quiet {flags} - {REGISTRY}/{name}
                {podman} push --quiet {REGISTRY}/{name}"
            ),
        );
    }

    fn push_app(&self, tag: &str, version: &str) {
        let busybox = "mkdir bin; cp /usr/bin/busybox bin; chroot . /bin/busybox --install -s /bin";
        self.push_image(&format!("app:{tag}"), &format!("{busybox}; echo {version} >version"), "");
    }

    fn plain_file(&self, name: &str, text: &str) {
        self.share(name, text).unwrap();
    }

    /// Writes the file of a container of `app:1`, with more keys and with `[X-Fleet]` options.
    fn container(&self, name: &str, keys: &str, options: &str) {
        let text = format!("[Container]\nImage={REGISTRY}/app:1\n{keys}\n[X-Fleet]\n{options}\n");
        self.file(&format!("{name}.container"), &text);
    }

    /// Runs a script in the container of a unit that has Podman's default name.
    #[track_caller]
    fn in_container(&self, stem: &str, script: &str) -> String {
        let name = stem.replace('@', "_");
        let host = self.hosts_of(stem)[0];
        self.on(host, &format!("podman exec systemd-{name} sh -c '{script}'"))
    }

    /// The IDs of the host's running containers, which change with every start.
    fn container_ids(&self, host: usize) -> String {
        self.on(host, "podman ps --quiet | sort")
    }

    fn await_phase(&self, unit: &str, part: &str) {
        becomes(true, || self.ctl(&format!("explain {unit}")).contains(part));
    }
}
