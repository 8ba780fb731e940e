//! A parsed unit file.

use super::digest::{ContentDigest, TextId, UnitHash};
use super::legacy::{self, Legacy};
use super::option::{UnitOption, canonical, has_resets, in_force, meaning};
use super::reading::Reading;
use super::syntax::{Anomaly, Header, Syntax};
use crate::inputs::manifest::Manifest;
use crate::problem::{Problem, line_number};
use crate::unit::version::Version;

/// The text of a unit, with what it has been read to mean and the manifest of what comes with it.
///
/// The two are stored and sent as one, so nothing can give a unit one version's text and another's
/// files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UnitFile {
    text: String,
    /// This is what systemd is given, if that is not `text`.
    installed: Option<String>,
    options: Vec<UnitOption>,
    pub(crate) headers: Vec<Header>,
    pub(crate) anomalies: Vec<Anomaly>,
    reading: Reading,
    id: TextId,
    hash: UnitHash,
    manifest: Manifest,
    /// Versions are compared often, so this is worked out once.
    manifest_digest: Option<ContentDigest>,
}

impl UnitFile {
    /// Reads a new text, as systemd does.
    pub fn parse(text: impl Into<String>) -> Result<Self, Problem> {
        Self::parse_as(text, Reading::Systemd)
    }

    /// Reads a text, with `reading` deciding if it has two meanings.
    pub fn parse_as(text: impl Into<String>, reading: Reading) -> Result<Self, Problem> {
        let text = text.into();
        let syntax = Syntax::read(&text);
        let error = syntax.anomalies.iter().find_map(Anomaly::error);
        let has_resets = has_resets(&syntax.options);
        let is_unusual = error.is_some() || has_resets || legacy::may_split_differently(&text);
        let legacy = if is_unusual { Legacy::read(&text) } else { None };
        // A text that may have been stored must open, whatever is wrong with it.
        if let Some(error) = error
            && legacy.is_none()
        {
            return Err(error);
        }

        let mut hashed = canonical(&syntax.options);
        if has_resets {
            // An empty value once reset nothing. This line tells the two meanings' hashes apart.
            hashed.push('\n');
        }
        let file = Self {
            id: TextId::of(&text),
            hash: UnitHash::of(&hashed),
            installed: syntax.repaired(&text),
            text,
            options: syntax.options,
            headers: syntax.headers,
            anomalies: syntax.anomalies,
            reading: Reading::Unambiguous,
            manifest: Manifest::default(),
            manifest_digest: None,
        };
        let Some(legacy) = legacy else { return Ok(file) };
        if file.agrees_with(&legacy) {
            Ok(file.with_hash_of(&legacy))
        } else if reading == Reading::Legacy {
            Ok(file.into_legacy(legacy))
        } else {
            Ok(file.set_apart_from(&legacy))
        }
    }

    /// Reads back an [installed text](Self::installed_text), to the same meaning and hash.
    pub fn parse_installed(text: &str) -> Result<Self, Problem> {
        let file = Self::parse_as(text, Reading::Legacy)?;
        // A legacy file is installed in its canonical form, so any other text was installed anew.
        if file.reading == Reading::Legacy && file.installed_text() != text {
            return Self::parse(text);
        }
        Ok(file)
    }

    /// Whether both readings give the text the same meaning.
    fn agrees_with(&self, legacy: &Legacy) -> bool {
        let is_refused =
            self.anomalies.iter().any(|anomaly| matches!(anomaly, Anomaly::BadHeader(_)));
        !is_refused && meaning(&self.options) == meaning(&legacy.options)
    }

    /// A text whose meaning has not changed keeps the hash that it had, so that nothing restarts.
    fn with_hash_of(self, legacy: &Legacy) -> Self {
        Self { hash: UnitHash::of(&legacy.canonical), ..self }
    }

    fn into_legacy(self, legacy: Legacy) -> Self {
        let file = self.with_hash_of(&legacy);
        Self {
            installed: Some(legacy.canonical),
            options: legacy.options,
            anomalies: Vec::new(),
            reading: Reading::Legacy,
            ..file
        }
    }

    /// Sees to it that neither the registry nor an agent takes this file for the legacy one.
    fn set_apart_from(mut self, legacy: &Legacy) -> Self {
        self.id = TextId::of_marked(&self.text);
        self.reading = Reading::Systemd;
        // A restarted agent has only the installed text to tell the two by.
        if self.installed_text() == legacy.canonical {
            self.installed = Some(format!("{}\n", legacy.canonical));
        }
        self
    }

    /// The first line of `text` that has two meanings, counted from 1.
    pub fn first_ambiguous_line(text: &str) -> Option<usize> {
        let file = Self::parse(text).ok()?;
        if file.reading != Reading::Systemd {
            return None;
        }
        let legacy = Legacy::read(text)?;
        let is_unchanged = |option: &UnitOption| {
            legacy.options.iter().any(|old| old.meaning() == option.meaning())
        };
        let span = match file.options.iter().find(|option| !is_unchanged(option)) {
            Some(changed) => changed.span.clone(),
            None => file.anomalies.iter().find_map(Anomaly::error)?.span?,
        };
        line_number(text, &span)
    }

    /// The text for options given one by one, as section, name and value.
    pub fn compose<'a>(options: impl IntoIterator<Item = [&'a str; 3]>) -> Result<String, Problem> {
        let mut composed = Vec::new();
        for [section, name, value] in options {
            composed.push(composed_option(section, name, value)?);
        }
        Ok(canonical(&composed))
    }

    /// The text as it was submitted.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The text that systemd is given. It is the submitted text, unless systemd would read that to
    /// mean something else than this file does.
    pub fn installed_text(&self) -> &str {
        self.installed.as_deref().unwrap_or(&self.text)
    }

    /// The installed text, if this file keeps a legacy meaning. Read anew, it means the same.
    pub fn legacy_text(&self) -> Option<&str> {
        (self.reading == Reading::Legacy).then(|| self.installed_text())
    }

    /// The options alone, with repeated sections merged.
    pub fn canonical(&self) -> String {
        canonical(&self.options)
    }

    /// The rules by which the text was read.
    pub fn reading(&self) -> Reading {
        self.reading
    }

    /// What the registry stores the text under.
    pub fn id(&self) -> TextId {
        self.manifest_digest.map_or(self.id, |manifest| self.id.with_manifest(manifest))
    }

    /// The same text, with this manifest in place of its own.
    pub fn with_manifest(&self, manifest: Manifest) -> Self {
        Self { manifest_digest: manifest.digest(), manifest, ..self.clone() }
    }

    /// The files and the secrets that come with the text.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The identity of the options and the manifest together.
    pub fn version(&self) -> Version {
        Version::of(self.hash, self.manifest_digest)
    }

    /// The version that it would have with no secrets. A new password is no new release, and no
    /// reason to run a migration again.
    pub fn version_without_secrets(&self) -> Version {
        if self.manifest.secrets.is_empty() {
            return self.version();
        }
        let files = Manifest { files: self.manifest.files.clone(), ..Manifest::default() };
        Version::of(self.hash, files.digest())
    }

    /// The digest of the options. Comments and layout do not change it.
    pub fn hash(&self) -> UnitHash {
        self.hash
    }

    /// Every assignment, also those that a later one resets.
    pub fn options(&self) -> &[UnitOption] {
        &self.options
    }

    /// Whether it has not even the name of a section, so that it cannot have been submitted.
    pub fn is_blank(&self) -> bool {
        self.options.is_empty() && self.headers.is_empty()
    }

    /// The unit's `Description=`.
    pub fn description(&self) -> Option<&str> {
        self.values("Unit", "Description").next()
    }

    /// Whether it has an option that makes a unit an instance of a service.
    pub fn may_provide_service(&self) -> bool {
        self.options().iter().any(|option| matches!(&*option.name, "Port" | "Provides"))
    }

    /// Whether it has an option that makes a unit a job.
    pub fn may_be_job(&self) -> bool {
        self.options().iter().any(|option| matches!(&*option.name, "Schedule" | "Retries"))
    }

    /// Whether systemd has a way to tell the service that its files have changed.
    pub fn is_reloadable(&self) -> bool {
        self.values("Service", "ExecReload").next().is_some()
            || self.values("Service", "Type").last() == Some("notify-reload")
            || self
                .in_force("Container")
                .any(|it| matches!(&*it.name, "ReloadCmd" | "ReloadSignal"))
    }

    /// Every assignment in a section, also those that a later one resets.
    pub(crate) fn section(&self, section: &str) -> impl Iterator<Item = &UnitOption> {
        self.options.iter().filter(move |option| option.section == section)
    }

    /// The assignments in a section that count: they have a value, which nothing later resets.
    pub(crate) fn in_force(&self, section: &str) -> impl Iterator<Item = &UnitOption> {
        in_force(&self.options, move |option| option.section == section)
    }

    /// An option's values since it was last reset.
    pub(crate) fn values(&self, section: &str, name: &str) -> impl Iterator<Item = &str> {
        let is_wanted = move |option: &UnitOption| option.section == section && option.name == name;
        in_force(&self.options, is_wanted).map(|option| option.value.as_str())
    }
}

/// An option that has been given on its own, if it would read back as that one option.
fn composed_option(section: &str, name: &str, value: &str) -> Result<UnitOption, Problem> {
    let is_valid_section = !section.is_empty() && !section.contains([']', '\n']);
    let is_valid_name = !name.trim().is_empty()
        && !name.contains(['=', '\n'])
        && !name.trim_start().starts_with(['[', '#', ';']);
    let mut lines_before_last = value.split('\n').rev().skip(1);
    let is_valid_value = lines_before_last.all(|line| line.trim_end().ends_with('\\'));
    if !(is_valid_section && is_valid_name && is_valid_value) {
        let message = format!("option {name:?} of section {section:?} cannot be written");
        return Err(Problem::error(message, "name both, and put a `\\` before each line break"));
    }
    Ok(UnitOption {
        section: section.to_owned(),
        name: name.to_owned(),
        value: value.to_owned(),
        folded: None,
        span: 0..0,
    })
}
