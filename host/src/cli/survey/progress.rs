//! Says on standard error what a long command is doing. Quick work stays silent.

use std::{
    io::{IsTerminal, Write},
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

const TERMINAL_PERIOD: Duration = Duration::from_millis(500);
/// A log gets whole lines, so far fewer.
const LOG_PERIOD: Duration = Duration::from_secs(5);
const ERASE_LINE: &str = "\r\x1b[K";

/// Reports until it is dropped. It has its own thread, since planning and compiling block theirs.
pub struct Progress(Option<(Sender<String>, JoinHandle<()>)>);

impl Progress {
    pub fn start(stage: impl Into<String>) -> Self {
        let mut stage = stage.into();
        let began = Instant::now();
        let (sender, stages) = mpsc::channel();
        let in_place = std::io::stderr().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let (period, start, end) = if in_place {
            (TERMINAL_PERIOD, ERASE_LINE, "")
        } else {
            (LOG_PERIOD, "", "\n")
        };
        let report = move || {
            loop {
                match stages.recv_timeout(period) {
                    Ok(next) => stage = next,
                    Err(RecvTimeoutError::Timeout) => {
                        let _ = write!(
                            std::io::stderr(),
                            "{start}{stage} ({} s){end}",
                            began.elapsed().as_secs()
                        );
                    }
                    Err(RecvTimeoutError::Disconnected) => break,
                }
            }
            let _ = write!(std::io::stderr(), "{start}");
        };
        Self(Some((sender, thread::spawn(report))))
    }

    pub fn set(&self, stage: impl Into<String>) {
        if let Some((sender, _)) = &self.0 {
            let _ = sender.send(stage.into());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}
