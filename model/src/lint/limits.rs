//! The limits on a unit file's size and characters.

use crate::problem::Problem;
use crate::unit_file::file::UnitFile;
use crate::unit_file::reading::Reading;

/// The size of the largest unit file that is accepted.
pub const MAX_FILE_BYTES: usize = 256 * 1024;
const MAX_OPTIONS: usize = 2_000;
const HOW_TO_SHRINK: &str = "move data out of the unit, to an EnvironmentFile= or a script";

/// Parses a text, unless it is too large or holds a character that systemd would read differently.
pub(super) fn parse_within_limits(text: &str, reading: Reading) -> Result<UnitFile, Problem> {
    if text.len() > MAX_FILE_BYTES {
        let message = format!("the file is over {MAX_FILE_BYTES} bytes");
        return Err(Problem::error(message, HOW_TO_SHRINK));
    }
    // systemd ends a line at a NUL or a lone CR, so it would read options that scheduling does not.
    if let Some(at) = text.find('\0') {
        let problem = Problem::error("the file holds a NUL", "save it as UTF-8");
        return Err(problem.at(&(at..at + 1)));
    }
    if let Some(at) = find_lone_carriage_return(text) {
        let problem = Problem::error("a line ends in CR alone", "save the file with LF or CRLF");
        return Err(problem.at(&(at..at + 1)));
    }
    let file = UnitFile::parse_as(text, reading)?;
    let count = file.options().len();
    if count > MAX_OPTIONS {
        let message = format!("{count} options are over the limit of {MAX_OPTIONS}");
        return Err(Problem::error(message, HOW_TO_SHRINK));
    }
    Ok(file)
}

/// One at the very end of the file does no harm, and is not found.
fn find_lone_carriage_return(text: &str) -> Option<usize> {
    let mut returns = text.trim_end().match_indices('\r').map(|(at, _)| at);
    returns.find(|at| !text[at + 1..].starts_with(['\n', '\r']))
}
