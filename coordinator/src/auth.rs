//! Who is asking, what they may read, and the signatures on direct tickets.

use std::{collections::BTreeMap, sync::Arc};

use aws_lc_rs::hmac;
use base64::{
    Engine,
    engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_NO_PAD},
};
use scanfleet_protocol::{Error, ErrorKind, Result, Ticket, now_ms};
use scanfleet_storage::AllowList;
use scanfleet_transport::Secret;
use serde::Deserialize;

const ADMINISTRATOR: &str = "admin";

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenConfig {
    secret: String,
    #[serde(default)]
    prefixes: Vec<String>,
    /// Names of catalogs' tables. A `*` at the end stands for any rest.
    #[serde(default)]
    tables: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Caller {
    pub name: String,
    /// Absent for a caller with all rights.
    limits: Option<Arc<Limits>>,
}

#[derive(Debug)]
struct Limits {
    prefixes: Vec<String>,
    tables: Vec<String>,
}

impl Caller {
    pub fn administrator() -> Self {
        Self { name: ADMINISTRATOR.into(), limits: None }
    }

    pub(crate) fn may_see_jobs_of(&self, owner: &str) -> bool {
        self.limits.is_none() || self.name == owner
    }

    pub(crate) fn may_read_table(&self, name: &str) -> bool {
        let matches =
            |pattern: &String| pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start));
        self.limits.as_ref().is_none_or(|limits| limits.tables.iter().any(matches))
    }

    pub(crate) fn may_read_in(&self, catalog: &str) -> bool {
        let start = format!("{catalog}.");
        self.may_read_table(&start)
            || self.limits.iter().flat_map(|limits| &limits.tables).any(|pattern| pattern.starts_with(&start))
    }

    /// Where the caller may read by path. Empty means anywhere.
    pub(crate) fn prefixes(&self) -> Result<Vec<String>> {
        match &self.limits {
            Some(limits) if limits.prefixes.is_empty() => {
                Err(Error::denied("this token may read only its catalog tables, and no path"))
            }
            limits => Ok(limits.iter().flat_map(|limits| limits.prefixes.clone()).collect()),
        }
    }
}

#[derive(Clone, Default)]
pub struct Tokens {
    clients: Vec<(Secret, Caller)>,
    /// The members' shared secret.
    cluster: Option<String>,
}

impl Tokens {
    pub fn new(
        administrator: Option<&str>,
        limited: BTreeMap<String, TokenConfig>,
        cluster: Option<String>,
    ) -> Result<Self> {
        let mut clients =
            Vec::from_iter(administrator.map(Secret::new).transpose()?.map(|secret| (secret, Caller::administrator())));
        for (name, TokenConfig { secret, prefixes, tables }) in limited {
            let invalid = |why: &str| Err(Error::invalid(format!("token {name:?} {why}")));
            AllowList::only(&prefixes).map_err(|error| error.context(format_args!("token {name:?}")))?;
            if name == ADMINISTRATOR {
                return invalid("has the name that is kept for --token");
            }
            if prefixes.is_empty() && tables.is_empty() {
                return invalid("needs prefixes or tables");
            }
            if clients.iter().any(|(other, _)| other.matches(&secret)) {
                return invalid("has the same secret as another");
            }
            clients.push((Secret::new(&secret)?, Caller { name, limits: Some(Arc::new(Limits { prefixes, tables })) }));
        }
        Ok(Self { clients, cluster })
    }

    pub fn are_required(&self) -> bool {
        !self.clients.is_empty()
    }

    /// Takes an `authorization` header: a bearer token, or a password that is one.
    pub fn authenticate(&self, header: Option<&str>) -> Result<Caller> {
        if !self.are_required() {
            return Ok(Caller::administrator());
        }
        let refused = |why| Error::new(ErrorKind::Unauthenticated, why);
        let token = header.and_then(token_in).ok_or_else(|| refused("this server needs a token"))?;
        let found = self.clients.iter().find(|(secret, _)| secret.matches(&token));
        found.map(|(_, caller)| caller.clone()).ok_or_else(|| refused("the token is not valid"))
    }

    pub(crate) fn cluster_secret(&self) -> Result<Option<Secret>> {
        self.cluster.as_deref().map(Secret::new).transpose()
    }

    fn key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, self.cluster.as_deref().unwrap_or_default().trim().as_bytes())
    }

    /// A grant is `expiry.caller.signature`.
    pub(crate) fn sign(&self, ticket: &Ticket, caller: &str, expires_ms: i64) -> String {
        let claim = format!("{expires_ms}.{}", URL_SAFE_NO_PAD.encode(caller));
        format!("{claim}.{}", URL_SAFE_NO_PAD.encode(hmac::sign(&self.key(), signed_text(ticket, &claim).as_bytes())))
    }

    /// The caller to whom a ticket was issued, with the rights that they have now.
    pub(crate) fn verify(&self, ticket: &Ticket) -> Result<Caller> {
        let claims = || {
            let (claim, signature) = ticket.grant.as_ref()?.rsplit_once('.')?;
            hmac::verify(&self.key(), signed_text(ticket, claim).as_bytes(), &URL_SAFE_NO_PAD.decode(signature).ok()?)
                .ok()?;
            let (expires_ms, name) = claim.split_once('.')?;
            Some((expires_ms.parse::<i64>().ok()?, URL_SAFE_NO_PAD.decode(name).ok()?))
        };
        let (expires_ms, name) =
            claims().ok_or_else(|| Error::denied("a worker serves only tickets that a coordinator has signed"))?;
        if expires_ms < now_ms() {
            return Err(Error::denied("the ticket's signature has expired; a coordinator still serves the ticket"));
        }
        match self.clients.iter().find(|(_, caller)| caller.name.as_bytes() == name) {
            Some((_, caller)) => Ok(caller.clone()),
            None if !self.are_required() => Ok(Caller::administrator()),
            None => Err(Error::denied("the ticket was issued to a token that no longer exists")),
        }
    }
}

/// Everything in a ticket but how far its stream has come.
fn signed_text(ticket: &Ticket, claim: &str) -> String {
    let stream = ticket
        .cursor
        .map(|cursor| (cursor.plan_digest, cursor.start, cursor.end, cursor.pin.map(|pin| (pin.snapshot, pin.schema))));
    serde_json::json!([claim, ticket.request, ticket.job, stream]).to_string()
}

pub(crate) fn token_in(header: &str) -> Option<String> {
    let (scheme, value) = header.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let pair = String::from_utf8(STANDARD_PAD_INDIFFERENT.decode(value.trim()).ok()?).ok()?;
        return Some(pair.split_once(':')?.1.into());
    }
    scheme.eq_ignore_ascii_case("bearer").then(|| value.into())
}

#[cfg(test)]
mod tests {
    use scanfleet_protocol::{api::ScanRequest, wire::Cursor};

    use super::*;

    #[test]
    fn a_grant_holds_for_one_stream_of_one_request_until_it_expires() {
        let tokens = |cluster: &str| Tokens::new(Some("client"), BTreeMap::new(), Some(cluster.into())).unwrap();
        let cursor = Cursor::start_of(Default::default(), 7, 2..5);
        let mut ticket = Ticket { cursor: Some(cursor), ..ScanRequest::new("/t").into() };
        let expired =
            Ticket { grant: Some(tokens("key").sign(&ticket, ADMINISTRATOR, now_ms() - 1)), ..ticket.clone() };
        ticket.grant = Some(tokens("key").sign(&ticket, ADMINISTRATOR, now_ms() + 60_000));

        assert!(tokens("key").verify(&Ticket { cursor: Some(Cursor { task: 4, ..cursor }), ..ticket.clone() }).is_ok());
        assert!(tokens("other").verify(&ticket).is_err());
        for refused in [
            expired,
            Ticket { cursor: Some(Cursor { end: 9, ..cursor }), ..ticket.clone() },
            Ticket { request: Some(ScanRequest::new("/other")), ..ticket.clone() },
            Ticket { grant: None, ..ticket },
        ] {
            assert_eq!(tokens("key").verify(&refused).unwrap_err().kind, ErrorKind::Denied);
        }
    }
}
