use scanfleet_protocol::Result;

use crate::Location;

/// The prefixes under which files may be opened.
#[derive(Clone, Debug)]
pub struct AllowList(Option<Vec<Location>>);

impl AllowList {
    pub fn everything() -> Self {
        Self(None)
    }

    /// An empty list allows nothing.
    pub fn only(prefixes: &[impl AsRef<str>]) -> Result<Self> {
        let resolved = prefixes.iter().map(|prefix| Ok(Location::parse(prefix.as_ref())?.resolved()));
        Ok(Self(Some(resolved.collect::<Result<_>>()?)))
    }

    pub(crate) fn is_everything(&self) -> bool {
        self.0.is_none()
    }

    /// `location` must have its links resolved.
    pub(crate) fn allows(&self, location: &Location) -> bool {
        self.0.as_ref().is_none_or(|prefixes| prefixes.iter().any(|prefix| prefix.contains(location)))
    }
}
