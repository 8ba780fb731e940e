//! Converts manifests, secrets, and a worker's requests for its units' inputs.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use fleet_link::{InputRequest, Inputs, PinRequest};
use fleet_model::stack::{Secret, SecretChange, SecretRollout};
use fleet_model::{
    ContentDigest, Generation, Manifest, Nonce, SealedValue, SecretValue, StoredFile, UnitFile,
};

use crate::fields::{Malformed, format_optional, format_set, parse, parse_optional, parse_set};
use crate::{v1 as pb, workers};

/// Stands for the value in force, in a request. No value has this generation.
const IN_FORCE: u64 = 0;

/// Encodes files by their paths.
pub fn encode_files(
    files: &BTreeMap<impl Display, StoredFile>,
) -> BTreeMap<String, pb::StoredFile> {
    let encode = |&StoredFile { digest, size, is_executable }| pb::StoredFile {
        digest: digest.0.to_vec(),
        size,
        executable: is_executable,
    };
    files.iter().map(|(path, file)| (path.to_string(), encode(file))).collect()
}

/// The reverse of [`encode_files`].
pub fn decode_files<Path: Ord + FromStr<Err: Display>>(
    files: &BTreeMap<String, pb::StoredFile>,
) -> Result<BTreeMap<Path, StoredFile>, Malformed> {
    let mut decoded = BTreeMap::new();
    for (path, pb::StoredFile { digest, size, executable }) in files {
        let file =
            StoredFile { digest: decode_digest(digest)?, size: *size, is_executable: *executable };
        decoded.insert(parse(path)?, file);
    }
    Ok(decoded)
}

fn decode_digest(bytes: &[u8]) -> Result<ContentDigest, Malformed> {
    bytes.try_into().map_err(|_| Malformed::new("a file's digest is not a SHA-256"))
}

/// A text that has no manifest is stored just as it always was.
pub(crate) fn encode_manifest(file: &UnitFile) -> Option<pb::Manifest> {
    let manifest = Some(file.manifest()).filter(|manifest| !manifest.is_empty())?;
    let secrets =
        manifest.secrets.iter().map(|(name, generation)| (name.to_string(), generation.0));
    Some(pb::Manifest { files: encode_files(&manifest.files), secrets: secrets.collect() })
}

/// The file with the manifest that was stored for it, if any was.
pub(crate) fn with_stored_manifest(
    file: UnitFile,
    stored: Option<&pb::Manifest>,
) -> Result<UnitFile, Malformed> {
    let Some(stored) = stored else { return Ok(file) };
    let mut manifest = Manifest { files: decode_files(&stored.files)?, ..Manifest::default() };
    for (name, generation) in &stored.secrets {
        manifest.secrets.insert(parse(name)?, Generation(*generation));
    }
    Ok(file.with_manifest(manifest))
}

impl From<&Secret> for pb::Secret {
    fn from(Secret { in_force, stacks, change, problems }: &Secret) -> Self {
        Self {
            in_force: in_force.0,
            stacks: format_set(stacks),
            change: change.as_ref().map(Into::into),
            problems: problems.clone(),
        }
    }
}

impl TryFrom<pb::Secret> for Secret {
    type Error = Malformed;

    fn try_from(
        pb::Secret { in_force, stacks, change, problems }: pb::Secret,
    ) -> Result<Self, Malformed> {
        Ok(Self {
            in_force: Generation(in_force),
            stacks: parse_set(&stacks)?,
            change: change.map(TryInto::try_into).transpose()?,
            problems,
        })
    }
}

impl From<&SecretChange> for pb::secret::Change {
    fn from(SecretChange { to, back, pace, done, rollout, obstacle }: &SecretChange) -> Self {
        Self {
            to: to.0,
            back: *back,
            pace: pace.clone(),
            done: format_set(done),
            stack: format_optional(rollout.as_ref().map(|rollout| &rollout.stack)),
            token: rollout.as_ref().map_or(0, |rollout| rollout.nonce.0),
            obstacle: obstacle.clone(),
        }
    }
}

impl TryFrom<pb::secret::Change> for SecretChange {
    type Error = Malformed;

    fn try_from(change: pb::secret::Change) -> Result<Self, Malformed> {
        let pb::secret::Change { to, back, pace, done, stack, token, obstacle } = change;
        let rollout =
            parse_optional(&stack)?.map(|stack| SecretRollout { stack, nonce: Nonce(token) });
        Ok(Self { to: Generation(to), back, pace, done: parse_set(&done)?, rollout, obstacle })
    }
}

impl From<SealedValue> for pb::SealedValue {
    fn from(SealedValue { key, nonce, ciphertext }: SealedValue) -> Self {
        Self { key, nonce, ciphertext }
    }
}

impl From<pb::SealedValue> for SealedValue {
    fn from(pb::SealedValue { key, nonce, ciphertext }: pb::SealedValue) -> Self {
        Self { key, nonce, ciphertext }
    }
}

impl From<&InputRequest> for workers::FetchInputsRequest {
    fn from(InputRequest { unit, files, secrets }: &InputRequest) -> Self {
        let number = |generation: &Option<Generation>| generation.map_or(IN_FORCE, |it| it.0);
        Self {
            unit: unit.to_string(),
            files: files.iter().map(|digest| digest.0.to_vec()).collect(),
            secrets: secrets.iter().map(|(name, it)| (name.to_string(), number(it))).collect(),
        }
    }
}

impl TryFrom<workers::FetchInputsRequest> for InputRequest {
    type Error = Malformed;

    fn try_from(request: workers::FetchInputsRequest) -> Result<Self, Malformed> {
        let files = request.files.iter().map(|digest| decode_digest(digest));
        let mut secrets = BTreeMap::new();
        for (name, number) in request.secrets {
            secrets.insert(parse(&name)?, (number != IN_FORCE).then_some(Generation(number)));
        }
        Ok(Self { unit: parse(&request.unit)?, files: files.collect::<Result<_, _>>()?, secrets })
    }
}

impl From<Inputs> for workers::FetchInputsResponse {
    fn from(Inputs { files, secrets }: Inputs) -> Self {
        let secrets =
            secrets.iter().map(|(name, value)| (name.to_string(), value.expose().to_vec()));
        Self { files: files.to_list(), secrets: secrets.collect() }
    }
}

impl TryFrom<workers::FetchInputsResponse> for Inputs {
    type Error = Malformed;

    fn try_from(response: workers::FetchInputsResponse) -> Result<Self, Malformed> {
        let mut secrets = BTreeMap::new();
        for (name, value) in response.secrets {
            secrets.insert(parse(&name)?, SecretValue::new(value));
        }
        Ok(Self { files: response.files.into_iter().collect(), secrets })
    }
}

impl From<&PinRequest> for workers::PinImageRequest {
    fn from(PinRequest { unit, id, proposal }: &PinRequest) -> Self {
        Self { unit: unit.to_string(), id: id.to_string(), proposal: format_optional(*proposal) }
    }
}

impl TryFrom<workers::PinImageRequest> for PinRequest {
    type Error = Malformed;

    fn try_from(request: workers::PinImageRequest) -> Result<Self, Malformed> {
        let workers::PinImageRequest { unit, id, proposal } = request;
        Ok(Self { unit: parse(&unit)?, id: parse(&id)?, proposal: parse_optional(&proposal)? })
    }
}
