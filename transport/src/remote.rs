//! A coordinator's side of `Execute`.

use async_trait::async_trait;
use scanfleet_protocol::{
    Error, Executor, Frame, Output, Payload, Result, Run,
    api::WorkerLoad,
    limits::INTERNAL_MESSAGE_BYTES,
    wire::{Assignment, Control, Delivery, LoadRequest, Usage, worker_client::WorkerClient},
};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::Connection;

pub const EXECUTE: &str = "/scanfleet.internal.v1.Worker/Execute";
/// What a run may send before its turn.
const FIRST_CREDIT: u64 = 1 << 20;
const HEAD_CREDIT: u64 = 8 << 20;

pub struct RemoteWorker {
    client: WorkerClient<Connection>,
    lost: CancellationToken,
}

impl RemoteWorker {
    pub fn new(connection: Connection) -> Self {
        Self {
            client: WorkerClient::new(connection).max_decoding_message_size(INTERNAL_MESSAGE_BYTES),
            lost: CancellationToken::new(),
        }
    }

    /// Fails its runs, so that they are retried elsewhere. A frozen process breaks no connection.
    pub fn give_up(&self) {
        self.lost.cancel();
    }
}

#[async_trait]
impl Executor for RemoteWorker {
    fn start(&self, assignment: Assignment) -> Box<dyn Run> {
        let (controls, outgoing) = unbounded_channel();
        // Credit bounds this channel.
        let (incoming, deliveries) = unbounded_channel();
        let _ = controls.send(Control {
            assignment: Some(Assignment { encode: true, ..assignment }),
            credit: FIRST_CREDIT,
            head: false,
        });
        let (mut client, lost) = (self.client.clone(), self.lost.clone());
        let relay = tokio::spawn(async move {
            let receive = async {
                let mut stream = client.execute(UnboundedReceiverStream::new(outgoing)).await?.into_inner();
                while let Some(delivery) = stream.message().await? {
                    let _ = incoming.send(Ok(delivery));
                }
                Ok(())
            };
            let ended =
                lost.run_until_cancelled(receive).await.unwrap_or_else(|| Err(Error::unavailable("it left the fleet")));
            if let Err(error) = ended {
                let _ = incoming.send(Err(error));
            }
        });
        Box::new(RemoteRun {
            controls,
            deliveries,
            is_head: false,
            usage: Usage::default(),
            _relay: AbortOnDropHandle::new(relay),
        })
    }

    async fn load(&self) -> Result<WorkerLoad> {
        Ok(self.client.clone().get_load(LoadRequest {}).await?.into_inner())
    }
}

struct RemoteRun {
    controls: UnboundedSender<Control>,
    deliveries: UnboundedReceiver<Result<Delivery>>,
    is_head: bool,
    usage: Usage,
    _relay: AbortOnDropHandle<()>,
}

impl RemoteRun {
    fn grant(&self, credit: u64) {
        // A call that has ended needs no credit, and says so through `deliveries`.
        let _ = self.controls.send(Control { assignment: None, credit, head: true });
    }
}

#[async_trait]
impl Run for RemoteRun {
    async fn next(&mut self) -> Result<Output> {
        if !std::mem::replace(&mut self.is_head, true) {
            self.grant(HEAD_CREDIT);
        }
        let delivery =
            self.deliveries.recv().await.unwrap_or_else(|| Err(Error::unavailable("it ended an assignment early")))?;
        let mut progress = delivery.progress.ok_or_else(|| Error::internal("a delivery has no progress"))?;
        self.usage.add(progress.usage.take().unwrap_or_default());
        let frame = Frame { header: delivery.header, body: vec![delivery.body] };
        self.grant(frame.credit());
        Ok(Output { payload: (!frame.header.is_empty()).then_some(Payload::Frame(frame)), progress })
    }

    fn take_usage(&mut self) -> Usage {
        std::mem::take(&mut self.usage)
    }
}
