use serde::{Deserialize, Serialize};

use crate::{Error, Result, api::ScanRequest, request::parse_json, wire::Cursor};

const VERSION: u32 = 1;

/// What `DoGet` takes. It holds all that any coordinator needs to serve the stream.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    /// Absent when the job's record has the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<ScanRequest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// Absent to read all of the newest snapshot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<Cursor>,
    /// A coordinator's signature, which lets a worker serve the ticket.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant: Option<String>,
}

impl Ticket {
    /// Reads an issued ticket, or a bare request with an optional `cursor`.
    pub fn parse(json: &[u8]) -> Result<Self> {
        let bad = |error| Error::invalid(format!("bad request: {error}"));
        let mut keys: serde_json::Map<String, serde_json::Value> = parse_json(json)?;
        let ticket = match keys.remove("version") {
            Some(version) if !keys.contains_key("table") && version == VERSION => {
                serde_json::from_value(keys.into()).map_err(bad)?
            }
            Some(version) if !keys.contains_key("table") => {
                return Err(Error::unsupported(format!("ticket version {version} needs a newer scanfleet")));
            }
            Some(_) => return Err(Error::invalid("bad request: unknown field `version`; did you mean `snapshot`?")),
            None => {
                let cursor = serde_json::from_value(keys.remove("cursor").unwrap_or_default()).map_err(bad)?;
                Self { request: Some(serde_json::from_value(keys.into()).map_err(bad)?), cursor, ..Self::default() }
            }
        };
        match (&ticket.request, &ticket.job) {
            (Some(request), None) => request.validate()?,
            (None, Some(_)) if ticket.cursor.is_some() => {}
            _ => return Err(Error::invalid("the ticket is damaged")),
        }
        Ok(ticket)
    }

    pub fn to_json(&self) -> String {
        let mut json = serde_json::json!(self);
        json["version"] = VERSION.into();
        json.to_string()
    }
}

impl From<ScanRequest> for Ticket {
    fn from(request: ScanRequest) -> Self {
        Self { request: Some(request), ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Pin;

    fn issued() -> Ticket {
        let cursor = Cursor::start_of(Pin { snapshot: Some(7), schema: Some(0) }, 99, 0..4);
        Ticket { cursor: Some(cursor), grant: Some("g".into()), ..ScanRequest::new("/t").into() }
    }

    #[test]
    fn a_bare_request_is_a_ticket_and_can_carry_a_cursor() {
        assert_eq!(Ticket::parse(br#"{"table": "/t"}"#).unwrap(), ScanRequest::new("/t").into());
        let json = serde_json::json!({"table": "/t", "cursor": issued().cursor}).to_string();
        assert_eq!(Ticket::parse(json.as_bytes()).unwrap(), Ticket { grant: None, ..issued() });
    }

    #[test]
    fn a_later_version_is_refused_by_number() {
        assert!(Ticket::parse(br#"{"version": 2}"#).unwrap_err().message.contains("version 2"));
    }

    #[test]
    fn a_mutated_ticket_is_refused_or_keeps_its_cursor() {
        let json = issued().to_json().into_bytes();
        assert_eq!(Ticket::parse(&json).unwrap(), issued());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut mutated = json.clone();
            for _ in 0..random.usize(1..4) {
                mutated[random.usize(..json.len())] = random.u8(..);
            }
            if let Ok(Ticket { cursor: Some(cursor), .. }) = Ticket::parse(&mutated) {
                assert_eq!(Some(cursor), issued().cursor);
            }
        }
    }
}
