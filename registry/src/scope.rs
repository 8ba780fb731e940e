//! How much of the registry each kind of reader needs.

use std::collections::BTreeSet;

use fleet_link::EndpointQuery;
use fleet_model::stack::StackName;
use fleet_model::{MachineId, OperationId, UnitName};

use crate::kinds::cluster::ClusterRecord;
use crate::kinds::control::ControlRecord;
use crate::kinds::endpoint::EndpointRecord;
use crate::kinds::enrolment::EnrolmentRecord;
use crate::kinds::events::EventsRecord;
use crate::kinds::global::GlobalRecord;
use crate::kinds::job::JobRecord;
use crate::kinds::machine_settings::SettingsRecord;
use crate::kinds::operation::OperationRecord;
use crate::kinds::placement::PlacementRecord;
use crate::kinds::presence::PresenceRecord;
use crate::kinds::revision::RevisionRecord;
use crate::kinds::revocation::RevocationRecord;
use crate::kinds::rotated::RotatedRecord;
use crate::kinds::run::RunRecord;
use crate::kinds::stack::StackRecord;
use crate::kinds::status::StatusRecord;
use crate::kinds::text::TextRecord;
use crate::kinds::unit::UnitRecord;
use crate::records::Records;
use crate::schema::catalog;
use crate::schema::ids::{UnitOnMachine, unit_in};
use crate::schema::key::{Key, Selection, folder_of};
use crate::schema::kind::{Kind, Topic};

/// A set of records that is read or watched together.
#[derive(Clone, Debug)]
pub enum Scope {
    /// All records but the events, the files and the secrets' values.
    Everything,
    /// What one machine is to run. It does not grow with the cluster.
    Agent {
        machine: MachineId,
        /// The units that the machine has found running, and asks whether they exist.
        adopted: BTreeSet<UnitName>,
        /// The templates that its sockets start for each connection.
        templates: BTreeSet<UnitName>,
    },
    /// The records of all units, without their text.
    UnitNames,
    Machines,
    /// Every status, and the live machines.
    Statuses,
    Policy,
    Credentials,
    ConsoleSessions,
    /// Who has access, and who has had it taken away.
    Access,
    /// What is needed to enrol this machine.
    Enrolment(MachineId),
    Controls,
    /// The latest rotation, and whether another has been asked for.
    Rotation,
    /// The same, with every host and its progress.
    RotationHosts,
    Operations,
    /// One operation, with its steps.
    Operation(OperationId),
    /// All secrets, without their values.
    Secrets,
    /// All endpoints.
    Services,
    /// The endpoints that an agent has asked for.
    Endpoints(EndpointQuery),
    /// All stacks, without their revisions.
    Stacks,
    /// All stacks, with the revisions of this one.
    Stack(StackName),
    /// These units, each with its text, its placement and its status on its machine.
    Units(BTreeSet<UnitName>),
    /// The same, with their records as jobs and their runs.
    Jobs(BTreeSet<UnitName>),
    /// As `Units`, with their records as jobs, every live machine, and what any reports of them.
    UnitsAnywhere(BTreeSet<UnitName>),
}

/// Whether a scope's records are being read for the first time, or kept up to date by a watch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pass {
    First,
    Watched,
}

/// Files and secret values sort after the events, and are left out with them.
pub(crate) const ALL_BUT_EVENTS: Selection = Selection::Before(EventsRecord::FOLDER);

fn about(topic: Topic) -> Vec<Selection> {
    catalog::select(|kind| kind.topics.contains(&topic).then(|| Selection::folder(kind.folder)))
}

fn each<'a, K: Kind>(ids: impl IntoIterator<Item = &'a K::Id>) -> impl Iterator<Item = Selection> {
    ids.into_iter().map(|id| Selection::One(K::key(id)))
}

fn of_units(names: &BTreeSet<UnitName>) -> Vec<Selection> {
    let own = each::<UnitRecord>(names).chain(each::<PlacementRecord>(names));
    own.chain([GlobalRecord::all()]).collect()
}

impl Scope {
    /// The keys to list. The records that those refer to are fetched afterwards.
    pub(crate) fn selections(&self) -> Vec<Selection> {
        let subject = match self {
            Self::Everything => return vec![ALL_BUT_EVENTS],
            Self::Agent { machine, adopted, templates } => {
                let asked_about = each::<UnitRecord>(adopted.union(templates));
                return catalog::followed_by(machine).into_iter().chain(asked_about).collect();
            }
            Self::UnitNames => about(Topic::UnitNames),
            Self::Machines => about(Topic::Machines),
            Self::Statuses => about(Topic::Statuses),
            Self::Policy => about(Topic::Policy),
            Self::Credentials => about(Topic::Credentials),
            Self::ConsoleSessions => about(Topic::ConsoleSessions),
            Self::Access => about(Topic::Access),
            Self::Controls => about(Topic::Controls),
            Self::Rotation => about(Topic::Rotation),
            Self::RotationHosts => {
                let hosts = [EnrolmentRecord::all(), PresenceRecord::all(), RotatedRecord::all()];
                about(Topic::Rotation).into_iter().chain(hosts).collect()
            }
            Self::Operations => about(Topic::Operations),
            Self::Secrets => about(Topic::Secrets),
            Self::Services => about(Topic::Services),
            Self::Endpoints(query) => vec![EndpointRecord::select(query)],
            Self::Stacks => about(Topic::Stacks),
            Self::Enrolment(machine) => {
                let own = Selection::One(EnrolmentRecord::key(machine));
                vec![own, ControlRecord::all(), RevocationRecord::all()]
            }
            Self::Operation(id) => vec![OperationRecord::with_steps(*id)],
            Self::Stack(name) => vec![StackRecord::all(), RevisionRecord::of_stack(name)],
            Self::Units(names) => of_units(names),
            Self::Jobs(names) => {
                let runs = names.iter().map(RunRecord::of_job);
                of_units(names).into_iter().chain(each::<JobRecord>(names)).chain(runs).collect()
            }
            Self::UnitsAnywhere(names) => {
                let everywhere =
                    [PresenceRecord::all(), SettingsRecord::all(), StatusRecord::all()];
                of_units(names)
                    .into_iter()
                    .chain(each::<JobRecord>(names))
                    .chain(everywhere)
                    .collect()
            }
        };
        std::iter::once(ClusterRecord::all()).chain(subject).collect()
    }

    /// The keys to watch. Only the changes that [`Self::keeps`] passes belong to the scope.
    pub(crate) fn watched(&self) -> Vec<Selection> {
        match self {
            // A unit's status can turn up under any machine.
            Self::Units(_) | Self::Jobs(_) | Self::UnitsAnywhere(_) => vec![ALL_BUT_EVENTS],
            // Watches are not in step with each other. An adopted unit that was seen ahead of its
            // assignment would be stopped, so those units are only listed.
            Self::Agent { machine, templates, .. } => {
                let templates = each::<UnitRecord>(templates);
                catalog::followed_by(machine).into_iter().chain(templates).collect()
            }
            _ => self.selections(),
        }
    }

    /// The units that the scope is limited to, if it is.
    pub(crate) fn named_units(&self) -> Option<&BTreeSet<UnitName>> {
        match self {
            Self::Units(names) | Self::Jobs(names) | Self::UnitsAnywhere(names) => Some(names),
            _ => None,
        }
    }

    /// Whether a record that has been listed or watched belongs to the scope.
    pub(crate) fn keeps(&self, path: &str) -> bool {
        let Some(names) = self.named_units() else { return true };
        match folder_of(path) {
            UnitRecord::FOLDER
            | PlacementRecord::FOLDER
            | JobRecord::FOLDER
            | StatusRecord::FOLDER => unit_in(path).is_some_and(|unit| names.contains(&unit)),
            RunRecord::FOLDER => RunRecord::id_in(path).is_some_and(|id| names.contains(&id.job)),
            ClusterRecord::FOLDER
            | GlobalRecord::FOLDER
            | PresenceRecord::FOLDER
            | SettingsRecord::FOLDER => true,
            _ => false,
        }
    }

    /// Whether the listing has every text, so that none needs to be fetched.
    pub(crate) fn lists_texts(&self) -> bool {
        matches!(self, Self::Everything)
    }

    /// The records that the selected ones refer to, and that `records` lacks.
    pub(crate) fn missing_references(&self, records: &Records, pass: Pass) -> BTreeSet<Key> {
        if matches!(self, Self::Everything | Self::UnitNames) {
            return BTreeSet::new();
        }
        let mut texts: BTreeSet<_> = records.texts_in_use().collect();
        texts.retain(|id| records.table::<TextRecord>().get(id).is_none());
        let mut missing: BTreeSet<_> = texts.iter().map(TextRecord::key).collect();
        if !matches!(self, Self::Units(_) | Self::Jobs(_)) {
            return missing;
        }
        for (unit, placement) in records.placements() {
            let Some(machine) = placement.machine() else { continue };
            if records.presence(machine).is_none() {
                missing.insert(PresenceRecord::key(machine));
            }
            // For a unit that is placed later, the watch will bring the status.
            if pass == Pass::First {
                missing.insert(StatusRecord::key(&UnitOnMachine::new(unit, machine)));
            }
        }
        missing
    }
}
