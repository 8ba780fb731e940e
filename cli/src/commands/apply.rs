//! `apply` and `diff`, for a unit file, a stack file, or all the stacks in a folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fleet_client::{Client, decode};
use fleet_model::stack::StackName;
use fleet_proto::encode_files;
use fleet_proto::v1::RollRequest;
use fleet_proto::v1::roll_request::{self, EarlierValues, Order};

use super::rollouts::{self, Difference};
use super::stacks::{checked_local_text, request_with};
use crate::args::stacks::{Apply, ApplyInput, Diff};
use crate::args::{Connection, Format};
use crate::connect;
use crate::exit::Exit;
use crate::input::stack_file::{self, StackFile};
use crate::input::{SourceText, UnitArg, git, stack_folder};
use crate::output::{complain, print_error};

/// With `--exit-code`, an error must not pass for a difference. `diff(1)` has the same code.
const EXIT_TROUBLE: Exit = Exit(2);

/// One stack or unit file that is to be applied.
struct Item {
    request: RollRequest,
    path: PathBuf,
    /// The other files that it is made from, named from its folder.
    files: Vec<String>,
    /// Only a stack file has a name, and only a child has a parent.
    name: Option<StackName>,
    parent: Option<StackName>,
}

/// Rolls each out in turn, and ends at the first that fails.
pub(super) async fn apply(mut client: Client, args: &Apply) -> Result<Exit> {
    let options = &args.options;
    client.set_time_limit(options.wait.limit());
    let mut items = read_input(&args.input).await?;
    for Item { request, path, files, .. } in &mut items {
        request.supersede = args.supersede;
        request.policy = options.pacing.policy();
        request.message = args.message.clone().unwrap_or_default();
        request.commit = match &args.commit {
            Some(commit) => commit.clone(),
            None => git::commit_of(path, files).await.unwrap_or_default(),
        };
    }
    if options.dry_run {
        preview(&client, items, options.format).await?;
        return Ok(Exit::SUCCESS);
    }
    if items.len() > 1 || !args.input.machines.is_empty() {
        check_all(&client, &items, args).await?;
    }

    for (index, item) in items.iter().enumerate() {
        let outcome =
            rollouts::send(&client, item.request.clone(), &options.wait, options.format).await;
        if !matches!(outcome, Ok(Exit::SUCCESS)) {
            let rest: Vec<_> =
                items[index + 1..].iter().flat_map(|it| &it.name).map(StackName::as_str).collect();
            if !rest.is_empty() {
                complain!("These are not applied: {}", rest.join(", "));
            }
            return outcome;
        }
    }
    Ok(Exit::SUCCESS)
}

/// Finds a mistake in any of the stacks before the first has changed anything. A child is rendered with
/// its parent's variables, so it can be checked only if that is not about to change.
async fn check_all(client: &Client, items: &[Item], args: &Apply) -> Result<()> {
    let mut changing = BTreeSet::new();
    for item in items {
        let path = item.path.display();
        if let Some(parent) = item.parent.as_ref().filter(|parent| changing.contains(parent)) {
            ensure!(
                args.options.wait.blocks(),
                "{path} must wait for its parent {parent}, so leave out --no-block"
            );
            changing.extend(&item.name);
            continue;
        }
        let answer = client.roll(RollRequest { dry_run: true, ..item.request.clone() }).await;
        let answer =
            answer.with_context(|| format!("nothing was changed, as {path} is refused"))?;
        changing.extend(item.name.as_ref().filter(|_| answer.rollout.is_some()));

        // An older fleetd ignores `--machines`, and would run the stack anywhere.
        let source = answer.revision.and_then(|revision| revision.source).unwrap_or_default();
        let is_confined = args.input.machines.is_empty() || !source.machines.is_empty();
        ensure!(is_confined, "this fleetd is too old for --machines; upgrade it");
    }
    Ok(())
}

/// Shows what `apply` would do.
pub(super) async fn diff(connection: &Connection, args: &Diff) -> Result<Exit> {
    let difference = async {
        preview(&connect::client(connection)?, read_input(&args.input).await?, args.format).await
    };
    match difference.await {
        Ok(difference) => Ok(Exit::success_if(!args.exit_code || difference == Difference::None)),
        Err(error) if args.exit_code => {
            print_error(&error);
            Ok(EXIT_TROUBLE)
        }
        Err(error) => Err(error),
    }
}

async fn preview(client: &Client, items: Vec<Item>, format: Format) -> Result<Difference> {
    let mut new: BTreeSet<_> = items.iter().filter_map(|item| item.name.clone()).collect();
    if items.len() > 1 {
        let stored = decode::stacks(client.list_stacks(None).await?.stacks)?;
        new.retain(|name| stored.get(name).is_none_or(|stack| stack.current.is_none()));
    }
    let mut difference = Difference::None;
    for Item { request, path, parent, .. } in items {
        if let Some(parent) = parent.filter(|parent| new.contains(parent)) {
            complain!(
                "{} is new, and can be shown only once its parent {parent} is applied",
                path.display()
            );
            difference = Difference::Some;
        } else {
            difference = difference.max(rollouts::preview(client, request, format).await?);
        }
    }
    Ok(difference)
}

async fn read_input(input: &ApplyInput) -> Result<Vec<Item>> {
    let stacks = if stack_folder::is_folder(&input.file) {
        stack_folder::load(&input.file, &input.set).await?
    } else if stack_file::is_stack_file(&input.file) {
        vec![stack_file::load(&input.file, &input.set).await?]
    } else {
        return Ok(vec![read_unit_file(input)?]);
    };
    ensure!(
        stacks.len() == 1 || input.set.is_empty(),
        "--set is for one stack, and {} has {}; name that stack's file",
        input.file,
        stacks.len()
    );
    Ok(stacks.into_iter().map(|stack| stack_item(stack, input)).collect())
}

fn stack_item(StackFile { source, contents, outline }: StackFile, input: &ApplyInput) -> Item {
    let earlier_values = if input.reuse_values {
        EarlierValues::Keep
    } else if input.reset_values {
        EarlierValues::Drop
    } else {
        EarlierValues::Unspecified
    };
    let path = Path::new(&source.origin).to_owned();
    let files = source.files.keys().chain(source.attachments.keys()).cloned().collect();
    let request = RollRequest {
        adopt: input.adopt,
        machines: (input.unconfined || !input.machines.is_empty())
            .then(|| input.machines.join(",")),
        earlier_values: earlier_values.into(),
        ..request_with(Order::Apply(source.into()), &contents)
    };
    Item { request, path, files, name: Some(outline.name), parent: outline.parent }
}

fn read_unit_file(input: &ApplyInput) -> Result<Item> {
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
    let request = request_with(Order::Update(update), &attachments.contents);
    let files = attachments.files.keys().map(ToString::to_string).collect();
    Ok(Item { request, path: unit.path, files, name: None, parent: None })
}
