//! A stream that a client reads from this worker, with tasks and credentials from any coordinator.

use std::{collections::VecDeque, sync::Arc};

use async_trait::async_trait;
use futures::StreamExt;
use scanfleet_protocol::{
    Chunks, Error, Result, Run, Tally, Ticket, decode_schema,
    wire::{Cursor, RedeemRequest, Redemption},
};
use scanfleet_transport::reported;

use crate::{Worker, run::LocalRun};

#[async_trait]
pub trait Redeemer: Send + Sync {
    async fn redeem(&self, request: RedeemRequest) -> Result<Redemption>;
}

/// The coordinator checks the ticket's signature, so nothing is read for a ticket that it did not issue.
pub async fn direct_stream(worker: Worker, redeemer: Arc<dyn Redeemer>, ticket: Ticket) -> Result<Chunks> {
    let start = ticket
        .cursor
        .filter(|_| ticket.grant.is_some())
        .ok_or_else(|| Error::denied("a worker serves only tickets that a coordinator has signed"))?;
    let is_job = ticket.job.is_some();
    let redeem = move |cursor: Cursor, from_task, error| {
        let (redeemer, ticket) = (redeemer.clone(), Ticket { cursor: Some(cursor), ..ticket.clone() }.to_json());
        async move { redeemer.redeem(RedeemRequest { ticket, from_task, error }).await }
    };
    let first = redeem(start, Some(start.task), String::new()).await?;
    let (schema, more) = (decode_schema(&first.schema)?, redeem.clone());

    let chunks = async_stream::try_stream! {
        let (mut waiting, mut runs) = (VecDeque::from(first.assignments), VecDeque::new());
        let (mut tally, mut next_task, mut ahead) = (Tally::new(start), start.task, 1);
        while tally.cursor.task < start.end {
            while runs.len() < ahead && next_task < start.end {
                if waiting.is_empty() {
                    waiting = more(tally.cursor, Some(next_task), String::new()).await?.assignments.into();
                }
                let assignment = waiting.pop_front().ok_or_else(|| Error::internal("the coordinator sent no work"))?;
                next_task = assignment.end_task();
                tally.stats.tasks += assignment.tasks.len() as u64;
                runs.push_back((next_task, LocalRun::start(worker.0.clone(), assignment)));
            }
            let Some((end, run)) = runs.front_mut() else { break };
            let output = run.next().await?;
            tally.add_usage("", run.take_usage());
            if output.progress.task >= *end {
                runs.pop_front();
                ahead = (ahead * 2).min(worker.options().threads + 1);
            }
            yield tally.chunk(output);
        }
        yield tally.finish(None);
    };
    let chunks = Chunks { schema, start, stream: chunks.boxed() };
    Ok(match is_job {
        true => reported(chunks, move |cursor, error| {
            let reporting = redeem(cursor, None, error);
            async { reporting.await.map(drop) }
        }),
        false => chunks,
    })
}
