//! The child's side: it limits itself, and then answers one request.

use std::io::{self, Read, Write};
use std::process::ExitCode;

use fleet_model::printable;
use fleet_model::stack::Progress;
use rustix::process::{
    DumpableBehavior, Resource, Rlimit, getpriority_process, getrlimit, set_dumpable_behavior,
    setpriority_process, setrlimit,
};

use super::child_log::PLACE_PREFIX;
use super::limits::{CPU_SECONDS, MEMORY_BYTES, STACK_BYTES};

/// Turns a request into its reply. It fails only if the request cannot be decoded.
pub(crate) type Work = fn(&[u8], Progress) -> io::Result<Vec<u8>>;

/// Answers the request on standard input.
pub(crate) fn serve(work: Work) -> ExitCode {
    match limit_this_process().and_then(|()| answer(work)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tell_parent(&error.to_string());
            ExitCode::FAILURE
        }
    }
}

fn answer(work: Work) -> io::Result<()> {
    let mut request = Vec::new();
    io::stdin().read_to_end(&mut request)?;
    let progress = |place: &str| tell_parent(&format!("{PLACE_PREFIX}{place}"));

    // A new thread has the stack that we ask for, whatever `ulimit -s` the parent had.
    let thread = std::thread::Builder::new()
        .stack_size(STACK_BYTES as usize)
        .spawn(move || work(&request, &progress))?;
    let reply = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;

    let mut stdout = io::stdout();
    stdout.write_all(&reply)?;
    stdout.flush()
}

fn tell_parent(text: &str) {
    let line = format!("{}\n", printable::line(text));
    // This fails only if the parent has gone, and then nobody is left to tell.
    _ = io::stderr().write_all(line.as_bytes());
}

fn limit_this_process() -> io::Result<()> {
    drop_oom_protection()?;

    // fleetd runs at a raised priority for the sake of its heartbeats. A template must not.
    if getpriority_process(None)? < 0 {
        setpriority_process(None, 0)?;
    }

    lower_limit(Resource::Data, MEMORY_BYTES, MEMORY_BYTES)?;
    // The soft limit sends SIGXCPU, which tells the parent why we died. The hard one sends SIGKILL.
    lower_limit(Resource::Cpu, CPU_SECONDS, CPU_SECONDS + 1)?;
    lower_limit(Resource::Core, 0, 0)?;
    // The kernel ignores that limit when it pipes core files to a program such as systemd-coredump.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    Ok(())
}

/// When the host runs out of memory, the kernel should kill this process before any workload.
fn drop_oom_protection() -> io::Result<()> {
    const FILE: &str = "/proc/self/oom_score_adj";
    const KILL_FIRST: &str = "1000";
    std::fs::write(FILE, KILL_FIRST)
        .map_err(|error| io::Error::new(error.kind(), format!("cannot write {FILE}: {error}")))
}

/// Keeps within the inherited hard limit, which only root may raise.
fn lower_limit(resource: Resource, soft: u64, hard: u64) -> io::Result<()> {
    let inherited = getrlimit(resource).maximum.unwrap_or(u64::MAX);
    let limit = Rlimit { current: Some(soft.min(inherited)), maximum: Some(hard.min(inherited)) };
    Ok(setrlimit(resource, limit)?)
}
