//! `Artifact=`: a download that each host fetches for itself, and checks against a digest.

use std::str::FromStr;

use http::Uri;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::file::FilePath;
use super::secret::SecretName;
use crate::name::InvalidName;
use crate::unit_file::digest::ContentDigest;

/// How large an artifact may be, both packed and unpacked, unless it says otherwise.
const DEFAULT_MAX_BYTES: u64 = 8 << 30;

/// Where an artifact is, and what it must be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Artifact {
    pub url: String,
    pub digest: ContentDigest,
    /// Its ending decides whether it is unpacked. Anything else arrives under this name.
    pub name: FilePath,
    /// The secret whose value is sent as the `Authorization` header.
    pub secret: Option<SecretName>,
    pub max_bytes: u64,
}

/// How an artifact is packed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    None,
    Tar(Compression),
    Zip,
}

/// How a tar archive is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Xz,
    Zstd,
}

/// The name decides, and not the contents, so that a `.jar` or a `.whl` stays one file.
const ENDINGS: [(&str, Packing); 8] = [
    (".tar", Packing::Tar(Compression::None)),
    (".tar.gz", Packing::Tar(Compression::Gzip)),
    (".tgz", Packing::Tar(Compression::Gzip)),
    (".tar.xz", Packing::Tar(Compression::Xz)),
    (".txz", Packing::Tar(Compression::Xz)),
    (".tar.zst", Packing::Tar(Compression::Zstd)),
    (".tzst", Packing::Tar(Compression::Zstd)),
    (".zip", Packing::Zip),
];

/// Why the words of an `Artifact=` name no artifact.
#[derive(Debug, thiserror::Error)]
pub enum InvalidArtifact {
    #[error("it must begin with an http:// or https:// URL")]
    NoUrl,
    #[error("the URL holds a password, which anyone who reads the unit would see; use secret=NAME")]
    Password,
    #[error("the URL takes no specifiers such as %i, because one digest could not fit them all")]
    Specifier,
    #[error("it has no sha256=")]
    NoDigest,
    #[error("the URL ends in no file name, so it needs name=NAME")]
    NoName,
    #[error("`{0}` is not a size, such as 20G")]
    BadSize(String),
    #[error("`{0}` is none of sha256=, name=, secret= and max_size=, or repeats one")]
    UnknownWord(String),
    #[error(transparent)]
    Invalid(#[from] InvalidName),
}

impl Artifact {
    /// Reads the words of one assignment: a URL, and then settings.
    pub fn from_words(words: &[String]) -> Result<Self, InvalidArtifact> {
        let (url, settings) = words.split_first().ok_or(InvalidArtifact::NoUrl)?;
        let uri = parse_url(url)?;
        let mut digest = None;
        let mut name = None;
        let mut secret = None;
        let mut max_bytes = None;
        for word in settings {
            match word.split_once('=') {
                Some(("sha256", hex)) if digest.is_none() => digest = Some(hex.parse()?),
                Some(("name", path)) if name.is_none() => name = Some(path.parse()?),
                Some(("secret", text)) if secret.is_none() => secret = Some(text.parse()?),
                Some(("max_size", size)) if max_bytes.is_none() => {
                    max_bytes = Some(parse_size(size)?);
                }
                _ => return Err(InvalidArtifact::UnknownWord(word.clone())),
            }
        }
        Ok(Self {
            url: url.clone(),
            digest: digest.ok_or(InvalidArtifact::NoDigest)?,
            name: name.or_else(|| file_name_in(&uri)).ok_or(InvalidArtifact::NoName)?,
            secret,
            max_bytes: max_bytes.unwrap_or(DEFAULT_MAX_BYTES),
        })
    }

    /// How it is packed, by the ending of its name.
    pub fn packing(&self) -> Packing {
        let name = self.name.as_str().to_ascii_lowercase();
        let known = ENDINGS.into_iter().find(|(ending, _)| name.ends_with(ending));
        known.map_or(Packing::None, |(_, packing)| packing)
    }

    /// Whether a secret would cross the network unencrypted.
    pub(crate) fn sends_secret_in_the_clear(&self) -> bool {
        self.secret.is_some()
            && parse_url(&self.url).is_ok_and(|uri| uri.scheme_str() == Some("http"))
    }

    /// Its name and its server. The rest of a URL may hold a token, so messages leave that out.
    pub fn describe(&self) -> String {
        let uri = parse_url(&self.url).unwrap_or_default();
        let server = uri.authority().map_or("", |authority| authority.as_str());
        format!("{} from {server}", self.name)
    }
}

fn parse_url(url: &str) -> Result<Uri, InvalidArtifact> {
    let uri = Uri::from_str(url).map_err(|_| InvalidArtifact::NoUrl)?;
    let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if !url.split('%').skip(1).all(is_escape) {
        return Err(InvalidArtifact::Specifier);
    }
    match (uri.scheme_str(), uri.authority()) {
        (_, Some(authority)) if authority.as_str().contains('@') => Err(InvalidArtifact::Password),
        (Some("http" | "https"), Some(_)) => Ok(uri),
        _ => Err(InvalidArtifact::NoUrl),
    }
}

fn file_name_in(uri: &Uri) -> Option<FilePath> {
    let path = percent_decode_str(uri.path()).decode_utf8().ok()?;
    path.rsplit('/').next()?.parse().ok()
}

/// As in systemd's own options, `G` is a power of 1024.
fn parse_size(text: &str) -> Result<u64, InvalidArtifact> {
    let parsed = parse_size::Config::new().with_binary().parse_size(text);
    parsed.map_err(|_| InvalidArtifact::BadSize(text.into()))
}
