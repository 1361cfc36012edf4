//! Faults to inject: what goes wrong, with which calls, and how often.

use std::fmt;

use super::{Call, Refusal};

/// What goes wrong.
#[derive(Clone, Debug)]
pub enum Effect {
    /// An error reply of any status, with nothing applied.
    Refuse(Refusal),
    /// The write is applied, yet the reply is this error.
    RefuseAfterApplying(Refusal),
    /// The write is accepted, but its operation fails and nothing changes.
    FailLate(Refusal),
    /// The write is applied, but its operation fails and leaves the resource `Failed`.
    LeaveFailed(Refusal),
    /// The write is accepted, but its operation is cancelled and nothing changes.
    Cancel,
    /// The write is applied, but its operation runs until another write replaces it.
    NeverEnd,
    /// Status 200 with a body that is not JSON, and nothing applied.
    Garbage,
    /// No reply ever comes, and nothing is applied.
    Hang,
    ResetBeforeApplying,
    ResetAfterApplying,
}

type Matcher = Box<dyn FnMut(&Call) -> bool + Send>;

/// An effect, the calls that meet it, and how often.
pub struct Fault {
    matches: Matcher,
    effect: Effect,
    skip: usize,
    times: usize,
}

impl Fault {
    /// Affects the next call for which [`Call::is`] holds.
    pub fn on(method: &str, fragment: &str, effect: Effect) -> Self {
        let (method, fragment) = (method.to_owned(), fragment.to_owned());
        Self::when(move |call| call.is(&method, &fragment), effect)
    }

    /// Affects the next call that matches.
    pub fn when(matches: impl FnMut(&Call) -> bool + Send + 'static, effect: Effect) -> Self {
        Self {
            matches: Box::new(matches),
            effect,
            skip: 0,
            times: 1,
        }
    }

    pub fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }

    pub fn always(self) -> Self {
        self.times(usize::MAX)
    }

    /// Lets that many matching calls pass first.
    pub fn after(self, skip: usize) -> Self {
        Self { skip, ..self }
    }

    /// Counts the call against this fault if it matches, and returns the effect if it is due.
    pub(crate) fn take_effect(&mut self, call: &Call) -> Option<Effect> {
        if self.times == 0 || !(self.matches)(call) {
            return None;
        }
        if self.skip > 0 {
            self.skip -= 1;
            return None;
        }
        self.times -= 1;
        Some(self.effect.clone())
    }
}

/// A call that gets no HTTP reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoReply {
    Hang,
    Reset,
}

impl fmt::Display for NoReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == NoReply::Hang {
            "the connection hung"
        } else {
            "the connection was reset"
        })
    }
}

impl std::error::Error for NoReply {}
