//! The commands that read.

use arrow::{array::AsArray, datatypes::Int64Type};
use clap::CommandFactory;
use scanfleet_protocol::{Error, Result, api::ScanRequest};
use scanfleet_transport::Connector;
use serde_json::json;
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use crate::{
    Stop,
    arguments::{ClientCommand, Command, Query, Report, Server},
    explain, jobs,
    output::{self, print, timestamp},
};

pub async fn run(command: ClientCommand) -> Result<(), Stop> {
    match command {
        ClientCommand::Scan(query) => scan(query, |request| request).await,
        ClientCommand::Changes { query, from, to } => {
            scan(query, |request| ScanRequest {
                changes_from: Some(from),
                snapshot: to.or(request.snapshot),
                ..request
            })
            .await
        }
        ClientCommand::Masks { query, write: None } => {
            scan(query, |request| ScanRequest { masks: true, ..request }).await
        }
        ClientCommand::Masks { query, write: Some(directory) } => {
            let (descriptors, stats) = query.engine.engine()?.write_masks(&query.selection.into(), &directory).await?;
            query.output.write_batch(descriptors).await?;
            output::write_stats(query.output.stats.as_deref(), stats)
        }
        ClientCommand::Count { selection, stats, engine } => {
            let engine = engine.engine()?;
            let mut reader =
                engine.read(engine.prepare(&ScanRequest { count: true, ..selection.into() }).await?.endpoints).await?;
            while let Some(batch) = reader.next().await? {
                print(&format!("{}\n", batch.column(0).as_primitive::<Int64Type>().value(0)))?;
            }
            output::write_stats(stats.as_deref(), reader.stats())
        }
        ClientCommand::Explain { selection, format, engine } => {
            let explanation = engine.engine()?.explain(&selection.into()).await?;
            print(&match format {
                Report::Text => explain::text(&explanation),
                Report::Json => format!("{:#}\n", json!(explanation)),
            })
        }
        ClientCommand::Schema(Query { selection, output, engine }) => {
            let schema = engine.engine()?.schema(&selection.into()).await?;
            let columns = schema.fields().iter().map(|field| json!({"name": field.name(), "type": field.data_type().to_string(), "nullable": field.is_nullable()}));
            output.write_records(&["name", "type", "nullable"], columns.collect()).await
        }
        ClientCommand::Snapshots { table, output, engine } => {
            let describe = |snapshot: scanfleet_protocol::api::Snapshot| {
                let mut record = json!(snapshot);
                record["time"] = timestamp(snapshot.timestamp_ms).into();
                record
            };
            let snapshots = engine.engine()?.snapshots(&table).await?.into_iter().map(describe).collect();
            output.write_records(&["id", "parent", "time", "operation", "refs", "current"], snapshots).await
        }
        ClientCommand::Tables { output, engine } => {
            let tables = engine.engine()?.tables().await?.into_iter().map(|name| json!({"table": name})).collect();
            output.write_records(&["table"], tables).await
        }
        ClientCommand::Workers { output, server } => {
            let workers = server.client()?.workers().await?.iter().map(|worker| json!(worker)).collect();
            let columns = [
                "id",
                "url",
                "threads",
                "memory_bytes",
                "load.assignments",
                "load.reserved_bytes",
                "load.delete_bytes_held",
            ];
            output.write_records(&columns, workers).await
        }
        ClientCommand::Jobs { command, server } => jobs::run(command, server.client()?).await,
        ClientCommand::Health(server) => Ok(health(&server).await?),
        ClientCommand::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "scanfleet", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
    }
}

async fn scan(query: Query, adjust: impl FnOnce(ScanRequest) -> ScanRequest) -> Result<(), Stop> {
    let engine = query.engine.engine()?;
    let prepared = engine.prepare(&adjust(query.selection.into())).await?;
    query.output.write_scan(engine.read(prepared.endpoints).await?, prepared.summary.tasks).await
}

async fn health(server: &Server) -> Result<()> {
    server.client()?;
    let connector = Connector::new(None, server.ca_cert.as_deref())?;
    for url in &server.server {
        let answer = HealthClient::new(connector.connect(url)?).check(HealthCheckRequest::default()).await;
        if answer.map_err(|status| Error::from(status).context(format_args!("cannot reach {url}")))?.get_ref().status()
            != ServingStatus::Serving
        {
            return Err(Error::unavailable(format!("{url} is not serving")));
        }
    }
    Ok(())
}
