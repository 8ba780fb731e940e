//! The options for services, cycles of waits, and the rendering of live files.
#![cfg(test)]

use std::collections::BTreeMap;
use std::sync::Arc;

use fleet_model::{
    Endpoint, EndpointState, Endpoints, LiveInput, NotRendered, ServiceView, UnitFile, UnitSpec,
    check_waits, render_live_files,
};

fn parse(name: &str, options: &str) -> Result<UnitSpec, String> {
    let file = UnitFile::parse(format!("[X-Fleet]\n{options}\n")).unwrap();
    UnitSpec::new(name.parse().unwrap(), Arc::new(file)).map_err(|problem| problem.to_string())
}

#[test]
fn a_unit_with_a_port_is_an_instance_of_the_service_of_its_name() {
    let service = |name, options| {
        parse(name, options).unwrap().discovery().service.clone().map(|it| it.to_string())
    };
    assert_eq!(service("api@1.service", "Port=http").as_deref(), Some("api"));
    assert_eq!(service("api@1.service", "Port=http\nProvides=shop").as_deref(), Some("shop"));
    assert_eq!(service("api@1.service", "Uses=db"), None);
}

#[test]
fn bad_options_are_refused_with_their_cause() {
    for (name, options, cause) in [
        ("a.service", "Port=8080", "port name"),
        ("a.service", "Port=http=0", "from 1 to 65535"),
        ("a.service", "Port=http=80 http=81", "given twice"),
        ("a.socket", "Port=http", "only a service"),
        ("a.b.service", "Port=http", "cannot be the name of a service"),
        ("a.service", "Uses=db.service", "service name"),
        ("a.service", "WaitFor=db@.service", "is a template"),
        ("a.service", "LiveFile=a.conf", "does not end in .j2"),
        ("a.service", "Port=http\nStopDelay=1h", "is not a time of up to"),
        ("a.service", "HealthCheck=tcp://localhost:${PORT_HTTP}", "no health check"),
    ] {
        let error = parse(name, options).unwrap_err();
        assert!(error.contains(cause), "{options}: {error}");
    }
}

#[test]
fn a_cycle_is_refused_unless_another_instance_can_start_without_it() {
    let a = parse("a.service", "Provides=a\nWaitFor=b").unwrap();
    let b = parse("b.service", "Provides=b\nWaitFor=a").unwrap();
    let seed = parse("seed.service", "Provides=b").unwrap();
    let error = check_waits(&[&a], [&b]).unwrap_err().to_string();
    assert!(error.ends_with("b.service waits for a.service waits for b.service"), "{error}");
    assert!(check_waits(&[&a], [&b, &seed]).is_ok());
    assert!(check_waits(&[&a], []).is_ok());
}

/// Renders the template for `kv@2`, with these instances of `kv`.
fn render(template: &str, instances: &[(u8, EndpointState)]) -> Result<String, NotRendered> {
    let mut endpoints = Endpoints::new();
    for (number, state) in instances {
        let endpoint = Endpoint {
            address: [10, 0, 0, *number].into(),
            ports: [("peer".parse().unwrap(), 7000)].into(),
            metadata: BTreeMap::new(),
            is_global: false,
            state: state.clone(),
        };
        endpoints.insert(format!("kv/m1/kv@{number}.service").parse().unwrap(), endpoint);
    }
    let input = LiveInput {
        templates: [("a.j2".parse().unwrap(), template.to_owned())].into(),
        unit: "kv@2.service".parse().unwrap(),
        machine: "m1".parse().unwrap(),
        metadata: BTreeMap::new(),
        ports: BTreeMap::new(),
        own_service: "kv".parse().ok(),
        services: [("kv".parse().unwrap(), ServiceView::of(&endpoints))].into(),
    };
    render_live_files(input, &|_| {}).outcome.map(|texts| texts.into_values().collect())
}

#[test]
fn a_template_sees_ready_instances_in_order_and_all_only_once_each_has_its_ports() {
    use EndpointState::{Placed, Ready, Unready};
    let list = |call| {
        format!("{{% for i in {call} %}}{{{{ i.address }}}}:{{{{ i.ports.peer }}}} {{% endfor %}}")
    };
    let [ready, all, three] =
        ["service('kv')", "service('kv', all=true)", "service('kv', at_least=3)"].map(list);
    let members = [(10, Ready), (2, Unready), (9, Ready)];
    let waiting = |what: &str| Err(NotRendered::Waiting(what.into()));

    assert_eq!(render(&ready, &members).unwrap(), "10.0.0.9:7000 10.0.0.10:7000 ");
    assert_eq!(render(&all, &members).unwrap(), "10.0.0.2:7000 10.0.0.9:7000 10.0.0.10:7000 ");
    assert_eq!(render(&three, &members), waiting("kv to have 3 ready instances, not 2"));
    for incomplete in [&[(1, Placed), (2, Unready)][..], &[(1, Ready)]] {
        assert_eq!(render(&all, incomplete), waiting("the addresses of all instances of kv"));
    }
}
