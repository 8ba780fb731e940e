//! Working out what `run` is to run: a stored job, or a text of which the cluster stores a copy.

use anyhow::{Context, Result, bail, ensure};
use fleet_client::Client;
use fleet_model::{Nonce, Replace, UnitName, UnitSpec, check};
use fleet_proto::encode_files;
use fleet_proto::v1::{StartRunRequest, State};

use crate::args::jobs::Run;
use crate::input::{SourceText, Store, UnitArg, means_the_same, resolve, text_of};
use crate::lookup;
use crate::output::complain;

/// The most characters of a program's name that go into the name of its job.
const MAX_PROGRAM_CHARS: usize = 40;

#[derive(Clone)]
pub(super) struct JobSource {
    pub name: UnitName,
    /// There is none for a stored job that runs as it is.
    text: Option<SourceText>,
}

impl JobSource {
    pub async fn find(client: &Client, args: &Run) -> Result<Self> {
        let mut options = args.options.clone();
        options.extend(args.metadata.iter().map(|term| format!("MachineMetadata={term}")));
        if let Some(word) = &args.machine {
            options.push(format!("MachineID={}", lookup::live_machine(client, word).await?.id));
        }
        for option in &options {
            let is_one_option = option.contains('=') && !option.contains(['\n', '\r']);
            ensure!(is_one_option, "{option:?} is not an option; write NAME=VALUE, on one line");
        }

        let needs_copy = args.all || !options.is_empty();
        let mut source = match &args.job {
            Some(word) => Self::of_word(client, word, needs_copy).await?,
            None => Self::of_command(&args.command)?,
        };
        if let Some(spec) = source.spec()? {
            ensure!(
                args.machine.is_none() || spec.placement.machine_id.is_none(),
                "{} has a MachineID= of its own, so it cannot take --machine",
                source.name
            );
            if !spec.is_job() {
                options.insert(0, "Retries=0".into());
            }
            if args.all && spec.placement.global {
                options.insert(0, "Global=false".into());
            }
            source = source.with_options(&options);
        }
        Ok(source)
    }

    async fn of_word(client: &Client, word: &str, needs_copy: bool) -> Result<Self> {
        let arg = UnitArg::parse(word)?;
        let name = arg.name.clone();
        let names_a_file = word.contains('/');
        let stored = client.get_units([&name]).await?.pop();
        if let Some(stored) = stored.as_ref().filter(|it| it.desired_state() == State::Launched)
            && !checked(&name, &text_of(stored)?)?.is_oneshot()
        {
            bail!("{name} is a service that has been started, and a second copy could harm it");
        }
        let Some(stored) = stored.filter(|_| !names_a_file) else {
            let text = arg.local_text()?;
            ensure!(text.is_some() || !names_a_file, "there is no file {}", arg.path.display());
            let source = resolve(Store::Cluster(client), &[arg], Replace::Always).await?.pop();
            return Ok(Self { name, text: source.and_then(|source| source.text) });
        };

        let text = text_of(&stored)?;
        if arg.local_text()?.is_some_and(|local| !means_the_same(&local, &text)) {
            complain!("WARNING: this runs the stored {name}, which differs from the file ./{name}");
        }
        let spec = checked(&name, &text)?;

        Ok(Self { name, text: (needs_copy || !spec.is_job()).then_some(text) })
    }

    fn of_command(words: &[String]) -> Result<Self> {
        let program = words.first().context("name a job, or give a command after --")?;
        let file_name = program.rsplit('/').next().unwrap_or_default();
        let plain = file_name.chars().filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c));
        let stem: String = plain.take(MAX_PROGRAM_CHARS).collect();
        let name =
            format!("{}.service", if stem.is_empty() { "command" } else { &stem }).parse()?;

        // env looks the program up in $PATH, and gives a shell's exit code if it is not there.
        let arguments: Vec<_> = words.iter().map(|word| quote(word)).collect();
        let contents = format!(
            "[Service]\nExecStart=/usr/bin/env -- {}\nSyslogLevelPrefix=no\nLogRateLimitIntervalSec=0\n",
            arguments.join(" ")
        );
        let text =
            SourceText { origin: "the command".into(), contents, attachments: Default::default() };
        Ok(Self { name, text: Some(text) })
    }

    /// The same, with more `[X-Fleet]` options. Only a copy can have them.
    pub fn with_options(&self, options: &[String]) -> Self {
        let mut source = self.clone();
        if let Some(text) = &mut source.text {
            text.contents += &format!("\n\n[X-Fleet]\n{}\n", options.join("\n"));
        }
        source
    }

    /// What the copy will be, if there is to be one.
    pub fn spec(&self) -> Result<Option<UnitSpec>> {
        self.text.as_ref().map(|text| checked(&self.name, text)).transpose()
    }

    /// Makes a run due. Returns the name of its job, and the nonce that marks the run.
    pub async fn start(&self, client: &Client) -> Result<(UnitName, Nonce)> {
        self.spec()?;
        let nonce = Nonce(getrandom::u64()?.max(Nonce::IMPORTED.0 + 1));
        let mut request =
            StartRunRequest { name: self.name.to_string(), request: nonce.0, ..Default::default() };
        if let Some(text) = &self.text {
            request.contents = Some(text.contents.clone());
            request.files = encode_files(&text.attachments.files);
            request.file_contents = text.attachments.contents.to_list();
        }
        match client.start_run(request).await {
            Ok(job) => Ok((job, nonce)),
            Err(error) if error.is_transient() => Err(anyhow::Error::from(error)
                .context(format!("it may run all the same; see `fleetctl runs {}`", self.name))),
            Err(error) => Err(error.into()),
        }
    }
}

/// The lines of a text that has been added to are not the user's, so errors name none.
fn checked(name: &UnitName, text: &SourceText) -> Result<UnitSpec> {
    let checked = check(name, &text.contents);
    let errors = checked.problems.iter().filter(|problem| problem.is_error());
    let errors: Vec<_> = errors.map(ToString::to_string).collect();
    checked.spec.with_context(|| format!("{} cannot be run: {}", text.origin, errors.join("\n")))
}

/// One word of `ExecStart=` that systemd passes on as it is.
fn quote(word: &str) -> String {
    let mut quoted = String::from('"');
    for character in word.chars() {
        match character {
            '%' | '$' => quoted.extend([character, character]),
            '"' | '\\' => quoted.extend(['\\', character]),
            ';' | '\0'..='\x1f' | '\x7f' => quoted += &format!("\\x{:02x}", u32::from(character)),
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}
