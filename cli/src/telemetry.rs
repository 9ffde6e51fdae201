//! Logs and traces.

use std::io::IsTerminal;

use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use scanfleet_protocol::{Error, Result};
use tracing_subscriber::{EnvFilter, Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// `SCANFLEET_LOG` is a level for scanfleet's own messages. Libraries can print credentials, so theirs stay off.
fn filter(default: &str) -> EnvFilter {
    EnvFilter::new(format!("off,scanfleet={}", std::env::var("SCANFLEET_LOG").as_deref().unwrap_or(default)))
}

pub fn log_warnings() {
    tracing_subscriber::fmt()
        .with_env_filter(filter("warn"))
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .without_time()
        .with_target(false)
        .init();
}

/// Shut the provider down to send the last spans.
pub fn start(
    format: LogFormat,
    otlp_endpoint: Option<&str>,
    service: &'static str,
) -> Result<Option<SdkTracerProvider>> {
    let logs = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let logs = match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).boxed(),
    };
    let export = |endpoint| {
        let exporter = SpanExporter::builder()
            .with_tonic()
            .with_endpoint(endpoint)
            .build()
            .map_err(|error| Error::invalid(error).context("--otlp-endpoint"))?;
        let resource = Resource::builder().with_service_name(service).build();
        Ok::<_, Error>(SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource).build())
    };
    let provider = otlp_endpoint.filter(|endpoint| !endpoint.is_empty()).map(export).transpose()?;
    let own_spans = Targets::new().with_target("scanfleet", tracing::Level::INFO);
    let traces = provider.as_ref().map(|provider| {
        tracing_opentelemetry::layer().with_tracer(provider.tracer("scanfleet")).with_filter(own_spans)
    });
    tracing_subscriber::registry().with(logs.with_filter(filter("info"))).with(traces).init();
    Ok(provider)
}
