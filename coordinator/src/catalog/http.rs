//! Requests to a catalog: signed or with a token, and retried.

use std::time::{Duration, Instant};

use http::{
    HeaderMap, HeaderName, HeaderValue, StatusCode,
    header::{AUTHORIZATION, RETRY_AFTER},
};
use object_store::{
    aws::{AwsAuthorizer, AwsCredentialProvider},
    client::HttpRequestBody,
};
use reqwest::{Client, RequestBuilder, Response};
use scanfleet_protocol::{Error, ErrorKind, Result, limits};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::sync::Mutex;

use super::CatalogConfig;

const RETRIES: u32 = 6;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// The specification's code for an expired token.
const AUTHENTICATION_TIMEOUT: u16 = 419;

pub struct Http {
    pub config: CatalogConfig,
    client: Client,
    headers: HeaderMap,
    aws: Option<AwsCredentialProvider>,
    /// An OAuth2 token, and when to get the next.
    session: Mutex<Option<(String, Option<Instant>)>>,
}

impl Http {
    pub fn new(config: CatalogConfig) -> Result<Self> {
        for uri in config.oauth2_server_uri.iter().chain([&config.uri]) {
            if !url::Url::parse(uri).is_ok_and(|url| url.scheme().starts_with("http") && url.password().is_none()) {
                return Err(Error::invalid("its URIs must start with http:// or https://, and hold no password"));
            }
        }
        let mut headers = HeaderMap::new();
        headers.insert("x-iceberg-access-delegation", HeaderValue::from_static("vended-credentials"));
        for (name, value) in &config.headers {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, value) = header.ok_or_else(|| Error::invalid(format!("the header {name:?} is not valid")))?;
            headers.insert(name, value);
        }
        // A redirect would carry the headers, and a form with the secret, to wherever it points.
        let client = Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(READ_TIMEOUT / 3)
            .read_timeout(READ_TIMEOUT);
        Ok(Self {
            client: client
                .user_agent(concat!("scanfleet/", env!("CARGO_PKG_VERSION")))
                .build()
                .map_err(Error::invalid)?,
            aws: config.sigv4_region.as_ref().map(|_| scanfleet_storage::aws_credentials()).transpose()?,
            session: Mutex::default(),
            headers,
            config,
        })
    }

    pub async fn get<T: DeserializeOwned>(&self, url: &str) -> Result<T> {
        let mut rejected = None;
        loop {
            let token = self.token(rejected.as_deref()).await?;
            let request = self.client.get(url).headers(self.authorized(url, token.as_deref()).await?);
            match self.send(request, token.as_deref()).await {
                Err(error)
                    if error.kind == ErrorKind::Unauthenticated
                        && rejected.is_none()
                        && self.config.credential.is_some() =>
                {
                    rejected = token
                }
                answer => return answer.map_err(as_ours),
            }
        }
    }

    async fn token(&self, rejected: Option<&str>) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Granted {
            access_token: String,
            expires_in: Option<f64>,
        }

        let Some(credential) = &self.config.credential else { return Ok(self.config.token.clone()) };
        let mut session = self.session.lock().await;
        let is_good = |(token, renew_at): &&(String, Option<Instant>)| {
            Some(token.as_str()) != rejected && renew_at.is_none_or(|at| Instant::now() < at)
        };
        if let Some((token, _)) = session.as_ref().filter(is_good) {
            return Ok(Some(token.clone()));
        }
        let (id, secret) =
            credential.split_once(':').map_or((None, credential.as_str()), |(id, secret)| (Some(id), secret));
        let scope = self.config.scope.as_deref().unwrap_or("catalog");
        let form = [("grant_type", "client_credentials"), ("client_secret", secret), ("scope", scope)];
        let form: Vec<_> = form.into_iter().chain(id.map(|id| ("client_id", id))).collect();
        let request = match &self.config.oauth2_server_uri {
            Some(url) => self.client.post(url),
            None => self
                .client
                .post(format!("{}/v1/oauth/tokens", self.config.uri.trim_end_matches('/')))
                .headers(self.headers.clone()),
        };
        let granted: Granted = self
            .send(request.form(&form), None)
            .await
            .map_err(|error| as_ours(error).context("getting an OAuth2 token"))?;
        let renew_at = granted
            .expires_in
            .and_then(|seconds| Instant::now().checked_add(Duration::try_from_secs_f64(seconds * 0.8).ok()?));
        *session = Some((granted.access_token.clone(), renew_at));
        Ok(Some(granted.access_token))
    }

    async fn authorized(&self, url: &str, token: Option<&str>) -> Result<HeaderMap> {
        let mut headers = self.headers.clone();
        if let Some(token) = token {
            let value = HeaderValue::try_from(format!("Bearer {}", token.trim()))
                .map_err(|_| Error::invalid("the catalog's token is not valid"))?;
            // SigV4 takes the usual header, and Iceberg's client then moves the token here.
            headers.insert(
                if self.aws.is_some() { HeaderName::from_static("original-authorization") } else { AUTHORIZATION },
                value,
            );
        }
        let Some((aws, region)) = self.aws.as_ref().zip(self.config.sigv4_region.as_ref()) else { return Ok(headers) };
        let credential = aws
            .get_credential()
            .await
            .map_err(|error| Error::denied(format!("no AWS credentials to sign with: {error}")))?;
        let mut request = http::Request::get(url).body(HttpRequestBody::empty()).map_err(Error::invalid)?;
        *request.headers_mut() = headers;
        let service = self.config.sigv4_service.as_deref().unwrap_or("glue");
        AwsAuthorizer::new(&credential, service, region).try_authorize(&mut request, None).map_err(Error::invalid)?;
        Ok(request.into_parts().0.headers)
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder, token: Option<&str>) -> Result<T> {
        let mut attempt = 0;
        let answer = loop {
            let request =
                request.try_clone().ok_or_else(|| Error::invalid("the request to the catalog is not valid"))?;
            let (asked, answer) = match request.send().await {
                Ok(response) => (asked_pause(&response), body_of(response).await),
                Err(error) => (None, Err(unreachable(error))),
            };
            match answer {
                Err(error) if error.kind == ErrorKind::Storage && attempt < RETRIES => {
                    tokio::time::sleep(asked.unwrap_or_default().max(FIRST_BACKOFF * (1 << attempt))).await
                }
                answer => break answer,
            }
            attempt += 1;
        };
        let body = answer.map_err(|error| Error { message: self.redact(error.message, token), ..error })?;
        // serde's message can quote a value, and the answer holds credentials.
        serde_json::from_slice(&body).map_err(|error| {
            Error::data(format!(
                "the catalog's answer is not valid, at line {} column {}",
                error.line(),
                error.column()
            ))
        })
    }

    /// A server may echo what it was sent.
    fn redact(&self, message: String, token: Option<&str>) -> String {
        let secret = self
            .config
            .credential
            .as_deref()
            .map(|credential| credential.split_once(':').map_or(credential, |(_, secret)| secret));
        let secrets = token
            .into_iter()
            .chain(secret)
            .chain(self.config.headers.values().map(String::as_str).filter(|value| value.len() > 7));
        let message = secrets
            .filter(|secret| !secret.is_empty())
            .fold(message, |message, secret| message.replace(secret.trim(), "[redacted]"));
        // AWS repeats the signed request, session token included, from the second line on.
        message.lines().next().unwrap_or_default().chars().take(1000).collect()
    }
}

/// The catalog refused this server, which says nothing about the token of the server's own client.
fn as_ours(error: Error) -> Error {
    if error.kind == ErrorKind::Unauthenticated { Error::denied(error) } else { error }
}

fn unreachable(error: reqwest::Error) -> Error {
    Error::from_chain(ErrorKind::Storage, &error).context("cannot reach the catalog")
}

fn asked_pause(response: &Response) -> Option<Duration> {
    let seconds = response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds).min(LONGEST_ASKED_PAUSE))
}

async fn body_of(mut response: Response) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        body.extend(chunk);
        if body.len() > limits::METADATA_BYTES {
            return Err(Error::limit(format!(
                "the catalog's answer is over the limit of {} bytes",
                limits::METADATA_BYTES
            )));
        }
    }
    let status = response.status();
    let (kind, what) = match status {
        _ if status.is_success() => return Ok(body),
        _ if status == StatusCode::UNAUTHORIZED || status == AUTHENTICATION_TIMEOUT => {
            (ErrorKind::Unauthenticated, "refused the credentials")
        }
        StatusCode::FORBIDDEN => (ErrorKind::Denied, "refused access"),
        StatusCode::NOT_FOUND => (ErrorKind::NotFound, "does not have it"),
        _ if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => (ErrorKind::Storage, "failed"),
        _ => (ErrorKind::Invalid, "refused the request"),
    };
    let json: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    let causes = [&json["error"]["message"], &json["error"], &json["error_description"], &json["message"]];
    let causes: Vec<_> = causes.into_iter().filter_map(serde_json::Value::as_str).collect();
    Err(Error::new(kind, format!("the catalog {what} ({status}): {}", causes.join(": "))))
}
