//! Reading what fleet v1 stored in etcd's v2 keyspace. Nothing there is ever written.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use fleet_client::Tls;
use fleet_proto::v1::{ImportRequest, MetadataChange, State, import_request};
use serde::Deserialize;

use crate::etcd::http;
use crate::etcd::settings::Login;

const MAX_DUMP_BYTES: u64 = 1024 * 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot read {0}: {1}; the source must be an etcd that serves the v2 API (--enable-v2)"
    )]
    Fetch(String, ureq::Error),
    #[error("etcd says {0:?}; check --etcd-key-prefix, and that etcd has --enable-v2")]
    Refused(String),
    #[error("this is not a listing of etcd v2 keys ({0}); check that etcd has --enable-v2")]
    Malformed(#[from] serde_json::Error),
}

/// A fleet v1 cluster, and what of it is too damaged to ask for.
#[derive(Debug, Default)]
pub struct Export {
    pub request: ImportRequest,
    /// Each unit's name, and what is wrong.
    pub damaged: Vec<(String, String)>,
}

#[derive(Deserialize)]
struct Reply {
    node: Option<Node>,
    message: Option<String>,
}

/// A key or a folder in etcd's v2 keyspace.
#[derive(Deserialize)]
struct Node {
    #[serde(default)]
    key: String,
    value: Option<String>,
    #[serde(default)]
    nodes: Vec<Node>,
}

impl Node {
    fn name(&self) -> &str {
        self.key.rsplit('/').next().unwrap_or_default()
    }

    fn child(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name() == name)
    }

    fn children_of(&self, name: &str) -> impl Iterator<Item = &Node> {
        self.child(name).into_iter().flat_map(|folder| &folder.nodes)
    }

    fn value_of(&self, name: &str) -> Option<&str> {
        self.child(name)?.value.as_deref()
    }
}

/// The JSON that etcd gives for everything under `prefix`. It blocks.
pub fn fetch(
    server: &str,
    prefix: &str,
    tls: &Tls,
    login: Option<&Login>,
    timeout: Duration,
) -> Result<Vec<u8>, Error> {
    let server = server.trim_end_matches('/');
    let prefix = prefix.trim_matches('/');
    let url = format!("{server}/v2/keys/{prefix}?recursive=true&sorted=true&quorum=true");
    let get = || {
        // etcd explains a refusal in the body, which is wanted whatever the status is.
        let config = http::configure(tls, timeout)?.http_status_as_error(false);
        let mut request = config.build().new_agent().get(&url);
        if let Some(Login { user, password }) = login {
            let secret = BASE64_STANDARD.encode(format!("{user}:{password}"));
            request = request.header("Authorization", format!("Basic {secret}"));
        }
        request.call()?.body_mut().with_config().limit(MAX_DUMP_BYTES).read_to_vec()
    };
    get().map_err(|error| Error::Fetch(url.clone(), error))
}

/// Reads the JSON of [`fetch`], or the same from a file.
pub fn parse(dump: &[u8]) -> Result<Export, Error> {
    let Reply { node, message } = serde_json::from_slice(dump)?;
    let root = node.ok_or_else(|| Error::Refused(message.unwrap_or_default()))?;
    let texts =
        root.children_of("unit").filter_map(|n| Some((n.name(), n.value.as_deref()?))).collect();
    let mut export = Export::default();
    for job in root.children_of("job") {
        match unit(job, &texts) {
            Ok(unit) => export.request.units.push(unit),
            Err(why) => export.damaged.push((job.name().to_owned(), why)),
        }
    }
    for machine in root.children_of("machines") {
        export.request.metadata.extend(machine.children_of("metadata").map(|entry| {
            MetadataChange {
                machine: machine.name().to_owned(),
                key: entry.name().to_owned(),
                value: entry.value.clone().filter(|value| !value.is_empty()),
            }
        }));
    }
    Ok(export)
}

/// Puts one of fleet's jobs together with its text. The error says what of it is damaged.
fn unit(job: &Node, texts: &BTreeMap<&str, &str>) -> Result<import_request::Unit, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Object {
        unit_hash: [u8; 20],
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Text {
        raw: String,
    }
    let damaged = |error: serde_json::Error| format!("fleet's record is damaged: {error}");
    let object = job.value_of("object").ok_or("fleet has no object for it")?;
    let Object { unit_hash } = serde_json::from_str(object).map_err(damaged)?;
    let text = texts.get(hex::encode(unit_hash).as_str()).ok_or("fleet has lost its text")?;
    let Text { raw } = serde_json::from_str(text).map_err(damaged)?;
    let state = match job.value_of("target-state") {
        None | Some("inactive") => State::Inactive,
        Some("loaded") => State::Loaded,
        Some("launched") => State::Launched,
        Some(other) => return Err(format!("its desired state, {other:?}, is not a state")),
    };
    let name = job.name().to_owned();
    let machine = job.value_of("target").unwrap_or_default().to_owned();
    Ok(import_request::Unit { name, contents: raw, state: state.into(), machine })
}
