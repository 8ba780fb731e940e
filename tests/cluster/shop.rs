//! The `shop` example, with real PostgreSQL and real nginx.

use crate::harness::{Cluster, assert_has, becomes};
use crate::web_server::WEB;

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_shop_comes_up_on_bare_hosts_and_loses_no_request_through_any_planned_change() {
    let c = Cluster::bare(&["agent_ttl=30"; 3]);
    let [_, worker] = c.init();
    c.on(2, &worker);
    c.on(3, &worker);
    c.start_web_server();
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/units/examples/shop");
    c.in_shared(&format!("cp -r '{example}' .; cp shop/dist/api www/"));
    let apply = format!("apply shop/ --set api_url={WEB}/api --reuse-values --min-healthy 0.5s");
    c.ctl("secret set db-password --generate");
    c.ctl(&apply);

    let [db, proxy] = ["db", "proxy@1"].map(|unit| c.hosts_of(unit)[0]);
    let shop = format!("http://10.77.0.{proxy}:8080");
    let curl = |arguments: &str| c.try_on(1, &format!("curl --silent --fail {arguments}")).stdout;
    let get = |path: &str| curl(&format!("{shop}{path}"));
    assert_has(&get("/"), "<title>Shop</title>");
    curl(&format!("--data tea {shop}/api/orders"));
    assert_eq!(get("/api/orders"), "[\"tea\"]\n");
    let dump = c.ctl("run backup");
    let saved_on = c.rows("runs backup --fields=machine")[0][..1].parse().unwrap();
    assert_has(&c.on(saved_on, &dump.replace("Saved", "cat")), "\ttea\n");

    let untouched = || [c.pid(db, "db"), c.pid(proxy, "proxy@1")];
    let before = untouched();
    c.start_load(&format!("{shop}/api/orders"));

    c.ctl(&format!("{apply} --set greeting=hello"));
    assert_has(&get("/api/health"), "hello");
    c.assert_no_request_has_failed("a release");

    c.in_shared("sed -i 's/access_log off;/&server_tokens off;/' shop/nginx.conf");
    c.ctl(&apply);
    becomes(true, || curl(&format!("--head {shop}")).contains("Server: nginx\r"));
    c.assert_no_request_has_failed("a change of configuration");

    c.in_shared("sed -i s/listen/lisen/ shop/nginx.conf");
    assert_has(&c.ctl_fails(&apply), "Validate= has failed");
    becomes(true, || c.ctl("journal proxy@1").contains("unknown directive \"lisen\""));
    c.in_shared("sed -i s/lisen/listen/ shop/nginx.conf");
    c.assert_no_request_has_failed("a bad configuration");

    c.in_shared("sed -i 's/api serve .*/api serve nonsense/' shop/api@.service.j2");
    assert_has(&c.ctl_fails(&apply), "api@1.service");
    c.in_shared(&format!("cp '{example}/api@.service.j2' shop/"));
    c.ctl("rollout undo shop --to 1 --min-healthy 0.5s");
    assert_has(&get("/api/health"), "welcome");
    c.assert_no_request_has_failed("a rollback and an undo");

    let other = (1..=3).find(|host| ![db, proxy].contains(host)).unwrap();
    assert!(c.workloads().iter().any(|(host, unit, _)| *host == other && unit.starts_with("api@")));
    c.ctl(&format!("drain host{other}"));
    c.assert_no_request_has_failed("a drain");
    c.ctl(&format!("uncordon host{other}"));

    c.ctl("apply shop/ --reuse-values --set api_count=2");
    assert_eq!(
        c.rows("services api --fields unit,state"),
        ["api@1.service ready", "api@2.service ready"]
    );
    c.assert_no_request_has_failed("a scale-down");
    assert_eq!(untouched(), before);

    // The database has one password, so this does lose requests. It shows that the client notices.
    c.set_secret("db-password", "it's new\r\n");
    assert_ne!(c.failed_requests().len(), 0);
    becomes("[\"tea\"]\n", || get("/api/orders"));
    assert_eq!(c.rows("runs migrate --fields=state"), ["succeeded"]);
    assert_eq!(c.problems(), "");
}
