//! TLS, logins, and going straight to etcd.

use fleet_lab::{Lab, eventually, finish};

use crate::harness::{Cluster, SLEEP, assert_has, becomes, blueprint};

pub const CERTIFICATES: &str = "set -e
    key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    openssl req -x509 $key -subj /CN=ca -keyout ca.key -out ca.pem
    openssl req -x509 $key -subj /CN=peer -keyout peer.key -out peer.pem -CA ca.pem -CAkey ca.key \
        -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:10.77.0.201,IP:10.77.0.1";
const TLS_FLAGS: &str = "--ca-file ca.pem --cert-file peer.pem --key-file peer.key";

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_etcd_driver_needs_no_daemon_of_its_own() {
    let c = Cluster::boot(&["etcd_key_prefix=/other"]);
    c.file("web", SLEEP);
    let direct = "--driver=etcd --endpoint http://10.77.0.201:1,http://10.77.0.201:2379";
    assert_has(&c.ctl(&format!("{direct} --etcd-key-prefix /other/ start web")), "launched on");
    assert_eq!(
        c.ctl(&format!("{direct} --etcd-key-prefix /other list-units")),
        c.ctl("list-units")
    );
    assert_eq!(c.rows(&format!("{direct} list-units")).len(), 0);
    assert_has(&c.ctl_fails("--endpoint http://10.77.0.201:2379 list-units"), "add --driver=etcd");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn etcd_and_an_api_proxy_are_reached_with_client_certificates() {
    let url = "https://10.77.0.201:2379";
    let settings = format!(
        "etcd_servers={url}\netcd_cafile=/shared/ca.pem\n\
         etcd_certfile=/shared/peer.pem\netcd_keyfile=/shared/peer.key"
    );
    let c = Cluster(Lab::build(&blueprint(&[&settings])).unwrap());
    finish(c.on_network("sh").args(["-c", CERTIFICATES]).current_dir(c.shared()))
        .unwrap()
        .ok()
        .unwrap();
    let flags = format!(
        "--listen-client-urls={url} --advertise-client-urls={url} --client-cert-auth \
         --trusted-ca-file=@/ca.pem --cert-file=@/peer.pem --key-file=@/peer.key"
    );
    let flags = flags.split(' ').map(|flag| flag.replace('@', c.shared().to_str().unwrap()));
    c.etcd[0].start_with(&flags.collect::<Vec<_>>()).unwrap();
    c.host(1).power_on().unwrap();
    c.host(1).await_registration().unwrap();
    c.file("web", SLEEP);
    c.ctl("start web");

    let listing = c.ctl("list-units");
    assert_eq!(c.ctl(&format!("--driver etcd --endpoint {url} {TLS_FLAGS} list-units")), listing);
    c.ctl_fails(&format!("--driver etcd --endpoint {url} --ca-file ca.pem list-units"));
    let proxy = "OPENSSL-LISTEN:443,fork,cert=peer.pem,key=peer.key,cafile=ca.pem";
    c.on(1, &format!("systemd-run --working-directory /shared socat {proxy} UNIX:/run/fleet.sock"));
    becomes(listing, || {
        c.try_ctl(&format!("--endpoint https://10.77.0.1 {TLS_FLAGS} list-units")).stdout
    });
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_password_login_outlasts_its_tokens() {
    let mut plan =
        blueprint(&["etcd_username=root\netcd_password='se#cret'\nagent_ttl=1h\nverbosity=1"]);
    plan.etcd_flags = vec!["--auth-token-ttl=2".into(), "--bcrypt-cost=4".into()];
    let c = Cluster(Lab::build(&plan).unwrap());
    c.etcd[0].start().unwrap();
    eventually(|| finish(c.etcdctl().args(["user", "add", "root:se#cret"]))?.ok()).unwrap();
    c.etcd("user grant-role root root");
    c.etcd("auth enable");
    c.host(1).power_on().unwrap();
    c.host(1).await_registration().unwrap();
    c.file("web@", SLEEP);
    c.ctl("start web@1");

    // Any use of a token renews it, so etcd's own clock is watched through a lease.
    let as_root = |arguments: &str| c.etcd(&format!("--user root:se#cret {arguments}"));
    let lease = as_root("lease grant 5").split(' ').nth(1).unwrap().to_owned();
    becomes(false, || as_root("lease list").contains(&lease));
    c.ctl("start web@2");
    c.await_log(1, "invalid auth token");

    c.host(1).configure("etcd_password=wrong").unwrap();
    c.on(1, "systemctl restart fleet");
    assert_has(&c.ctl_fails("list-units"), "authentication failed");
    assert_eq!(c.layout(), "1: web@1 web@2");
    assert!(!c.on(1, "journalctl --unit fleet").contains("se#cret"));
}
