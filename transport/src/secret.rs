//! Checks the tokens that requests carry.

use aws_lc_rs::{
    constant_time::verify_slices_are_equal,
    digest::{Digest, SHA256, digest},
};
use scanfleet_protocol::{Error, ErrorKind, Result};
use tonic::metadata::MetadataMap;

/// A token, kept as its hash so that comparing takes the same time whatever is offered.
#[derive(Clone)]
pub struct Secret(Digest);

impl Secret {
    /// Ignores the newline that a file or a shell tends to add.
    pub fn new(token: &str) -> Result<Self> {
        match token.trim() {
            "" => Err(Error::invalid("a token must not be empty")),
            token => Ok(Self(digest(&SHA256, token.as_bytes()))),
        }
    }

    pub fn matches(&self, offered: &str) -> bool {
        verify_slices_are_equal(self.0.as_ref(), digest(&SHA256, offered.trim().as_bytes()).as_ref()).is_ok()
    }
}

pub fn authorization(metadata: &MetadataMap) -> Option<&str> {
    metadata.get("authorization")?.to_str().ok()
}

/// Fails unless the request has the cluster's token, if there is one.
pub fn require_member(cluster: Option<&Secret>, metadata: &MetadataMap) -> Result<()> {
    let offered = authorization(metadata).and_then(|header| header.strip_prefix("Bearer "));
    if cluster.is_some_and(|secret| !offered.is_some_and(|offered| secret.matches(offered))) {
        return Err(Error::new(
            ErrorKind::Unauthenticated,
            "only members of the fleet may call this; check --cluster-token",
        ));
    }
    Ok(())
}
