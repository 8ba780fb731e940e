//! A secret's own record: which value is in force, who may use it, and how far a new value has got.

use std::collections::{BTreeMap, BTreeSet};

use super::name::StackName;
use super::policy::PolicyValues;
use crate::inputs::manifest::Manifest;
use crate::inputs::secret::{Generation, SecretName};
use crate::name::UnitName;
use crate::unit::intent::Nonce;
use crate::unit::spec::UnitSpec;

/// Every secret, by name.
pub type Secrets = BTreeMap<SecretName, Secret>;

/// What is stored for a secret, apart from its values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Secret {
    /// Every release and every undo uses this value.
    pub in_force: Generation,
    /// Only these stacks may use it, and their deployers may set it. If there are none, any unit
    /// that is not confined may use it.
    pub stacks: BTreeSet<StackName>,
    pub change: Option<SecretChange>,
    /// These say what has gone wrong with the latest change.
    pub problems: Vec<String>,
}

/// A new value on its way to the units that use the secret. They roll one stack at a time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecretChange {
    pub to: Generation,
    /// The new value has failed, and the stacks that have it are being given the old one again.
    pub back: bool,
    /// These values override the policy of every group that rolls.
    pub pace: PolicyValues,
    /// These stacks have had their turn, in the present direction.
    pub done: BTreeSet<StackName>,
    pub rollout: Option<SecretRollout>,
    /// This says what it is waiting for, while it has no rollout.
    pub obstacle: Option<String>,
}

/// The rollout that is giving one stack the value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecretRollout {
    pub stack: StackName,
    pub nonce: Nonce,
}

/// Why a unit cannot have a secret that it names.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnusableSecret {
    #[error(
        "{unit} needs the secret {secret}, which is not set; run `fleetctl secret set {secret}`"
    )]
    Missing { unit: UnitName, secret: SecretName },
    #[error(
        "{unit} may not use the secret {secret}, which is not assigned to {stack}; an admin can change that with `fleetctl secret assign`"
    )]
    NotAssigned { unit: UnitName, secret: SecretName, stack: StackName },
}

impl Secret {
    /// A secret that has only its first value.
    pub fn new(value: Generation, stacks: BTreeSet<StackName>) -> Self {
        Self { in_force: value, stacks, change: None, problems: Vec::new() }
    }

    /// The value in force, and the one that is on its way.
    pub fn generations(&self) -> impl Iterator<Item = Generation> {
        std::iter::once(self.in_force).chain(self.change.as_ref().map(|change| change.to))
    }

    /// The value that a new version of one of the stack's units gets. A stack that has taken a new
    /// value keeps it while the others take their turns.
    fn value_for(&self, stack: &StackName) -> Generation {
        match &self.change {
            Some(change) if !change.back && change.done.contains(stack) => change.to,
            _ => self.in_force,
        }
    }

    /// This goes by the unit and not by who applies it, because a deployer's variables can reach a
    /// unit's text by way of the leader or of an admin.
    pub fn may_be_used_by(&self, unit: &UnitSpec, stack: &StackName) -> bool {
        if self.stacks.is_empty() {
            return unit.placement.confinement.is_none();
        }
        self.stacks.contains(stack)
    }
}

impl UnitSpec {
    /// The same unit, with the value that it is to have of each secret. It rolls under `stack`.
    pub fn with_secrets(
        &self,
        secrets: &Secrets,
        stack: &StackName,
    ) -> Result<Self, UnusableSecret> {
        let mut values = BTreeMap::new();
        for name in self.secret_names() {
            let unit = self.name.clone();
            let Some(secret) = secrets.get(name) else {
                return Err(UnusableSecret::Missing { unit, secret: name.clone() });
            };
            if !secret.may_be_used_by(self, stack) {
                return Err(UnusableSecret::NotAssigned {
                    unit,
                    secret: name.clone(),
                    stack: stack.clone(),
                });
            }
            // The secret of an artifact never reaches the unit, so it is no part of its version.
            if self.runtime.secrets.iter().any(|given| given.name == *name) {
                values.insert(name.clone(), secret.value_for(stack));
            }
        }
        Ok(self
            .with_manifest(Manifest { files: self.file.manifest().files.clone(), secrets: values }))
    }
}
