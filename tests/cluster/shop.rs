//! The `shop` example, with real PostgreSQL and real nginx.

use crate::harness::{Cluster, assert_has, becomes};
use crate::web_server::WEB;

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_shop_comes_up_on_bare_hosts_and_takes_a_release_a_configuration_and_a_password() {
    let c = Cluster::bare(&["agent_ttl=30"; 2]);
    let [_, worker] = c.init();
    c.on(2, &worker);
    c.ctl("cordon host1");
    c.start_web_server();
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/units/examples/shop");
    c.in_shared(&format!("cp -r '{example}' .; cp shop/dist/api www/"));
    let apply = format!("apply shop/ --set api_url={WEB}/api --reuse-values --min-healthy 0.5s");
    let curl = |arguments: &str| c.on(1, &format!("curl --silent --fail {arguments}"));
    let get = |path: &str| curl(&format!("http://10.77.0.2:8080{path}"));

    c.ctl("secret set db-password --generate");
    c.ctl(&apply);
    assert_has(&get("/"), "<title>Shop</title>");
    curl("--data tea http://10.77.0.2:8080/api/orders");
    assert_eq!(get("/api/orders"), "[\"tea\"]\n");
    let untouched = || ["db", "proxy@1"].map(|unit| c.pid(2, unit));
    let before = untouched();

    c.ctl(&format!("{apply} --set greeting=hello"));
    assert_has(&get("/api/health"), "hello");
    c.in_shared("sed -i s/Shop/Store/ shop/static/index.html; sed -i s,/api/\\ ,/v2/\\ , shop/nginx.conf.j2");
    c.ctl(&apply);
    assert_has(&get("/"), "<title>Store</title>");
    becomes("[\"tea\"]\n", || c.try_on(1, "curl --silent http://10.77.0.2:8080/v2/orders").stdout);

    c.in_shared("sed -i s/listen/lisen/ shop/nginx.conf.j2");
    assert_has(&c.ctl_fails(&apply), "Validate= has failed");
    becomes(true, || c.ctl("journal proxy@1").contains("unknown directive \"lisen\""));
    assert_eq!(untouched(), before);

    c.set_secret("db-password", "it's new\r\n");
    assert_eq!(get("/v2/orders"), "[\"tea\"]\n");
    assert_eq!(c.problems(), "");
}
