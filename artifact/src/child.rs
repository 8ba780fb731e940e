//! Fetches an artifact in a child process, which is this same program.
//!
//! A decompressor may need a hundred megabytes and all of a core. In a child, none of that is the
//! daemon's, and a download is cancelled by killing it. The request goes to the child's standard
//! input, because it may hold a secret. The child answers with a line of JSON for each piece of news.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::time::{Duration, Instant};

use fleet_model::Artifact;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use crate::download::Progress;
use crate::error::FetchError;
use crate::fetch::fetch;

/// The hidden subcommand with which the program is started as the child.
const SUBCOMMAND: &str = "fetch-artifact";
/// This is the running program even after an upgrade has replaced its file.
const THIS_PROGRAM: &str = "/proc/self/exe";

/// The child inherits the daemon's high priority, and must not outrank the units with it.
const NICENESS: i32 = 5;
/// Nor may the kernel spare it, as it does the daemon, when memory runs out.
const OOM_SCORE_ADJUSTMENT: &str = "500";
/// An archive's headers are read whole, so a forged one could ask for any amount.
const MAX_MEMORY_BYTES: u64 = 512 << 20;

/// Each report of progress is a write to etcd, so there is one for each tenth, and at most one a
/// second. A slow download also reports this often.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
struct Request {
    artifact: Artifact,
    authorization: Option<String>,
    folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
enum News {
    Progress(Progress),
    Ended(Result<(), FetchError>),
}

/// Makes `folder`, with the artifact in it. After an error, the caller must remove the folder unused.
/// Dropping the future kills the child.
pub async fn fetch_in_child(
    artifact: &Artifact,
    authorization: Option<&str>,
    folder: &Path,
    on_progress: impl FnMut(Progress),
) -> Result<(), FetchError> {
    let request = Request {
        artifact: artifact.clone(),
        authorization: authorization.map(str::to_owned),
        folder: folder.to_owned(),
    };
    ask(&request, on_progress).await.map_err(|error| FetchError::Process(error.to_string()))?
}

async fn ask(
    request: &Request,
    mut on_progress: impl FnMut(Progress),
) -> io::Result<Result<(), FetchError>> {
    // The HTTP client takes any proxy for any URL, where other programs go by the scheme.
    let is_secure = request.artifact.url.to_lowercase().starts_with("https:");
    let other_proxy = if is_secure { "http_proxy" } else { "https_proxy" };
    let mut child = Command::new(THIS_PROGRAM)
        .env_remove(other_proxy)
        .env_remove(other_proxy.to_uppercase())
        .arg0("fleetd")
        .arg(SUBCOMMAND)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let mut stdin = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
    stdin.write_all(&serde_json::to_vec(request)?).await?;
    drop(stdin);

    let mut lines = BufReader::new(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?).lines();
    while let Some(line) = lines.next_line().await? {
        match serde_json::from_str(&line)? {
            News::Progress(progress) => on_progress(progress),
            News::Ended(outcome) => return Ok(outcome),
        }
    }
    Err(io::Error::other(child.wait().await?.to_string()))
}

/// Does the child's work and returns its exit code, if this process was started as the child.
pub fn run_if_child() -> Option<ExitCode> {
    if std::env::args_os().nth(1)? != SUBCOMMAND {
        return None;
    }
    let outcome = serve().unwrap_or_else(|error| Err(FetchError::Process(error.to_string())));
    Some(if tell(&News::Ended(outcome)).is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn serve() -> io::Result<Result<(), FetchError>> {
    give_way_to_units()?;
    let Request { artifact, authorization, folder } = serde_json::from_reader(io::stdin().lock())?;
    let mut told = Progress::default();
    let mut told_at = Instant::now();
    let on_progress = |progress: Progress| {
        let is_much_further =
            progress.bytes - told.bytes >= progress.total.unwrap_or(u64::MAX) / 10;
        let interval = if is_much_further { SHORTEST_INTERVAL } else { LONGEST_INTERVAL };
        if told_at.elapsed() < interval {
            return;
        }
        told = progress;
        told_at = Instant::now();
        // The daemon has gone, so nobody wants the artifact.
        if tell(&News::Progress(progress)).is_err() {
            std::process::exit(1);
        }
    };
    Ok(fetch(&artifact, authorization.as_deref(), &folder, on_progress))
}

fn give_way_to_units() -> io::Result<()> {
    use rustix::process::{Resource, Rlimit, getpriority_process, setpriority_process, setrlimit};
    setpriority_process(None, getpriority_process(None)?.max(NICENESS))?;
    let limit = Some(MAX_MEMORY_BYTES);
    setrlimit(Resource::Data, Rlimit { current: limit, maximum: limit })?;
    std::fs::write("/proc/self/oom_score_adj", OOM_SCORE_ADJUSTMENT)
}

fn tell(news: &News) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(news)?)
}
