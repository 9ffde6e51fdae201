use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use prost::Message;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    Error, Result,
    wire::{Cursor, Pin},
};

const VERSION: u32 = 1;
const CHECKSUM_BYTES: usize = 4;

impl Cursor {
    /// The start of the stream that covers `tasks`.
    pub fn start_of(pin: Pin, plan_digest: u64, tasks: std::ops::Range<u32>) -> Self {
        let (start, end) = (tasks.start, tasks.end);
        Self { version: VERSION, pin: Some(pin), plan_digest, task: start, start, end, ..Self::default() }
    }

    /// The form that users store. It has a checksum, since a damaged cursor could skip rows.
    pub fn to_token(self) -> String {
        let mut bytes = self.encode_to_vec();
        bytes.extend(checksum(&bytes));
        URL_SAFE_NO_PAD.encode(bytes)
    }

    pub fn from_token(token: &str) -> Result<Self> {
        let damaged = || Error::invalid("the cursor is damaged");
        let bytes = URL_SAFE_NO_PAD.decode(token.trim()).map_err(|_| damaged())?;
        let (body, sum) = bytes.split_last_chunk::<CHECKSUM_BYTES>().ok_or_else(damaged)?;
        let cursor = Self::decode(body).ok().filter(|_| checksum(body) == *sum).ok_or_else(damaged)?;
        if cursor.version != VERSION {
            return Err(Error::unsupported(format!("cursor version {} needs a newer scanfleet", cursor.version)));
        }
        if !(cursor.start..=cursor.end).contains(&cursor.task) {
            return Err(damaged());
        }
        Ok(cursor)
    }
}

fn checksum(bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
    (xxhash_rust::xxh3::xxh3_64(bytes) as u32).to_le_bytes()
}

impl Serialize for Cursor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_token())
    }
}

impl<'de> Deserialize<'de> for Cursor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_token(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cursor() -> Cursor {
        let pin = Pin { snapshot: Some(-42), schema: Some(3) };
        Cursor { task: 5, position: 1000, rows: 77, ..Cursor::start_of(pin, 0xfeed, 2..9) }
    }

    #[test]
    fn any_changed_or_missing_character_is_noticed() {
        let token = cursor().to_token();
        assert_eq!(Cursor::from_token(&token).unwrap(), cursor());
        for i in 0..token.len() {
            let mut changed = token.clone();
            changed.replace_range(i..=i, if &token[i..=i] == "A" { "B" } else { "A" });
            assert!(Cursor::from_token(&changed).is_err() && Cursor::from_token(&token[..i]).is_err());
        }
    }

    #[test]
    fn a_later_version_is_refused_by_number() {
        let error = Cursor::from_token(&Cursor { version: 2, ..cursor() }.to_token()).unwrap_err();
        assert!(error.message.contains("version 2"), "{error}");
    }

    #[test]
    fn a_task_outside_the_stream_is_refused() {
        assert!(Cursor::from_token(&Cursor { task: 10, ..cursor() }.to_token()).is_err());
    }
}
