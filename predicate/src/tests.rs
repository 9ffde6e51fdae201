use std::sync::Arc;

use arrow::{
    array::*,
    datatypes::{DataType, Field, FieldRef},
};
use scanfleet_protocol::{ErrorKind, Value, column::FieldExt, limits};

use crate::{Bounds, Predicate, Verdict};

const UUID: &str = "d2c639aa-8816-431a-aaf6-d3fe2512ff61";
const HOUR: i64 = 3_600_000_000;

fn table() -> (Vec<FieldRef>, Vec<ArrayRef>) {
    let uuids = [Some(*uuid::Uuid::parse_str(UUID).unwrap().as_bytes()), Some([0; 16]), None, Some([1; 16])];
    let columns: Vec<(&str, ArrayRef)> = vec![
        ("n", Arc::new(Int32Array::from(vec![Some(-3), Some(2), None, Some(3)]))),
        ("big", Arc::new(Int64Array::from(vec![-3, 5, 0, i64::MAX]))),
        ("x", Arc::new(Float64Array::from(vec![Some(-0.0), Some(-f64::NAN), None, Some(1.5)]))),
        ("f", Arc::new(Float32Array::from(vec![0.1, 0.2, 0.3, 0.4]))),
        ("price", Arc::new(Decimal128Array::from(vec![-105, 0, 105, 1000]).with_precision_and_scale(9, 2).unwrap())),
        ("Full Name", Arc::new(StringArray::from(vec![Some("a_b"), Some("axb"), None, Some("It's")]))),
        ("day", Arc::new(Date32Array::from(vec![-1, 0, 1, 2]))),
        ("ts", Arc::new(TimestampMicrosecondArray::from(vec![-1, 0, HOUR, 24 * HOUR]).with_timezone("UTC"))),
        ("ok", Arc::new(BooleanArray::from(vec![Some(true), Some(false), None, Some(true)]))),
        ("key", Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids.into_iter(), 16).unwrap())),
    ];
    let field =
        |(id, (name, array)): (i32, &(&str, ArrayRef))| Field::new(*name, array.data_type().clone(), true).with_id(id);
    ((1..).zip(&columns).map(field).map(Arc::new).collect(), columns.into_iter().map(|(_, array)| array).collect())
}

fn inputs(predicate: &Predicate) -> Vec<ArrayRef> {
    let (_, arrays) = table();
    predicate.columns().iter().map(|column| arrays[column.id() as usize - 1].clone()).collect()
}

const CASES: &[(&str, &[usize])] = &[
    ("n = 2", &[1]),
    ("N <> 2", &[0, 3]),
    ("2 < n", &[3]),
    ("n < 2.5", &[0, 1]),
    ("n >= -2.5", &[1, 3]),
    ("n = 2.5", &[]),
    ("NOT n = 2.5", &[0, 1, 3]),
    ("n < 1e30", &[0, 1, 3]),
    ("NOT n > -99999999999999999999999999999999999999999", &[]),
    ("big = 9223372036854775807", &[3]),
    ("n = big", &[0]),
    ("n < price", &[0, 3]),
    ("n = NULL", &[]),
    ("n IS NULL OR n = 3", &[2, 3]),
    ("n IN (2, 3, 4.5)", &[1, 3]),
    ("n NOT IN (2, 3)", &[0]),
    ("n NOT IN (2, NULL)", &[]),
    ("n NOT BETWEEN -3 AND 2", &[3]),
    ("n IS DISTINCT FROM 2", &[0, 2, 3]),
    ("x = 0", &[0]),
    ("x > 1e300", &[1]),
    ("x <> 1.5", &[0, 1]),
    ("x IN ('NaN', 0)", &[0, 1]),
    ("f = 0.1", &[0]),
    ("price = 1.05", &[2]),
    ("price > -1.051", &[0, 1, 2, 3]),
    ("price >= 1E+1", &[3]),
    (r#""Full Name" = 'It''s'"#, &[3]),
    (r#""Full Name" LIKE 'a_b'"#, &[0, 1]),
    (r#""Full Name" LIKE 'a!_%' ESCAPE '!'"#, &[0]),
    (r#""Full Name" NOT LIKE 'a%'"#, &[3]),
    (r#""Full Name" ILIKE 'it%'"#, &[3]),
    ("day = '1970-01-02'", &[2]),
    ("day < TIMESTAMP '1970-01-01 00:00:01'", &[0, 1]),
    ("ts = TIMESTAMP '1970-01-01 02:00:00+01:00'", &[2]),
    ("ts >= DATE '1970-01-02'", &[3]),
    ("ts < '9999-12-31 23:59:59.999999'", &[0, 1, 2, 3]),
    ("ts > '1969-12-31T23:59:59.9999995Z'", &[1, 2, 3]),
    ("ok", &[0, 3]),
    ("NOT ok", &[1]),
    ("ok IS NOT TRUE", &[1, 2]),
    ("key = 'd2c639aa-8816-431a-aaf6-d3fe2512ff61'", &[0]),
    ("key IN (X'00000000000000000000000000000000')", &[1]),
    ("1 = 1 AND (n = 2 OR NOT (ok AND n > 0))", &[0, 1]),
];

#[test]
fn filters_follow_sql() {
    for (sql, expected) in CASES {
        let predicate = Predicate::bind(sql, &table().0).unwrap();
        let kept: Vec<_> = predicate.evaluate(&inputs(&predicate), 4).unwrap().set_indices().collect();
        assert_eq!(kept, *expected, "{sql}");
    }
}

fn bounds_of(array: &dyn Array, rows: &[usize]) -> Bounds {
    let is_nan = |value: &Value| matches!(value, Value::Float(float) if float.is_nan());
    let values: Vec<_> = rows.iter().filter_map(|row| Value::at(array, *row)).collect();
    let numbers = || values.iter().filter(|value| !is_nan(value)).cloned();
    let bounds =
        Bounds { may_have_nan: values.iter().any(is_nan), ..Bounds::between(numbers().min(), numbers().max()) };
    bounds.with_null_count(Some((rows.len() - values.len()) as u64), Some(rows.len() as u64))
}

#[test]
fn pruning_agrees_with_evaluation_on_every_subset_of_rows() {
    let mut decided = 0;
    for (sql, expected) in CASES {
        let predicate = Predicate::bind(sql, &table().0).unwrap();
        for subset in 1..16 {
            let rows: Vec<usize> = (0..4).filter(|row| subset >> row & 1 == 1).collect();
            let bounds: Vec<_> = inputs(&predicate).iter().map(|array| bounds_of(array, &rows)).collect();
            let kept = rows.iter().filter(|row| expected.contains(row)).count();
            match predicate.prune(&bounds) {
                Verdict::NoRow => assert_eq!(kept, 0, "{sql} on {rows:?}"),
                Verdict::EveryRow => assert_eq!(kept, rows.len(), "{sql} on {rows:?}"),
                Verdict::SomeRows => continue,
            }
            decided += 1;
        }
    }
    assert!(decided > 250, "only {decided} cases were decided");
}

#[test]
fn impossible_bounds_prune_nothing() {
    let predicate = Predicate::bind("n = 2", &table().0).unwrap();
    assert_eq!(predicate.prune(&[Bounds::between(Some(Value::Int(9)), Some(Value::Int(5)))]), Verdict::SomeRows);
    assert_eq!(predicate.prune(&[Bounds::between(Some(Value::Int(5)), Some(Value::Int(9)))]), Verdict::NoRow);
}

#[test]
fn a_mistake_is_pointed_at() {
    let message = |sql| Predicate::bind(sql, &table().0).unwrap_err().message;
    assert_eq!(
        message("n > 1 AND prise < 2"),
        "bad filter: no column named \"prise\"; did you mean \"price\"?\n  n > 1 AND prise < 2\n            ^"
    );
    for (sql, cause) in [
        ("n >", "the end of the filter"),
        ("n = 1 n", "expected AND or OR"),
        ("day = '31/01/2025'", "is not a time"),
        ("n + 1 = 2", "not supported"),
        ("n", "not a condition"),
        (r#""Full Name" = 5"#, "cannot be compared"),
        (r#""N" = 5"#, "did you mean \"n\""),
        ("'n' = 5", "neither side is a column"),
        ("", "Expected"),
    ] {
        assert!(message(sql).contains(cause), "{sql}: {}", message(sql));
    }
}

#[test]
fn an_ambiguous_letter_case_is_refused() {
    let fields = [("Id", 1), ("ID", 2)].map(|(name, id)| Arc::new(Field::new(name, DataType::Int32, true).with_id(id)));
    assert_eq!(Predicate::bind("ID = 1", &fields).unwrap().columns()[0].id(), 2);
    assert!(Predicate::bind("id = 1", &fields).unwrap_err().message.contains("could be"));
}

#[test]
fn filters_at_the_limits_work_and_past_them_are_refused() {
    let bind = |sql: String| Predicate::bind(&sql, &table().0).map(drop).map_err(|error| error.kind);
    let nested = |depth| format!("{}ok{}", "(".repeat(depth), ")".repeat(depth));
    let list = |values: usize| format!("n IN (0{})", ",-1".repeat(values - 1));
    assert_eq!(bind(nested(limits::FILTER_DEPTH)), Ok(()));
    assert_eq!(bind(format!("ok{}", " OR ok".repeat(limits::FILTER_TERMS / 2 - 1))), Ok(()));
    assert_eq!(bind(list(100_000)), Ok(()));
    assert_eq!(bind(format!("1{} = n", "+1".repeat(limits::FILTER_TERMS - 2))), Err(ErrorKind::Invalid));
    for sql in [
        nested(limits::FILTER_DEPTH + 1),
        format!("{}ok", "NOT ".repeat(1000)),
        format!("ok{}", " OR ok".repeat(limits::FILTER_TERMS)),
        list(limits::IN_LIST_VALUES + 1),
        " ".repeat(limits::FILTER_BYTES + 1),
    ] {
        assert_eq!(bind(sql), Err(ErrorKind::Limit));
    }
}

#[test]
fn shuffled_filters_bind_or_fail_without_panicking() {
    let words: Vec<&str> = CASES.iter().flat_map(|(sql, _)| sql.split(' ')).collect();
    let mut random = fastrand::Rng::with_seed(7);
    let mut bound = 0;
    for _ in 0..10_000 {
        let mut sql: Vec<&str> = CASES[random.usize(..CASES.len())].0.split(' ').collect();
        let at = random.usize(..sql.len());
        sql.splice(at..at + random.usize(..2), [words[random.usize(..words.len())]]);
        if let Ok(predicate) = Predicate::bind(&sql.join(" "), &table().0) {
            bound += usize::from(predicate.evaluate(&inputs(&predicate), 4).is_ok_and(|kept| kept.len() == 4));
        }
    }
    assert!(bound > 100, "only {bound} filters were valid");
}
