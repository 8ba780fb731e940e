//! Who gets in, for how long, and from where.

use fleet_lab::finish;
use fleet_proto::records::ConsoleSession;
use prost::Message;

use super::CONSOLE;
use crate::browser::Browser;
use crate::harness::{Cluster, assert_has, becomes};

const ORIGIN: &str = "-HOrigin: https://10.77.0.1:49153";

/// The head and the body of an answer. The certificate must be the cluster's.
fn curl(c: &Cluster, url: &str, flags: &[&str]) -> String {
    let mut curl = c.on_network("curl");
    curl.args([
        "--silent",
        "--show-error",
        "--noproxy",
        "*",
        "--include",
        "--max-time",
        "20",
        "--cacert",
    ]);
    curl.arg(c.host(1).path("/var/lib/fleet/ca.pem")).args(flags).arg(url);
    finish(&mut curl).unwrap().stdout
}

fn status(answer: &str) -> &str {
    answer.split(' ').nth(1).unwrap_or(answer)
}

/// Signs in, and returns the flag that sends the session's cookie.
fn sign_in(c: &Cluster, proof: &str) -> Option<String> {
    let answer = curl(
        c,
        &format!("{CONSOLE}sign-in"),
        &[ORIGIN, "--data-urlencode", &format!("proof={proof}")],
    );
    let cookie = answer.lines().find_map(|line| line.strip_prefix("set-cookie: "))?;
    assert_has(cookie, "HttpOnly; SameSite=Lax; Secure; Path=/ui/; Max-Age=43200");
    Some(format!("-HCookie: {}", cookie.split(';').next()?))
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_role_sees_and_does_only_what_it_may_until_its_credential_is_revoked() {
    let c = Cluster::with_shop();
    c.ctl("credential issue bob bob.json --role read-only");
    c.ctl("credential issue ci ci.json --role deployer --stack other --machines team=other");
    let browser = Browser::open(&c, &format!("{CONSOLE}stacks/shop"));
    browser.type_into("input[name=proof]", &c.token_in("bob.json"));
    browser.click("button.primary");
    browser.sees("#logs", "Your role may not read these logs");
    assert_eq!(browser.texts("[data-action], #variables, #revisions a").len(), 0);

    for file in ["bob.json", "ci.json"] {
        let cookie = sign_in(&c, &c.shared_text(file)).unwrap();
        let get = |page: &str| curl(&c, &format!("{CONSOLE}{page}"), &[&cookie]);
        for page in [
            "units/api@1.service/files",
            "stacks/shop/revisions/1",
            "confirm?action=drain&subject=1111",
        ] {
            assert_eq!(status(&get(page)), "403", "{file}: {page}");
        }
        assert_has(&get("streams/logs?stack=shop"), "may not read the logs");
        assert_has(&get("streams/logs?units=*"), "may not read the logs");
        assert!(!get("units/api@1.service").contains("data-action"));
        let restart = [&cookie, ORIGIN, "--data", "action=restart&subject=api@1.service"];
        assert_eq!(status(&curl(&c, &format!("{CONSOLE}confirm"), &restart)), "403", "{file}");
    }

    // A new credential of the same name must not revive the session.
    c.ctl("credential revoke bob");
    c.ctl("credential issue bob bob2.json --role admin");
    browser.sees("main", "Your session has ended");
    browser.upload("#credential-file", &c.shared().join("bob2.json"));
    browser.sees("#logs", "GET /cart");
    browser.click("#sign-out");
    browser.sees("h1", "Sign in");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn links_work_once_sessions_end_and_other_sites_are_refused() {
    let c = Cluster::joined(&["agent_ttl=60\nconsole_hosts=fleet.example.com", "agent_ttl=60"]);
    let new_link = || {
        c.ctl("ui --link").trim().strip_prefix(&format!("{CONSOLE}sign-in#")).unwrap().to_owned()
    };
    let home = |flags: &[&str]| status(&curl(&c, CONSOLE, flags)).to_owned();
    let link = new_link();
    assert_eq!(home(&[&format!("-HCookie: fleet_session={link}")]), "401");
    let cookie = sign_in(&c, &link).unwrap();
    assert_eq!(sign_in(&c, &link), None);
    assert_eq!([home(&[&cookie]), home(&[])], ["200", "401"]);
    assert_has(
        &curl(&c, CONSOLE, &[]),
        "content-security-policy: default-src 'none'; script-src 'self'",
    );

    // A session's secret is good for nothing but to be that session.
    let secret = cookie.rsplit('=').next().unwrap();
    assert_eq!(sign_in(&c, secret), None);
    let bearer = format!("-HAuthorization: Bearer {secret}");
    assert_eq!(status(&curl(&c, "https://10.77.0.1:49153/fleet/v1/units", &[&bearer])), "401");
    assert_eq!(status(&curl(&c, "http://10.77.0.1:49153/ui/", &[&cookie])), "403");
    assert_eq!(status(&curl(&c, "https://10.77.0.2:49153/ui/", &[&cookie, "--insecure"])), "403");

    for version in ["--http1.1", "--http2"] {
        assert_eq!(home(&[version, &cookie, "-HHost: evil.example.com"]), "421");
        assert_eq!(home(&[version, &cookie, "-HHost: Fleet.example.com:443"]), "200");
    }
    assert_eq!(home(&[&cookie, "-HSec-Fetch-Site: same-site", "-HSec-Fetch-Mode: no-cors"]), "403");
    let sign_out = |origin: &str| {
        status(&curl(&c, &format!("{CONSOLE}sign-out"), &["-XPOST", &cookie, origin])).to_owned()
    };
    for origin in ["-HOrigin:", "-HOrigin: null", "-HOrigin: https://10.77.0.1:8443"] {
        assert_eq!([sign_out(origin), home(&[&cookie])], ["403", "200"], "{origin}");
    }
    assert_eq!([sign_out(ORIGIN), home(&[&cookie])], ["303", "401"]);

    // Twelve hours are not waited for. The session's record is made older instead.
    let cookie = sign_in(&c, &new_link()).unwrap();
    let keys = c.etcd_as(1, 1, "get --prefix --keys-only /_coreos.com/fleet/console/").stdout;
    let old =
        ConsoleSession { user: "root".into(), expires: 65, ..Default::default() }.encode_to_vec();
    let value = String::from_utf8(old).unwrap();
    c.etcd_as(1, 1, &format!("put {} '{value}'", keys.trim())).ok().unwrap();
    assert_eq!(home(&[&cookie]), "401");

    c.ctl("credential issue ann ann.json --role admin");
    let cookie = sign_in(&c, &c.token_in("ann.json")).unwrap();
    let follow = format!("curl --silent --no-buffer --insecure '{cookie}' {CONSOLE}streams/events");
    c.on(
        2,
        &format!(
            "systemd-run --unit lab-follow --property StandardOutput=file:/shared/stream {follow}"
        ),
    );
    becomes(true, || c.shared_text("stream").contains("issued the credential ann"));
    c.ctl("credential revoke ann");
    becomes(false, || c.try_on(2, "systemctl is-active lab-follow").code == Some(0));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_link_of_fleetctl_ui_works_once_and_only_under_its_own_path_and_host() {
    let c = Cluster::boot(&[""]);
    let (_ui, link) = c.serve_console();
    let (base, secret) = link.split_once("sign-in#").unwrap();
    let origin = base.trim_end_matches('/').rsplit_once('/').unwrap().0;
    let jar = c.shared().join("cookies");
    let jar = jar.to_str().unwrap();
    let form =
        [&format!("-HOrigin: {origin}"), "--data", &format!("proof={secret}"), "--cookie-jar", jar];
    let redeem = || status(&curl(&c, &format!("{base}sign-in"), &form)).to_owned();
    assert_eq!(status(&curl(&c, base, &[])), "401");
    assert_eq!(redeem(), "303");
    assert_eq!(status(&curl(&c, base, &["--cookie", jar])), "200");
    assert_eq!(status(&curl(&c, base, &["--cookie", jar, "-HHost: evil.example.com"])), "421");
    assert_eq!(status(&curl(&c, &format!("{origin}/"), &["--cookie", jar])), "404");
    assert_eq!(redeem(), "401");
    assert_has(&c.ctl_fails("ui --link"), "this daemon serves no console");
}
