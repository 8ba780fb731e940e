//! Begins a rollout: it drafts the revision, checks it, and stores it for the leader.

use std::sync::Arc;

use fleet_model::stack::{RevisionId, RevisionNote, Stack, StackWrite};
use fleet_model::{Event, Feature, FileContents, Grant, Team, UnitName};
use fleet_proto::v1::{self as pb, roll_request};
use fleet_registry::{Audit, Records, Scope};
use fleet_scheduler::rollout::{
    Confining, Draft, EarlierValues, RolloutInput, RolloutOptions, RolloutRequest, Stamp, draft,
};

use super::describe::{changed_files, describe_draft};
use super::renderer::SandboxRenderer;
use crate::access::Caller;
use crate::blocking::run_blocking;
use crate::conflict::MAX_ATTEMPTS;
use crate::error::ApiError;
use crate::events::{audit, log};
use crate::feature_level::{check_revisions, host_levels};
use crate::service::Service;
use crate::units::{parse_contents, parse_spec};
use crate::waits::check_waits_of_revision;

/// All that stays the same from one attempt to store a rollout to the next.
struct Drafter {
    request: RolloutRequest,
    options: RolloutOptions,
    /// Its nonce marks the rollout as this request's.
    stamp: Stamp,
    note: RevisionNote,
    renderer: SandboxRenderer,
}

impl Drafter {
    /// Drafts the rollout from the records of `Scope::Everything`. It blocks while templates render.
    fn draft(&self, records: &mut Records) -> Result<Draft, ApiError> {
        let input = RolloutInput { cluster: &records.cluster(), catalog: &records.catalog() };
        let mut draft = draft(input, &self.request, &self.options, self.stamp, &self.renderer)?;
        if let Some(StackWrite { stack: Some(stack), .. }) = &mut draft.write {
            stack.rollout.note = self.note.clone();
        }
        if !self.note.message.is_empty() {
            host_levels(records, records).check("the rollout", Feature::Messages)?;
        }
        check_waits_of_revision(records, &draft.revision)?;
        if draft.revision.groups.iter().any(|group| draft.revision.policy(group).surge) {
            host_levels(records, records).check("the stack", Feature::Surge)?;
        }
        if draft.write.is_some() {
            // The leader stores the children's revisions later, and refuses nothing, so this is the
            // only place where their texts can be checked.
            let children = draft.children.iter().map(|(_, revision)| revision);
            check_revisions(records, std::iter::once(&draft.revision).chain(children))?;
        }
        Ok(draft)
    }

    /// Whether the records have the rollout of this very request.
    fn is_stored_in(&self, records: &Records) -> bool {
        let mut rollouts = records.stacks().flat_map(|(_, stack)| stack.rollouts());
        rollouts.any(|rollout| rollout.nonce == self.stamp.nonce)
    }
}

/// What is left to do once the write of an attempt is known to be stored.
struct Attempt {
    response: pb::RollResponse,
    audit: Audit,
}

impl Attempt {
    fn finish(self) -> pb::RollResponse {
        log(self.audit);
        self.response
    }
}

impl Service {
    pub(crate) async fn roll(
        &self,
        request: pb::RollRequest,
    ) -> Result<pb::RollResponse, ApiError> {
        let is_dry_run = request.dry_run;
        let caller = Caller::current();
        let options = parse_options(&request, caller.team().cloned())?;
        // The draft checks a deployer's request, as only that knows which stack it is about.
        match (&options.team, is_dry_run) {
            (Some(_), _) => {}
            (None, true) => caller.require_read(Grant::Text, "the cluster's units", None)?,
            (None, false) => caller.require_admin()?,
        }
        let note = parse_note(&request, &caller)?;
        let sent_files = parse_contents(request.file_contents)?;
        let request = parse_request(request.order)?;
        let registry = self.joined_registry().await?;
        let renderer = SandboxRenderer::new();
        let drafter = Arc::new(Drafter { request, options, stamp: Stamp::now(), note, renderer });

        let mut lost_attempt: Option<Attempt> = None;
        for _ in 0..MAX_ATTEMPTS {
            let mut records = registry.read(&Scope::Everything).await?;
            // A write that seemed to lose may have lost to itself, when it was repeated after a
            // timeout.
            if let Some(attempt) = lost_attempt
                && drafter.is_stored_in(&records)
            {
                return Ok(attempt.finish());
            }
            let drafter = drafter.clone();
            let (draft, records) =
                run_blocking(move || Ok((drafter.draft(&mut records)?, records))).await?;
            let mut response = describe_draft(&records, &draft);
            let mut files = sent_files.clone();
            files.merge(&draft.files);
            if is_dry_run {
                response.file_contents = self.changed_contents(&draft, files).await?.to_list();
                return Ok(response);
            }
            let Some(write) = draft.write else { return Ok(response) };
            let write = StackWrite { files, ..write };

            let is_deletion = write.stack.as_ref().is_some_and(Stack::is_being_deleted);
            let audit = audit(rollout_event(&write));
            let outcome = match registry.store_stack(&records, &write, &audit).await {
                // A full etcd takes only deletions, so no rollout can be stored or advanced.
                Err(error) if error.is_out_of_space() && is_deletion => {
                    let units = registry.purge_stack(&records, &write.name).await?;
                    log(audit);
                    return Ok(with_purged_units(response, &units));
                }
                outcome => outcome?,
            };
            let attempt = Attempt { response, audit };
            if outcome.is_stored() {
                return Ok(attempt.finish());
            }
            lost_attempt = Some(attempt);
        }
        Err(ApiError::WriteConflict("others keep changing the stacks; try again".into()))
    }

    /// The old and the new contents of the files that the draft changes. `known` need not be read.
    async fn changed_contents(
        &self,
        draft: &Draft,
        known: FileContents,
    ) -> Result<FileContents, ApiError> {
        let mut changed =
            changed_files(draft.children.iter().map(|(_, it)| it).chain([&draft.revision]));
        let mut contents: FileContents =
            changed.iter().filter_map(|it| known.get(it).cloned()).collect();
        changed.retain(|digest| known.get(digest).is_none());
        contents.merge(&self.registry.read_files(&changed).await?);
        Ok(contents)
    }
}

fn parse_note(request: &pb::RollRequest, caller: &Caller) -> Result<RevisionNote, ApiError> {
    let checked = |what, text: &str| {
        if text.chars().count() > RevisionNote::MAX_CHARS {
            let why = format!("the {what} is over {} characters", RevisionNote::MAX_CHARS);
            return Err(ApiError::InvalidArgument(why));
        }
        Ok(text.trim().to_owned())
    };
    Ok(RevisionNote {
        author: caller.name.clone(),
        commit: checked("commit", &request.commit)?,
        message: checked("message", &request.message)?,
    })
}

fn parse_options(
    request: &pb::RollRequest,
    team: Option<Team>,
) -> Result<RolloutOptions, ApiError> {
    let earlier_values = match request.earlier_values() {
        roll_request::EarlierValues::Keep => EarlierValues::Keep,
        roll_request::EarlierValues::Drop => EarlierValues::Drop,
        roll_request::EarlierValues::Unspecified if request.dry_run => EarlierValues::Warn,
        roll_request::EarlierValues::Unspecified => EarlierValues::Refuse,
    };
    let confining = match request.machines.as_deref() {
        None => Confining::Keep,
        Some("") => Confining::Lift,
        Some(machines) => Confining::To(machines.parse()?),
    };
    Ok(RolloutOptions {
        // A dry run is not refused for a rollout that is under way.
        supersede: request.supersede || request.dry_run,
        adopt: request.adopt,
        earlier_values,
        policy: request.policy.clone(),
        confining,
        team,
    })
}

fn parse_request(order: Option<roll_request::Order>) -> Result<RolloutRequest, ApiError> {
    use roll_request::{Delete, Order, Restart, Scale, Undo, Update};
    let Some(order) = order else {
        return Err(ApiError::InvalidArgument("the kind of order is unknown".into()));
    };
    Ok(match order {
        Order::Apply(source) => RolloutRequest::Apply(source.try_into()?),
        Order::Update(Update { name, contents, files }) => {
            RolloutRequest::Update(parse_spec(&name.parse()?, &contents, &files)?)
        }
        Order::Scale(Scale { template, count, contents, files }) => {
            let template = template.parse()?;
            let local = contents.map(|text| parse_spec(&template, &text, &files)).transpose()?;
            RolloutRequest::Scale { template, count, local }
        }
        Order::Restart(Restart { units }) => {
            let names = units.iter().map(|name| name.parse());
            RolloutRequest::Restart(names.collect::<Result<_, _>>()?)
        }
        Order::Undo(Undo { name, to }) => RolloutRequest::Undo(name.parse()?, to.map(RevisionId)),
        Order::Retry(name) => RolloutRequest::Retry(name.parse()?),
        Order::Delete(Delete { name, cascade }) => {
            RolloutRequest::Delete { stack: name.parse()?, cascade }
        }
    })
}

fn rollout_event(write: &StackWrite) -> Option<Event> {
    let rollout = &write.stack.as_ref()?.rollout;
    let text =
        format!("began revision {} of {} ({})", rollout.revision, write.name, rollout.purpose);
    Some(Event::new(text).in_stack(&write.name))
}

/// Turns the answer into that for a stack which was deleted with no rollout.
fn with_purged_units(mut response: pb::RollResponse, units: &[UnitName]) -> pb::RollResponse {
    let warning = "etcd is full, so all units stop at once, and not group by group";
    response.warnings.push(warning.into());
    response.destroyed = units.iter().map(UnitName::to_string).collect();
    response
}
