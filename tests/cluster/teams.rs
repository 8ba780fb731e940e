//! Deployers, which roll out their own stacks on their own machines, and grants to read.

use fleet_lab::{Finished, assert_transcript};

use crate::harness::{Cluster, SLEEP, assert_has, becomes};

const GREETS: &str =
    "[Service]\nExecStart=/bin/sh -c 'echo version {{ version }}; exec sleep infinity'\n";

/// Host 1 is a control host and host 2 a worker, both with `team=shop` from an admin. Host 3 is a
/// worker that only claims it.
fn with_a_deployer() -> Cluster {
    let c = Cluster::bare(&["agent_ttl=30", "agent_ttl=30", "agent_ttl=30\nmetadata=team=shop"]);
    let [_, worker] = c.init();
    c.on(2, &format!("fleetd join {}", c.ctl("join-token --metadata team=shop").trim()));
    c.on(3, &worker);
    c.ctl("metadata set host1 team=shop");
    c.ctl("credential issue ci ci.json --role deployer --stack shop --stack shop-eu --machines team=shop");
    c
}

/// Writes a stack with one group. `head` goes before its tables.
fn stack(c: &Cluster, name: &str, head: &str, group: &str) {
    let tables = "[vars]\nversion = 1\n[update]\nmin_healthy = '0.2s'\nhealthy_deadline = '10s'";
    let text = format!("name = '{name}'\n{head}\n{tables}\n[[group]]\nname = 'main'\n{group}\n");
    c.share(&format!("{name}.toml"), text).unwrap();
}

fn with_credential(c: &Cluster, name: &str, arguments: &str) -> Finished {
    c.try_ctl(&format!("--credential {name}.json --endpoint https://10.77.0.1:49153 {arguments}"))
}

#[track_caller]
fn as_ci(c: &Cluster, arguments: &str) -> String {
    with_credential(c, "ci", arguments).ok().unwrap()
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_deployer_runs_its_stack_on_its_own_workers_alone() {
    let c = with_a_deployer();
    // The file asks for the other machines too, in every way that it can.
    let wishes = "[X-Fleet]\nMachineMetadata=team=shop team=other\nConfine=shop a=b\nConfine=\n";
    c.share("api@.service.j2", format!("{GREETS}{wishes}")).unwrap();
    c.unit("agent", "Global=true");
    stack(
        &c,
        "shop",
        "",
        "unit = 'api@.service.j2'\ncount = 3\n[[group]]\nname = 'agent'\nunit = 'agent.service'",
    );
    let layout = "1: | 2: agent api@1 api@2 api@3 | 3:";

    as_ci(&c, "apply shop.toml");
    assert_eq!(c.layout(), layout);
    assert_has(
        &as_ci(&c, "explain api@1"),
        "confined to workers that an admin has given team=shop",
    );
    as_ci(&c, "apply shop.toml --set version=2");
    becomes(true, || as_ci(&c, "journal api@1").contains("version 2"));
    as_ci(&c, "rollout undo shop");
    assert_has(&as_ci(&c, "cat api@1"), "version 1");
    for restart in ["restart api@1", "restart --rolling --min-healthy 0.2 api@"] {
        let before = c.pid(2, "api@1");
        as_ci(&c, restart);
        assert_ne!(c.pid(2, "api@1"), before);
    }

    // An admin's apply keeps the stack where it is, and so do a drain and a move.
    let before = c.workloads();
    assert_has(&c.ctl("apply shop.toml"), "Nothing to do");
    assert_has(&c.ctl_fails("move api@1 --to host1"), "confined");
    c.ctl_fails("drain host2 --dry-run");
    assert_eq!(c.workloads(), before);

    let events = c.ctl("events --user ci");
    assert_has(&events, "[ci] began revision 3 of shop (undo)");
    assert_has(&events, "[ci] api@1.service restarted");
    assert!(events.lines().all(|line| line.contains("[ci]")), "{events}");

    c.ctl("apply shop.toml --unconfined");
    becomes([1, 2, 3], || c.hosts_of("agent"));
    as_ci(&c, "apply shop.toml");
    c.await_layout(layout);
    assert_has(&with_credential(&c, "ci", "rollout undo shop").stderr, "does not confine");
    as_ci(&c, "stack delete shop");
    c.await_layout("1: | 2: | 3:");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_deployer_displaces_and_blocks_no_other_unit() {
    let c = with_a_deployer();
    c.unit("theirs", "MachineID=22222222");
    c.unit("yielding", "Global=true\nYield=true");
    c.ctl("start theirs yielding");
    let before = c.workloads();

    c.unit("greedy@", "Conflicts=*\nReplaces=theirs.service");
    stack(&c, "shop", "", "unit = 'greedy@.service'");
    let applied = with_credential(&c, "ci", "apply shop.toml");
    assert_has(&applied.stderr, "has no effect on theirs.service");
    applied.ok().unwrap();
    c.unit("later", "MachineID=22222222");
    c.ctl("start later --timeout 20");
    assert_eq!(c.hosts_of("greedy@1"), [2]);
    assert!(before.iter().all(|workload| c.workloads().contains(workload)));

    // Within the stack, the option holds.
    stack(&c, "shop", "", "unit = 'greedy@.service'\ncount = 2");
    assert_has(
        &with_credential(&c, "ci", "diff shop.toml").stderr,
        "Conflicts with greedy@1.service",
    );
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_deployer_is_refused_all_that_is_not_its_own() {
    let c = with_a_deployer();
    c.share("bank.service.j2", GREETS).unwrap();
    stack(&c, "bank", "", "unit = 'bank.service.j2'");
    c.ctl("apply bank.toml --set version=424242");
    c.file("lone", SLEEP);
    c.file("their-template@", SLEEP);
    c.unit("their-follower", "MachineOf=awaited.service");
    c.ctl("submit their-template@ their-follower");
    c.ctl("start lone");
    c.file("app", SLEEP);
    stack(&c, "shop", "", "unit = 'app.service'");
    as_ci(&c, "apply shop.toml");
    let before = c.workloads();

    let t = fleet_lab::Transcript::new(|arguments| with_credential(&c, "ci", arguments));
    for command in [
        "cat bank",
        "cat their-template@",
        "journal bank",
        "status lone",
        "snapshot",
        "backup -",
        "diff bank.toml",
        "apply bank.toml",
        "rollout undo bank",
        "rollout retry bank",
        "rollout pause bank",
        "stack delete bank",
        "restart --rolling bank",
        "stop lone",
        "destroy app",
        "start --replace app",
        "apply lone.service",
        "scale their-template@ 1",
        "ignore app",
        "apply shop.toml --adopt",
        "apply shop.toml --unconfined",
        "apply shop.toml --machines team=bank",
        "drain host2",
        "move app",
        "cordon host3",
        "metadata set host3 team=shop",
        "join-token",
        "credential issue boss boss.json --role admin",
        "rotate ca",
    ] {
        t.fails(command);
    }

    c.unit("follower", "MachineOf=bank.service");
    c.file("their-template.socket", "[Socket]\nListenStream=7\nAccept=yes\n");
    c.file("awaited", SLEEP);
    c.file("lone.socket", "[Socket]\nListenStream=7\n");
    c.file("nightly.timer", "[Timer]\nOnCalendar=daily\nUnit=bank.service\n");
    c.file("rival", &format!("[Unit]\nConflicts=bank.service\n{SLEEP}"));
    for (head, unit) in [
        ("", "lone.service"),
        ("", "follower.service"),
        ("", "their-template.socket"),
        ("", "their-template@.service"),
        ("", "awaited.service"),
        ("", "lone.socket"),
        ("", "nightly.timer"),
        ("", "rival.service"),
        ("parent = 'bank'", "app.service"),
    ] {
        t.note(&format!("shop now has {unit} {head}"));
        stack(&c, "shop", head, &format!("unit = '{unit}'"));
        t.fails("apply shop.toml");
    }

    t.note("An admin has given shop a child, which is not confined.");
    stack(&c, "shop", "", "unit = 'app.service'");
    c.file("child", SLEEP);
    stack(&c, "shop-eu", "parent = 'shop'", "unit = 'child.service'");
    assert_eq!(c.workloads(), before);
    c.ctl("apply shop-eu.toml");
    t.fails("apply shop.toml --set version=2");
    as_ci(&c, "apply shop-eu.toml");
    as_ci(&c, "apply shop.toml --set version=2");

    assert!(!t.text().contains("424242"));
    assert_transcript!(t);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn text_variables_and_logs_each_need_a_grant() {
    let c = Cluster::bare(&["agent_ttl=30"]);
    c.init();
    let check = "[X-Fleet]\nHealthCheck=exec:test {{ version }} -a ! -e /shared/sick\n";
    // `systemctl status` may leave out a line that was logged just as the unit started. It always shows
    // the process's arguments.
    let service = GREETS.replace("infinity", "{{ version }}");
    c.share("db.service.j2", format!("{service}{check}")).unwrap();
    stack(&c, "db", "", "unit = 'db.service.j2'");
    c.ctl("apply db.toml --set version=424242");
    c.share("sick", "").unwrap();
    becomes(true, || c.ctl("events").contains("HealthCheck=exec:test… fails"));
    for (name, flags) in [("plain", ""), ("text", "--grant text"), ("logs", "--grant logs")] {
        c.ctl(&format!("credential issue {name} {name}.json --role read-only {flags}"));
    }

    for (command, grant) in [
        ("cat db", "text"),
        ("diff db.toml", "text"),
        ("snapshot", "text"),
        ("journal db", "logs"),
        ("status db", "logs"),
    ] {
        for name in ["plain", "text", "logs"] {
            let Finished { stdout, stderr, .. } = with_credential(&c, name, command);
            let output = stdout + &stderr;
            assert_eq!(output.contains("424242"), name == grant, "{name}: {command}: {output}");
        }
        assert_has(&with_credential(&c, "plain", command).stderr, &format!("--grant {grant}"));
    }
    for command in [
        "list-units --json",
        "list-unit-files --json",
        "status db --json",
        "explain db --json",
        "events",
        "stack list --json",
        "rollout status db --json",
        "rollout history db --json",
    ] {
        assert!(
            !with_credential(&c, "plain", command).ok().unwrap().contains("424242"),
            "{command}"
        );
    }
    for rpc in ["ListStacks", "FollowStacks", "FollowOverview"] {
        assert!(!c.grpc_answer("plain.json", rpc).contains("424242"), "{rpc}");
        assert_has(&c.grpc_answer("text.json", rpc), "424242");
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_credential_gets_only_the_rights_that_suit_its_role_and_the_cluster() {
    let c = Cluster::boot(&[""]);
    let t = c.transcript();
    t.exits(2, "credential issue a a.json --role deployer");
    t.exits(2, "credential issue a a.json --role deployer --stack shop");
    t.fails("credential issue a a.json --role deployer --stack shop --machines team");
    t.fails("credential issue a a.json --role deployer --stack web.service --machines a=b");
    t.fails("credential issue a a.json --role admin --stack shop --machines a=b");
    t.fails("credential issue a a.json --role admin --grant logs");
    t.fails("credential issue engine a.json --role admin");
    t.note("This cluster has its own etcd.");
    t.fails("credential issue a a.json --role deployer --stack shop --machines a=b");
    t.fails("rotate ca");
    t.succeeds("credential issue a a.json --role read-only --grant text,logs");
    t.succeeds("credential list --fields=name,role,grants,stacks,machines");
    assert_transcript!(t);
}
