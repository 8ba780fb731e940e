//! How decisions get a stack rendered, without running a template in their own process.

use super::error::StackError;
use super::file::Outline;
use super::render::Rendered;
use super::source::Source;
use super::vars::Vars;

/// Reads and renders stack files. The programs do it in a child process that has limits.
pub trait Renderer {
    /// Does the same as [`Source::outline`].
    fn outline(&self, source: &Source) -> Result<Outline, StackError>;

    /// Does the same as [`render`](super::render()).
    fn render(&self, source: &Source, inherited: &Vars) -> Result<Rendered, StackError>;

    /// Renders a child only to show what its parent's change will do. A renderer that is short of
    /// time may decline.
    fn preview(&self, source: &Source, inherited: &Vars) -> Result<Rendered, StackError> {
        self.render(source, inherited)
    }
}
