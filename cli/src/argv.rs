//! Taking command lines as fleet's Go flag parsers did.

use std::ffi::OsString;

use clap::{Arg, ArgAction, Command, CommandFactory};
use fleet_model::parse_boolean;

use crate::args::Cli;

/// Only these may be shortened, so that a new command never makes a script's prefix ambiguous.
const FLEET_COMMANDS: &str = "cat destroy fd-forward help journal list-machines list-unit-files \
    list-units load restart ssh start status stop submit unload verify version";

/// The grammar, in which each global flag has its `FLEETCTL_` variable unless that is empty.
pub(crate) fn grammar() -> Command {
    Cli::command().mut_args(|arg| {
        let long = arg.get_long().filter(|_| arg.is_global_set());
        let variable =
            long.map(|long| format!("FLEETCTL_{}", long.to_uppercase().replace('-', "_")));
        match variable.filter(|name| std::env::var_os(name).is_none_or(|value| !value.is_empty())) {
            Some(variable) => arg.env(variable).hide_env_values(true),
            None => arg,
        }
    })
}

/// Moves the command to the front, and spells every flag as clap expects it.
pub(crate) fn normalize(
    grammar: &Command,
    words: impl IntoIterator<Item = OsString>,
) -> Vec<OsString> {
    let mut words = words.into_iter().peekable();
    let program = words.next();
    let mut command = None;
    let (mut flags, mut rest) = (Vec::new(), Vec::new());
    while let Some(word) = words.next() {
        match word.to_str() {
            Some("--") => rest.extend([word].into_iter().chain(words.by_ref())),
            Some(flag) if flag.len() > 1 && flag.starts_with('-') => {
                let (respelt, needs_value) = respell(grammar, flag);
                flags.extend(respelt.map(Into::into));
                flags.extend(needs_value.then(|| words.next()).flatten());
                // Before the operands, a list's later words could not be told from them.
                if needs_value && !rest.is_empty() && takes_a_list(grammar, flag) {
                    let is_value = |word: &OsString| !word.as_encoded_bytes().starts_with(b"-");
                    flags.extend(std::iter::from_fn(|| words.next_if(is_value)));
                }
            }
            Some(name) if command.is_none() => command = Some(expand(name).into()),
            _ => rest.push(word),
        }
    }
    if command == Some("help".into()) {
        flags.clear();
    }
    let (operands, literal) =
        rest.split_at(rest.iter().position(|word| word == "--").unwrap_or(rest.len()));
    // Flags follow operands, which may name a subcommand that they belong to.
    [&Vec::from_iter(program.into_iter().chain(command)), operands, &flags, literal].concat()
}

fn expand(name: &str) -> &str {
    let mut matches = FLEET_COMMANDS.split_whitespace().filter(|full| full.starts_with(name));
    matches.next().filter(|_| matches.next().is_none()).unwrap_or(name)
}

/// The flag to pass on, if any, and whether the next word is its value.
fn respell(grammar: &Command, flag: &str) -> (Option<String>, bool) {
    let bare = flag.trim_start_matches('-');
    let (name, value) =
        bare.split_once('=').map_or((bare, None), |(name, value)| (name, Some(value)));
    let Some((arg, long)) = find(grammar, name).and_then(|arg| Some((arg, arg.get_long()?))) else {
        return (Some(if name == "help" { "--help".into() } else { flag.to_owned() }), false);
    };
    let is_switch = matches!(arg.get_action(), ArgAction::SetTrue);
    match (value, value.and_then(parse_boolean).filter(|_| is_switch)) {
        (_, Some(on)) => (on.then(|| format!("--{long}")), false),
        (Some(value), _) => (Some(format!("--{long}={value}")), false),
        (None, _) => (
            Some(format!("--{long}")),
            arg.get_action().takes_values() && !arg.is_require_equals_set(),
        ),
    }
}

fn takes_a_list(grammar: &Command, flag: &str) -> bool {
    let values = find(grammar, flag.trim_start_matches('-')).and_then(Arg::get_num_args);
    values.is_some_and(|values| values.max_values() > 1)
}

fn find<'a>(command: &'a Command, name: &str) -> Option<&'a Arg> {
    let own = command.get_arguments().find(|arg| {
        arg.get_long() == Some(name)
            || arg.get_all_aliases().is_some_and(|aliases| aliases.contains(&name))
            || arg.get_short().is_some_and(|short| name.chars().eq([short]))
    });
    own.or_else(|| command.get_subcommands().find_map(|subcommand| find(subcommand, name)))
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
