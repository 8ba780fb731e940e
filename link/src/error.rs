//! The error of a link, whichever implementation is behind it.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

/// Why a link could not do what was asked. It shows as its cause does.
#[derive(Clone, Debug)]
pub struct LinkError(Arc<dyn Error + Send + Sync>);

impl LinkError {
    pub fn new(cause: impl Error + Send + Sync + 'static) -> Self {
        Self(Arc::new(cause))
    }

    /// The cause, for a caller that knows which implementation it has.
    pub fn cause<E: Error + 'static>(&self) -> Option<&E> {
        self.0.downcast_ref()
    }
}

impl fmt::Display for LinkError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Error for LinkError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.source()
    }
}

/// Errors are compared so that a lasting one is logged once, and for that their text is enough.
impl PartialEq for LinkError {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl Eq for LinkError {}
