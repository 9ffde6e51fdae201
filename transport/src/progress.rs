//! Reports how far a job's stream has come, and ends it when the job is cancelled.

use std::time::Duration;

use futures::{FutureExt, StreamExt};
use scanfleet_protocol::{Chunks, Error, ErrorKind, Result, wire::Cursor};
use tokio::sync::watch;

const REPORT_INTERVAL: Duration = Duration::from_millis(500);
/// Rows do not wait for a store of jobs that is down.
const REPORT_TIMEOUT: Duration = Duration::from_secs(2);

/// `report` takes the cursor and any error's message. Only its `Cancelled` error ends the stream.
pub fn reported<F>(chunks: Chunks, report: impl Fn(Cursor, String) -> F + Clone + Send + Sync + 'static) -> Chunks
where
    F: Future<Output = Result<()>> + Send,
{
    let Chunks { schema, start, mut stream } = chunks;
    let send = move |cursor, error| {
        let report = report.clone();
        async move { tokio::time::timeout(REPORT_TIMEOUT, report(cursor, error)).await.unwrap_or(Ok(())) }
    };
    let stream = async_stream::stream! {
        let (latest, watched) = watch::channel(start);
        let (periodic, stop) = (send.clone(), tokio_util::sync::CancellationToken::new());
        let stopped = stop.clone();
        // A task of its own, so that a job stays running while its client pauses.
        let mut reporter = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
            while !stopped.is_cancelled() {
                let cursor = *watched.borrow();
                match periodic(cursor, String::new()).await {
                    Err(error) if error.kind == ErrorKind::Cancelled => return Some(error),
                    _ => stopped.run_until_cancelled(tokio::time::sleep(REPORT_INTERVAL)).await,
                };
            }
            None
        }))
        .fuse();
        loop {
            let next = tokio::select! {
                biased;
                cancelled = &mut reporter => Some(Err(cancelled.ok().flatten().unwrap_or_else(|| Error::internal("reporting failed")))),
                next = stream.next() => next,
            };
            let Some(next) = next else { break };
            if let Ok(chunk) = &next {
                latest.send_replace(chunk.metadata.cursor);
            }
            let cursor = *latest.borrow();
            if next.is_ok() && !cursor.finished {
                yield next;
                continue;
            }
            // The last report must not be overtaken by an earlier one.
            stop.cancel();
            if !futures::future::FusedFuture::is_terminated(&reporter) {
                let _ = (&mut reporter).await;
            }
            let _ = send(cursor, next.as_ref().err().map(ToString::to_string).unwrap_or_default()).await;
            yield next;
            break;
        }
    };
    Chunks { schema, start, stream: stream.boxed() }
}
