//! From a syntax tree to an [`Expr`] over a table's columns.

use std::cmp::Ordering;

use arrow::datatypes::{DataType, FieldRef, TimeUnit};
use scanfleet_protocol::{Error, Result, Value, column::Column};
use sqlparser::{
    ast::{self, BinaryOperator, Expr as Sql, Ident, InTarget, UnaryOperator},
    tokenizer::Location,
};

use crate::{
    expr::{Expr, Op},
    literal::{Literal, Placed, place},
    names::{Name, resolve},
    parse::mistake,
    set::ValueSet,
};

pub(crate) struct Binder<'a> {
    pub sql: &'a str,
    pub fields: &'a [FieldRef],
    pub columns: Vec<Column>,
}

enum Operand {
    Column(usize),
    Literal(Literal),
}

impl Binder<'_> {
    pub fn condition(&mut self, sql: &Sql) -> Result<Expr> {
        let is_true = |expr| Expr::IsTrue(Box::new(expr));
        Ok(match sql {
            Sql::Nested(inner) => self.condition(inner)?,
            Sql::BinaryOp { op: op @ BinaryOperator::And, .. } => Expr::And(self.chain(sql, op)?),
            Sql::BinaryOp { op: op @ BinaryOperator::Or, .. } => Expr::Or(self.chain(sql, op)?),
            Sql::BinaryOp { left, op, right } => match comparison(op) {
                Some(op) => self.compare(left, op, right)?,
                None => return Err(self.unsupported(sql)),
            },
            Sql::UnaryOp { op: UnaryOperator::Not, expr } => self.condition(expr)?.negated_if(true),
            Sql::IsNull(inner) | Sql::IsNotNull(inner) => {
                self.is_null(inner)?.negated_if(matches!(sql, Sql::IsNotNull(_)))
            }
            Sql::IsTrue(inner) | Sql::IsNotTrue(inner) => {
                is_true(self.plain_condition(inner)?).negated_if(matches!(sql, Sql::IsNotTrue(_)))
            }
            Sql::IsFalse(inner) | Sql::IsNotFalse(inner) => {
                is_true(self.plain_condition(inner)?.negated_if(true)).negated_if(matches!(sql, Sql::IsNotFalse(_)))
            }
            Sql::IsDistinctFrom(left, right) | Sql::IsNotDistinctFrom(left, right) => {
                let both_null = Expr::And(vec![self.is_null(left)?, self.is_null(right)?]);
                Expr::Or(vec![is_true(self.compare(left, Op::Eq, right)?), both_null])
                    .negated_if(matches!(sql, Sql::IsDistinctFrom(..)))
            }
            Sql::Between { expr, negated, low, high } => {
                Expr::And(vec![self.compare(expr, Op::GtEq, low)?, self.compare(expr, Op::LtEq, high)?])
                    .negated_if(*negated)
            }
            Sql::In { expr, target: InTarget::List(list), negated, .. } => {
                self.in_list(expr, list)?.negated_if(*negated)
            }
            Sql::Like { negated, any: false, expr, pattern, escape_char }
            | Sql::ILike { negated, any: false, expr, pattern, escape_char } => {
                self.like(expr, pattern, escape_char.as_deref(), matches!(sql, Sql::ILike { .. }))?.negated_if(*negated)
            }
            _ => match self.operand(sql)? {
                Operand::Literal(Literal::Boolean(value)) => Expr::Constant(Some(value)),
                Operand::Literal(Literal::Null) => Expr::Constant(None),
                Operand::Column(column) if *self.columns[column].data_type() == DataType::Boolean => {
                    self.compare_with(column, Op::Eq, &Literal::Boolean(true), sql)?
                }
                _ => return Err(self.error(sql, "this is not a condition; compare it with something")),
            },
        })
    }

    /// Refuses `x IS TRUE IS TRUE ...`, which nests without parentheses and so without a limit.
    fn plain_condition(&mut self, sql: &Sql) -> Result<Expr> {
        match sql {
            Sql::IsTrue(_) | Sql::IsNotTrue(_) | Sql::IsFalse(_) | Sql::IsNotFalse(_) => Err(self.unsupported(sql)),
            _ => self.condition(sql),
        }
    }

    /// Flattens `a AND b AND c` without recursion, since the parser nests it to the left.
    fn chain(&mut self, mut sql: &Sql, operator: &BinaryOperator) -> Result<Vec<Expr>> {
        let mut terms = Vec::new();
        while let Sql::BinaryOp { left, op, right } = sql
            && op == operator
        {
            terms.push(right.as_ref());
            sql = left;
        }
        terms.push(sql);
        terms.into_iter().rev().map(|term| self.condition(term)).collect()
    }

    fn is_null(&mut self, sql: &Sql) -> Result<Expr> {
        Ok(match self.operand(sql)? {
            Operand::Column(column) => Expr::IsNull(column),
            Operand::Literal(literal) => Expr::Constant(Some(matches!(literal, Literal::Null))),
        })
    }

    fn compare(&mut self, left: &Sql, op: Op, right: &Sql) -> Result<Expr> {
        match (self.operand(left)?, self.operand(right)?) {
            (Operand::Column(column), Operand::Literal(literal)) => self.compare_with(column, op, &literal, right),
            (Operand::Literal(literal), Operand::Column(column)) => {
                self.compare_with(column, op.flipped(), &literal, left)
            }
            (Operand::Column(a), Operand::Column(b)) => {
                let (a_type, b_type) = (self.columns[a].data_type(), self.columns[b].data_type());
                let as_type = common_type(a_type, b_type)
                    .ok_or_else(|| self.error(left, &format!("cannot compare {a_type} with {b_type}")))?;
                Ok(Expr::CompareColumns { left: a, op, right: b, as_type })
            }
            // Query builders write `1 = 1` and `1 = 0`.
            (Operand::Literal(Literal::Number(a)), Operand::Literal(Literal::Number(b)))
                if let (Ok(a), Ok(b)) = (a.parse::<i128>(), b.parse::<i128>()) =>
            {
                Ok(Expr::Constant(Some(op.holds(a.cmp(&b)))))
            }
            _ => Err(self.error(left, "neither side is a column (names go in double quotes, text in single quotes)")),
        }
    }

    fn compare_with(&self, column: usize, op: Op, literal: &Literal, at: &Sql) -> Result<Expr> {
        let Some(placed) = self.place(column, literal, at)? else { return Ok(Expr::Constant(None)) };
        let (op, value) = match (placed, op) {
            (Placed::At(value), op) => (op, value),
            (Placed::JustAbove(value), Op::Lt | Op::LtEq) => (Op::LtEq, value),
            (Placed::JustAbove(value), Op::Gt | Op::GtEq) => (Op::Gt, value),
            (Placed::BelowAll, op) => return Ok(Expr::unless_null(column, op.holds(Ordering::Greater))),
            (Placed::JustAbove(_) | Placed::AboveAll, op) => {
                return Ok(Expr::unless_null(column, op.holds(Ordering::Less)));
            }
        };
        let scalar = Value::repeat(Some(&value), self.columns[column].data_type(), 1)?;
        Ok(Expr::Compare { column, op, value, scalar })
    }

    /// `None` when every comparison is null.
    fn place(&self, column: usize, literal: &Literal, at: &Sql) -> Result<Option<Placed>> {
        let field = self.columns[column].field();
        if matches!(literal, Literal::Null) || field.data_type().is_null() {
            return Ok(None);
        }
        place(literal, field).map(Some).map_err(|message| self.error(at, &message))
    }

    fn in_list(&mut self, sql: &Sql, list: &[Sql]) -> Result<Expr> {
        let column = self.column(sql)?;
        let (mut values, mut has_null) = (Vec::with_capacity(list.len()), false);
        for item in list {
            let literal = self.literal(item)?;
            match self.place(column, &literal, item)? {
                Some(Placed::At(value)) => values.push(value),
                Some(_) => {}
                None => has_null = true,
            }
        }
        let found = if values.is_empty() {
            Expr::unless_null(column, false)
        } else {
            Expr::In { column, values: ValueSet::new(values) }
        };
        Ok(if has_null { Expr::Or(vec![found, Expr::Constant(None)]) } else { found })
    }

    fn like(&mut self, sql: &Sql, pattern: &Sql, escape: Option<&Sql>, ignore_case: bool) -> Result<Expr> {
        let column = self.column(sql)?;
        if *self.columns[column].data_type() != DataType::Utf8 {
            return Err(self.error(sql, "LIKE needs a string column"));
        }
        let text = match self.literal(pattern)? {
            Literal::Text(text) => text,
            Literal::Null => return Ok(Expr::Constant(None)),
            _ => return Err(self.error(pattern, "a pattern goes in single quotes")),
        };
        let escape = match escape.map(|sql| self.literal(sql)).transpose()? {
            None => Some('\\'),
            Some(Literal::Text(text)) if text.chars().count() <= 1 => text.chars().next(),
            Some(_) => return Err(self.error(pattern, "ESCAPE takes one character")),
        };

        // Arrow's kernel knows only the backslash as an escape.
        let (mut rewritten, mut prefix, mut in_prefix) = (String::new(), String::new(), !ignore_case);
        let mut chars = text.chars();
        while let Some(mut next) = chars.next() {
            if Some(next) == escape {
                next = chars.next().ok_or_else(|| self.error(pattern, "the pattern ends with its escape character"))?;
            } else if matches!(next, '%' | '_') {
                in_prefix = false;
                rewritten.push(next);
                continue;
            }
            if matches!(next, '%' | '_' | '\\') {
                rewritten.push('\\');
            }
            rewritten.push(next);
            prefix.extend(in_prefix.then_some(next));
        }
        Ok(Expr::Like { column, pattern: rewritten, prefix, ignore_case })
    }

    fn column(&mut self, sql: &Sql) -> Result<usize> {
        match self.operand(sql)? {
            Operand::Column(column) => Ok(column),
            Operand::Literal(_) => Err(self.error(sql, "expected a column")),
        }
    }

    fn literal(&mut self, sql: &Sql) -> Result<Literal> {
        match self.operand(sql)? {
            Operand::Literal(literal) => Ok(literal),
            Operand::Column(_) => Err(self.error(sql, "expected a value, not a column")),
        }
    }

    fn operand(&mut self, sql: &Sql) -> Result<Operand> {
        let literal = match sql {
            Sql::Nested(inner) => return self.operand(inner),
            Sql::Identifier(name) => return self.named(std::slice::from_ref(name)),
            Sql::CompoundIdentifier(path) => return self.named(path),
            Sql::Value(value) => value_literal(&value.value),
            Sql::TypedString(typed) => typed_literal(&typed.data_type, &typed.value.value),
            Sql::Cast { expr, data_type, .. } if let Sql::Value(value) = expr.as_ref() => {
                typed_literal(data_type, &value.value)
            }
            Sql::UnaryOp { op: op @ (UnaryOperator::Minus | UnaryOperator::Plus), expr }
                if let Sql::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) = expr.as_ref() =>
            {
                Some(Literal::Number(format!("{op}{digits}")))
            }
            _ => None,
        };
        literal.map(Operand::Literal).ok_or_else(|| self.unsupported(sql))
    }

    fn named(&mut self, path: &[Ident]) -> Result<Operand> {
        let names: Vec<_> =
            path.iter().map(|part| Name { text: &part.value, quoted: part.quote_style.is_some() }).collect();
        let column = resolve(self.fields, &names)
            .map_err(|(part, message)| mistake(self.sql, path[part].span.start, &message))?;
        let index = self.columns.iter().position(|known| known.id() == column.id());
        Ok(Operand::Column(index.unwrap_or_else(|| {
            self.columns.push(column);
            self.columns.len() - 1
        })))
    }

    fn error(&self, at: &Sql, message: &str) -> Error {
        mistake(self.sql, start(at), message)
    }

    fn unsupported(&self, at: &Sql) -> Error {
        let supported = "a filter compares columns and values with =, <>, <, <=, >, >=, IN, BETWEEN, LIKE and IS NULL, \
                         joined by AND, OR and NOT";
        self.error(at, &format!("this is not supported; {supported}"))
    }
}

fn comparison(op: &BinaryOperator) -> Option<Op> {
    Some(match op {
        BinaryOperator::Eq => Op::Eq,
        BinaryOperator::NotEq => Op::NotEq,
        BinaryOperator::Lt => Op::Lt,
        BinaryOperator::LtEq => Op::LtEq,
        BinaryOperator::Gt => Op::Gt,
        BinaryOperator::GtEq => Op::GtEq,
        _ => return None,
    })
}

fn value_literal(value: &ast::Value) -> Option<Literal> {
    Some(match value {
        ast::Value::Null => Literal::Null,
        ast::Value::Boolean(value) => Literal::Boolean(*value),
        ast::Value::Number(digits, _) => Literal::Number(digits.clone()),
        ast::Value::SingleQuotedString(text) => Literal::Text(text.clone()),
        ast::Value::HexStringLiteral(hex) => {
            let byte = |at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
            Literal::Binary((0..hex.len()).step_by(2).map(byte).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

fn typed_literal(data_type: &ast::DataType, value: &ast::Value) -> Option<Literal> {
    use ast::DataType as T;

    let ast::Value::SingleQuotedString(text) = value else { return None };
    Some(match data_type {
        T::Date => Literal::Instant(text.trim().split([' ', 'T']).next()?.into()),
        T::Timestamp(..) | T::TimestampNtz(_) | T::Datetime(_) => Literal::Instant(text.clone()),
        T::Time(..) => Literal::Time(text.clone()),
        T::Uuid => Literal::Text(text.clone()),
        _ => return None,
    })
}

/// A type that holds the values of both.
fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    let is_instant = |t: &DataType| matches!(t, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..));
    let scale = |t: &DataType| if let DataType::Decimal128(_, scale) = t { *scale } else { 0 };
    let is_nanos = |t: &DataType| matches!(t, DataType::Timestamp(TimeUnit::Nanosecond, _));
    match (a, b) {
        _ if a.is_nested() || b.is_nested() || a.is_null() => None,
        _ if a == b => Some(a.clone()),
        _ if a.is_numeric() && b.is_numeric() && (a.is_floating() || b.is_floating()) => Some(DataType::Float64),
        _ if a.is_signed_integer() && b.is_signed_integer() => Some(DataType::Int64),
        _ if a.is_numeric() && b.is_numeric() => Some(DataType::Decimal256(76, scale(a).max(scale(b)))),
        _ if is_instant(a) && is_instant(b) => {
            let unit = if is_nanos(a) || is_nanos(b) { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
            Some(DataType::Timestamp(unit, None))
        }
        _ => None,
    }
}

/// Where an expression begins. sqlparser's own `span` recurses without a limit.
fn start(mut sql: &Sql) -> Location {
    loop {
        sql = match sql {
            Sql::Identifier(name) => return name.span.start,
            Sql::CompoundIdentifier(path) => return path.first().map_or(Location::empty(), |name| name.span.start),
            Sql::Value(value) => return value.span.start,
            Sql::TypedString(typed) => return typed.value.span.start,
            Sql::Function(function) => return ast::Spanned::span(&function.name).start,
            Sql::BinaryOp { left: inner, .. }
            | Sql::UnaryOp { expr: inner, .. }
            | Sql::Cast { expr: inner, .. }
            | Sql::In { expr: inner, .. }
            | Sql::CompoundFieldAccess { root: inner, .. }
            | Sql::Nested(inner) => inner,
            _ => return Location::new(1, 1),
        }
    }
}
