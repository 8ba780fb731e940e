//! systemd's specifiers, such as `%i` and `%H`.

use crate::name::UnitName;

/// These stand for an absolute path.
const PATHS: &str = "CdDEfhLRsStTVyY";
/// These stand for other text, and may be used anywhere.
const IN_NAMES: &str = "aAbBgGHijlmMnNopquUvwW";
/// These stand for text that may not be valid in a unit's name.
const NOT_IN_NAMES: &str = "cIJPr";
/// One of these is likely to be valid wherever an unknown value could be.
const PLACEHOLDERS: [&str; 4] = ["1", "x", "/x", "x.service"];

/// Which specifiers an option takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Allowed {
    All,
    InUnitNames,
}

/// A letter or digit after a `%` that is no specifier there.
pub(super) struct UnknownSpecifier(pub char);

impl UnknownSpecifier {
    pub const HELP: &str = "write %% for a percent sign; `man systemd.unit` lists the specifiers";
}

/// What the text might come to. Most values depend on the host or the instance, so a text is at
/// fault only if none of these is valid.
pub(super) fn expansions(
    unit: &UnitName,
    text: &str,
    allowed: Allowed,
) -> Result<Vec<String>, UnknownSpecifier> {
    if !text.contains('%') {
        return Ok(vec![text.to_owned()]);
    }
    PLACEHOLDERS.iter().map(|placeholder| expand(unit, text, allowed, placeholder)).collect()
}

/// Expands the text, with `placeholder` for each value that is known only on the host.
fn expand(
    unit: &UnitName,
    text: &str,
    allowed: Allowed,
    placeholder: &str,
) -> Result<String, UnknownSpecifier> {
    let mut expanded = String::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        if c != '%' {
            expanded.push(c);
            continue;
        }
        match chars.next() {
            None | Some('%') => expanded.push('%'),
            Some('n') => expanded.push_str(unit.as_instance().as_str()),
            Some('N') => expanded.push_str(unit.as_instance().stem()),
            Some('p') => expanded.push_str(unit.prefix()),
            Some('i') if unit.family().is_none() => {}
            Some(c) if IN_NAMES.contains(c) => expanded.push_str(placeholder),
            Some(c) if allowed == Allowed::All && NOT_IN_NAMES.contains(c) => {
                expanded.push_str(placeholder);
            }
            Some(c) if allowed == Allowed::All && PATHS.contains(c) => expanded.push_str("/x"),
            Some(c) if c.is_ascii_alphanumeric() => return Err(UnknownSpecifier(c)),
            Some(c) => expanded.extend(['%', c]),
        }
    }
    Ok(expanded)
}
