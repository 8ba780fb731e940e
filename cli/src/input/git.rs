//! Finds the git commit that a file has come from.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

const TIME_LIMIT: Duration = Duration::from_secs(10);

/// The commit that is checked out, if git is installed and tracks the file. It ends in `-dirty` if
/// the file or any of `others`, which are named from its folder, is not as it was committed.
pub(crate) async fn commit_of(file: &Path, others: &[String]) -> Option<String> {
    let folder = file.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
    git(folder, &["ls-files", "--error-unmatch", "--", file.file_name()?.to_str()?]).await?;
    let commit = git(folder, &["rev-parse", "--verify", "HEAD"]).await?;

    let mut status = vec!["status", "--porcelain", "--ignored", "--", file.file_name()?.to_str()?];
    status.extend(others.iter().map(String::as_str));
    // git refuses a path outside the repository, and such a file is not as committed either.
    let is_clean = git(folder, &status).await.is_some_and(|changes| changes.is_empty());
    Some(if is_clean { commit } else { format!("{commit}-dirty") })
}

/// What git prints, unless it fails. The repository's monitor is a program, so it is turned off.
async fn git(folder: &Path, arguments: &[&str]) -> Option<String> {
    let mut command = Command::new("git");
    command.args(["--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor=false"]);
    command.args(arguments).current_dir(folder).stdin(Stdio::null()).kill_on_drop(true);
    let output = tokio::time::timeout(TIME_LIMIT, command.output()).await.ok()?.ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
