//! What a revision would do to each unit.

use std::collections::BTreeMap;

use clap::builder::styling::AnsiColor;
use fleet_model::stack::{Change, Revision, StackName};
use serde_json::{Value, json};
use similar::TextDiff;

use super::safe_text::SafeText;
use super::stream::Stream;
use super::{print, say};

pub(crate) struct Changes<'a> {
    pub name: &'a StackName,
    pub revision: &'a Revision,
    pub ignored: &'a [String],
    pub unfinished: &'a [String],
    pub restarts: bool,
    pub variables: &'a [String],
    pub children: &'a [(StackName, Revision)],
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Action {
    Create,
    Change,
    Restart,
    Remove,
    /// An earlier rollout changed it, and did not see it ready.
    Verify,
    /// Only comments or layout differ.
    Refresh,
    Ignore,
    Keep,
}

impl Action {
    /// In a row, and in a count.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Create => ("create", "to create"),
            Self::Change => ("change", "to change"),
            Self::Restart => ("restart", "to restart"),
            Self::Remove => ("remove", "to remove"),
            Self::Verify => ("verify", "to verify"),
            Self::Refresh => ("refresh", "to refresh without a restart"),
            Self::Ignore => ("ignored", "ignored"),
            Self::Keep => ("unchanged", "unchanged"),
        }
    }
}

impl Changes<'_> {
    fn action(&self, change: &Change) -> Action {
        let is_among = |names: &[String]| names.iter().any(|name| name == change.name.as_str());
        match (&change.before, &change.after) {
            _ if is_among(self.ignored) => Action::Ignore,
            (_, None) => Action::Remove,
            (None, _) => Action::Create,
            _ if change.has_effect() => Action::Change,
            _ if self.restarts => Action::Restart,
            _ if is_among(self.unfinished) => Action::Verify,
            (before, after) if before != after => Action::Refresh,
            _ => Action::Keep,
        }
    }

    pub fn summary(&self) -> String {
        let mut counts = BTreeMap::<_, usize>::new();
        self.revision
            .changes()
            .for_each(|change| *counts.entry(self.action(change)).or_default() += 1);
        let parts: Vec<_> = counts
            .into_iter()
            .map(|(action, count)| format!("{count} {}", action.words().1))
            .collect();
        if parts.is_empty() { "no units".into() } else { parts.join(", ") }
    }

    fn children(&self) -> impl Iterator<Item = Changes<'_>> {
        self.children.iter().map(|(name, revision)| Changes {
            name,
            revision,
            ignored: &[],
            unfinished: &[],
            restarts: false,
            variables: &[],
            children: &[],
        })
    }

    pub fn show(&self) {
        self.variables.iter().for_each(|change| say!("Variable {change}"));
        for group in &self.revision.groups {
            say!("Group {}", group.name);
            let mut diffs = Vec::new();
            for change in group.changes() {
                let action = self.action(change);
                let states = change
                    .before
                    .as_ref()
                    .zip(change.after.as_ref())
                    .filter(|(old, new)| old.state != new.state);
                let states = states
                    .map(|(old, new)| format!(" ({} to {})", old.state, new.state))
                    .unwrap_or_default();
                say!("  {:<10}{}{states}", action.words().0, change.name);
                let diff = text_diff(change)
                    .filter(|_| action != Action::Ignore)
                    .map(|diff| (StackName::of(&change.name), diff));
                // Instances of a template differ alike, so that is shown once.
                diffs.extend(diff.filter(|diff| !diffs.contains(diff)));
            }
            for (file, diff) in diffs {
                say!("\n--- {file} (stored)\n+++ {file} (new)");
                diff.lines().for_each(|line| print(coloured(line)));
            }
            say!("");
        }
        say!("{}: {}", self.name, self.summary());
        for child in self.children() {
            say!("\nChild {}", child.name);
            child.show();
        }
    }

    pub fn json(&self) -> Value {
        let units = self.revision.groups.iter().flat_map(|group| {
            group.changes().map(|change| {
                json!({
                    "group": group.name,
                    "name": change.name,
                    "action": self.action(change).words().0,
                    "diff": text_diff(change),
                })
            })
        });
        let (units, children): (Value, Value) =
            (units.collect(), self.children().map(|child| child.json()).collect());
        json!({
            "name": self.name.as_str(),
            "vars": self.revision.vars,
            "units": units,
            "children": children,
        })
    }
}

fn text_diff(Change { before, after, .. }: &Change) -> Option<String> {
    let old = before.as_ref()?.file.installed_text();
    let new = after.as_ref()?.file.installed_text();
    (old != new).then(|| TextDiff::from_lines(old, new).unified_diff().to_string())
}

fn coloured(line: &str) -> SafeText {
    let colour = match line.chars().next() {
        Some('+') => Stream::Stdout.colour(AnsiColor::Green),
        Some('-') => Stream::Stdout.colour(AnsiColor::Red),
        _ => None,
    };
    let mut text = SafeText::default();
    text.push_coloured(line, colour);
    text.push("\n");
    text
}
