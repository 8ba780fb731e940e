//! The registry's own calls on real etcd, for what no daemon can be made to show.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fleet_client::Dialer;
use fleet_link::Registration;
use fleet_link::SessionState;
use fleet_model::{
    Event, Presence, RecordChange, Rotation, RotationPosition, RotationStep, UnitUpdate,
};
use fleet_registry::{
    Audit, CacheUpdate, ClusterUpdate, ClusterWatch, ENGINE, Error, EtcdSettings, Records,
    Registry, Scope, SharedCache,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Runtime;

use crate::harness::{Cluster, PREFIX, SLEEP, becomes};

fn dialer(c: &Cluster) -> Dialer {
    c.dialer_to("10.77.0.201:2379")
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_deposed_leaders_writes_fail() {
    let c = Cluster::boot(&["disable_engine=true"]);
    let dialer = dialer(&c);
    let registry = Registry::new(EtcdSettings { dialer: Some(dialer), ..EtcdSettings::default() });
    let ttl = Duration::from_secs(60);
    let registration =
        Registration { id: "test".parse().unwrap(), presence: Presence::default(), ttl };
    let (_, latest) = tokio::sync::watch::channel(registration.clone());
    let (sender, mut session_state) = tokio::sync::watch::channel(SessionState::Opening);
    let test = async {
        let session = session_state.wait_for(|s| s.id().is_some()).await.unwrap().id().unwrap();
        let deposed = registry.campaign(&registration.id, session).await;
        let records = registry.read(&Scope::Everything).await.unwrap();
        let name = "web.service".parse().unwrap();
        let plan =
            [vec![UnitUpdate { name, placement: None, assign: Vec::new(), withdraw: Vec::new() }]];
        assert!(deposed.store_plan(&records, &plan, &[]).await.is_ok());

        c.etcd(&format!("del {PREFIX}leader"));
        let successor = registry.campaign(&registration.id, session).await;
        assert!(matches!(deposed.store_plan(&records, &plan, &[]).await, Err(Error::Superseded)));
        assert!(successor.store_plan(&records, &plan, &[]).await.is_ok());
    };
    let link = fleet_registry::RegistryLink {
        registry: registry.clone(),
        registration: registration.clone(),
        session: sender.subscribe(),
        secret_keys: fleet_client::SecretKeys::FromOperator(c.shared().join("secret.key")),
    };
    Runtime::new().unwrap().block_on(async {
        tokio::select! {
            () = test => {}
            error = fleet_link::stay_registered(&link, &latest, &sender) => panic!("{error}"),
        }
    });
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_rotation_begins_once_even_if_one_watch_is_ahead_of_another() {
    let c = Cluster::boot(&[""]);
    let registry = patient_registry(&c);
    let audit = Audit::new(ENGINE, Event::new("a test"));
    let rotation = Rotation {
        position: RotationPosition { began: 1, step: RotationStep::Trust },
        is_finished: false,
        authority: "new".into(),
        previous: "old".into(),
        links: String::new(),
    };
    Runtime::new().unwrap().block_on(async {
        let read = async || registry.read(&Scope::RotationHosts).await.unwrap();
        assert!(registry.request_rotation(&read().await, &audit).await.unwrap().is_stored());
        let seen = read().await;
        assert!(registry.store_rotation(&seen, &rotation, &audit).await.unwrap().is_stored());

        // These are as if the watch on machines had brought later writes, and no other had.
        let seen = registry.read(&Scope::Machines).await.unwrap();
        assert!(!registry.store_rotation(&seen, &rotation, &audit).await.unwrap().is_stored());
    });
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn an_audit_passes_a_whole_cache_and_finds_one_that_has_lost_an_event() {
    let c = Cluster::boot(&["agent_ttl=1h"]);
    let to_garble = Arc::new(Mutex::new(None));
    let registry = Registry::new(EtcdSettings {
        dialer: Some(garbling_once(dialer(&c), to_garble.clone())),
        resync_interval: Duration::from_millis(200),
        request_timeout: Duration::from_secs(20),
        ..EtcdSettings::default()
    });
    let runtime = Runtime::new().unwrap();
    let mut cache = SharedCache::new(registry).watch_cluster();
    let resync = |cache: &mut ClusterWatch| {
        std::iter::repeat_with(|| runtime.block_on(cache.advance()).unwrap())
            .find(|update| matches!(update, ClusterUpdate::Audited | ClusterUpdate::Listed))
    };
    assert_eq!(resync(&mut cache), Some(ClusterUpdate::Listed));

    c.file("web@", SLEEP);
    c.ctl("start web@1 web@2");
    c.ctl("restart web@1");
    c.ctl("destroy web@2");
    c.etcd(&format!("put {PREFIX}policy garbage"));
    while cache.records().damage().is_empty() {
        assert_eq!(resync(&mut cache), Some(ClusterUpdate::Audited));
    }
    assert_eq!(resync(&mut cache), Some(ClusterUpdate::Audited));

    // Each audit opens a new watch. If that overtakes the garbled event, it brings the event again,
    // and another must be tried.
    let has_lost_an_event = (0..10).any(|attempt| {
        let unit = format!("lost{attempt}");
        *to_garble.lock().unwrap() = Some(format!("unit/{unit}"));
        c.file(&unit, SLEEP);
        c.ctl(&format!("submit {unit}"));
        loop {
            let update = resync(&mut cache);
            let has_found_it = cache.records().unit_names().count() == 2 + attempt;
            if update == Some(ClusterUpdate::Listed) {
                assert!(has_found_it);
                return true;
            }
            if has_found_it {
                return false;
            }
        }
    });
    assert!(has_lost_an_event);
}

/// Takes the text once etcd sends it, and changes its first letter on the way.
fn garbling_once(real: Dialer, text: Arc<Mutex<Option<String>>>) -> Dialer {
    Arc::new(move |uri| {
        let (mut from_etcd, mut to_etcd) = tokio::io::split(real(uri)?);
        let (near, far) = tokio::io::duplex(1 << 16);
        let (mut from_client, mut to_client) = tokio::io::split(far);
        tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_etcd).await });
        let text = text.clone();
        tokio::spawn(async move {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(count @ 1..) = from_etcd.read(&mut buffer).await {
                text.lock().unwrap().take_if(|text| {
                    let found =
                        buffer[..count].windows(text.len()).position(|it| it == text.as_bytes());
                    found.inspect(|at| buffer[*at] = b'x').is_some()
                });
                to_client.write_all(&buffer[..count]).await?;
            }
            std::io::Result::Ok(())
        });
        Ok(Box::new(near))
    })
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_member_that_answers_late_keeps_its_watches() {
    let c = Cluster::boot(&["agent_ttl=1h"]);
    let real = dialer(&c);
    let dialled = Arc::new(Mutex::new(Vec::new()));
    let far_ends = dialled.clone();
    // Only the first connection leads anywhere.
    let dialer: Dialer = Arc::new(move |uri| {
        let (near, far) = tokio::io::duplex(1 << 16);
        let mut far_ends = far_ends.lock().unwrap();
        far_ends.push(far);
        if far_ends.len() == 1 { real(uri) } else { Ok(Box::new(near)) }
    });
    let request_timeout = Duration::from_secs(2);
    let registry = Registry::new(EtcdSettings {
        dialer: Some(dialer),
        request_timeout,
        ..EtcdSettings::default()
    });
    let runtime = Runtime::new().unwrap();
    let mut cache = registry.watch_cache(Scope::UnitNames);
    runtime.block_on(cache.advance()).unwrap();

    let asked_so_far = dialled.lock().unwrap().len();
    c.etcd[0].set_frozen(true).unwrap();
    let reading = runtime.spawn(async move { registry.read(&Scope::Machines).await });
    becomes(true, || dialled.lock().unwrap().len() > asked_so_far);
    c.etcd[0].set_frozen(false).unwrap();
    assert_eq!(runtime.block_on(reading).unwrap().unwrap().machines().count(), 1);

    c.file("web", SLEEP);
    c.ctl("submit web");
    let submitted = RecordChange::Unit("web.service".parse().unwrap());
    assert_eq!(runtime.block_on(cache.advance()).unwrap(), CacheUpdate::Changed(vec![submitted]));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_whole_cache_is_not_listed_again_after_etcd_has_stalled() {
    let c = Cluster::boot(&["agent_ttl=1h"]);
    let registry = Registry::new(EtcdSettings {
        endpoints: vec![c.etcd[0].url()],
        dialer: Some(dialer(&c)),
        request_timeout: Duration::from_secs(2),
        ..EtcdSettings::default()
    });
    let runtime = Runtime::new().unwrap();
    let mut cache = SharedCache::new(registry.clone()).watch_cluster();
    assert_eq!(runtime.block_on(cache.advance()).unwrap(), ClusterUpdate::Listed);
    let mut submit_and_follow = |unit: &str| {
        c.file(unit, SLEEP);
        becomes(Some(0), || c.try_ctl(&format!("submit {unit}")).code);
        while !cache.records().unit_names().any(|name| name.as_str().starts_with(unit)) {
            assert_ne!(runtime.block_on(cache.advance()).unwrap(), ClusterUpdate::Listed);
        }
    };
    submit_and_follow("before");

    // A request that has no answer gives up the connection, and the watch with it.
    c.etcd[0].set_frozen(true).unwrap();
    assert!(runtime.block_on(registry.read(&Scope::Machines)).is_err());
    c.etcd[0].set_frozen(false).unwrap();
    submit_and_follow("after");
}

/// Everything in the records that these tests change, as text.
fn summary(records: &Records) -> Vec<String> {
    let units = records.unit_names().map(|name| {
        let unit = records.unit(name).map(|unit| unit.map(|unit| unit.intent));
        format!("{name}: {unit:?} {:?}", records.placement(name))
    });
    let statuses = records.statuses().map(|status| format!("{status:?}"));
    let machines = records.machines().map(|machine| format!("{machine:?}"));
    units.chain(statuses).chain(machines).chain(records.damage()).collect()
}

pub fn patient_registry(c: &Cluster) -> Registry {
    let request_timeout = Duration::from_secs(20);
    Registry::new(EtcdSettings {
        dialer: Some(dialer(c)),
        request_timeout,
        ..EtcdSettings::default()
    })
}

fn only(unit: &str) -> Scope {
    Scope::Units([unit.parse().unwrap()].into())
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_shared_cache_answers_as_etcd_does_whatever_has_been_asked_before() {
    let c = Cluster::boot(&["agent_ttl=1h"]);
    let registry = patient_registry(&c);
    let cache = SharedCache::new(registry.clone());
    let runtime = Runtime::new().unwrap();
    // The scopes grow, so that each is partly known from the one before.
    let scopes = [only("web@1.service"), Scope::Machines, Scope::Statuses, Scope::Everything];
    let compare = |after: &str| {
        for scope in &scopes {
            // The daemon may still be writing, so two equal readings must enclose the cache's.
            let (stored, cached) = std::iter::repeat_with(|| {
                let read = || summary(&runtime.block_on(registry.read(scope)).unwrap());
                let before = read();
                let cached = summary(&runtime.block_on(cache.view(scope)).unwrap());
                (before == read()).then_some((before, cached))
            })
            .flatten()
            .next()
            .unwrap();
            assert_eq!(cached, stored, "{scope:?} after {after}");
        }
    };

    c.file("web@", SLEEP);
    for command in ["start web@1 web@2", "restart web@1", "destroy web@2", "unload web@1"] {
        c.ctl(command);
        compare(command);
    }
    for command in [
        format!("put {PREFIX}unit/web@1.service garbage"),
        "put /another/program value".into(),
        format!("del {PREFIX}unit/web@1.service"),
    ] {
        c.etcd(&command);
        compare(&command);
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn many_subscribers_share_one_watch_and_each_sees_its_own_unit() {
    const SUBSCRIBERS: usize = 20;
    let c = Cluster::boot(&["agent_ttl=1h"]);
    let cache = SharedCache::new(patient_registry(&c));
    let runtime = Runtime::new().unwrap();
    let watchers = || {
        let metrics = c.on(1, "curl --silent http://10.77.0.201:2379/metrics");
        let count =
            |line: &str| line.strip_prefix("etcd_debugging_mvcc_watcher_total ")?.parse().ok();
        metrics.lines().find_map::<usize, _>(count).unwrap()
    };
    c.file("web@", SLEEP);
    // The leader and the agent have their own watches open once a unit runs.
    c.ctl("start web@0");
    let before = watchers();

    let names: Vec<_> = (1..=SUBSCRIBERS).map(|n| format!("web@{n}.service")).collect();
    let mut subscriptions: Vec<_> = names.iter().map(|name| cache.subscribe(only(name))).collect();
    for subscription in &mut subscriptions {
        assert_eq!(runtime.block_on(subscription.next()).unwrap().unit_names().count(), 0);
    }
    // The daemon's own watches come and go with its resyncs, so the count cannot be exact.
    assert!(watchers() < before + SUBSCRIBERS / 2);

    c.ctl(&format!("submit {}", names.join(" ")));
    for (name, subscription) in names.iter().zip(&mut subscriptions) {
        let seen = std::iter::repeat_with(|| {
            let records = runtime.block_on(subscription.next()).unwrap();
            records.unit_names().map(ToString::to_string).collect::<Vec<_>>()
        })
        .find(|seen| !seen.is_empty());
        assert_eq!(seen, Some(vec![name.clone()]));
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_cache_that_has_fallen_far_behind_catches_up_in_whole_revisions() {
    const PER_REVISION: usize = 120;
    const REVISIONS: usize = 50;
    let c = Cluster::boot(&["disable_engine=true"]);
    let dialer = dialer(&c);
    let settings = EtcdSettings { dialer: Some(dialer.clone()), ..EtcdSettings::default() };
    Runtime::new().unwrap().block_on(async {
        let mut cache = Registry::new(settings).watch_cache(Scope::Machines);
        cache.advance().await.unwrap();

        let channel = fleet_client::Tls::default().channel("http://etcd", Some(dialer)).unwrap();
        let channel = etcd_client::Channel::Tonic(channel);
        let mut etcd = etcd_client::Client::from_channel(channel, None).await.unwrap();
        for revision in 0..REVISIONS {
            let key = |index| format!("{PREFIX}machine/m{revision}x{index}");
            let puts = (0..PER_REVISION).map(|index| etcd_client::TxnOp::put(key(index), "", None));
            etcd.txn(etcd_client::Txn::new().and_then(Vec::from_iter(puts))).await.unwrap();
        }

        let mut batch_sizes = Vec::new();
        while batch_sizes.iter().sum::<usize>() < PER_REVISION * REVISIONS {
            let update = cache.advance().await.unwrap();
            let CacheUpdate::Changed(changes) = update else { panic!("{update:?}") };
            batch_sizes.push(changes.len());
        }
        let is_whole_and_bounded =
            |size: &usize| size.is_multiple_of(PER_REVISION) && *size <= 5_040;
        assert!(batch_sizes.iter().all(is_whole_and_bounded), "{batch_sizes:?}");
    });
}
