//! Probes, metrics and the status page.

use std::sync::Arc;

use axum::{
    Router,
    http::{HeaderMap, StatusCode, header},
    response::{Html, IntoResponse, Response},
    routing::get,
};
use prometheus_client::{encoding::text::encode, registry::Registry};
use scanfleet_coordinator::Coordinator;
use tokio::sync::watch;

use super::status;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const NO_SCRIPTS: &str = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'";

pub fn router(metrics: Registry, ready: watch::Receiver<bool>, coordinator: Option<Coordinator>) -> Router {
    let metrics = Arc::new(metrics);
    let scrape = async move || {
        let mut text = String::new();
        encode(&mut text, &metrics)
            .map(|()| ([(header::CONTENT_TYPE, OPEN_METRICS)], text))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let readiness = async move || {
        if *ready.borrow() { (StatusCode::OK, "ready\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
    };
    let router =
        Router::new().route("/healthz", get("alive\n")).route("/readyz", get(readiness)).route("/metrics", get(scrape));
    match coordinator {
        Some(coordinator) => router.route("/", get(move |headers| page(coordinator, headers))),
        None => router,
    }
}

async fn page(coordinator: Coordinator, headers: HeaderMap) -> Response {
    match coordinator.tokens().authenticate(headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok())) {
        Ok(caller) => {
            let headers = [(header::CONTENT_SECURITY_POLICY, NO_SCRIPTS), (header::CACHE_CONTROL, "no-store")];
            (headers, Html(status::page(&coordinator, &caller).await.into_string())).into_response()
        }
        Err(error) => {
            let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="scanfleet""#)];
            (StatusCode::UNAUTHORIZED, challenge, format!("{error}; give it as the password\n")).into_response()
        }
    }
}
