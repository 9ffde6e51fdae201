//! Keeps text from tables from acting on a terminal.

use std::borrow::Cow;

/// Control characters, and those that reverse the direction of the text that follows.
fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape_where(text: &str, must_escape: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.chars().any(&must_escape) {
        return text.into();
    }
    let spelled = |character| match character {
        _ if !must_escape(character) => character.to_string(),
        '\n' | '\r' | '\t' => character.escape_default().to_string(),
        // JSON's spelling, so that escaped JSON means the same.
        _ => format!("\\u{:04x}", u32::from(character)),
    };
    text.chars().map(spelled).collect()
}

/// For text that must stay on one line.
pub fn escape(text: &str) -> Cow<'_, str> {
    escape_where(text, is_active)
}

pub fn escape_lines(text: &str) -> Cow<'_, str> {
    escape_where(text, |character| is_active(character) && character != '\n')
}
