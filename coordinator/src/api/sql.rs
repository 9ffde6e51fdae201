//! Flight SQL. A statement becomes a scan request, and a prepared one's handle is its text, so no server keeps state.

use std::{collections::BTreeSet, sync::LazyLock};

use arrow::{
    array::{AsArray, RecordBatch},
    datatypes::{DataType, Field, Schema, SchemaRef},
};
use arrow_flight::{
    Action,
    error::FlightError,
    sql::{
        ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult, Any, Command as Sql,
        CommandGetTables, ProstMessageExt, SqlInfo, SqlSupportedTransaction,
        metadata::{SqlInfoData, SqlInfoDataBuilder},
    },
};
use bytes::Bytes;
use prost::Message;
use scanfleet_predicate::parse_select;
use scanfleet_protocol::{Error, Result, api::ScanRequest};

use super::flight::{Command, schema_result};
use crate::{Caller, Coordinator};

pub const ACTIONS: [&str; 2] = ["CreatePreparedStatement", "ClosePreparedStatement"];
const TABLE: &str = "TABLE";

static SERVER: LazyLock<Result<SqlInfoData>> = LazyLock::new(|| {
    let mut info = SqlInfoDataBuilder::new();
    info.append(SqlInfo::FlightSqlServerName, "scanfleet");
    info.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
    info.append(SqlInfo::FlightSqlServerArrowVersion, arrow::ARROW_VERSION);
    info.append(SqlInfo::FlightSqlServerReadOnly, true);
    info.append(SqlInfo::FlightSqlServerSql, true);
    info.append(SqlInfo::FlightSqlServerSubstrait, false);
    info.append(SqlInfo::FlightSqlServerTransaction, SqlSupportedTransaction::None as i32);
    info.append(SqlInfo::SqlIdentifierQuoteChar, "\"");
    info.build().map_err(Error::internal)
});

pub fn decode(bytes: &Bytes) -> Option<Sql> {
    let any = Any::decode(bytes.clone()).ok().filter(|any| any.type_url.contains("arrow.flight.protocol.sql."))?;
    Sql::try_from(any).ok()
}

pub fn interpret(command: Sql) -> Result<Command> {
    let statement = match command {
        Sql::CommandStatementQuery(statement) => statement.query,
        Sql::CommandPreparedStatementQuery(prepared) => {
            String::from_utf8(prepared.prepared_statement_handle.into()).map_err(Error::invalid)?
        }
        other => return Ok(Command::Metadata(other)),
    };
    Ok(Command::Scan(Box::new(parse_select(&statement)?)))
}

fn unsupported(command: &Sql) -> Error {
    Error::unsupported(format!("{} is not supported", command.type_url().rsplit('.').next().unwrap_or_default()))
}

pub fn metadata_schema(command: Sql) -> Result<SchemaRef> {
    Ok(match command {
        Sql::CommandGetCatalogs(command) => command.into_builder().schema(),
        Sql::CommandGetDbSchemas(command) => command.into_builder().schema(),
        Sql::CommandGetTables(command) => command.into_builder().schema(),
        Sql::CommandGetTableTypes(command) => command.into_builder().schema(),
        Sql::CommandGetSqlInfo(_) => SERVER.as_ref().map_err(Clone::clone)?.schema(),
        other => return keys_schema(&other),
    })
}

/// SQL tools ask for the keys of each table that they show. No table has any.
fn keys_schema(command: &Sql) -> Result<SchemaRef> {
    let column = |prefix: &str| {
        [("catalog_name", true), ("db_schema_name", true), ("table_name", false), ("column_name", false)]
            .map(|(name, nullable)| Field::new(format!("{prefix}{name}"), DataType::Utf8, nullable))
    };
    let key_name = |name| Field::new(name, DataType::Utf8, true);
    let sequence = Field::new("key_sequence", DataType::Int32, false);
    let fields = match command {
        Sql::CommandGetPrimaryKeys(_) => [&column("")[..], &[key_name("key_name"), sequence]].concat(),
        Sql::CommandGetImportedKeys(_) | Sql::CommandGetExportedKeys(_) | Sql::CommandGetCrossReference(_) => {
            let rules = ["update_rule", "delete_rule"].map(|name| Field::new(name, DataType::UInt8, false));
            let names = [sequence, key_name("fk_key_name"), key_name("pk_key_name")];
            [&column("pk_")[..], &column("fk_"), &names, &rules].concat()
        }
        other => return Err(unsupported(other)),
    };
    Ok(Schema::new(fields).into())
}

pub async fn metadata(coordinator: &Coordinator, caller: &Caller, command: Sql) -> Result<RecordBatch> {
    // A nested namespace is one schema, with dots in its name.
    let tables = async || {
        let split = |parts: Vec<String>| {
            (parts[0].clone(), parts[1..parts.len() - 1].join("."), parts[parts.len() - 1].clone())
        };
        Ok::<Vec<_>, Error>(coordinator.tables(caller).await?.into_iter().map(split).collect())
    };
    let built = match command {
        Sql::CommandGetCatalogs(command) => {
            let mut builder = command.into_builder();
            coordinator
                .0
                .planner
                .catalogs
                .names()
                .filter(|name| caller.may_read_in(name))
                .for_each(|name| builder.append(name));
            builder.build()
        }
        Sql::CommandGetDbSchemas(command) => {
            let (mut builder, schemas) =
                (command.into_builder(), tables().await?.into_iter().map(|(catalog, schema, _)| (catalog, schema)));
            BTreeSet::from_iter(schemas).iter().for_each(|(catalog, schema)| builder.append(catalog, schema));
            builder.build()
        }
        Sql::CommandGetTables(command) => return list_tables(coordinator, caller, command, tables().await?).await,
        Sql::CommandGetTableTypes(command) => {
            let mut builder = command.into_builder();
            builder.append(TABLE);
            builder.build()
        }
        Sql::CommandGetSqlInfo(command) => command.into_builder(SERVER.as_ref().map_err(Clone::clone)?).build(),
        other => return keys_schema(&other).map(RecordBatch::new_empty),
    };
    built.map_err(Error::internal)
}

async fn list_tables(
    coordinator: &Coordinator,
    caller: &Caller,
    command: CommandGetTables,
    all: Vec<(String, String, String)>,
) -> Result<RecordBatch> {
    let failed = |error: FlightError| Error::invalid(error);
    let mut names = CommandGetTables { include_schema: false, ..command.clone() }.into_builder();
    all.iter()
        .try_for_each(|(catalog, schema, table)| names.append(catalog, schema, table, TABLE, &Schema::empty()))
        .map_err(failed)?;
    let matching = names.build().map_err(failed)?;
    if !command.include_schema {
        return Ok(matching);
    }
    // Only the tables that match are opened for their columns.
    let mut described = command.into_builder();
    for row in 0..matching.num_rows() {
        let [catalog, schema, table] = [0, 1, 2].map(|column| matching.column(column).as_string::<i32>().value(row));
        let columns = coordinator.schema(caller, &ScanRequest::new([catalog, schema, table].join("."))).await?;
        described.append(catalog, schema, table, TABLE, &columns).map_err(failed)?;
    }
    described.build().map_err(failed)
}

pub async fn action(coordinator: &Coordinator, caller: &Caller, action: Action) -> Result<Option<Bytes>> {
    let [create, close] = ACTIONS;
    if action.r#type == close {
        return Ok(None);
    }
    if action.r#type != create {
        return Err(Error::unsupported(format!("the action {:.100} is not supported", action.r#type)));
    }
    let request = Any::decode(action.body)
        .ok()
        .and_then(|any| any.unpack::<ActionCreatePreparedStatementRequest>().ok().flatten());
    let statement = request.ok_or_else(|| Error::invalid("the action has no statement"))?.query;
    let schema = coordinator.schema(caller, &parse_select(&statement)?).await?;
    let prepared = ActionCreatePreparedStatementResult {
        prepared_statement_handle: statement.into(),
        dataset_schema: schema_result(&schema)?.schema,
        parameter_schema: schema_result(&Schema::empty())?.schema,
    };
    Ok(Some(prepared.as_any().encode_to_vec().into()))
}
