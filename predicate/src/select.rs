//! The one kind of SQL statement that is a scan.

use scanfleet_protocol::{Error, Result, api::ScanRequest};
use sqlparser::{
    keywords::Keyword,
    parser::{Parser, ParserError},
    tokenizer::Token,
};

use crate::parse::parser;

const SUPPORTED: &str = "only SELECT columns | * | count(*) FROM table [WHERE ...] [LIMIT n] is supported";

/// A table is `catalog.namespace.table`, or a path or URL in quotes.
pub fn parse_select(sql: &str) -> Result<ScanRequest> {
    select(sql, &mut parser(sql)?).map_err(|error| Error::invalid(format!("{SUPPORTED}; {:.500}", error.to_string())))
}

fn select(sql: &str, parser: &mut Parser) -> Result<ScanRequest, ParserError> {
    parser.expect_keyword_is(Keyword::SELECT)?;
    let mut request = ScanRequest::default();
    if parser.peek_keyword(Keyword::COUNT) && parser.peek_nth_token(1) == Token::LParen {
        parser.advance_token();
        [Token::LParen, Token::Mul, Token::RParen].iter().try_for_each(|token| parser.expect_token(token).map(drop))?;
        request.count = true;
    } else if !parser.consume_token(&Token::Mul) {
        request.columns = parser.parse_comma_separated(|parser| name(parser, |part| format!("\"{part}\"")))?;
    }
    parser.expect_keyword_is(Keyword::FROM)?;
    request.table = name(parser, str::to_owned)?;
    if parser.parse_keyword(Keyword::WHERE) {
        // The text as it was written: printing the tree does not keep every quote.
        let start = next_offset(sql, parser);
        parser.parse_expr()?;
        request.filter = Some(sql[start..next_offset(sql, parser)].trim_end().into());
    }
    if parser.parse_keyword(Keyword::LIMIT) {
        // In SQL this limits the one row of a count, and not the rows that are counted.
        let limit = parser.parse_literal_uint()?;
        if request.count && limit == 0 {
            return Err(ParserError::ParserError("a count has one row, so it takes no LIMIT 0".into()));
        }
        request.limit = (!request.count).then_some(limit);
    }
    let _ = parser.consume_token(&Token::SemiColon);
    parser.expect_token(&Token::EOF).map(|_| request)
}

/// The byte at which the next token starts.
fn next_offset(sql: &str, parser: &Parser) -> usize {
    let start = parser.peek_token_ref().span.start;
    let Some(line) = (start.line as usize).checked_sub(1) else { return sql.len() };
    let line_start: usize = sql.split_inclusive('\n').take(line).map(str::len).sum();
    sql[line_start..].char_indices().nth(start.column as usize - 1).map_or(sql.len(), |(at, _)| line_start + at)
}

/// A dotted name. Its quoted parts are passed through `quoted`, unless the name is that one part.
fn name(parser: &mut Parser, quoted: fn(&str) -> String) -> Result<String, ParserError> {
    let mut parts = vec![parser.parse_identifier()?];
    while parser.consume_token(&Token::Period) {
        parts.push(parser.parse_identifier()?);
    }
    let spelled = parts.iter().map(|part| {
        if part.quote_style.is_some() && parts.len() > 1 { quoted(&part.value) } else { part.value.clone() }
    });
    Ok(spelled.collect::<Vec<_>>().join("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_select_becomes_a_request() {
        let request =
            parse_select(r#"select id, "a b", s."X" from prod."sales".orders where n = 'é '''' s' limit 5;"#).unwrap();
        let expected =
            r#"{"columns":["id","a b","s.\"X\""],"filter":"n = 'é '''' s'","limit":5,"table":"prod.sales.orders"}"#;
        assert_eq!(request, ScanRequest::from_json(expected.as_bytes()).unwrap());
        assert_eq!(
            parse_select("SELECT count(*) FROM '/t' LIMIT 1").unwrap(),
            ScanRequest { count: true, ..ScanRequest::new("/t") }
        );
    }

    #[test]
    fn nothing_is_silently_ignored() {
        for sql in [
            "SELECT DISTINCT a FROM t",
            "SELECT a b FROM t",
            "SELECT a FROM t ORDER BY a",
            "SELECT a FROM t LIMIT 1 OFFSET 1",
            "SELECT a FROM t, u",
            "SELECT sum(a) FROM t",
            "DELETE FROM t",
        ] {
            assert!(parse_select(sql).unwrap_err().message.starts_with(SUPPORTED), "{sql}");
        }
    }
}
