//! The user's terminal: its size, and its raw mode for a remote command.

use std::io;

use fleet_proto::v1::exec_input::Window;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

/// The size of the terminal on standard output, if there is one and it has a size.
pub(crate) fn window() -> Option<Window> {
    let size = tcgetwinsize(rustix::stdio::stdout()).ok().filter(|size| size.ws_row > 0)?;
    Some(Window { rows: size.ws_row.into(), columns: size.ws_col.into() })
}

/// While this exists, each key is passed on as it is, Ctrl-C included.
pub(crate) struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> io::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Drain, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // This fails only if the terminal has gone, and then nobody is left to tell.
        _ = tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}
