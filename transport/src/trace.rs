//! Carries a trace from a coordinator to a worker, as W3C trace context.

use std::collections::{BTreeMap, HashMap};

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// Empty unless traces are exported.
pub fn context_of(span: &Span) -> BTreeMap<String, String> {
    let mut context = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut context);
    context.into_iter().collect()
}

pub fn continue_in(span: &Span, context: &BTreeMap<String, String>) {
    let context: HashMap<_, _> = context.clone().into_iter().collect();
    // This fails only when traces are not exported.
    let _ = span.set_parent(TraceContextPropagator::new().extract(&context));
}
