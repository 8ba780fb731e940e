//! `apply`, `diff`, `scale` and `stack`: the commands that declare what is to run. A change is
//! carried out as a rollout.

use anyhow::{Context, Result, ensure};
use fleet_client::Client;
use fleet_model::FileContents;
use fleet_model::stack::StackName;
use fleet_proto::encode_files;
use fleet_proto::v1::RollRequest;
use fleet_proto::v1::roll_request::{self, EarlierValues, Order};

use super::rollouts::{self, request_for};
use crate::args::Wait;
use crate::args::stacks::{Apply, ApplyInput, Delete, Diff, Scale, StackCommand};
use crate::exit::Exit;
use crate::input::stack_file::{self, StackFile};
use crate::input::{SourceText, SystemdRefusals, UnitArg, review_for_systemd};
use crate::output::problems;

/// Rolls out a stack file, or a changed unit file or template.
pub(super) async fn apply(client: Client, args: &Apply) -> Result<Exit> {
    let request = RollRequest { supersede: args.supersede, ..read_input(&args.input).await? };
    if !args.input.machines.is_empty() {
        check_confines(&client, &request).await?;
    }
    rollouts::start(client, request, &args.options).await
}

/// An older fleetd ignores `--machines`, and would run the stack anywhere.
async fn check_confines(client: &Client, request: &RollRequest) -> Result<()> {
    let answer = client.roll(RollRequest { dry_run: true, ..request.clone() }).await?;
    let source = answer.revision.and_then(|revision| revision.source).unwrap_or_default();
    ensure!(!source.machines.is_empty(), "this fleetd is too old for --machines; upgrade it");
    Ok(())
}

/// Shows what `apply` would do.
pub(super) async fn diff(client: &Client, args: &Diff) -> Result<Exit> {
    let request = RollRequest { dry_run: true, ..read_input(&args.input).await? };
    rollouts::send(client, request, &Wait::default(), args.format).await
}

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

async fn read_input(input: &ApplyInput) -> Result<RollRequest> {
    match stack_file::find(&input.file)? {
        Some(path) => read_stack_file(&path, input).await,
        None => read_unit_file(input),
    }
}

fn request_with(order: Order, files: &FileContents) -> RollRequest {
    RollRequest { file_contents: files.to_list(), ..request_for(order) }
}

async fn read_stack_file(path: &str, input: &ApplyInput) -> Result<RollRequest> {
    let earlier_values = if input.reuse_values {
        EarlierValues::Keep
    } else if input.reset_values {
        EarlierValues::Drop
    } else {
        EarlierValues::Unspecified
    };
    let StackFile { source, contents, .. } = stack_file::load(path, &input.set).await?;
    Ok(RollRequest {
        adopt: input.adopt,
        machines: (input.unconfined || !input.machines.is_empty())
            .then(|| input.machines.join(",")),
        earlier_values: earlier_values.into(),
        ..request_with(Order::Apply(source.into()), &contents)
    })
}

fn read_unit_file(input: &ApplyInput) -> Result<RollRequest> {
    let ApplyInput { file, set, adopt, reuse_values, reset_values, machines, unconfined } = input;
    ensure!(
        machines.is_empty() && !unconfined,
        "--machines and --unconfined are for stack files, which end in .toml"
    );
    ensure!(
        set.is_empty() && !adopt && !reuse_values && !reset_values,
        "--set, --reuse-values, --reset-values and --adopt are for stack files, which end in .toml"
    );
    let unit = UnitArg::parse(file)?;
    let SourceText { contents, attachments, .. } =
        checked_local_text(&unit)?.with_context(|| {
            let path = unit.path.display();
            format!("there is no file {path}; give a unit file, or a stack file that ends in .toml")
        })?;
    let files = encode_files(&attachments.files);
    let update = roll_request::Update { name: unit.name.to_string(), contents, files };
    Ok(request_with(Order::Update(update), &attachments.contents))
}

/// The local file, if there is one, once its problems have been shown.
fn checked_local_text(unit: &UnitArg) -> Result<Option<SourceText>> {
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
