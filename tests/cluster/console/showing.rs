//! How pages behave: with hostile text, by keyboard, on a phone, in an outage and with many units.

use serde_json::json;

use crate::browser::Browser;
use crate::harness::{Cluster, SLEEP, becomes};

const MARKUP: &str = "<img/src/onerror=alert(1)><b>bold</b>";
const TAB: char = '\u{e004}';
const ENTER: char = '\u{e007}';

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn every_page_keeps_text_as_text_fits_a_phone_and_outlasts_a_restart() {
    let c = Cluster::with_shop();
    let browser = Browser::open(&c, c.ctl("ui --link").trim());
    browser.sees("#viewer", "root on host1 admin");
    c.ctl(&format!("metadata set host2 note={MARKUP}"));
    let text = format!(
        "[Unit]\nDescription={MARKUP}\n[Service]\nExecStart=sh -c 'echo \"{MARKUP}\"; exec sleep infinity'\n"
    );
    c.file(r"odd\x2dname", &text);
    c.ctl(r"start odd\x2dname");
    c.write_shop("2", "auto");
    c.ctl(&format!("apply shop.toml --message {MARKUP}"));

    browser.go("units?q=odd");
    browser.click("#units a");
    browser.sees("#logs", MARKUP);
    let phone = json!({"width": 375, "height": 740, "deviceScaleFactor": 2, "mobile": true});
    browser.devtools("Emulation.setDeviceMetricsOverride", phone);
    for (page, part, shown) in [
        ("", "#events", MARKUP),
        ("machines", "#machines", MARKUP),
        ("machines/host2", "#logs", "GET /cart"),
        ("units", "#units", "api@1.service"),
        ("units/odd%5Cx2dname.service", ".facts", MARKUP),
        ("units/odd%5Cx2dname.service/files", "#text", MARKUP),
        ("units/api@.service/files", "summary", "api.py"),
        ("units/api@1.service/placement", "#verdicts", "host3"),
        ("stacks", "#stacks", MARKUP),
        ("stacks/shop", "#revisions", MARKUP),
        ("stacks/shop/revisions/2", ".facts", MARKUP),
        ("services", "#services", "3 of 3 ready"),
        ("services/api", "#logs", "GET /cart"),
        ("jobs/backup", "#runs", "It has not run yet"),
        ("events?user=root", "#events", MARKUP),
        ("checks", "#findings", "leader"),
        ("units/%3Cb%3E", "#notice", "<b>"),
    ] {
        browser.go(page);
        browser.sees(part, shown);
        assert_eq!(browser.texts("main img, main b").len(), 0, "{page}");
        assert_eq!(browser.evaluate("return document.documentElement.scrollWidth"), 375, "{page}");
        assert!(
            !browser.evaluate("return document.body.innerHTML").to_string().contains("hunter2")
        );
    }
    browser.go("");
    browser.sees("#events", MARKUP);
    browser.screenshot("phone");
    browser.devtools("Emulation.clearDeviceMetricsOverride", json!({}));

    let background = || browser.evaluate("return getComputedStyle(document.body).backgroundColor");
    let light = background();
    let dark = json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]});
    browser.devtools("Emulation.setEmulatedMedia", dark);
    assert_ne!(background(), light);

    browser.go("machines");
    browser.screenshot("dark-machines");
    browser.go("units/api@1.service");
    browser.sees("#logs", "GET /cart");
    c.on(1, "systemctl kill --kill-who=main --signal=STOP fleet");
    browser.sees("#live", "Out of date");
    browser.sees("#stale", "This is how things stood at");
    c.on(1, "systemctl kill --kill-who=main --signal=KILL fleet");
    browser.sees("#live", "Live");
    let lines = browser.texts(".log > div").len();
    becomes(true, || browser.texts(".log > div").len() > lines + 10);
    browser.screenshot("dark-unit");
    assert_eq!(browser.errors(), json!([]));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn many_units_are_searched_and_paged_by_keyboard_and_an_outage_of_etcd_is_shown() {
    let c = Cluster::boot(&["agent_ttl=1h\netcd_request_timeout=10"]);
    c.unit("job@", "MachineMetadata=disk=ssd");
    c.file("web", SLEEP);
    let names: Vec<_> = (1..5000).map(|n| format!("job@{n}")).collect();
    c.ctl(&format!("start --request-timeout 120 --no-block web {}", names.join(" ")));
    let (_ui, link) = c.serve_console();
    let browser = Browser::open(&c, &link);
    browser.sees("#attention", "and 4991 more units");

    browser.press(&format!("/job{ENTER}"));
    browser.sees(".pager", "1–50 of 4999");
    browser.click("a[rel=next]");
    browser.sees(".pager", "51–100 of 4999");
    browser.type_into("#search", "JOB@4876 ssd");
    browser.sees(".pager", "1–1 of 1");

    // The focus must stay where it is while the page is refreshed.
    browser.press(&String::from_iter([TAB; 3]));
    c.ctl("metadata set host1 disk=hdd");
    browser.sees("#units", "hdd");
    browser.press(&ENTER.to_string());
    browser.sees("h1", "job@4876.service unplaced");

    c.etcd[0].power_off().unwrap();
    browser.sees("#live", "Out of date");
    browser.sees("h1", "job@4876.service");
    c.etcd[0].start().unwrap();
    browser.sees("#live", "Live");
    assert_eq!(browser.errors(), json!([]));
}
