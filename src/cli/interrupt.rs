//! Lets a command clean up when Ctrl-C or a service manager asks it to stop. The signals are counted from the first
//! time that something waits for one. Until then, they end the process.

use std::sync::OnceLock;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::base::error::{Error, Result};

static REQUESTS: OnceLock<watch::Receiver<u32>> = OnceLock::new();

/// Runs `work`, and returns whether it finished before that many stop `requests` arrived.
pub async fn unless_interrupted(
    requests: u32,
    work: impl Future<Output = Result<()>>,
) -> Result<bool> {
    tokio::select! {
        biased;
        () = reached(requests) => Ok(false),
        outcome = work => outcome.map(|()| true),
    }
}

/// Runs `work`, which cleans up by itself after a first stop request. A second request abandons it.
pub async fn unless_interrupted_twice<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        outcome = work => outcome,
        () = reached(2) => {
            Err(Error::fatal("interrupted; run this again, and until then writers may wait for a few minutes"))
        }
    }
}

pub async fn interrupted() {
    reached(1).await;
}

pub fn is_requested() -> bool {
    REQUESTS.get().is_some_and(|requests| *requests.borrow() > 0)
}

async fn reached(count: u32) {
    if REQUESTS.get_or_init(listen).clone().wait_for(|requests| *requests >= count).await.is_err() {
        // Without a handler the signals end the process as usual, which is safe too.
        std::future::pending().await
    }
}

fn listen() -> watch::Receiver<u32> {
    let (counter, requests) = watch::channel(0);
    if let (Ok(mut interrupt), Ok(mut terminate)) =
        (signal(SignalKind::interrupt()), signal(SignalKind::terminate()))
    {
        tokio::spawn(async move {
            while
                tokio::select! { came = interrupt.recv() => came, came = terminate.recv() => came }
                    .is_some()
            {
                counter.send_modify(|requests| *requests += 1);
            }
        });
    }
    requests
}
