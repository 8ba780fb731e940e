//! `secret set`: reading a value, storing it, and following it to the units.

use std::io::IsTerminal;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fleet_client::{Client, MAX_OUTAGE, decode};
use fleet_model::stack::{Secret, SecretRollout, State};
use fleet_model::{Generation, MAX_SECRET_BYTES, SecretName};
use fleet_proto::v1::SetSecretRequest;
use tokio::time::{Instant, sleep};

use crate::args::Format;
use crate::args::secrets::Set;
use crate::commands::rollouts;
use crate::exit::Exit;
use crate::files;
use crate::output::rollout_progress::initial_state;
use crate::output::rollouts::title;
use crate::output::{complain, say};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const GENERATED_CHARS: usize = 32;

pub(super) async fn set(mut client: Client, args: &Set) -> Result<Exit> {
    let name: SecretName = args.name.parse()?;
    let value = read_value(args, &name)?;
    // `echo $UNSET` gives a line end alone.
    ensure!(
        !matches!(&*value, b"" | b"\n" | b"\r\n"),
        "the value is empty, so nothing was changed"
    );
    if value.strip_suffix(b"\r\n").is_some_and(|line| !line.contains(&b'\n')) {
        complain!("WARNING: the value ends in a carriage return and a line feed, and keeps both");
    }
    client.set_time_limit(args.wait.limit());
    let request = SetSecretRequest {
        name: name.to_string(),
        value,
        stacks: args.stacks.clone(),
        policy: args.pacing.policy(),
    };
    let response = client.set_secret(request).await?;
    if response.new_key {
        complain!(
            "The cluster has made its key for secrets, which is in no backup. An admin should save it, with `fleetctl secret key export FILE`."
        );
    }
    if response.unchanged {
        say!("The secret {name} has that value already");
        return Ok(Exit::SUCCESS);
    }
    if !args.wait.blocks() {
        say!("Stored a new value of {name}; `fleetctl secret list` shows when it is in force");
        return Ok(Exit::SUCCESS);
    }
    let follower = Follower { client: &client, name, generation: Generation(response.generation) };
    follower.run().await.context("the new value is stored; see `fleetctl secret list`")
}

fn read_value(args: &Set, name: &SecretName) -> Result<Vec<u8>> {
    if args.generate {
        return generate();
    }
    match &args.file {
        // Whoever types the value in place of a file must not have it repeated in a log.
        Some(file) if file != files::STANDARD_STREAM && !file.exists() => {
            bail!("the second argument is no file; a value is never given on the command line")
        }
        Some(file) => files::read_at_most(file, MAX_SECRET_BYTES),
        None if std::io::stdin().is_terminal() => prompt(name),
        None => files::read_at_most(Path::new(files::STANDARD_STREAM), MAX_SECRET_BYTES),
    }
}

/// No command shows a value, so a slip of the finger would be hard to find.
fn prompt(name: &SecretName) -> Result<Vec<u8>> {
    let value = rpassword::prompt_password(format!("Value of {name}: "))?;
    let again = rpassword::prompt_password("The same again: ")?;
    ensure!(value == again, "the two differ, so nothing was changed");
    Ok(value.into_bytes())
}

/// Letters and digits need no quoting in a URL, a shell or a configuration file.
fn generate() -> Result<Vec<u8>> {
    let mut value = Vec::new();
    while value.len() < GENERATED_CHARS {
        let mut random = [0; 256];
        getrandom::fill(&mut random)?;
        value.extend(random.into_iter().filter(u8::is_ascii_alphanumeric));
    }
    value.truncate(GENERATED_CHARS);
    Ok(value)
}

/// Follows one value until it is in force, has been given up, or needs an operator.
struct Follower<'a> {
    client: &'a Client,
    name: SecretName,
    generation: Generation,
}

impl Follower<'_> {
    async fn run(&self) -> Result<Exit> {
        let mut followed = None;
        let mut told = None;
        loop {
            let secret = self.read().await?;
            let Some(change) = secret.change.as_ref().filter(|change| change.to == self.generation)
            else {
                return Ok(self.conclude(&secret));
            };
            if change.obstacle != told {
                told = change.obstacle.clone();
                told.iter().for_each(|obstacle| complain!("Waiting, as {obstacle}"));
            }
            if let Some(rollout) = change.rollout.as_ref().filter(|_| change.rollout != followed) {
                if let Some(exit) = self.follow(rollout).await? {
                    return Ok(exit);
                }
                followed = Some(rollout.clone());
            }
            ensure!(!self.client.is_past_deadline(), "gave up waiting");
            sleep(POLL_INTERVAL).await;
        }
    }

    /// It outlasts a restart of fleetd.
    async fn read(&self) -> Result<Secret> {
        let give_up_at = Instant::now() + MAX_OUTAGE;
        let listing = loop {
            match self.client.list_secrets(Some(&self.name)).await {
                Err(error)
                    if error.is_transient()
                        && Instant::now() < give_up_at
                        && !self.client.is_past_deadline() =>
                {
                    sleep(POLL_INTERVAL).await;
                }
                outcome => break outcome?,
            }
        };
        let entry = listing.secrets.into_iter().next().context("the secret has been deleted")?;
        Ok(entry.secret.unwrap_or_default().try_into()?)
    }

    /// Prints one stack's rollout. Returns how the command ends, if that has come to need an operator.
    async fn follow(&self, SecretRollout { stack, nonce }: &SecretRollout) -> Result<Option<Exit>> {
        let find = async || -> Result<_> {
            let stacks = decode::stacks(self.client.list_stacks(Some(stack)).await?.stacks)?;
            let mut all = stacks.get(stack).into_iter().flat_map(|stack| stack.rollouts());
            Ok(all.find(|rollout| rollout.nonce == *nonce).cloned())
        };
        let Some(rollout) = find().await? else { return Ok(None) };
        say!("{}", title(stack, &rollout));
        let exit = rollouts::follow(
            self.client,
            stack,
            &initial_state(&rollout),
            State::Done,
            Format::TEXT,
        )
        .await?;
        let Some(open) = find().await?.filter(|rollout| rollout.state.is_open()) else {
            return Ok(None);
        };
        let name = &self.name;
        if open.back {
            complain!(
                "The new value of {name} is given up, but some units have it until that rollback ends"
            );
        } else {
            complain!("The new value of {name} is not in force until that rollout is done");
        }
        Ok(Some(exit))
    }

    fn conclude(&self, secret: &Secret) -> Exit {
        let name = &self.name;
        if secret.in_force != self.generation {
            complain!(
                "Error: the new value of {name} is not in force; that of {} is",
                secret.in_force.date()
            );
            secret.problems.iter().for_each(|problem| complain!("  {problem}"));
            return Exit::FAILURE;
        }
        secret.problems.iter().for_each(|problem| complain!("WARNING: {problem}"));
        say!("The new value of {name} is in force");
        Exit::SUCCESS
    }
}
