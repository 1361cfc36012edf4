//! Waits for spawned tasks. A panic in a task is passed on to the caller, so it ends the process.

use tokio::task::{JoinError, JoinSet};

/// Tasks here are never aborted one by one, so an error is a panic, which is passed on.
pub fn joined<T>(ended: Result<T, JoinError>) -> T {
    ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

/// Waits for a task to end; for ever, if none is running.
pub async fn next_ended<T: 'static>(tasks: &mut JoinSet<T>) -> T {
    match tasks.join_next().await {
        Some(ended) => joined(ended),
        None => std::future::pending().await,
    }
}
