//! Which meaning a unit file has, where two releases would read it differently.

/// The rules by which a text is read.
///
/// fleet and fleetd 2.0 read a few files otherwise than systemd does. Such a text keeps the meaning
/// that it was stored with, so that an upgrade changes and restarts nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Reading {
    /// The text has only one meaning, as nearly every text does.
    #[default]
    Unambiguous,
    /// The text has two meanings, and systemd's applies.
    Systemd,
    /// The text has two meanings, and that of fleet and fleetd 2.0 applies.
    Legacy,
}

impl Reading {
    /// Whether the text is stored with a mark. Earlier versions stored every text without one.
    pub fn needs_mark(self) -> bool {
        self == Self::Systemd
    }

    /// The reading to ask for when a stored text is opened.
    pub fn of_stored(is_marked: bool) -> Self {
        if is_marked { Self::Systemd } else { Self::Legacy }
    }
}
