//! Live files, and the withdrawal of the instances that they name.

use crate::harness::{Cluster, SLEEP, assert_has, becomes};

const LIST: &str = "{% for i in service('api') %}{{ i.instance }} {% endfor %}";

impl Cluster {
    /// Starts a unit on host 2 that appends its live file to `/shared/seen` at each reload.
    fn start_consumer(&self, template: &str, options: &str) {
        self.share("list.j2", format!("{template}\n")).unwrap();
        let reload = "ExecReload=sh -c 'cat /run/fleet/files/%n/list >>/shared/seen'";
        let fleet = "[X-Fleet]\nMachineID=22222222\nLiveFile=list.j2";
        self.file("proxy", &format!("{SLEEP}{reload}\n{fleet}\n{options}\n"));
        self.ctl("start proxy");
    }

    fn live_list(&self) -> String {
        self.on(2, "cat /run/fleet/files/proxy.service/list").trim().to_owned()
    }

    /// The template of instances on host 1 that note their stop in `/shared/seen`.
    fn api_template(&self) {
        let stop = "ExecStop=sh -c 'echo stop %i >>/shared/seen'";
        self.file(
            "api@",
            &format!("{SLEEP}{stop}\n[X-Fleet]\nMachineID=11111111\nPort=http\nStopDelay=0\n"),
        );
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn each_kind_of_stop_comes_after_the_consumers_reload_and_a_consumer_that_is_away_is_named() {
    let c = Cluster::boot(&["", "disable_engine=true\nagent_ttl=60"]);
    c.api_template();
    c.ctl("start api@1 api@2");
    c.start_consumer(LIST, "");
    assert_eq!(c.live_list(), "1 2");
    let proxy = c.pid(2, "proxy");

    for command in ["restart", "stop", "unload", "destroy"] {
        c.in_shared("rm -f seen");
        c.ctl(&format!("{command} api@2"));
        becomes(true, || c.shared_text("seen").contains("stop 2"));
        assert!(
            c.shared_text("seen").starts_with("1 \nstop 2\n"),
            "{command}: {}",
            c.shared_text("seen")
        );
        c.ctl("start api@2");
        becomes(true, || c.shared_text("seen").ends_with("1 2 \n"));
    }
    assert_eq!(c.pid(2, "proxy"), proxy);
    c.on(2, "rm /run/fleet/files/proxy.service/list");
    c.ctl("restart proxy");
    assert_eq!(c.live_list(), "1 2");

    c.on(2, "systemctl kill --signal STOP fleet");
    let stopped = c.try_ctl("stop api@2");
    assert_eq!(stopped.code, Some(0));
    assert_has(&stopped.stderr, "no confirmation from proxy.service on 22222222");
    assert_has(&c.ctl("events api@2"), "no confirmation from proxy.service on 22222222");
    c.on(2, "systemctl kill --signal CONT fleet");
    becomes("1", || c.live_list());
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_live_file_that_fails_leaves_the_last_good_one_and_is_reported() {
    let c = Cluster::boot(&["", ""]);
    c.api_template();
    c.ctl("start api@1");
    let faulty =
        format!("{LIST}{{% if service('api') | length == 3 %}}{{{{ nonsense }}}}{{% endif %}}");
    c.start_consumer(&faulty, "Validate=! grep -q 2 $FLEET_FILES/list");

    c.ctl("start api@2");
    becomes(true, || c.problems().contains("left as they were: Validate= has failed"));
    c.ctl("start api@3");
    becomes(true, || c.problems().contains("left as they were: list.j2:1: undefined"));
    assert_has(&c.ctl("events proxy"), "its live files are left as they were");
    assert_eq!((c.live_list(), c.shared_text("seen")), ("1".into(), String::new()));

    c.ctl("destroy api@2");
    becomes(("1 3".into(), String::new()), || (c.live_list(), c.problems()));

    let running = c.workloads();
    c.share(
        "list.j2",
        "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}",
    )
    .unwrap();
    assert_has(&c.ctl_fails("apply proxy.service"), "list.j2");
    assert_eq!((c.workloads(), c.live_list()), (running, "1 3".into()));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn many_changes_share_few_reloads_and_a_worker_hears_only_of_the_services_that_it_uses() {
    let c = Cluster::bare(&["agent_ttl=30"; 2]);
    let [_, worker] = c.init();
    c.on(2, &worker);
    c.api_template();
    c.start_consumer(LIST, "");
    c.unit("other", "Provides=other\nMachineID=11111111");
    c.ctl("start other");

    let began = std::time::Instant::now();
    for number in 1..=30 {
        c.ctl(&format!("start --no-block api@{number}"));
    }
    let all = Vec::from_iter((1..=30).map(|number| number.to_string())).join(" ");
    becomes(all, || c.live_list());
    let reloads = c.shared_text("seen").lines().count() as u64;
    assert!(reloads <= began.elapsed().as_secs() + 1, "{reloads} reloads in {:?}", began.elapsed());
    becomes("api\n", || c.try_on(2, "ls /var/lib/fleetd/services").stdout);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_surge_keeps_one_instance_answering_behind_haproxy() {
    let c = Cluster::boot(&["", ""]);
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/units/examples/haproxy");
    c.in_shared(&format!("cp -r '{example}' ."));
    let apply = "apply haproxy/ --reset-values --min-healthy 0.5s --healthy-deadline 40s";
    c.ctl(apply);
    let host = c.hosts_of("balancer")[0];
    let proxy = c.pid(host, "balancer");
    let url = format!("http://10.77.0.{host}:8080/");
    let page = || c.on(1, &format!("curl --silent --fail {url}"));
    c.start_load(&url);

    c.ctl(&format!("{apply} --set greeting=two"));
    assert_eq!(page(), "two\n");
    c.assert_no_request_has_failed("a release");
    c.ctl("restart --rolling hello@.service --min-healthy 0.5s --healthy-deadline 40s");
    c.assert_no_request_has_failed("a restart");

    let running = c.workloads();
    c.in_shared("sed -i s/http.server/nonsense/ haproxy/hello@.service");
    assert_has(&c.ctl_fails(apply), "the spare hello@0.service");
    c.assert_no_request_has_failed("a bad release");
    assert_eq!(c.workloads(), running);
    assert_eq!(c.instances("hello"), ["hello@1 ready"]);
    assert_eq!(c.pid(host, "balancer"), proxy);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn three_members_of_etcd_find_each_other_and_form_a_quorum() {
    let c = Cluster::boot(&["agent_ttl=30"; 3]);
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/units/examples/quorum");
    c.in_shared(&format!("cp -r '{example}' ."));
    c.ctl("apply quorum/ --min-healthy 0.5s --healthy-deadline 40s");
    let ports = c.rows("services kv --fields address,ports");
    let endpoint = |row: &String| row.split(',').next().unwrap().replace(" client=", ":");
    let etcdctl =
        |row, arguments| c.on(1, &format!("etcdctl --endpoints {} {arguments}", endpoint(row)));

    etcdctl(&ports[0], "put colour blue");
    assert_eq!(etcdctl(&ports[1], "member list").matches("started").count(), 3);
    c.ctl("restart --rolling kv@.service --min-healthy 0.5s --healthy-deadline 40s");
    assert_eq!(etcdctl(&ports[2], "get --print-value-only colour"), "blue\n");
}
