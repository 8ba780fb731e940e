//! fleet's HTTP API, through curl.

use fleet_lab::finish;
use serde_json::{Value, json};

use crate::harness::{Cluster, assert_has, becomes};

/// The status and the body. A path that starts with `//` is taken from the root.
pub fn call(c: &Cluster, host: usize, request: &str, body: Option<Value>) -> (u16, Value) {
    let (method, path) = request.split_once(' ').unwrap();
    let path = path.strip_prefix("//").map_or(format!("fleet/v1{path}"), str::to_owned);
    let socket = c.host(host).endpoint().unwrap().replace("unix://", "");
    let mut curl = c.on_network("curl");
    curl.args(["--silent", "--show-error", "--noproxy", "*", "--unix-socket", &socket]);
    curl.args([
        "--request",
        method,
        "--write-out",
        "\n%{http_code}",
        &format!("http://fleet/{path}"),
    ]);
    if let Some(body) = body {
        let file = c.share("body", body.as_str().map_or(body.to_string(), str::to_owned)).unwrap();
        curl.args(["--header", "Content-Type: application/json; charset=utf-8", "--data-binary"]);
        curl.arg(format!("@{}", file.display()));
    }
    let output = finish(&mut curl).unwrap().ok().unwrap();
    let (body, status) = output.rsplit_once('\n').unwrap();
    (
        status.parse().unwrap(),
        if body.is_empty() { Value::Null } else { serde_json::from_str(body).unwrap() },
    )
}

fn get(c: &Cluster, path: &str) -> Value {
    let (status, body) = call(c, 1, &format!("GET {path}"), None);
    assert_eq!(status, 200, "{body}");
    body
}

fn options(seconds: u32) -> Value {
    json!([{"section": "Service", "name": "ExecStart", "value": format!("/bin/sleep {seconds}")}])
}

fn with_fleet_option(name: &str, value: &str) -> Value {
    json!({"options": [options(100)[0], {"section": "X-Fleet", "name": name, "value": value}]})
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_unit_is_created_started_replaced_and_deleted() {
    let c = Cluster::boot(&[""]);
    let put = |body| call(&c, 1, "PUT /units/web%401.service", Some(body)).0;
    let id = &c.host(1).machine_id;
    assert_eq!([get(&c, "/units"), get(&c, "/state")], [json!({}), json!({})]);
    assert_eq!(put(json!({"desiredState": "launched"})), 409);
    assert_eq!(put(json!({"OPTIONS": options(100), "machineID": null})), 201);
    assert_eq!(put(json!({"options": options(100)})), 409);
    assert_eq!(put(json!({"DesiredState": "launched"})), 204);
    let state = json!({
        "name": "web@1.service", "machineID": id, "hash": "1c6fb6f3684bafb0c173d8b8b957ceff031180c1",
        "systemdLoadState": "loaded", "systemdActiveState": "active", "systemdSubState": "running",
    });
    becomes((200, state.clone()), || call(&c, 1, "GET /state/web@1.service", None));
    assert_eq!(get(&c, "//v1-alpha/state"), json!({"states": [state]}));
    let unit = json!({
        "name": "web@1.service", "options": options(100),
        "desiredState": "launched", "currentState": "launched", "machineID": id,
    });
    assert_eq!(get(&c, "/units"), json!({"units": [unit]}));
    assert_eq!(get(&c, "/units/web@1.service"), unit);

    let first = c.pid(1, "web@1");
    assert_eq!(put(unit), 204);
    c.sync();
    assert_eq!(c.pid(1, "web@1"), first);
    assert_eq!(put(json!({"options": options(999), "desiredState": "launched"})), 201);
    becomes(true, || c.pid(1, "web@1").is_some_and(|pid| Some(pid) != first));

    assert_eq!(call(&c, 1, "DELETE /units/web@1.service", None), (204, Value::Null));
    c.await_layout("1:");
    let gone = (404, json!({"error": {"code": 404, "message": "unit does not exist"}}));
    for method in ["GET", "DELETE"] {
        assert_eq!(call(&c, 1, &format!("{method} /units/web@1.service"), None), gone);
    }

    call(&c, 1, "PUT /units/all.service", Some(with_fleet_option("Global", "true")));
    assert_eq!(get(&c, "/units")["units"][0]["currentState"], "inactive");
    assert_eq!(get(&c, "/units/all.service").get("currentState"), None);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn bad_requests_get_fleets_status_codes_and_change_nothing() {
    let c = Cluster::boot(&[""]);
    c.leader();
    let revision = c.revision();
    let put = "PUT /units/web.service";
    let patch = |op: &str, path: &str, value: Value| {
        Some(
            json!([{"op": "add", "path": "/m/metadata/fine", "value": "1"}, {"op": op, "path": path, "value": value}]),
        )
    };
    for (request, body, status) in [
        ("GET //", None, 405),
        ("GET //fleet/v1", None, 405),
        ("POST /units", None, 405),
        ("POST /units/web.service", None, 405),
        ("DELETE /machines", None, 405),
        ("POST /discovery", None, 400),
        ("GET /units/", None, 404),
        ("GET /nothing", None, 404),
        ("GET /state/web.service", None, 404),
        ("GET /machines?nextPageToken=0AdMLg==", None, 400),
        (put, None, 415),
        (put, Some(json!("{")), 400),
        (put, Some(json!("x".repeat(1024 * 1024 + 1))), 413),
        (put, Some(json!({"name": "other.service", "options": options(1)})), 400),
        (put, Some(json!({"options": options(1), "desiredState": "running"})), 400),
        (put, Some(with_fleet_option("MachineMetadata", "az")), 400),
        (put, Some(with_fleet_option("Global", "true\nUser=root")), 400),
        ("PUT /units/web", Some(json!({"options": options(1)})), 400),
        (
            "PUT /units/web@.service",
            Some(json!({"options": options(1), "desiredState": "loaded"})),
            400,
        ),
        ("PATCH /machines", patch("copy", "/m/metadata/az", json!("a")), 400),
        ("PATCH /machines", patch("add", "/m/az", json!("a")), 400),
        ("PATCH /machines", patch("replace", "/m/metadata/az", json!({"value": ""})), 400),
    ] {
        let (actual, reply) = call(&c, 1, request, body);
        assert_eq!(actual, status, "{request}: {reply}");
        assert_eq!(&reply["error"]["code"], &json!(status), "{request}: {reply}");
    }
    assert_eq!(c.revision(), revision);
    let headers = c.on(1, "curl --silent --include --unix-socket /run/fleet.sock http://fleet/");
    assert_has(&headers.to_lowercase(), concat!("server: fleetd/", env!("CARGO_PKG_VERSION")));
    assert_eq!(get(&c, "/discovery")["resources"]["Units"]["methods"]["Set"]["httpMethod"], "PUT");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn lists_are_filtered_and_then_paged() {
    let c = Cluster::boot(&["token_limit=2", ""]);
    c.unit("all@", "Global=true");
    c.ctl("start all@1 all@2 all@3");
    becomes(6, || c.rows("list-units").len());
    let pages = |list: &str, query: &str| {
        let mut sizes = Vec::new();
        let mut token = String::new();
        loop {
            let page = get(&c, &format!("/{}?{query}{token}", list.replace("states", "state")));
            sizes.push(page[list].as_array().map_or(0, Vec::len));
            let Some(next) = page["nextPageToken"].as_str() else { return sizes };
            token = format!("&nextPageToken={next}");
        }
    };
    assert_eq!(pages("units", ""), [2, 1]);
    assert_eq!(pages("machines", ""), [2, 0]);
    assert_eq!(pages("states", ""), [2, 2, 2, 0]);
    let on_second = format!("machineID={}", c.host(2).machine_id);
    assert_eq!(pages("states", &on_second), [2, 1]);
    assert_eq!(pages("states", &format!("{on_second}&unitName=all@3.service")), [1]);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn metadata_is_patched_in_either_form() {
    let c = Cluster::boot(&["metadata=az=a,role=web"]);
    let id = &c.host(1).machine_id;
    let patch = json!([
        {"op": "add", "path": format!("/{id}/metadata/Disk"), "value": {"value": "SSD"}},
        {"op": "replace", "path": format!("/{id}/metadata/az"), "value": "b"},
        {"op": "remove", "path": format!("/{id}/metadata/role")},
        {"op": "remove", "path": "/unknown/metadata/absent"},
    ]);
    assert_eq!(call(&c, 1, "PATCH /machines", Some(patch)).0, 204);
    let machine =
        json!({"id": id, "primaryIP": "10.77.0.1", "metadata": {"Disk": "SSD", "az": "b"}});
    assert_eq!(get(&c, "/machines"), json!({"machines": [machine]}));
}
