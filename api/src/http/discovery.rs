//! `/discovery`: this API in Google's discovery format, from which clients are generated.

use serde_json::{Map, Value, json};

use super::reply::{Reply, ok};

fn object(id: &str, strings: &[&str], others: Value) -> (String, Value) {
    let strings = strings.iter().map(|&name| (name.to_owned(), json!({"type": "string"})));
    let others = others.as_object().cloned().unwrap_or_default();
    let properties: Map<_, _> = strings.chain(others).collect();
    (id.to_owned(), json!({"id": id, "type": "object", "properties": properties}))
}

fn list_of(schema: &str) -> Value {
    json!({"type": "array", "items": {"$ref": schema}})
}

fn method(
    id: &str,
    verb: &str,
    path: &str,
    query: &[&str],
    [request, response]: [Option<&str>; 2],
) -> Value {
    let in_path = path.contains("{unitName}").then_some("unitName");
    let required = json!({"type": "string", "location": "path", "required": true});
    let optional = json!({"type": "string", "location": "query"});
    let parameters = query.iter().map(|&name| (name, optional.clone()));
    let parameters: Value = parameters.chain(in_path.map(|name| (name, required))).collect();
    let schema = |name: Option<&str>| name.map(|name| json!({"$ref": name}));
    json!({
        "id": format!("fleet.{id}"),
        "httpMethod": verb,
        "path": path,
        "parameters": parameters,
        "parameterOrder": Vec::from_iter(in_path),
        "request": schema(request),
        "response": schema(response),
    })
}

pub(super) async fn get() -> Reply {
    const TOKEN: &str = "nextPageToken";
    let metadata = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let state =
        ["name", "hash", "machineID", "systemdLoadState", "systemdActiveState", "systemdSubState"];
    let unit = ["name", "desiredState", "currentState", "machineID"];
    let schemas = Map::from_iter([
        object("Machine", &["id", "primaryIP"], json!({"metadata": metadata})),
        object("MachinePage", &[TOKEN], json!({"machines": list_of("Machine")})),
        object("UnitOption", &["section", "name", "value"], Value::Null),
        object("Unit", &unit, json!({"options": list_of("UnitOption")})),
        object("UnitPage", &[TOKEN], json!({"units": list_of("Unit")})),
        object("UnitState", &state, Value::Null),
        object("UnitStatePage", &[TOKEN], json!({"states": list_of("UnitState")})),
    ]);
    let filters = [TOKEN, "unitName", "machineID"];
    ok(json!({
        "kind": "discovery#restDescription",
        "discoveryVersion": "v1",
        "id": "fleet:v1",
        "name": "schema",
        "version": "v1",
        "title": "fleet API",
        "protocol": "rest",
        "baseUrl": "$ENDPOINT/fleet/v1/",
        "basePath": "/fleet/v1/",
        "rootUrl": "$ENDPOINT/",
        "servicePath": "fleet/v1/",
        "schemas": schemas,
        "resources": {
            "Machines": {"methods": {
                "List": method("Machine.List", "GET", "machines", &[TOKEN], [None, Some("MachinePage")]),
            }},
            "Units": {"methods": {
                "List": method("Unit.List", "GET", "units", &[TOKEN], [None, Some("UnitPage")]),
                "Get": method("Unit.Get", "GET", "units/{unitName}", &[], [None, Some("Unit")]),
                "Set": method("Unit.Set", "PUT", "units/{unitName}", &[], [Some("Unit"), None]),
                "Delete": method("Unit.Delete", "DELETE", "units/{unitName}", &[], [None, None]),
            }},
            "UnitState": {"methods": {
                "List": method("UnitState.List", "GET", "state", &filters, [None, Some("UnitStatePage")]),
                "Get": method("UnitState.Get", "GET", "state/{unitName}", &[], [None, Some("UnitState")]),
            }},
        },
    }))
}
