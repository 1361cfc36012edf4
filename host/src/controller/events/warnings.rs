//! Which of the standing notices become Warning events now. Each object has its own share of the rate limit, and
//! objects take turns, so that one object's Warnings never hide another's.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use super::RateLimit;
use crate::{
    backoff::BudgetSpent,
    model::{
        Notice, Subject,
        time::{later, soonest},
    },
};

/// Events expire after an hour, so a standing warning is repeated.
const REPEAT: Duration = Duration::from_secs(600);
/// A warning that comes and goes is not repeated sooner than this.
const QUIET: Duration = Duration::from_secs(60);
/// When a warning that met a rate limit is tried again.
const RETRY: Duration = Duration::from_secs(5);
const BURST: f64 = 200.0;
const PER_SECOND: f64 = 5.0;
const BURST_OF_ONE_OBJECT: f64 = 25.0;
const PER_SECOND_OF_ONE_OBJECT: f64 = 0.1;

pub struct Warnings {
    /// When each was last sent, and the UID of the object that got it.
    sent: BTreeMap<Notice, (Timestamp, String)>,
    total: RateLimit,
    /// Each object's own limit, for those that have had a Warning lately.
    shares: BTreeMap<Subject, RateLimit>,
}

/// The lowest goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_node: bool,
    is_repeat: bool,
    /// How many Warnings its object has had lately, or has ahead of this one.
    turn: usize,
}

impl Warnings {
    pub fn new(now: Timestamp) -> Self {
        Self {
            sent: BTreeMap::new(),
            total: RateLimit::new(BURST, PER_SECOND, now),
            shares: BTreeMap::new(),
        }
    }

    /// The notices to send now, and when more will be due.
    pub fn take_due<'a>(
        &mut self,
        notices: BTreeSet<Notice>,
        uid_of: impl Fn(&Subject) -> &'a str,
        now: Timestamp,
    ) -> (Vec<Notice>, Option<Timestamp>) {
        self.sent
            .retain(|notice, (sent, _)| notices.contains(notice) || later(*sent, QUIET) > now);
        self.shares.retain(|_, share| share.used(now) > 0);

        let (mut waiting, mut times, mut turns) = (Vec::new(), Vec::new(), BTreeMap::new());
        for notice in notices {
            let subject = &notice.subject;
            let last = self
                .sent
                .get(&notice)
                .filter(|(_, uid)| uid == uid_of(subject));
            let due = last.map_or(now, |(sent, _)| later(*sent, REPEAT));
            if due > now {
                times.push(due);
                continue;
            }
            let used = || self.shares.get(subject).map_or(0, |share| share.used(now));
            let turn = turns.entry(subject.clone()).or_insert_with(used);
            *turn += 1;
            let rank = Rank {
                is_node: matches!(subject, Subject::Node(_)),
                is_repeat: last.is_some(),
                turn: *turn,
            };
            waiting.push((rank, notice));
        }
        waiting.sort_unstable();

        let mut due = Vec::new();
        for (_, notice) in waiting {
            if self.try_take(&notice.subject, now).is_ok() {
                let uid = uid_of(&notice.subject).into();
                self.sent.insert(notice.clone(), (now, uid));
                due.push(notice);
                times.push(later(now, REPEAT));
            } else {
                times.push(later(now, RETRY));
            }
        }
        (due, soonest(now, times))
    }

    fn try_take(&mut self, subject: &Subject, now: Timestamp) -> Result<(), BudgetSpent> {
        if self.total.is_spent(now) {
            return Err(BudgetSpent);
        }
        let unused = || RateLimit::new(BURST_OF_ONE_OBJECT, PER_SECOND_OF_ONE_OBJECT, now);
        let share = self.shares.entry(subject.clone()).or_insert_with(unused);
        share.try_take(now)?;
        self.total.try_take(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn notices(service: &str, numbers: std::ops::Range<i64>) -> BTreeSet<Notice> {
        let notice = |number: i64| Notice {
            subject: Subject::Service(service.into()),
            reason: "Test",
            message: number.to_string(),
        };
        numbers.map(notice).collect()
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn send(warnings: &mut Warnings, standing: &BTreeSet<Notice>, second: i64) -> Vec<Notice> {
        warnings.take_due(standing.clone(), |_| "uid", at(second)).0
    }

    #[test]
    fn one_service_gets_only_its_share() {
        let mut warnings = Warnings::new(at(0));
        let mut standing = notices("a/pasted", 0..1000);
        assert_eq!(send(&mut warnings, &standing, 0).len(), 25);
        standing.extend(notices("z/typo", 0..1));
        assert_eq!(
            send(&mut warnings, &standing, 0),
            Vec::from_iter(notices("z/typo", 0..1))
        );
    }

    #[test]
    fn a_message_that_keeps_changing_stays_within_the_share() {
        let mut warnings = Warnings::new(at(0));
        let sent = (0..300)
            .flat_map(|second| send(&mut warnings, &notices("a/web", second..second + 1), second));
        assert!((50..=55).contains(&sent.count()));
    }

    #[test]
    fn a_service_that_has_had_no_warning_goes_before_those_that_have_had_many() {
        let mut warnings = Warnings::new(at(0));
        let mut standing: BTreeSet<_> = (0..50)
            .flat_map(|n| notices(&format!("a/{n}"), 0..100))
            .collect();
        let first = send(&mut warnings, &standing, 0);
        assert_eq!(
            BTreeSet::from_iter(first.iter().map(|notice| &notice.subject)).len(),
            50
        );
        standing.extend(notices("z/typo", 0..1));
        assert_eq!(
            send(&mut warnings, &standing, 1)[0].subject,
            Subject::Service("z/typo".into())
        );
    }

    #[test]
    fn a_standing_warning_is_repeated_before_its_event_expires() {
        let (mut warnings, standing) = (Warnings::new(at(0)), notices("a/web", 0..1));
        assert_eq!(
            warnings.take_due(standing.clone(), |_| "uid", at(0)).1,
            Some(at(600))
        );
        assert!(send(&mut warnings, &standing, 599).is_empty());
        assert_eq!(send(&mut warnings, &standing, 600).len(), 1);
    }
}
