//! Begins the rotation that has been asked for, and moves it on when the hosts have taken a step.
//!
//! Every control host does this, and a conditional write decides between them. It is no duty of the
//! leader's, because it needs the authority's key, and must work where the engine is turned off.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::Result;
use fleet_model::{Event, Rotation, RotationMove};
use fleet_pki::Identity;
use fleet_registry::{Audit, ENGINE, Records, Registry, Scope, now};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(crate) async fn keep_advancing(identity: &Identity, registry: &Registry) -> Infallible {
    loop {
        wait_for_rotation(registry).await;

        // The hosts are many, so they are followed only while it matters.
        let mut cache = registry.watch_cache(Scope::RotationHosts);
        loop {
            // The heartbeat reports an etcd that cannot be reached, and the cache pauses itself.
            if cache.advance().await.is_err() {
                continue;
            }
            if !cache.records().is_rotating() {
                break;
            }
            if let Err(error) = store_next_step(identity, registry, cache.records()).await {
                tracing::warn!("cannot move the rotation on: {error:#}");
                cache.set_alarm(Some(Instant::now() + RETRY_PAUSE));
            }
        }
    }
}

async fn wait_for_rotation(registry: &Registry) {
    let mut cache = registry.watch_cache(Scope::Rotation);
    while cache.advance().await.is_err() || !cache.records().is_rotating() {}
}

async fn store_next_step(
    identity: &Identity,
    registry: &Registry,
    records: &Records,
) -> Result<()> {
    let next = match records.rotation_state().next_move() {
        None => return Ok(()),
        Some(RotationMove::Advance(next)) => next,
        Some(RotationMove::Begin) => {
            // etcd may have been emptied or rewound since the last rotation, so this host is asked too.
            let known = [records.rotation().cloned(), identity.rotation()?];
            let last_began = known.into_iter().flatten().map(|it| it.position.began).max();
            // Hosts order rotations by this time, so it must rise even if the clock has gone back.
            let began = last_began.map_or(now(), |last| now().max(last + 1));
            identity.propose_rotation(began)?
        }
    };
    // After a conflict, the write that has won brings us here again.
    let _outcome =
        registry.store_rotation(records, &next, &Audit::new(ENGINE, event(&next))).await?;
    Ok(())
}

fn event(rotation: &Rotation) -> Event {
    if rotation.is_finished {
        return Event::new("the authority has been replaced");
    }
    Event::new(format!("the rotation is at {}", rotation.position.step))
}
