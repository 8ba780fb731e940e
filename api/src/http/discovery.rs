//! The `/discovery` resource: this API in Google's discovery format, from which clients are
//! generated.

use axum::response::Response;
use serde_json::{Map, Value, json};

use super::json::json_response;

const PAGE_TOKEN: &str = "nextPageToken";
/// The only parameter that is ever part of a path.
const UNIT_NAME: &str = "unitName";

pub(super) async fn get() -> Response {
    json_response(json!({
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
        "schemas": schemas(),
        "resources": resources(),
    }))
}

fn schemas() -> Map<String, Value> {
    let string_map = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let unit_fields = ["name", "desiredState", "currentState", "machineID"];
    let state_fields =
        ["name", "hash", "machineID", "systemdLoadState", "systemdActiveState", "systemdSubState"];
    let schemas = [
        Schema::new("Machine", &["id", "primaryIP"]).with("metadata", string_map),
        Schema::new("MachinePage", &[PAGE_TOKEN]).with("machines", list_of("Machine")),
        Schema::new("UnitOption", &["section", "name", "value"]),
        Schema::new("Unit", &unit_fields).with("options", list_of("UnitOption")),
        Schema::new("UnitPage", &[PAGE_TOKEN]).with("units", list_of("Unit")),
        Schema::new("UnitState", &state_fields),
        Schema::new("UnitStatePage", &[PAGE_TOKEN]).with("states", list_of("UnitState")),
    ];
    schemas.iter().map(|schema| (schema.id.to_owned(), schema.to_json())).collect()
}

fn resources() -> Value {
    let list_machines =
        Method::new("Machine.List", "GET", "machines").query(&[PAGE_TOKEN]).returns("MachinePage");
    let list_units =
        Method::new("Unit.List", "GET", "units").query(&[PAGE_TOKEN]).returns("UnitPage");
    let get_unit = Method::new("Unit.Get", "GET", "units/{unitName}").returns("Unit");
    let set_unit = Method::new("Unit.Set", "PUT", "units/{unitName}").takes("Unit");
    let delete_unit = Method::new("Unit.Delete", "DELETE", "units/{unitName}");
    let list_states = Method::new("UnitState.List", "GET", "state")
        .query(&[PAGE_TOKEN, UNIT_NAME, "machineID"])
        .returns("UnitStatePage");
    let get_state = Method::new("UnitState.Get", "GET", "state/{unitName}").returns("UnitState");
    json!({
        "Machines": {"methods": {
            "List": list_machines.to_json(),
        }},
        "Units": {"methods": {
            "List": list_units.to_json(),
            "Get": get_unit.to_json(),
            "Set": set_unit.to_json(),
            "Delete": delete_unit.to_json(),
        }},
        "UnitState": {"methods": {
            "List": list_states.to_json(),
            "Get": get_state.to_json(),
        }},
    })
}

fn reference(schema: &str) -> Value {
    json!({"$ref": schema})
}

fn list_of(schema: &str) -> Value {
    json!({"type": "array", "items": reference(schema)})
}

/// The description of one kind of JSON object.
struct Schema {
    id: &'static str,
    properties: Map<String, Value>,
}

impl Schema {
    fn new(id: &'static str, string_fields: &[&str]) -> Self {
        let properties = string_fields.iter().map(|&name| (name.into(), json!({"type": "string"})));
        Self { id, properties: properties.collect() }
    }

    /// Adds a field that is not a string.
    fn with(mut self, name: &str, description: Value) -> Self {
        self.properties.insert(name.into(), description);
        self
    }

    fn to_json(&self) -> Value {
        json!({"id": self.id, "type": "object", "properties": self.properties})
    }
}

/// The description of one call.
struct Method {
    id: &'static str,
    http_method: &'static str,
    path: &'static str,
    query_parameters: &'static [&'static str],
    request_schema: Option<&'static str>,
    response_schema: Option<&'static str>,
}

impl Method {
    fn new(id: &'static str, http_method: &'static str, path: &'static str) -> Self {
        Self {
            id,
            http_method,
            path,
            query_parameters: &[],
            request_schema: None,
            response_schema: None,
        }
    }

    fn query(self, query_parameters: &'static [&'static str]) -> Self {
        Self { query_parameters, ..self }
    }

    fn takes(self, schema: &'static str) -> Self {
        Self { request_schema: Some(schema), ..self }
    }

    fn returns(self, schema: &'static str) -> Self {
        Self { response_schema: Some(schema), ..self }
    }

    fn to_json(&self) -> Value {
        let mut parameters = Map::new();
        for &name in self.query_parameters {
            parameters.insert(name.into(), json!({"type": "string", "location": "query"}));
        }
        let mut path_parameters = Vec::new();
        if self.path.contains(UNIT_NAME) {
            let required = json!({"type": "string", "location": "path", "required": true});
            parameters.insert(UNIT_NAME.into(), required);
            path_parameters.push(UNIT_NAME);
        }
        json!({
            "id": format!("fleet.{}", self.id),
            "httpMethod": self.http_method,
            "path": self.path,
            "parameters": parameters,
            "parameterOrder": path_parameters,
            "request": self.request_schema.map(reference),
            "response": self.response_schema.map(reference),
        })
    }
}
