//! Text to a syntax tree, within the stated limits, and errors that point into the text.

use scanfleet_protocol::{Error, Result, limits};
use sqlparser::{
    ast::Expr,
    dialect::GenericDialect,
    keywords::Keyword,
    parser::{Parser, ParserError},
    tokenizer::{Location, Token, TokenWithSpan, Tokenizer},
};

const EXCERPT_CHARS: usize = 40;

pub(crate) fn parser(sql: &str) -> Result<Parser<'static>> {
    if sql.len() > limits::FILTER_BYTES {
        return Err(Error::limit(format!("the filter is over the limit of {} bytes", limits::FILTER_BYTES)));
    }
    let tokens = tokenize(sql)?;
    Ok(Parser::new(&GenericDialect)
        .with_recursion_limit(2 * limits::FILTER_DEPTH + 8)
        .with_tokens_with_locations(tokens))
}

pub(crate) fn parse(sql: &str) -> Result<Expr> {
    let mut parser = parser(sql)?;
    let expr = parser.parse_expr().map_err(|error| match error {
        ParserError::RecursionLimitExceeded => too_deep(),
        ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
            let (message, location) = split_location(&message);
            mistake(sql, location, &message.replace("EOF", "the end of the filter"))
        }
    })?;
    match parser.peek_token() {
        TokenWithSpan { token: Token::EOF, .. } => Ok(expr),
        TokenWithSpan { token, span } => Err(mistake(sql, span.start, &format!("expected AND or OR, found {token}"))),
    }
}

/// Checks the limits before a tree is built, since dropping a very deep tree overflows the stack.
fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>> {
    // A token takes about 100 bytes, so text that is all punctuation is refused before it is tokenized.
    if sql.bytes().filter(|byte| *byte == b',').count() > 2 * limits::IN_LIST_VALUES {
        return Err(too_many_values());
    }
    let mut tokens = Tokenizer::new(&GenericDialect, sql)
        .tokenize_with_location()
        .map_err(|error| mistake(sql, error.location, &error.message))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));

    let (mut terms, mut depth, mut values) = (0, 0usize, 1);
    let (mut previous, mut negations) = (&Token::EOF, 0);
    for TokenWithSpan { token, .. } in &tokens {
        match token {
            Token::Number(..) | Token::SingleQuotedString(_) | Token::HexStringLiteral(_) => {}
            Token::Comma => values += 1,
            Token::RParen => depth = depth.saturating_sub(1),
            // The sign or type of a value in a list.
            Token::Minus if *previous == Token::Comma => {}
            Token::Word(word) if *previous == Token::Comma && word.keyword != Keyword::NoKeyword => {}
            other => {
                terms += 1;
                depth += usize::from(*other == Token::LParen);
            }
        }
        negations = if matches!(token, Token::Word(word) if word.keyword == Keyword::NOT) { negations + 1 } else { 0 };
        if depth + negations > limits::FILTER_DEPTH {
            return Err(too_deep());
        }
        previous = token;
    }
    if values > limits::IN_LIST_VALUES {
        return Err(too_many_values());
    }
    if terms > limits::FILTER_TERMS {
        let limit = limits::FILTER_TERMS;
        return Err(Error::limit(format!(
            "the filter is over the limit of {limit} names and operators; use IN for lists"
        )));
    }
    Ok(tokens)
}

fn too_deep() -> Error {
    Error::limit(format!("the filter is nested deeper than the limit of {} levels", limits::FILTER_DEPTH))
}

fn too_many_values() -> Error {
    Error::limit(format!("the filter's lists are over the limit of {} values", limits::IN_LIST_VALUES))
}

/// sqlparser gives a syntax error's place only as the end of its text.
fn split_location(message: &str) -> (&str, Location) {
    let split = || {
        let (text, place) = message.rsplit_once(" at Line: ")?;
        let (line, column) = place.split_once(", Column: ")?;
        Some((text, Location::new(line.parse().ok()?, column.parse().ok()?)))
    };
    split().unwrap_or((message, Location::empty()))
}

/// An error that shows the text around `location` with a caret under it. No location means the end.
pub(crate) fn mistake(sql: &str, location: Location, message: &str) -> Error {
    let (line, column) = match sql.lines().nth((location.line as usize).wrapping_sub(1)) {
        Some(line) => (line, (location.column as usize).saturating_sub(1)),
        None => sql.lines().next_back().map_or(("", 0), |line| (line, line.chars().count())),
    };
    let skipped = column.saturating_sub(EXCERPT_CHARS);
    let excerpt: String = line.chars().skip(skipped).take(2 * EXCERPT_CHARS).collect();
    let message: String = message.chars().take(500).collect();
    Error::invalid(format!("bad filter: {message}\n  {excerpt}\n  {}^", " ".repeat(column - skipped)))
}
