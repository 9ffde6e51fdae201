use serde::{Deserialize, Deserializer, de};

use crate::{Error, Result, api::ScanRequest, limits};

impl ScanRequest {
    /// Every live row of a table.
    pub fn new(table: impl Into<String>) -> Self {
        Self { table: table.into(), ..Self::default() }
    }

    pub fn from_json(json: &[u8]) -> Result<Self> {
        let request: Self = parse_json(json)?;
        request.validate()?;
        Ok(request)
    }

    pub fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// Checks all that can be checked without the table.
    pub fn validate(&self) -> Result<()> {
        if self.table.is_empty() {
            return Err(Error::invalid("the request names no table"));
        }
        if [self.snapshot.is_some(), self.as_of.is_some(), self.r#ref.is_some()].iter().filter(|set| **set).count() > 1
        {
            return Err(Error::invalid("give only one of snapshot, as_of and ref"));
        }
        if self.masks && (self.count || self.changes_from.is_some() || !self.columns.is_empty()) {
            return Err(Error::invalid("masks cannot be combined with count, changes_from or columns"));
        }
        match self.streams {
            Some(0) => Err(Error::invalid("streams must be at least 1")),
            Some(streams) if streams > limits::STREAMS => {
                Err(Error::limit(format!("{streams} streams is over the limit of {}", limits::STREAMS)))
            }
            _ => Ok(()),
        }
    }

    /// A limit and a count are about the whole result, so one coordinator must see all of it.
    pub fn is_divisible(&self) -> bool {
        self.limit.is_none() && !self.count
    }
}

pub(crate) fn parse_json<T: de::DeserializeOwned>(json: &[u8]) -> Result<T> {
    if json.len() > limits::REQUEST_BYTES {
        return Err(Error::limit(format!("the request is over the limit of {} bytes", limits::REQUEST_BYTES)));
    }
    // serde would also take an array, as the fields in order.
    if !json.trim_ascii_start().starts_with(b"{") {
        return Err(Error::invalid(r#"a request is a JSON object such as {"table": "s3://lake/orders"}"#));
    }
    serde_json::from_slice(json).map_err(|error| Error::invalid(format!("bad request: {error}")))
}

/// An empty list is refused, since it would silently mean every column.
pub(crate) fn columns<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    match Option::<Vec<String>>::deserialize(deserializer)? {
        Some(columns) if columns.is_empty() => Err(de::Error::custom("columns is empty; leave it out to get all")),
        columns => Ok(columns.unwrap_or_default()),
    }
}

/// Strings are accepted because JavaScript and jq round 64-bit numbers.
pub(crate) fn snapshot_id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i64>, D::Error> {
    let parsed = |text: &str| text.parse().map_err(|_| de::Error::custom(format!("{text} is not a snapshot id")));
    match serde_json::Value::deserialize(deserializer)? {
        serde_json::Value::Null => Ok(None),
        serde_json::Value::String(text) => parsed(&text).map(Some),
        other => parsed(&other.to_string()).map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn reads_every_documented_key() {
        let json = br#"{"table": "t", "columns": ["a"], "filter": "a > 1", "limit": 5, "ref": "main",
                        "snapshot": null, "as_of": null, "streams": 2, "direct": true, "count": true}"#;
        let request = ScanRequest::from_json(json).unwrap();
        assert_eq!((request.r#ref.as_deref(), request.limit, request.direct), (Some("main"), Some(5), true));
        assert_eq!(ScanRequest::from_json(request.to_json().as_bytes()).unwrap(), request);
    }

    #[test]
    fn a_snapshot_id_keeps_all_64_bits() {
        for id in ["9007199254740993", r#""9007199254740993""#] {
            let request = ScanRequest::from_json(format!(r#"{{"table": "t", "snapshot": {id}}}"#).as_bytes());
            assert_eq!(request.unwrap().snapshot, Some(9_007_199_254_740_993));
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (json, kind, cause) in [
            (r#"{"table": "t", "where": "x"}"#, ErrorKind::Invalid, "unknown field `where`"),
            (r#"{"table": "t", "columns": []}"#, ErrorKind::Invalid, "columns is empty"),
            (r#"{"table": "t", "snapshot": 1, "ref": "a"}"#, ErrorKind::Invalid, "only one of"),
            (r#"{"table": "t", "streams": 1025}"#, ErrorKind::Limit, "limit of 1024"),
            ("{}", ErrorKind::Invalid, "no table"),
            (r#"["t"]"#, ErrorKind::Invalid, "JSON object"),
        ] {
            let error = ScanRequest::from_json(json.as_bytes()).unwrap_err();
            assert!(error.kind == kind && error.message.contains(cause), "{json}: {error}");
        }
    }
}
