//! Unit names, and what can be read from one.
//!
//! In `web@1.service`, the stem is `web@1`, the prefix is `web`, the instance is `1` and the type
//! is `service`. A name with an empty instance, such as `web@.service`, is a template.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::label::Label;
use crate::quadlet::kind::QuadletKind;

/// This is systemd's own limit, suffix included.
const MAX_NAME_BYTES: usize = 255;

/// The types of unit that fleetctl runs, besides Podman's Quadlet files.
const SUPPORTED_TYPES: [&str; 9] =
    ["service", "socket", "timer", "path", "device", "mount", "automount", "target", "slice"];
/// fleet's API also takes these, so they are valid in names and may be found stored.
const API_ONLY_TYPES: [&str; 4] = ["busname", "scope", "snapshot", "swap"];
/// The suffixes of other files in the same syntax, which are easily taken for units: Podman's other
/// Quadlet files, then those of systemd's other programs, then drop-ins and presets.
const OTHER_FILE_TYPES: [&str; 9] =
    ["artifact", "build", "kube", "netdev", "link", "nspawn", "dnssd", "conf", "preset"];
/// The types that can have templates and instances.
const TEMPLATE_TYPES: [&str; 5] = ["service", "socket", "timer", "path", "target"];

fn supported_types() -> impl Iterator<Item = &'static str> {
    SUPPORTED_TYPES.into_iter().chain(QuadletKind::ALL.map(QuadletKind::suffix))
}

/// A valid unit name. It is also safe as a file name and as one part of a registry key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct UnitName(Label);

/// A text that cannot be the name of a unit, a machine or some other kind of thing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name:?} is not a valid {kind}: {reason}")]
pub struct InvalidName {
    kind: &'static str,
    name: String,
    reason: String,
}

impl InvalidName {
    pub(crate) fn new(kind: &'static str, name: &str, reason: impl Into<String>) -> Self {
        const SHOWN_CHARS: usize = 80;
        Self { kind, name: name.chars().take(SHOWN_CHARS).collect(), reason: reason.into() }
    }
}

/// A name whose suffix is known, but is not a type of unit that fleetctl runs.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{name} is a .{suffix} file, which fleetctl does not run; the types are .{}. For a service of that name, write {name}.service",
    supported_types().collect::<Vec<_>>().join(" .")
)]
pub struct UnsupportedType {
    name: String,
    suffix: String,
}

impl UnsupportedType {
    /// Fails for a name or a path with such a suffix.
    pub fn check(path: &str) -> Result<(), Self> {
        let name = path.rsplit('/').next().unwrap_or(path);
        let Some((_, suffix)) = name.rsplit_once('.') else { return Ok(()) };
        if API_ONLY_TYPES.contains(&suffix) || OTHER_FILE_TYPES.contains(&suffix) {
            return Err(Self { name: name.to_owned(), suffix: suffix.to_owned() });
        }
        Ok(())
    }
}

impl UnitName {
    /// A command-line argument with the suffix that it implies: `dir/web` is `dir/web.service`.
    /// A known suffix stays as it is, so that an unsupported one is refused by its own name.
    pub fn complete(argument: &str) -> String {
        let suffix = argument.rsplit_once('.').map_or("", |(_, suffix)| suffix);
        if supported_types().any(|it| it == suffix) || UnsupportedType::check(argument).is_err() {
            return argument.to_owned();
        }
        format!("{argument}.service")
    }

    /// The whole name.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether the name has an `@` and no instance, as `web@.service` has.
    pub fn is_template(&self) -> bool {
        self.instance() == Some("")
    }

    /// The service in which the unit's `Validate=` runs. Its output counts as part of the unit's log.
    pub fn validation_service(&self) -> String {
        const MAX_STEM_CHARS: usize = 230;
        let name = self.as_str();
        let stem = name.strip_suffix(".service").unwrap_or(name);
        format!("fleet-validate-{stem:.MAX_STEM_CHARS$}.service")
    }

    /// The template of an instance: `web@.service` for `web@1.service`.
    pub fn template(&self) -> Option<UnitName> {
        if self.instance()?.is_empty() {
            return None;
        }
        let template = format!("{}@.{}", self.prefix(), self.unit_type());
        Some(Self(template.into()))
    }

    /// What the instances of one template have in common: `("web", "service")`.
    pub fn family(&self) -> Option<(&str, &str)> {
        self.instance().map(|_| (self.prefix(), self.unit_type()))
    }

    /// Makes `web@2.service` from `web.service`, its template or any instance of that.
    pub fn with_instance(&self, instance: impl fmt::Display) -> Result<UnitName, InvalidName> {
        format!("{}@{instance}.{}", self.prefix(), self.unit_type()).parse()
    }

    /// The suffix without its dot, such as `service`.
    pub fn unit_type(&self) -> &str {
        self.0.rsplit_once('.').map_or("", |(_, suffix)| suffix)
    }

    /// What kind of Quadlet file it names, if it names one.
    pub fn quadlet_kind(&self) -> Option<QuadletKind> {
        QuadletKind::of_suffix(self.unit_type())
    }

    /// Whether it runs a program of the user's: a service's on the host, or a container's.
    pub fn runs_program(&self) -> bool {
        self.unit_type() == "service" || self.is_container()
    }

    pub fn is_container(&self) -> bool {
        self.quadlet_kind() == Some(QuadletKind::Container)
    }

    pub fn is_container_or_pod(&self) -> bool {
        self.quadlet_kind().is_some_and(QuadletKind::has_processes)
    }

    /// The container that systemd would run under this name, if it is that of a service.
    pub fn as_container(&self) -> Option<UnitName> {
        format!("{}.container", self.0.strip_suffix(".service")?).parse().ok()
    }

    /// The name of the service that Podman makes of a Quadlet file. Any other name stays as it is.
    pub fn after_generator(&self) -> UnitName {
        let name = match self.quadlet_kind() {
            None => return self.clone(),
            Some(QuadletKind::Container) => format!("{}.service", self.stem()),
            Some(kind) => format!("{}-{}.service", self.flat_stem(), kind.suffix()),
        };
        Self(name.into())
    }

    /// The stem with no `@`, which Podman takes in the name of no container, pod, volume or network.
    pub(crate) fn flat_stem(&self) -> String {
        self.stem().replace('@', "_")
    }

    /// The name without its suffix.
    pub(crate) fn stem(&self) -> &str {
        self.0.rsplit_once('.').map_or(&self.0, |(stem, _)| stem)
    }

    /// The stem up to its first `@`.
    pub(crate) fn prefix(&self) -> &str {
        self.stem().split_once('@').map_or(self.stem(), |(prefix, _)| prefix)
    }

    /// What follows the first `@` of the stem. It is empty for a template.
    pub fn instance(&self) -> Option<&str> {
        self.stem().split_once('@').map(|(_, instance)| instance)
    }

    /// Replaces `%n`, `%N`, `%p` and `%i`. Any other `%` stays as it is.
    pub(crate) fn expand(&self, text: &str) -> String {
        self.expand_with(text, |expanded, value| expanded.push_str(value))
    }

    /// Expands specifiers in text that has a syntax of its own. `append` adds a specifier's value
    /// to the text so far, and escapes it so that it is not read as that syntax.
    pub(crate) fn expand_with(&self, text: &str, append: impl Fn(&mut String, &str)) -> String {
        let service = self.after_generator();
        let mut pieces = text.split('%');
        let mut expanded = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let specifier =
                piece.get(..1).and_then(|letter| self.specifier_value(&service, letter));
            match specifier {
                Some(value) => {
                    append(&mut expanded, value);
                    expanded.push_str(&piece[1..]);
                }
                None => {
                    append(&mut expanded, "%");
                    expanded.push_str(piece);
                }
            }
        }
        expanded
    }

    /// What the specifier with this letter stands for, if it is one that fleetd expands.
    fn specifier_value<'a>(&'a self, in_systemd: &'a Self, letter: &str) -> Option<&'a str> {
        match letter {
            "n" => Some(in_systemd.as_str()),
            "N" => Some(in_systemd.stem()),
            "p" => Some(self.prefix()),
            "i" => Some(self.instance().unwrap_or_default()),
            _ => None,
        }
    }

    /// A template's first instance, or else the name itself. A template stands for its instances,
    /// so its options are judged as those of one.
    pub(crate) fn as_instance(&self) -> UnitName {
        if !self.is_template() {
            return self.clone();
        }
        Self(format!("{}@1.{}", self.prefix(), self.unit_type()).into())
    }
}

impl FromStr for UnitName {
    type Err = InvalidName;

    fn from_str(name: &str) -> Result<Self, InvalidName> {
        let refuse = |reason: String| Err(InvalidName::new("unit name", name, reason));
        if name.len() > MAX_NAME_BYTES {
            return refuse(format!("it has {} bytes; the limit is {MAX_NAME_BYTES}", name.len()));
        }
        let (stem, suffix) = name.rsplit_once('.').unwrap_or((name, ""));
        if !supported_types().any(|it| it == suffix) && !API_ONLY_TYPES.contains(&suffix) {
            return refuse("it must end in a unit type, such as .service".into());
        }
        if stem.is_empty() || stem.starts_with('@') {
            return refuse("it must start with a name, as in web.service or web@1.service".into());
        }
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || ":-_.\\@".contains(c);
        if let Some(c) = stem.chars().find(|&c| !is_allowed(c)) {
            return refuse(format!("it holds {c:?}; use ASCII letters, digits and : - _ . \\ @"));
        }
        let is_quadlet = QuadletKind::of_suffix(suffix).is_some();
        if is_quadlet && stem.contains([':', '\\']) {
            return refuse("Podman takes no : or \\ in a name".into());
        }
        if stem.contains('@') && !is_quadlet && !TEMPLATE_TYPES.contains(&suffix) {
            return refuse(format!("a .{suffix} unit cannot be a template or an instance"));
        }
        Ok(Self(name.into()))
    }
}

impl TryFrom<String> for UnitName {
    type Error = InvalidName;

    fn try_from(name: String) -> Result<Self, InvalidName> {
        name.parse()
    }
}

impl fmt::Display for UnitName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(text: &str) -> UnitName {
        text.parse().unwrap()
    }

    #[test]
    fn bad_names_are_refused_with_the_cause() {
        let long = format!("{}.service", "a".repeat(248));
        for (bad, cause) in [
            ("web", "unit type"),
            (".service", "start with a name"),
            ("@1.service", "start with a name"),
            ("../web.service", "'/'"),
            ("wéb.service", "'é'"),
            ("data@1.mount", "cannot be a template"),
            (&long, "256 bytes"),
        ] {
            let message = bad.parse::<UnitName>().unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
        assert!(long[1..].parse::<UnitName>().is_ok());
    }

    #[test]
    fn an_instance_runs_from_the_first_at_sign_to_the_last_dot() {
        let instance = name("web@a@b.c.service");
        assert_eq!(instance.expand("%n %N %p %i"), "web@a@b.c.service web@a@b.c web a@b.c");
        assert_eq!(instance.template(), Some(name("web@.service")));
        assert_eq!(name("web@.service").template(), None);
        assert_eq!(name("web.service").template(), None);
    }

    #[test]
    fn unknown_specifiers_stay_and_there_is_no_escape() {
        assert_eq!(name("web.service").expand("%H %é %%p 5% %i%"), "%H %é %web 5% %");
    }

    #[test]
    fn arguments_gain_the_service_suffix() {
        assert_eq!(UnitName::complete("units/web"), "units/web.service");
        assert_eq!(UnitName::complete("web.timer"), "web.timer");
        assert_eq!(UnitName::complete("web@example.com"), "web@example.com.service");
        for whole in ["a.target", "a.slice", "a.swap", "a.container", "a.kube", "a.target.service"]
        {
            assert_eq!(UnitName::complete(whole), whole);
        }
    }

    #[test]
    fn other_known_suffixes_are_refused_by_their_own_name() {
        for name in ["a.scope", "a.swap", "a.kube", "a.netdev", "a.conf"] {
            let message = UnsupportedType::check(&format!("dir/{name}")).unwrap_err().to_string();
            assert!(message.starts_with(&format!("{name} is a .")), "{message}");
        }
        assert_eq!(UnsupportedType::check("a.conf/web.target"), Ok(()));
    }
}
