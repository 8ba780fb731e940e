//! Accepting command lines as fleet's Go flag parsers did.
//!
//! They took flags with one dash or two, before or after the command, `--switch=false`, and any
//! unique prefix of a command. clap takes none of that, so the words are rewritten before it sees
//! them.

use std::ffi::OsString;

use clap::{Arg, ArgAction, Command, CommandFactory};
use fleet_model::parse_boolean;

use crate::args::Cli;

/// Only these may be shortened, so that a new command never makes a script's prefix ambiguous.
const FLEET_COMMANDS: &str = "cat destroy fd-forward help journal list-machines list-unit-files \
    list-units load restart ssh start status stop submit unload version";

/// clap's description of the whole command line, with the global flags' `FLEETCTL_` variables.
pub(crate) fn grammar() -> Command {
    Cli::command().mut_args(with_environment_variable)
}

fn with_environment_variable(arg: Arg) -> Arg {
    let Some(long) = arg.get_long().filter(|_| arg.is_global_set()) else { return arg };
    let variable = format!("FLEETCTL_{}", long.to_uppercase().replace('-', "_"));
    // An empty variable counts as unset, and clap would take it for an empty value.
    if std::env::var_os(&variable).is_some_and(|value| value.is_empty()) {
        return arg;
    }
    arg.env(variable).hide_env_values(true)
}

/// Puts the words in the order command, operands, flags, and spells each flag as clap expects it.
/// `--` and what follows it stay as they are, at the end.
pub(crate) fn normalize(
    grammar: &Command,
    words: impl IntoIterator<Item = OsString>,
) -> Vec<OsString> {
    let mut words = words.into_iter().peekable();
    let program = words.next();
    let mut command: Option<OsString> = None;
    let mut operands = Vec::new();
    let mut flags = Vec::new();
    while let Some(word) = words.next_if(|word| word != "--") {
        match word.to_str() {
            Some(flag) if flag.len() > 1 && flag.starts_with('-') => match respell(grammar, flag) {
                Flag::Off => {}
                Flag::Complete(spelling) => flags.push(spelling.into()),
                Flag::NeedsValue(spelling) => {
                    flags.push(spelling.into());
                    flags.extend(words.next());
                    // Before the operands, a list's later words could not be told from them.
                    if !operands.is_empty() && takes_a_list(grammar, flag) {
                        while let Some(value) = words.next_if(|word| !starts_with_dash(word)) {
                            flags.push(value);
                        }
                    }
                }
            },
            Some(name) if command.is_none() => command = Some(expand_prefix(name).into()),
            // All from the program on is the command's own, as with `docker exec`.
            _ if command == Some("exec".into()) && operands.len() == 1 => {
                flags.extend(["--".into(), word]);
                break;
            }
            _ => operands.push(word),
        }
    }
    // clap's `help` command takes no flags, not even global ones.
    if command == Some("help".into()) {
        flags.clear();
    }
    // Flags follow operands, which may name a subcommand that the flags belong to.
    program.into_iter().chain(command).chain(operands).chain(flags).chain(words).collect()
}

fn starts_with_dash(word: &OsString) -> bool {
    word.as_encoded_bytes().starts_with(b"-")
}

/// The one command of fleet's that starts with `prefix`, or else `prefix` itself.
fn expand_prefix(prefix: &str) -> &str {
    let mut matches = FLEET_COMMANDS.split_whitespace().filter(|name| name.starts_with(prefix));
    match (matches.next(), matches.next()) {
        (Some(only), None) => only,
        _ => prefix,
    }
}

/// A flag, in clap's spelling.
enum Flag {
    /// It is a switch that was set to false, so it is left out.
    Off,
    /// It needs no further word.
    Complete(String),
    /// The next word is its value.
    NeedsValue(String),
}

fn respell(grammar: &Command, flag: &str) -> Flag {
    let bare = flag.trim_start_matches('-');
    let (name, value) = match bare.split_once('=') {
        Some((name, value)) => (name, Some(value)),
        None => (bare, None),
    };
    let arg = find_arg(grammar, name);
    let Some((arg, long)) = arg.zip(arg.and_then(Arg::get_long)) else {
        // clap adds `--help` later, and will itself complain of any other flag that is unknown.
        let spelling = if name == "help" { "--help" } else { flag };
        return Flag::Complete(spelling.to_owned());
    };
    let Some(value) = value else {
        if arg.get_action().takes_values() && !arg.is_require_equals_set() {
            return Flag::NeedsValue(format!("--{long}"));
        }
        return Flag::Complete(format!("--{long}"));
    };
    let is_switch = matches!(arg.get_action(), ArgAction::SetTrue);
    match parse_boolean(value) {
        Some(true) if is_switch => Flag::Complete(format!("--{long}")),
        Some(false) if is_switch => Flag::Off,
        _ => Flag::Complete(format!("--{long}={value}")),
    }
}

fn takes_a_list(grammar: &Command, flag: &str) -> bool {
    let values = find_arg(grammar, flag.trim_start_matches('-')).and_then(Arg::get_num_args);
    values.is_some_and(|values| values.max_values() > 1)
}

/// The first flag of that name in any command, as a flag may come before its command is known.
fn find_arg<'a>(command: &'a Command, name: &str) -> Option<&'a Arg> {
    let own = command.get_arguments().find(|arg| {
        arg.get_long() == Some(name)
            || arg.get_all_aliases().is_some_and(|aliases| aliases.contains(&name))
            || arg.get_short().is_some_and(|short| name.chars().eq([short]))
    });
    own.or_else(|| command.get_subcommands().find_map(|subcommand| find_arg(subcommand, name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fleets_spellings_become_claps() {
        for (given, expected) in [
            ("list-units -no-legend -fields=unit,sub", "list-units --no-legend --fields=unit,sub"),
            ("-fields unit --l list-m", "list-machines --fields unit --full"),
            ("-endpoint start start -no-block=true a", "start a --endpoint start --no-block"),
            ("start --no-block=false --block-attempts -1", "start --block-attempts -1"),
            ("--strict-host-key-checking c web", "cat web --strict-host-key-checking"),
            ("-etcd-cafile=x j -f web", "journal web --ca-file=x --follow"),
            ("ssh --A web -- ls -l", "ssh web --forward-agent -- ls -l"),
            ("exec web -no-tty ls -l --debug", "exec web --no-tty -- ls -l --debug"),
            ("st -nonsense", "st -nonsense"),
            ("move a --exclude m1 m2 -json", "move a --exclude m1 m2 --json"),
            ("move --exclude m1 a b", "move a b --exclude m1"),
            ("-help", "--help"),
            ("--endpoint x help start", "help start"),
            ("--json metadata get 1", "metadata get 1 --json"),
        ] {
            let words = ["fleetctl"].into_iter().chain(given.split(' ')).map(OsString::from);
            assert_eq!(normalize(&grammar(), words)[1..].join(" ".as_ref()), expected);
        }
    }

    #[test]
    fn the_grammar_is_sound_and_has_every_command_of_fleets() {
        let mut grammar = grammar();
        grammar.build();
        for name in FLEET_COMMANDS.split_whitespace() {
            assert!(grammar.find_subcommand(name).is_some(), "{name}");
        }
        grammar.debug_assert();
    }
}
