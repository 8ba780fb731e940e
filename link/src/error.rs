//! The error of a link, whichever implementation is behind it.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

/// Why a link could not do what was asked. It shows as its cause does.
#[derive(Clone, Debug)]
pub struct LinkError {
    cause: Arc<dyn Error + Send + Sync>,
    is_outage: bool,
}

impl LinkError {
    /// The cluster has answered with an error, or the fault is on this machine.
    pub fn new(cause: impl Error + Send + Sync + 'static) -> Self {
        Self { cause: Arc::new(cause), is_outage: false }
    }

    /// The control plane is down, or cannot be reached from here.
    pub fn outage(cause: impl Error + Send + Sync + 'static) -> Self {
        Self { cause: Arc::new(cause), is_outage: true }
    }

    pub fn is_outage(&self) -> bool {
        self.is_outage
    }

    /// The cause, for a caller that knows which implementation it has.
    pub fn cause<E: Error + 'static>(&self) -> Option<&E> {
        self.cause.downcast_ref()
    }
}

impl fmt::Display for LinkError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl Error for LinkError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cause.source()
    }
}

/// Errors are compared so that a lasting one is logged once, and for that their text is enough.
impl PartialEq for LinkError {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl Eq for LinkError {}
