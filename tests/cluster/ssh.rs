//! status, journal, ssh and --tunnel, against a real sshd on each host.

use std::os::unix::fs::PermissionsExt;

use fleet_lab::{Finished, finish};

use crate::harness::{Cluster, SLEEP, assert_has, becomes};

const TRUSTING: &str = "FLEETCTL_STRICT_HOST_KEY_CHECKING=false";

/// Three hosts that let root in with the key in host 1's agent.
pub fn with_sshd() -> Cluster {
    let c = Cluster::boot(&["", "", ""]);
    c.on(1, "ssh-keygen -q -t ed25519 -N '' -f /shared/user && ssh-keygen -q -t ed25519 -N '' -f /shared/host");
    for host in 1..=3 {
        let settings = "-f /dev/null -h /shared/host -p 22 -p 2222 -o StrictModes=no \
                        -o AuthorizedKeysFile=/shared/user.pub";
        let sshd = format!(
            "systemd-run --unit ssh.server --service-type notify /usr/sbin/sshd -D {settings}"
        );
        c.on(host, &format!("echo 'root:*:1:0:::::' >/etc/shadow && mkdir -p /run/sshd && {sshd}"));
    }
    c.on(1, "systemd-run --unit ssh.agent --service-type forking ssh-agent -a /run/agent");
    c.on(1, "SSH_AUTH_SOCK=/run/agent ssh-add /shared/user");
    c
}

fn as_operator(c: &Cluster, script: &str) -> Finished {
    let script =
        format!("cd /shared; export SSH_AUTH_SOCK=/run/agent FLEETCTL_SSH_USERNAME=root; {script}");
    finish(&mut c.host(1).command(&script).unwrap()).unwrap()
}

fn trusting(c: &Cluster, arguments: &str) -> Finished {
    as_operator(c, &format!("{TRUSTING} fleetctl {arguments}"))
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn status_and_journal_run_on_the_units_machine() {
    let c = with_sshd();
    let text = "[Service]\nExecStart=/bin/sh -c 'echo hello from %H; exec sleep 999'\n[X-Fleet]\nMachineID=%i\n";
    c.file(r"a\x2db@", text);
    c.unit("all", "Global=true");
    c.file("idle", SLEEP);
    c.ctl(r"start a\x2db@11111111 a\x2db@22222222 all");
    c.ctl("submit idle");
    let here = r"'a\x2db@11111111'";
    let there = r"'a\x2db@22222222'";

    let both = trusting(&c, &format!("status {here} {there}")).ok().unwrap();
    assert_eq!(both.matches("Active: active (running)").count(), 2, "{both}");
    assert_has(both.rsplit("\n\n").find(|part| part.contains("Loaded")).unwrap(), "@22222222");
    becomes(true, || {
        trusting(&c, &format!("journal --output cat {there}")).stdout.contains("hello from host2")
    });
    assert_has(&trusting(&c, &format!("journal --json --lines 1 {there}")).stdout, "{\"");
    becomes(3, || trusting(&c, "journal all").stdout.matches("Started all").count());
    becomes(3, || trusting(&c, "status all").stdout.matches("Active: active").count());

    assert_eq!(
        trusting(&c, &format!("status --ssh-port 1 {here}")).code,
        Some(0),
        "no SSH is needed"
    );
    assert_eq!(trusting(&c, &format!("status --ssh-port 1 {there}")).code, Some(255));
    for refused in ["status idle", "journal idle", "status nothing"] {
        assert_eq!(trusting(&c, refused).code, Some(1), "{refused}");
    }
    c.ctl(r"stop a\x2db@22222222");
    let stopped = trusting(&c, &format!("status {there} {here}"));
    assert_eq!(stopped.code, Some(3));
    assert_eq!(stopped.stdout.matches("Loaded: loaded").count(), 1);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn ssh_finds_the_machine_keeps_arguments_whole_and_relays_the_code() {
    let c = with_sshd();
    c.unit("web", "MachineID=22222222");
    c.file("33", SLEEP);
    c.unit("host1", "MachineID=22222222");
    c.ctl("load web 33 host1");
    let output = |arguments| trusting(&c, arguments).ok().unwrap();
    assert_eq!(output("ssh web uname -- -n"), "host2\n");
    assert_eq!(output("ssh host3 uname -- -n"), "host3\n");
    assert_eq!(output("ssh host1 uname -- -n"), "host2\n", "the unit of that name");
    assert_eq!(output("ssh -machine 33 --ssh-port 2222 'uname -n | tr a-z A-Z'"), "HOST3\n");
    assert_eq!(output("ssh --unit web printf '[%s]' 'a b' '$HOME;'"), "[a b][$HOME;]");
    assert_has(&output("ssh -A 2 -- ssh-add -l"), "ED25519");
    assert_eq!(
        as_operator(&c, &format!("echo uname -n | {TRUSTING} fleetctl ssh 2")).stdout,
        "host2\n"
    );
    for (arguments, code) in [
        ("ssh web exit 7", 7),
        ("ssh web exit 255", 255),
        ("ssh --ssh-port 1 web true", 1),
        ("ssh 33 true", 1),
        ("ssh nothing true", 1),
    ] {
        assert_eq!(trusting(&c, arguments).code, Some(code), "{arguments}");
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_tunnel_carries_the_api_etcd_and_ssh() {
    let c = with_sshd();
    c.file("web@", SLEEP);
    c.on(1, "systemctl stop fleet.socket fleet");
    let through = |arguments: &str| trusting(&c, &format!("--tunnel 10.77.0.2:2222 {arguments}"));
    let started = through("start web@1 web@2 web@3 web@4").ok().unwrap();
    assert_eq!(started.matches("launched on").count(), 4);
    assert_has(&through("ssh 3 'echo $SSH_CLIENT'").ok().unwrap(), "10.77.0.2 ");
    assert_has(&through("status web@2").ok().unwrap(), "active (running)");
    let by_etcd = through("--driver etcd --endpoint http://10.77.0.201:2379 list-units");
    assert_eq!(by_etcd.ok().unwrap(), through("list-units").ok().unwrap());

    let closed = trusting(&c, "--tunnel 10.77.0.2:1 list-units");
    assert_eq!(closed.code, Some(1));
    assert_has(&closed.stderr, "Connection refused");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn an_accepted_host_key_is_kept_and_a_changed_one_is_refused() {
    let c = with_sshd();
    let yes = c.share("yes", "#!/bin/sh\necho yes\n").unwrap();
    std::fs::set_permissions(yes, std::fs::Permissions::from_mode(0o755)).unwrap();
    let list = "fleetctl --tunnel 10.77.0.2 list-machines";
    assert_has(&as_operator(&c, &format!("setsid {list}")).stderr, "Host key verification failed");
    as_operator(&c, &format!("SSH_ASKPASS=/shared/yes SSH_ASKPASS_REQUIRE=force {list}"))
        .ok()
        .unwrap();
    as_operator(&c, list).ok().unwrap();

    c.on(1, "echo 10.77.0.2 $(cat /shared/user.pub) >/root/.fleetctl/known_hosts");
    let changed = as_operator(&c, list);
    assert_eq!(changed.code, Some(1));
    assert_has(&changed.stderr, "HAS CHANGED");
}
