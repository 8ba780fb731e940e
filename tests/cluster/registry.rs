//! The registry's own calls on real etcd, for what no daemon can be made to show.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fleet_client::Dialer;
use fleet_link::Registration;
use fleet_link::SessionState;
use fleet_model::{Presence, UnitUpdate};
use fleet_registry::{Error, News, Registry, Scope, Settings};
use tokio::runtime::Runtime;

use crate::harness::{Cluster, PREFIX, SLEEP, becomes};

/// Leads from this process into the lab's network.
fn dialer(c: &Cluster) -> Dialer {
    c.on(1, "systemd-run socat UNIX-LISTEN:/shared/etcd,fork TCP:10.77.0.201:2379");
    let socket = c.shared().join("etcd");
    becomes(true, || socket.exists());
    Arc::new(move |_| {
        let stream = std::os::unix::net::UnixStream::connect(&socket)?;
        stream.set_nonblocking(true)?;
        Ok(Box::new(tokio::net::UnixStream::from_std(stream)?))
    })
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_deposed_leaders_writes_fail() {
    let c = Cluster::boot(&["disable_engine=true"]);
    let dialer = dialer(&c);
    let registry = Registry::new(Settings { dialer: Some(dialer), ..Settings::default() });
    let ttl = Duration::from_secs(60);
    let member = Registration { id: "test".parse().unwrap(), presence: Presence::default(), ttl };
    let (_, latest) = tokio::sync::watch::channel(member.clone());
    let (sender, mut standing) = tokio::sync::watch::channel(SessionState::Opening);
    let test = async {
        let lease = standing.wait_for(|s| s.id().is_some()).await.unwrap().id().unwrap();
        let deposed = registry.campaign(&member.id, lease).await;
        let records = registry.read(&Scope::Everything).await.unwrap();
        let name = "web.service".parse().unwrap();
        let plan =
            [vec![UnitUpdate { name, placement: None, assign: Vec::new(), withdraw: Vec::new() }]];
        assert!(deposed.store(&records, &plan, &[]).await.is_ok());

        c.etcd(&format!("del {PREFIX}leader"));
        let successor = registry.campaign(&member.id, lease).await;
        assert!(matches!(deposed.store(&records, &plan, &[]).await, Err(Error::Superseded)));
        assert!(successor.store(&records, &plan, &[]).await.is_ok());
    };
    Runtime::new().unwrap().block_on(async {
        tokio::select! {
            () = test => {}
            error = registry.stay_registered(&latest, &sender) => panic!("{error}"),
        }
    });
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn an_audit_passes_a_whole_mirror_and_finds_one_that_has_lost_an_event() {
    let c = Cluster::boot(&["agent_ttl=1h"]);
    let (dialer, resync_interval) = (Some(dialer(&c)), Duration::from_millis(200));
    let request_timeout = Duration::from_secs(20);
    let registry =
        Registry::new(Settings { dialer, resync_interval, request_timeout, ..Settings::default() });
    let (runtime, mut mirror) = (Runtime::new().unwrap(), registry.mirror(Scope::Everything));
    let resync = |mirror: &mut fleet_registry::WatchCache| {
        std::iter::repeat_with(|| runtime.block_on(mirror.advance()).unwrap())
            .find(|news| *news >= News::Audit)
    };
    assert_eq!(resync(&mut mirror), Some(News::Listing));

    c.file("web@", SLEEP);
    c.ctl("start web@1 web@2");
    c.ctl("restart web@1");
    c.ctl("destroy web@2");
    c.etcd(&format!("put {PREFIX}policy garbage"));
    while mirror.records().damage().is_empty() {
        assert_eq!(resync(&mut mirror), Some(News::Audit));
    }
    assert_eq!(resync(&mut mirror), Some(News::Audit));

    // It is as if no event for a unit had ever arrived.
    *mirror.records() = runtime.block_on(registry.read(&Scope::Machines)).unwrap();
    assert_eq!(resync(&mut mirror), Some(News::Listing));
    assert_eq!(mirror.records().unit_names().count(), 1);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_member_that_answers_late_keeps_its_watches() {
    let c = Cluster::boot(&["agent_ttl=1h"]);
    let (real, dialled) = (dialer(&c), Arc::new(Mutex::new(Vec::new())));
    let far_ends = dialled.clone();
    // Only the first connection leads anywhere.
    let dialer: Dialer = Arc::new(move |uri| {
        let ((near, far), mut far_ends) = (tokio::io::duplex(1 << 16), far_ends.lock().unwrap());
        far_ends.push(far);
        if far_ends.len() == 1 { real(uri) } else { Ok(Box::new(near)) }
    });
    let request_timeout = Duration::from_secs(2);
    let registry =
        Registry::new(Settings { dialer: Some(dialer), request_timeout, ..Settings::default() });
    let (runtime, mut mirror) = (Runtime::new().unwrap(), registry.mirror(Scope::UnitNames));
    runtime.block_on(mirror.advance()).unwrap();

    let asked_so_far = dialled.lock().unwrap().len();
    c.etcd[0].set_frozen(true).unwrap();
    let reading = runtime.spawn(async move { registry.read(&Scope::Machines).await });
    becomes(true, || dialled.lock().unwrap().len() > asked_so_far);
    c.etcd[0].set_frozen(false).unwrap();
    assert_eq!(runtime.block_on(reading).unwrap().unwrap().machines().count(), 1);

    c.file("web", SLEEP);
    c.ctl("submit web");
    assert_eq!(runtime.block_on(mirror.advance()).unwrap(), News::Changes);
}
