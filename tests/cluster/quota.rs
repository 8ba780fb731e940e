//! An etcd that units have filled to its quota.

use fleet_lab::Lab;

use crate::harness::{Cluster, SLEEP, assert_has, becomes, blueprint};

fn boot(hosts: &[&str], etcd_members: u8) -> Cluster {
    let mut plan = blueprint(hosts);
    plan.etcd_members = etcd_members;
    plan.etcd_flags.push("--quota-backend-bytes=2097152".into());
    Cluster(Lab::boot(&plan).unwrap())
}

/// Submits large units until etcd refuses one, and returns the names of those that it took.
fn fill(c: &Cluster) -> Vec<String> {
    let mut stored = Vec::new();
    loop {
        let name = format!("big{}", stored.len());
        c.file(&name, &format!("{SLEEP}{}", format!("# {name} {:90}.\n", "").repeat(1000)));
        let submitted = c.try_ctl(&format!("submit {name}"));
        if submitted.code != Some(0) {
            assert_has(&submitted.stderr, "fleetctl reclaim-space");
            // etcd may apply the write that it reports as the one too many.
            if c.try_ctl(&format!("cat {name}")).code == Some(0) {
                stored.push(name);
            }
            return stored;
        }
        stored.push(name);
        assert!(stored.len() < 200, "etcd never fills");
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_full_etcd_lets_units_and_stacks_go_and_doctors_advice_brings_it_back() {
    let c = boot(&["agent_ttl=15"; 2], 3);
    let stack = |name: &str, parent: &str| {
        c.file(&format!("{name}@"), &format!("{SLEEP}ExecStop=/bin/sleep 1\n"));
        let group = format!("[[group]]\nname = 'web'\nunit = '{name}@.service'\ncount = 2\n");
        let text = format!("name = '{name}'\n{parent}\n[update]\nmin_healthy = '0.2s'\n{group}");
        c.share(&format!("{name}.toml"), text).unwrap();
        c.ctl(&format!("apply {name}.toml"));
    };
    stack("shop", "");
    stack("cart", "parent = 'shop'");
    c.unit("stays", "MachineID=11111111");
    c.unit("all", "Global=true");
    c.file("goes", &format!("{SLEEP}ExecStop=/bin/sleep 1\n"));
    c.ctl("start stays all goes");
    c.ctl("restart --rolling goes --min-healthy 0.2s");
    c.ctl("credential issue ann ann.json --role admin");
    let pid = c.pid(1, "stays");

    let fillers = fill(&c);
    let advice = c.try_ctl("doctor").stdout;
    for command in ["fleetctl destroy", "fleetctl stack delete", "fleetctl reclaim-space"] {
        assert_has(&advice, command);
    }
    c.ctl("credential revoke ann");
    c.ctl("destroy goes all");
    assert!(c.hosts_of("goes").is_empty() && c.hosts_of("all").is_empty(), "{}", c.layout());
    assert_has(&c.ctl_fails("stack delete shop"), "--cascade");
    assert_has(&c.ctl("stack delete shop --cascade"), "Stack shop is deleted");
    assert_eq!(c.layout(), "1: stays | 2:");
    c.ctl(&format!("destroy {}", fillers.join(" ")));
    for folder in ["text/", "unit/", "placement/", "assignment/", "status/"] {
        assert_eq!(c.keys(folder).len(), 1, "{:?}", c.keys(folder));
    }
    for folder in ["global/", "stack/", "revision/", "credential/"] {
        assert_eq!(c.keys(folder), [""; 0]);
    }

    assert_eq!(c.ctl("reclaim-space").lines().count(), 3);
    c.ctl("start goes");
    c.ctl("apply shop.toml");
    becomes(Some(0), || c.try_ctl("doctor").code);
    assert_eq!(c.pid(1, "stays"), pid);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_full_etcd_is_emptied_with_no_leader_and_no_registered_machine() {
    let c = boot(&[""], 1);
    c.unit("stays", "");
    c.unit("goes", "");
    c.ctl("start stays goes");
    let pid = c.pid(1, "stays");
    let fillers = fill(&c);

    // A changed presence cannot be stored, and must not cost the machine its registration.
    c.host(1).configure("metadata=az=b").unwrap();
    c.on(1, "systemctl restart fleet");
    c.await_log(1, "may list this machine with old details");
    c.host(1).cut_off().unwrap();
    c.await_machines(0);
    c.host(1).reconnect().unwrap();
    becomes(true, || c.on(1, "systemctl show fleet --property StatusText").contains("space"));

    c.ctl(&format!("destroy goes {}", fillers.join(" ")));
    c.ctl("reclaim-space");
    c.await_layout("1: stays");
    c.await_machines(1);
    c.sync();
    assert_eq!(c.pid(1, "stays"), pid);
    assert_eq!(c.ctl("metadata get host1 az"), "b\n");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_worker_stops_a_fenced_unit_in_a_full_etcd_that_init_has_set_up() {
    let c = Cluster::bare(&["agent_ttl=15"; 2]);
    let set_quota = |bytes: u32| {
        let setting = format!("ETCD_QUOTA_BACKEND_BYTES={bytes}\n");
        c.host(1).write("/etc/default/fleet-etcd", &setting).unwrap();
    };
    set_quota(2 << 20);
    let [_, worker] = c.init();
    c.on(2, &worker);
    c.unit("db@", "MachineID=22222222\nOnMachineLoss=fence");
    c.ctl("start db@stays db@goes");
    let pid = c.pid(2, "db@stays");
    let fillers = fill(&c);

    // The units that are stored now take more than the quota, whatever is compacted.
    set_quota(1 << 20);
    c.on(1, "systemctl restart fleet-etcd");
    becomes(2, || c.machines_via(1));
    assert_has(&c.ctl_fails("reclaim-space"), "is still full");

    c.ctl("destroy db@goes");
    assert_eq!(c.layout(), "1: | 2: db@stays");
    c.ctl(&format!("destroy {}", fillers.join(" ")));
    c.ctl("reclaim-space");
    c.ctl("start db@goes");
    assert_eq!(c.pid(2, "db@stays"), pid);
}
