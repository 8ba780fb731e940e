//! How decisions get a stack rendered, without running a template in their own process.

use super::{InvalidStack, Outline, Rendered, Source, Vars};

/// Is told each file, or line of the stack file, just before it is evaluated.
pub type Progress<'a> = &'a dyn Fn(&str);

/// Why a request about a stack has no answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StackError {
    /// The stack or the request is at fault, so trying again would not help.
    #[error(transparent)]
    Invalid(#[from] InvalidStack),
    /// The host could not run the renderer. That says nothing about the stack.
    #[error("{0}")]
    Unavailable(String),
}

/// Reads and renders stack files. The programs do it in a child process that has limits.
pub trait Renderer {
    /// As [`Source::outline`].
    fn outline(&self, source: &Source) -> Result<Outline, StackError>;

    /// As [`render`](super::render).
    fn render(&self, source: &Source, inherited: &Vars) -> Result<Rendered, StackError>;

    /// Renders a child only to show what its parent's change will do. A renderer that is short of
    /// time may decline.
    fn preview(&self, source: &Source, inherited: &Vars) -> Result<Rendered, StackError> {
        self.render(source, inherited)
    }
}
