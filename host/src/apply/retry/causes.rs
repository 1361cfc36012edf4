//! Refusals that have one error code share a budget of retries, so that thousands cost little and delay no others.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::{azure::ArmError, backoff::RetryBudget, model::ResourceId};

/// 900 writes an hour. The smallest quota, that of the clouds with hourly limits, is 1,200.
const RETRY_INTERVAL: Duration = Duration::from_secs(4);

/// Why Azure refused a write.
#[derive(Clone, Debug)]
pub struct RefusalCause {
    pub code: String,
    pub answer: Arc<str>,
    /// The subscription may have no more resources of this kind.
    pub is_spent_quota: bool,
    /// The answer was to another write, and this one has not been sent.
    pub is_presumed: bool,
}

impl RefusalCause {
    pub fn new(error: &ArmError, creates_resource: bool) -> Arc<Self> {
        // Such as `QuotaExceeded` and `PublicIPCountLimitReached`.
        let is_about_quota = ["Quota", "CountLimit"]
            .iter()
            .any(|word| error.code.contains(word));
        Arc::new(Self {
            code: error.code.clone(),
            answer: error.to_string().into(),
            is_spent_quota: creates_resource && is_about_quota,
            is_presumed: false,
        })
    }

    pub fn presumed(&self) -> Arc<Self> {
        Arc::new(Self {
            is_presumed: true,
            ..self.clone()
        })
    }

    pub fn warning(&self, target: &ResourceId) -> String {
        let (what, answer) = (target.describe(), &self.answer);
        if self.is_presumed {
            format!("Waiting to create {what}, because Azure refuses others of its kind. {answer}")
        } else {
            format!("Azure refused the change to {what}, which will be tried again. {answer}")
        }
    }
}

/// By error code.
#[derive(Default)]
pub struct RetryBudgets(BTreeMap<String, RetryBudget>);

impl RetryBudgets {
    pub fn of(&mut self, cause: &RefusalCause, now: Timestamp) -> &mut RetryBudget {
        self.0
            .entry(cause.code.clone())
            .or_insert_with(|| RetryBudget::one_every(RETRY_INTERVAL, now))
    }

    pub fn retain(&mut self, is_in_use: impl Fn(&str) -> bool) {
        self.0.retain(|code, _| is_in_use(code));
    }

    pub fn retry_times(&self) -> impl Iterator<Item = Timestamp> {
        self.0.values().map(RetryBudget::available_at)
    }
}
