//! `scale` and `stack`. A change is carried out as a rollout.

use anyhow::{Result, ensure};
use fleet_client::Client;
use fleet_model::FileContents;
use fleet_model::stack::StackName;
use fleet_proto::encode_files;
use fleet_proto::v1::RollRequest;
use fleet_proto::v1::roll_request::{self, Order};

use super::rollouts::{self, request_for};
use crate::args::stacks::{Delete, Scale, StackCommand};
use crate::exit::Exit;
use crate::input::{SourceText, SystemdRefusals, UnitArg, review_for_systemd};
use crate::output::problems;

/// Sets the number of a template's instances. A local file is used only if none is stored.
pub(super) async fn scale(client: Client, args: &Scale) -> Result<Exit> {
    let template = UnitArg::parse(&args.template)?;
    let is_stored = !client.find_units([&template.name]).await?.is_empty();
    let local = if is_stored { None } else { checked_local_text(&template)? };
    let attachments = local.as_ref().map(|text| text.attachments.clone()).unwrap_or_default();
    let scale = roll_request::Scale {
        template: template.name.to_string(),
        count: args.count,
        contents: local.map(|text| text.contents),
        files: encode_files(&attachments.files),
    };
    let request = request_with(Order::Scale(scale), &attachments.contents);
    rollouts::start(client, request, &args.options).await
}

/// Runs a subcommand of `stack`.
pub(super) async fn stack(client: Client, command: &StackCommand) -> Result<Exit> {
    match command {
        StackCommand::List(args) => rollouts::list(&client, args, StackName::is_declared).await,
        StackCommand::Delete(args) => delete(client, args).await,
    }
}

async fn delete(client: Client, args: &Delete) -> Result<Exit> {
    let name = rollouts::stack_name(&client, &args.name).await?;
    let delete = roll_request::Delete { name: name.to_string(), cascade: args.cascade };
    rollouts::start(client, request_for(Order::Delete(delete)), &args.options).await
}

pub(super) fn request_with(order: Order, files: &FileContents) -> RollRequest {
    RollRequest { file_contents: files.to_list(), ..request_for(order) }
}

/// The local file, if there is one, once its problems have been shown.
pub(super) fn checked_local_text(unit: &UnitArg) -> Result<Option<SourceText>> {
    let Some(text) = unit.local_text()? else { return Ok(None) };
    let checked = fleet_model::check(&unit.name, &text.contents);
    let warnings = review_for_systemd(&unit.name, &text.contents, SystemdRefusals::Warn);
    let missing = checked.spec.as_ref().and_then(|spec| text.missing_files(spec));
    for problem in checked.problems.iter().chain(&missing).chain(&warnings) {
        problems::show(problem, &text);
    }
    ensure!(
        checked.spec.is_some() && missing.is_none(),
        "{} cannot be used; nothing was changed",
        text.origin
    );
    Ok(Some(text))
}
