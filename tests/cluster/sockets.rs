//! Socket activation.

use crate::harness::{Cluster, SLEEP, assert_has, becomes};

const GREET: &str = "[Socket]\nListenStream=7000\nAccept=yes\n";

fn greeter(word: &str) -> String {
    format!("[Service]\nStandardInput=socket\nExecStart=/bin/sh -c 'echo {word}; exec cat'\n")
}

fn greeting(c: &Cluster, host: usize) -> String {
    c.on(host, "socat -t 5 - TCP:127.0.0.1:7000 </dev/null || true")
}

fn socket_on(port: u16) -> String {
    format!("[Socket]\nListenStream={port}\n[X-Fleet]\nMachineOf=api.service\n")
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_socket_that_accepts_gets_its_template_wherever_it_goes_and_leaves_no_connection_behind() {
    let c = Cluster::boot(&["", ""]);
    c.file("greet.socket", GREET);
    assert_has(&c.ctl_fails("start greet.socket"), "it needs the template greet@.service");
    c.file("greet@", &greeter("hello"));
    c.ctl("submit greet@");
    becomes("hello\n", || greeting(&c, 1));

    c.file("greet@", &greeter("welcome"));
    c.ctl("submit --replace greet@");
    becomes("welcome\n", || greeting(&c, 1));

    let mut client =
        c.host(1).command("socat -u TCP:127.0.0.1:7000 /dev/null").unwrap().spawn().unwrap();
    becomes(true, || c.layout().starts_with("1: greet@"));
    c.on(1, "systemctl restart fleet");
    c.ctl("move greet.socket");
    assert_eq!(c.layout(), "1: | 2:");
    client.wait().unwrap();
    assert_eq!(greeting(&c, 2), "welcome\n");
    assert_eq!(c.on(1, "ls /run/fleet/units /run/systemd/system | grep greet || true"), "");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_stack_stores_the_template_of_its_socket_and_starts_no_instance_of_it() {
    let c = Cluster::boot(&["", ""]);
    let stack = "name = 'app'\n[update]\nmin_healthy = '0s'\n\
        [[group]]\nname = 'greet'\nunit = 'greet.socket'\nwith = ['greet@.service']\n";
    c.share("app.toml", stack).unwrap();
    c.file("greet.socket", &format!("{GREET}[X-Fleet]\nGlobal=true\n"));
    for word in ["hello", "welcome"] {
        c.file("greet@", &greeter(word));
        c.ctl("apply app.toml");
        becomes(format!("{word}\n"), || greeting(&c, 2));
    }
    assert_eq!(c.rows("list-unit-files --fields=unit"), ["greet.socket", "greet@.service"]);
    c.ctl("stack delete app");
    assert_eq!(c.rows("list-unit-files"), [""; 0]);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_template_of_the_hosts_is_used_and_never_hidden() {
    let c = Cluster::boot(&[""]);
    c.host(1).write("/etc/systemd/system/greet@.service", &greeter("local")).unwrap();
    c.file("greet.socket", GREET);
    c.ctl("start greet.socket");
    assert_eq!(greeting(&c, 1), "local\n");
    c.ctl("unload greet.socket");

    c.file("greet@", &greeter("hello"));
    c.ctl("submit greet@");
    assert_has(&c.ctl_fails("start greet.socket"), "the host has its own unit greet@.service");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_socket_is_changed_and_restarted_while_its_service_runs() {
    let c = Cluster::boot(&[""]);
    let listens_on = |port: u16| c.on(1, &format!("ss -Hltn sport = {port}")).lines().count() == 1;
    c.file("api", SLEEP);
    c.file("api.socket", &socket_on(7000));
    c.ctl("start api api.socket");

    c.file("api.socket", &socket_on(7001));
    c.ctl("apply api.socket --min-healthy 1");
    assert!(listens_on(7001) && !listens_on(7000));
    c.await_layout("1: api");
    c.ctl("restart api.socket");
    c.await_layout("1: api");

    c.file(
        "api.socket",
        "[Socket]\nListenStream=/proc/none/sock\n[X-Fleet]\nMachineOf=api.service\n",
    );
    assert_has(&c.ctl_fails("apply api.socket --min-healthy 1"), "it cannot listen");
    assert!(listens_on(7001));
    becomes(["active"; 2], || c.rows("list-units --fields=active"));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_service_that_exits_when_it_is_idle_is_ready_and_one_that_fails_is_not() {
    let c = Cluster::boot(&["", ""]);
    let stack = "name = 'app'\n[update]\nmin_healthy = '2s'\n\
        [[group]]\nname = 'api'\nunit = 'api.service'\nwith = ['api.socket']\n";
    c.share("app.toml", stack).unwrap();
    c.file("api.socket", "[Socket]\nListenStream=7000\n");
    c.file("api", "[Service]\nExecStart=/bin/sleep 0.5\n");
    c.ctl("apply app.toml");
    assert_has(&c.ctl("explain api"), "it is idle until api.socket starts it");
    assert_eq!(c.problems(), "");
    c.ctl("move api");

    c.file("api", "[Service]\nExecStart=/bin/sh -c 'sleep 0.5; exit 1'\n");
    assert_has(&c.ctl_fails("apply app.toml"), "exited with status 1");
    assert_eq!(c.rows("list-units --fields=ready"), ["true"; 2]);
}
