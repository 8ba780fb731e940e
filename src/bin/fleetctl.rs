//! fleetctl: the command-line client. All of it is in the `fleet-cli` crate.

fn main() -> std::process::ExitCode {
    fleet_cli::main()
}
