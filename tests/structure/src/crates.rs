//! What each layer must not depend on.

use crate::workspace::dependencies_of;

const ETCD: [&str; 2] = ["fleet-registry", "etcd-client"];
const ASYNC: [&str; 3] = ["tokio", "futures-core", "futures-util"];

#[track_caller]
fn assert_independent(package: &str, forbidden: &[&str]) {
    let dependencies = dependencies_of(package);
    assert!(!dependencies.is_empty(), "cargo lists no dependencies of {package}");
    for name in forbidden {
        assert!(!dependencies.contains(*name), "{package} must not depend on {name}");
    }
}

#[test]
fn decisions_need_no_async_runtime_and_no_etcd() {
    for package in ["fleet-model", "fleet-scheduler"] {
        assert_independent(package, &[&ASYNC[..], &ETCD].concat());
    }
}

#[test]
fn the_agent_and_the_clients_know_nothing_of_etcd() {
    for package in ["fleet-agent", "fleet-link", "fleet-client", "fleet-console"] {
        assert_independent(package, &ETCD);
    }
}

#[test]
fn the_registry_and_the_agent_make_no_scheduling_decisions() {
    for package in ["fleet-registry", "fleet-agent"] {
        assert_independent(package, &["fleet-scheduler"]);
    }
}

#[test]
fn indirect_dependencies_are_seen() {
    assert!(dependencies_of("fleet-engine").contains("etcd-client"));
}
