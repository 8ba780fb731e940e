//! The `shop-containers` example, with real PostgreSQL and real nginx.
//!
//! The lab reaches no public registry. So its images hold only what starts these programs, and take
//! the programs themselves from the host's `/usr`.

use super::REGISTRY;
use crate::harness::{Cluster, assert_has, becomes};

const SKELETON: &str =
    "mkdir etc usr; mkdir -m 1777 tmp; ln -s usr/bin usr/sbin usr/lib usr/lib64 .
    cp /etc/passwd /etc/group etc";

/// It takes the same variables as the official image.
const START_POSTGRES: &str = r#"#!/bin/sh -e
data=/var/lib/postgresql/data
chown postgres $data; chmod 700 $data
as_postgres="setpriv --reuid postgres --regid postgres --clear-groups"
if ! [ -e $data/PG_VERSION ]; then
    $as_postgres initdb -D $data -U $POSTGRES_USER --pwfile $POSTGRES_PASSWORD_FILE --no-sync
    echo 'host all all all scram-sha-256' >>$data/pg_hba.conf
fi
exec $as_postgres postgres -D $data -h '*' -k /tmp
"#;

fn push_images(c: &Cluster) {
    c.plain_file("start-postgres", START_POSTGRES);
    let path = "--change ENV=PATH=$(echo /usr/lib/postgresql/*/bin):/usr/bin";
    let postgres = format!("{SKELETON}; install /shared/start-postgres .");
    c.push_image("postgres:1", &postgres, &format!("{path} --change CMD=/start-postgres"));
    c.push_image("nginx:1", SKELETON, "");
    let api = format!("{SKELETON}; cp /shared/shop/dist/api .");
    let entry = r#"--change 'ENTRYPOINT ["python3", "/api"]' --change USER=nobody"#;
    c.push_image("api:1", &api, entry);
    c.push_image("api:2", &format!("{api}; sed -i s/greeting/motto/ api"), entry);
    for host in 1..=c.hosts.len() {
        c.on(host, r#"echo 'volumes=["/usr:/usr:ro"]' >>/etc/containers/containers.conf"#);
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_shop_in_containers_loses_no_request_through_a_release_a_bad_config_and_an_undo() {
    let c = Cluster::joined_with_podman(&["agent_ttl=30"; 3]);
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/units/examples");
    c.in_shared(&format!("cp -rL '{examples}/shop' '{examples}/shop-containers' ."));
    push_images(&c);
    c.ctl("secret set db-password --generate");
    let apply = "apply shop-containers/ --reuse-values --min-healthy 0.5s";
    let images =
        ["api", "postgres", "nginx"].map(|it| format!("--set {it}_image={REGISTRY}/{it}:1"));
    c.ctl(&format!("{apply} --set api_count=2 {}", images.join(" ")));

    let [db, proxy] = ["db", "proxy@1"].map(|unit| c.hosts_of(unit)[0]);
    let shop = format!("http://10.77.0.{proxy}:8080");
    let curl = |arguments: &str| c.try_on(1, &format!("curl --silent --fail {arguments}")).stdout;
    let get = |path: &str| curl(&format!("{shop}{path}"));
    assert_has(&get("/"), "<title>Shop</title>");
    curl(&format!("--data tea {shop}/api/orders"));
    assert_eq!(get("/api/orders"), "[\"tea\"]\n");

    let untouched = || [c.pid(db, "db"), c.pid(proxy, "proxy@1")];
    let before = untouched();
    c.start_load(&format!("{shop}/api/orders"));
    c.ctl(&format!("{apply} --set api_image={REGISTRY}/api:2"));
    assert_has(&get("/api/health"), "motto");
    c.assert_no_request_has_failed("a release");

    c.in_shared("sed -i s/listen/lisen/ shop-containers/nginx.conf");
    assert_has(&c.ctl_fails(apply), "Validate= has failed");
    becomes(true, || c.ctl("journal proxy@1.container").contains("unknown directive \"lisen\""));
    c.ctl("rollout undo shop --to 1 --min-healthy 0.5s");
    assert_has(&get("/api/health"), "greeting");
    c.assert_no_request_has_failed("a bad configuration and an undo");

    assert_eq!(untouched(), before);
    assert_eq!(c.rows("runs migrate.container --fields=state"), ["succeeded", "succeeded"]);
    assert_eq!(c.problems(), "");
}
