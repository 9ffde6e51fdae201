//! The `scanfleet` command.

mod arguments;
mod commands;
mod explain;
mod jobs;
mod output;
mod server;
mod telemetry;
mod terminal;

use std::process::exit;

use clap::Parser;
use scanfleet_protocol::{Error, Result};
use tokio::signal::unix::{SignalKind, signal};

use crate::arguments::Command;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Why a command stopped before its end.
#[derive(Debug)]
enum Stop {
    Failed(Error),
    /// The reader of standard output has what it wanted.
    PipeClosed,
    Signal(i32),
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

#[tokio::main]
async fn main() {
    // A decoder's panic on a corrupt file becomes an error that names the file, and needs no second report.
    std::panic::set_hook(Box::new(|panic| tracing::debug!(%panic)));
    let ended = match Command::parse() {
        Command::Server(command) => server::run(command).await.map_err(Stop::Failed),
        Command::Client(command) => {
            telemetry::log_warnings();
            // Dropping the command removes its unfinished output.
            tokio::select! {
                biased;
                number = stop_signal() => Err(number.map_or_else(Stop::Failed, Stop::Signal)),
                ended = commands::run(command) => ended,
            }
        }
    };
    // Exits at once, since a thread may still be blocked on a pipe or a store.
    exit(match ended {
        Ok(()) | Err(Stop::PipeClosed) => 0,
        Err(Stop::Signal(number)) => 128 + number,
        Err(Stop::Failed(error)) => {
            eprintln!("error: {}", terminal::escape_lines(&error.message));
            1
        }
    })
}

/// Waits for SIGINT or SIGTERM, and returns its number.
async fn stop_signal() -> Result<i32> {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()];
    let (mut interrupt, mut terminate) =
        (signal(kinds[0]).map_err(Error::internal)?, signal(kinds[1]).map_err(Error::internal)?);
    Ok(tokio::select! {
        _ = interrupt.recv() => kinds[0].as_raw_value(),
        _ = terminate.recv() => kinds[1].as_raw_value(),
    })
}
