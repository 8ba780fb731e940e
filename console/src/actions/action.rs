//! The actions, and how one is written in an address or a form.

use std::fmt::Display;

use fleet_model::stack::{RevisionId, StackName};
use fleet_model::{MachineId, UnitName};
use fleet_proto::v1::control_rollout_request::Control;
use maud::{Markup, html};
use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde::de::value::Error as ParseError;

use crate::error::Error;
use crate::links;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Promote,
    Pause,
    Resume,
    Undo,
    Restart,
    Scale,
    Move,
    Drain,
    Uncordon,
    Run,
}

impl Kind {
    /// The word on its button.
    pub fn label(self) -> String {
        format!("{self:?}")
    }

    /// The word in an address.
    pub fn word(self) -> String {
        self.label().to_lowercase()
    }

    /// The action that has just been taken, if the query of a page's address names one.
    pub fn done_in(query: &str) -> Option<Self> {
        let word = query.split('&').find_map(|pair| pair.strip_prefix("done="))?;
        Self::deserialize(IntoDeserializer::<ParseError>::into_deserializer(word)).ok()
    }

    /// The cluster has only taken the request, so this promises no more. The page shows the rest.
    pub fn outcome(self) -> String {
        format!("The request to {} is stored. This page shows what comes of it.", self.word())
    }

    /// A link to the page that confirms it.
    pub fn button(self, subject: impl Display) -> Markup {
        let address = links::with_query(
            "confirm",
            &[("action", &self.word()), ("subject", &subject.to_string())],
        );
        html! { a.button.primary[self == Self::Promote] data-action=(self.word()) href=(address) { (self.label()) } }
    }
}

/// An action as a browser sends it.
#[derive(Deserialize)]
pub(crate) struct ActionForm {
    pub action: Kind,
    pub subject: String,
    /// The count of a scale, the machine of a move, or the revision of an undo. It may be empty.
    #[serde(default)]
    pub to: String,
    /// The digest of the dry run that the viewer has been shown.
    #[serde(default)]
    pub seen: String,
}

pub(super) enum Action {
    /// It is a promotion, a pause or a resumption.
    Control(StackName, Control),
    Undo(StackName, Option<RevisionId>),
    Restart(UnitName),
    Scale(UnitName, u32),
    /// The machine is as the viewer has typed it. With none, the scheduler chooses.
    Move(UnitName, Option<String>),
    Drain(MachineId),
    Uncordon(MachineId),
    Run(UnitName),
}

impl ActionForm {
    pub(super) fn parse(&self) -> Result<Action, Error> {
        let subject = &self.subject;
        let to = Some(self.to.trim()).filter(|to| !to.is_empty());
        let number = || {
            let to = to.unwrap_or_default();
            to.parse().map_err(|_| Error::Refused(format!("{to:?} is not a whole number.")))
        };
        Ok(match self.action {
            Kind::Promote => Action::Control(subject.parse()?, Control::Promote),
            Kind::Pause => Action::Control(subject.parse()?, Control::Pause),
            Kind::Resume => Action::Control(subject.parse()?, Control::Resume),
            Kind::Undo => {
                Action::Undo(subject.parse()?, to.map(|_| number()).transpose()?.map(RevisionId))
            }
            Kind::Restart => Action::Restart(subject.parse()?),
            Kind::Scale => Action::Scale(subject.parse()?, number()?),
            Kind::Move => Action::Move(subject.parse()?, to.map(String::from)),
            Kind::Drain => Action::Drain(subject.parse()?),
            Kind::Uncordon => Action::Uncordon(subject.parse()?),
            Kind::Run => Action::Run(subject.parse()?),
        })
    }
}

impl Action {
    /// The page on which its effect shows.
    pub fn page(&self) -> String {
        match self {
            Self::Control(stack, _) | Self::Undo(stack, _) => links::stack(stack),
            Self::Restart(unit) | Self::Scale(unit, _) | Self::Move(unit, _) => links::unit(unit),
            Self::Drain(machine) | Self::Uncordon(machine) => links::machine(machine),
            Self::Run(job) => links::job(job),
        }
    }

    /// A deployer may take the others, within its own stacks.
    pub fn is_for_admins(&self) -> bool {
        matches!(self, Self::Scale(..) | Self::Move(..) | Self::Drain(_) | Self::Uncordon(_))
    }
}
