//! What a command of `fleetctl exec` reads and writes: three pipes, or one pseudo-terminal.

use std::io;
use std::os::fd::OwnedFd;

use fleet_proto::v1::exec_input::Window;
use fleet_proto::v1::inspect_output::Part;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::process::Command;

/// The daemon's ends.
pub(super) struct Streams {
    pub input: Sender,
    pub outputs: Vec<Output>,
}

pub(super) struct Output {
    pub pipe: Receiver,
    pub to_part: fn(Vec<u8>) -> Part,
}

impl Streams {
    /// Gives the command its ends. The outputs end only once `command` has been dropped too.
    pub fn attach(command: &mut Command, window: Option<Window>) -> io::Result<Self> {
        match window {
            Some(window) => Self::with_terminal(command, window),
            None => Self::with_pipes(command),
        }
    }

    fn with_pipes(command: &mut Command) -> io::Result<Self> {
        let (stdin, input) = io::pipe()?;
        let (output, stdout) = io::pipe()?;
        let (errors, stderr) = io::pipe()?;
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        let outputs = vec![
            Output { pipe: Receiver::from_owned_fd(output.into())?, to_part: Part::Stdout },
            Output { pipe: Receiver::from_owned_fd(errors.into())?, to_part: Part::Stderr },
        ];
        Ok(Self { input: Sender::from_owned_fd(input.into())?, outputs })
    }

    fn with_terminal(command: &mut Command, window: Window) -> io::Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let ours: OwnedFd = pty::openpt(flags)?;
        pty::unlockpt(&ours)?;
        let theirs = pty::ioctl_tiocgptpeer(&ours, flags)?;
        command.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(theirs);

        // A terminal is no pipe, but is waited for in the same way.
        rustix::io::ioctl_fionbio(&ours, true)?;
        let pipe = Receiver::from_owned_fd_unchecked(ours.try_clone()?)?;
        let input = Sender::from_owned_fd_unchecked(ours)?;
        resize(&input, window)?;
        Ok(Self { input, outputs: vec![Output { pipe, to_part: Part::Stdout }] })
    }
}

pub(super) fn resize(terminal: &Sender, window: Window) -> io::Result<()> {
    let clamp = |count: u32| count.try_into().unwrap_or(u16::MAX);
    let size = Winsize {
        ws_row: clamp(window.rows),
        ws_col: clamp(window.columns),
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    Ok(tcsetwinsize(terminal, size)?)
}
