//! Why a stack cannot be rendered, or a request about one cannot be met.

/// A stack file that cannot be used, or a request that makes no sense for a stack as it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidStack(pub String);

/// Why a request about a stack has no answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StackError {
    /// The stack or the request is at fault, so trying again would not help.
    #[error(transparent)]
    Invalid(#[from] InvalidStack),
    /// The host could not run the renderer. That says nothing about the stack.
    #[error("{0}")]
    Unavailable(String),
    /// The caller is a deployer, and the request goes beyond its team.
    #[error("{0}")]
    Forbidden(String),
}
