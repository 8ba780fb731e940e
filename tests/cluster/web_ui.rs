//! `fleetctl ui`, in a real browser.

use std::io::{BufRead, BufReader};

use base64::prelude::{BASE64_STANDARD, Engine};
use fleet_lab::finish;

use crate::browser::{Browser, Process};
use crate::harness::{Cluster, SLEEP, assert_has, becomes};

const STACK: &str = "name = 'shop'\n[update]\nmin_healthy = '0.2s'\nzone_key = 'az'\npromote = 'manual'\n[[group]]\nname = 'web'\nunit = 'web@.service'\ncount = 3\n";
const MARKUP: &str = "<img/src/onerror=alert(1)><b>bold</b>";

fn serve(c: &Cluster) -> (Process, String) {
    let mut ui = Process(c.spawn_ctl("ui"));
    let url = BufReader::new(ui.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    (ui, url)
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn it_shows_the_cluster_live_and_keeps_text_as_text() {
    let hosts = ["a", "b", "c"]
        .map(|zone| format!("agent_ttl=30\nmetadata=az={zone}\nresources=memory=8G,cpu=4"));
    let c = Cluster::boot(&hosts.each_ref().map(String::as_str));
    c.unit("web@", "Resources=memory=1G cpu=0.5");
    c.unit("db", "Resources=memory=4G cpu=2");
    c.unit("train", "Resources=gpu=1");
    c.share("shop.toml", STACK.replace("manual", "auto")).unwrap();
    c.ctl("start db");
    let (_ui, url) = serve(&c);
    let browser = Browser::open(&c, &url);
    becomes(["3 machines · 1 unit"], || browser.texts("#summary"));
    assert_eq!(
        browser.texts("#machines h3"),
        ["az=a · 1 machine", "az=b · 1 machine", "az=c · 1 machine"]
    );
    assert_has(&browser.texts(".card")[0], "memory 4G of 8G");

    c.ctl("apply shop.toml");
    c.ctl("start --no-block train");
    c.unit("web@", "Resources=memory=2G cpu=1");
    c.share("shop.toml", STACK).unwrap();
    c.ctl("apply --no-block shop.toml");
    becomes(true, || {
        browser.texts("#work tr").concat().contains("shop apply, revision 2 awaiting-promotion 1/3")
    });
    assert_has(&browser.texts("#units tr")[1], "train.service unplaced on ");
    assert_has(&browser.texts("#units tr")[1], "the machine has no gpu");
    becomes(true, || {
        browser.texts("#events tr").concat().contains("engine shop, revision 2: awaiting-promotion")
    });
    if let Some(file) = std::env::var_os("UI_SCREENSHOT") {
        std::fs::write(file, BASE64_STANDARD.decode(browser.screenshot()).unwrap()).unwrap();
    }

    c.ctl(&format!("metadata set 11 az={MARKUP}"));
    c.unit("odd", "MachineMetadata=az=nowhere");
    c.ctl("start --no-block odd");
    for part in ["#machines", "#units", "#events"] {
        becomes(true, || browser.texts(part)[0].contains(MARKUP));
    }
    assert_eq!(browser.texts("main img, td b, h3 b").len(), 0);
    assert_eq!(browser.errors(), serde_json::json!([]));

    let (root, _secret) = url.trim_end_matches('/').rsplit_once('/').unwrap();
    for (flags, code) in [(format!("{root}/feed"), "404"), (format!("-XPOST {url}feed"), "405")] {
        assert_eq!(
            finish(
                c.on_network("curl")
                    .args(["--silent", "--noproxy", "*", "-w%{http_code}"])
                    .args(flags.split(' '))
            )
            .unwrap()
            .stdout,
            code
        );
    }

    c.etcd[0].power_off().unwrap();
    becomes(["out of date"], || browser.texts("#link"));
    becomes(true, || browser.texts("#notes")[0].contains("cannot reach etcd"));
    c.etcd[0].start().unwrap();
    becomes(["live"], || browser.texts("#link"));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn ten_thousand_units_can_be_searched_and_paged() {
    let c = Cluster::boot(&["agent_ttl=1h\netcd_request_timeout=10"]);
    c.unit("job@", "MachineMetadata=disk=ssd");
    c.file("web", SLEEP);
    let names: Vec<_> = (1..10_000).map(|n| format!("job@{n}")).collect();
    c.ctl(&format!("start --request-timeout 120 --no-block web {}", names.join(" ")));
    let (_ui, url) = serve(&c);
    let browser = Browser::open(&c, &url);
    becomes(["1 running", "9,999 unplaced"], || browser.texts("#states button"));
    assert_eq!(browser.texts("#units tr").len(), 1 + 50);
    browser.click("#units .more");
    assert_eq!(browser.texts("#units tr").len(), 1 + 200);

    browser.type_into("#search", "JOB@9876 ssd");
    becomes(1 + 1, || browser.texts("#units tr").len());
    browser.type_into("#search", "");
    browser.click("#states button");
    assert_eq!(browser.texts("#units tr")[1..], ["web.service host1 running"]);
    assert_eq!(browser.errors(), serde_json::json!([]));
}
