//! From what is wrong to its cause, and every action.

use serde_json::json;

use super::CONSOLE;
use crate::browser::Browser;
use crate::harness::{Cluster, assert_has, becomes};

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn an_operator_goes_from_a_failure_to_its_cause_and_its_cure() {
    let c = Cluster::with_shop();
    c.ctl("credential issue ann ann.json --role admin");
    let browser = Browser::open(&c, &format!("{CONSOLE}jobs"));
    browser.screenshot("sign-in");
    browser.upload("#credential-file", &c.shared().join("ann.json"));
    browser.sees("#jobs", "backup.service never run");
    browser.click("#jobs a");
    browser.take("run", "backup.service runs once, now");
    browser.sees("#output", "saved 3 tables");
    browser.screenshot("job");

    browser.go("");
    browser.sees("#attention", "No machine, unit, rollout or job needs attention");
    c.write_shop("1.1", "manual");
    c.on(
        1,
        "cd /shared && fleetctl apply shop.toml --commit 9d07e31 --message 'Cache the catalogue'",
    );
    c.share("break-3", "").unwrap();
    c.unit("train", "Resources=gpu=1");
    c.ctl("start --no-block train");
    browser.sees("#attention", "awaiting-promotion shop");
    browser.sees("#attention", "the machine has no gpu");
    browser.sees("#attention", "failed api@3.service on host");
    browser.sees("#events", "failed: its process exited with status 1");
    browser.screenshot("overview");

    browser.click("#attention a[href='units/api@3.service']");
    browser.sees("#reason", "its process exited with status 1");
    browser.sees("#logs", "cannot open the catalogue");
    browser.type_into("#logs input", "catalogue");
    becomes(1, || browser.texts(".log > div").len());
    browser.screenshot("failed-unit");
    std::fs::remove_file(c.shared().join("break-3")).unwrap();

    browser.go("stacks/shop");
    browser.take("promote", "+Environment=VERSION=1.1");
    browser.sees("#rollout", "done shop revision 2");
    browser.sees("#revisions", "9d07e31 Cache the catalogue");
    browser.sees("#usage", "of 384M reserved");
    becomes(true, || {
        browser
            .evaluate("return document.querySelector('.plots .line').getAttribute('d')")
            .to_string()
            .matches('L')
            .count()
            > 5
    });
    browser.screenshot("stack");
    browser.click("#revisions a");
    browser.sees("#changes del", "-Environment=VERSION=1.0");
    browser.screenshot("revision");

    browser.go("stacks/shop");
    browser.take("undo", "+Environment=VERSION=1.0");
    browser.sees("#rollout", "done shop revision 3, undo");
    let before = c.workloads();
    browser.go("units/api@2.service");
    browser.take("restart", "restart api@2.service");
    becomes(1, || c.workloads().iter().filter(|it| !before.contains(it)).count());

    let events = c.ctl("events --user ann");
    for deed in
        ["asked for run 1", "promoted the rollout", "3 of shop (undo)", "4 of shop (restart)"]
    {
        assert_has(&events, deed);
    }
    assert_eq!(browser.errors(), json!([]));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn units_are_scaled_paused_moved_and_drained_only_as_their_dry_runs_have_said() {
    let c = Cluster::boot(&["agent_ttl=60"; 3]);
    c.unit("web@", "");
    c.unit("monitor", "Global=true");
    c.ctl("start monitor");
    c.start_on(1, "web@1");
    let (_ui, link) = c.serve_console();
    let browser = Browser::open(&c, &link);
    browser.sees("h1", "Overview");
    let go =
        |page: &str| browser.visit(&format!("{}{page}", link.split("sign-in").next().unwrap()));

    go("units/web@1");
    browser.click("[data-action=move]");
    browser.type_into("#to", "host3");
    browser.click("#again");
    browser.confirm("move", "Move web@1.service from host1 to host3");
    c.await_layout("1: monitor | 2: monitor | 3: monitor web@1");
    browser.sees("#operations", "done move web@1.service");

    go("machines/host3");
    browser.click("[data-action=drain]");
    browser
        .sees("#dry-run", "Move web@1.service from host3 to host1 Take monitor.service off host3");
    browser.screenshot("confirm");
    c.ctl("cordon host1");
    browser.click("#confirm");
    browser.sees("main", "Nothing was done, as your choice or the cluster has changed");
    assert_eq!(c.layout(), "1: monitor | 2: monitor | 3: monitor web@1");
    browser.confirm("drain", "from host3 to host2");
    c.await_layout("1: monitor | 2: monitor web@1 | 3:");
    browser.sees("h1", "host3 drained");
    browser.take("uncordon", "Put monitor.service on host3");
    c.await_layout("1: monitor | 2: monitor web@1 | 3: monitor");

    go("units/web@.service");
    browser.click("[data-action=scale]");
    browser.sees("main", "There is nothing to do");
    browser.type_into("#to", "0");
    browser.click("#again");
    browser.sees("h1", "web@.service to 0");
    // What is typed after the dry run is neither ignored nor done unseen.
    browser.type_into("#to", "3");
    browser.click("#confirm");
    browser.sees("main", "Nothing was done");
    assert_eq!(c.layout(), "1: monitor | 2: monitor web@1 | 3: monitor");
    browser.confirm("scale", "2 to create, 1 unchanged");
    browser.sees("#rollout", "done web@.service");
    assert_eq!(browser.texts("#units .badge"), ["running"; 3]);

    c.ctl("restart --rolling --no-block --min-healthy 1h --healthy-deadline 2h web@");
    go("confirm?action=restart&subject=web@2.service");
    browser.sees("#notice", "Revision 2 of web@.service is rolling. Finish or undo it first.");
    go("stacks/web@.service");
    browser.take("pause", "No more instances begin");
    browser.sees("#rollout", "paused");
    browser.take("resume", "It goes on");
    browser.sees("#rollout", "rolling");
    browser.take("undo", "is put back");
    browser.sees("#rollout", "rolling-back");
    assert_eq!(browser.errors(), json!([]));
}
