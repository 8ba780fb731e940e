//! Each kind of Quadlet file, through the commands that any unit has.

use super::{REGISTRY, SERVE};
use crate::harness::{Cluster, assert_has, becomes};

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_container_takes_what_it_refers_to_along_and_is_adopted_after_a_restart() {
    let c = Cluster::with_podman(&["", ""]);
    // These are as an editor on Windows saves them.
    c.file("app.network", "\u{feff}[Network]\r\nSubnet=10.99.0.0/24\r\n");
    c.file("data.volume", "[Volume]\n");
    c.file("app.image", &format!("[Image]\nImage={REGISTRY}/app:1\nTLSVerify=false\n"));
    c.plain_file("web.env", "COLOUR=green\n");
    c.plain_file("page", "hello\n");
    c.file(
        "web.container",
        "[Unit]\nRequires=app-network.service data.volume\n\
         [Container]\nImage=app.image\nNetwork=app.network\nVolume=data.volume:/data\n\
         Volume=./page:/page:Z\nEnvironmentFile=web.env\nPublishPort=8080:80\nAutoUpdate=registry\n\
         RunInit=true\nExec=sh -c 'echo started; exec httpd -f -p 80 -h /'\n\
         [Install]\nWantedBy=lab.target\n",
    );
    c.ctl("load web.container");
    c.on(1, "systemctl daemon-reload; systemctl restart lab.target");
    assert_eq!(c.layout(), "1: | 2:");

    c.ctl("start web.container");
    let host = c.hosts_of("web")[0];
    assert_eq!(c.rows("list-units --fields=unit,active"), ["web.container active"]);
    becomes("hello\n", || c.try_on(host, "curl --silent localhost:8080/page").stdout);
    assert_eq!(c.in_container("web", "echo $COLOUR; echo kept >/data/file"), "green\n");
    assert_has(&c.in_container("web", "ip address"), "10.99.0.");
    assert_has(&c.in_container("web", "(echo >/page) 2>&1; true"), "Read-only");
    becomes(true, || c.try_via(host, "journal web.container").stdout.contains("started"));
    assert_has(&c.try_via(host, "status web.container").stdout, "active (running)");
    let script = "echo piped | fleetctl exec web.container -- sh -c 'cat - /page; exit 3'";
    let entered = c.try_on(host, script);
    assert_eq!((entered.code, &*entered.stdout), (Some(3), "piped\nhello\n"), "{entered:?}");
    assert_has(&c.ctl_fails("destroy web"), "there is web.container");

    let before = c.container_ids(host);
    c.on(host, "rm -r /run/fleet/generated; systemctl daemon-reload; systemctl restart fleet");
    becomes(true, || c.try_on(host, "systemctl cat web.service").stdout.contains("ExecStart="));
    c.ctl("start web.container");
    assert_eq!(c.container_ids(host), before);

    c.plain_file("web.env", "COLOUR=blue\n");
    c.ctl("start --replace web.container");
    assert_eq!(c.in_container("web", "echo $COLOUR; cat /data/file"), "blue\nkept\n");
    let other = 3 - host;
    assert_has(&c.ctl_fails(&format!("move web.container --to host{other}")), "data");

    c.ctl("destroy web.container");
    assert_eq!(c.container_ids(host), "");
    assert_eq!(c.on(host, "podman volume ls --quiet"), "systemd-data\n");
    becomes("", || c.on(host, "ls /run/fleet/generated /run/systemd/system | grep web; true"));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_stack_runs_templates_of_pods_and_the_pod_outlasts_an_update_of_its_containers() {
    let c = Cluster::with_podman(&["", ""]);
    c.file("app@.pod", "[Pod]\nNetwork=net.network\n[X-Fleet]\nPort=http=80\n");
    c.plain_file("net.network.j2", "[Network]\nLabel=colour={{ colour }}\n");
    c.file("own@.volume", "[Volume]\nLabel=instance=%i\n");
    c.container("web@", &format!("{SERVE}\nPod=app@.pod\nVolume=own@%i.volume:/data"), "");
    c.plain_file(
        "app.toml",
        "name = 'app'\n[vars]\ncolour = 'red'\n[update]\nmin_healthy = '0.1s'\n\
         [[group]]\nname = 'app'\nunit = 'app@.pod'\nwith = ['web@.container']\ncount = 2\n",
    );
    c.ctl("apply app.toml");
    let [first, second] = ["web@1", "web@2"].map(|unit| c.hosts_of(unit)[0]);
    assert_ne!(first, second);
    assert_eq!(c.hosts_of("app_2-pod"), [second]);
    let page = || c.try_on(first, &format!("curl --silent 10.77.0.{second}/version")).stdout;
    becomes("one\n", page);
    let labels = "podman network inspect -f {{.Labels}} systemd-net; \
        podman volume inspect -f {{.Labels}} systemd-own_2";
    assert_eq!(c.on(second, labels), "map[colour:red]\nmap[instance:2]\n");

    let pod = c.pid(second, "app_2-pod");
    c.push_app("2", "two");
    c.in_shared("sed -i s/app:1/app:2/ web@.container");
    c.ctl("apply app.toml");
    becomes("two\n", page);
    assert_eq!(c.pid(second, "app_2-pod"), pod);

    c.in_shared("rm app@.pod");
    c.ctl("restart app@2.pod");
    becomes("two\n", page);
    assert_ne!(c.pid(second, "app_2-pod"), pod);
    c.ctl("stack delete app");
    c.await_layout("1: | 2:");
    assert_eq!([c.container_ids(1), c.container_ids(2)], ["", ""]);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn networks_volumes_and_images_are_units_too_and_one_container_can_join_another() {
    let c = Cluster::with_podman(&["", ""]);
    let global = "[X-Fleet]\nGlobal=true\n";
    c.file("all.network", &format!("[Network]\n{global}"));
    c.file("base.image", &format!("[Image]\nImage={REGISTRY}/app:1\n{global}"));
    c.file("spare.volume", "[Volume]\n[X-Fleet]\nMachineID=22222222\n");
    c.ctl("start all.network base.image spare.volume");
    let made =
        "podman network ls --quiet; podman images --format {{.Repository}}; podman volume ls -q";
    assert_eq!(c.on(2, made), format!("podman\nsystemd-all\n{REGISTRY}/app\nsystemd-spare\n"));

    c.container("main", &format!("{SERVE}\nContainerName=front"), "MachineID=22222222");
    c.container("side", "Network=main.container\nRunInit=true\nExec=sleep 1d", "");
    c.ctl("start side.container main.container");
    assert_eq!(c.layout(), "1: | 2: main side");
    assert_eq!(c.in_container("side", "wget -qO- localhost/version"), "one\n");
    c.ctl("restart main.container");
    c.await_layout("1: | 2: main side");
    c.ctl("start side.container");
    assert_eq!(c.in_container("side", "wget -qO- localhost/version"), "one\n");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_machine_without_quadlet_is_passed_over_until_it_has_it() {
    let c = Cluster::with_podman(&["", ""]);
    let hide =
        "mkdir -p /run/systemd/system/fleet.service.d; cd /run/systemd/system/fleet.service.d
        printf '[Service]\nInaccessiblePaths=/usr/libexec/podman\n' >hide.conf";
    let restart = "systemctl daemon-reload; systemctl restart fleet";
    c.on(1, &format!("{hide}; rm /run/fleet/state/podman; {restart}"));
    let has_podman =
        || c.rows("list-machines --fields=podman").iter().map(|it| it != "-").collect();
    becomes::<Vec<_>, _>([false, true], has_podman);

    c.container("web@", SERVE, "Conflicts=web@*");
    c.ctl("start web@1.container");
    c.ctl("start --no-block web@2.container");
    c.await_phase("web@2.container", "the machine has no Quadlet; install Podman 4.8.0 or later");
    assert_eq!(c.layout(), "1: | 2: web@1");

    // While Podman is being upgraded, a machine keeps its containers.
    let before = c.container_ids(2);
    c.on(2, &format!("{hide}; {restart}"));
    c.on(1, &format!("rm -r /run/systemd/system/fleet.service.d; {restart}"));
    c.ctl("start web@1.container web@2.container");
    assert_eq!(c.layout(), "1: web@2 | 2: web@1");
    assert_eq!(c.container_ids(2), before);
}
