//! Tells the trouble that a job outlived from the trouble that it did not.

use std::collections::BTreeSet;

use coroner_schema::{Cause, Strength};

use super::clue::{Clue, Passage, Severity};

/// Other processes go on for a few steps after one has died, and their buffered lines come late.
const STEPS_BY_OTHERS: usize = 8;
/// A job may still write for this long after a fault that dooms it.
pub(super) const FAULT_LAG_SECONDS: i64 = 60;
/// Between the notice of a stop and the stop, a job works on.
const NOTICE_SECONDS: i64 = 10 * 60;
/// A job that has shown no progress for this long was not healthy.
pub(super) const STALL_SECONDS: i64 = 15 * 60;

pub(super) struct Progress<'a> {
    /// The first line to show each step, since a bar is painted again as the program dies.
    steps: Vec<&'a Passage<'a>>,
    recoveries: Vec<&'a Passage<'a>>,
    passages: &'a [Passage<'a>],
}

impl<'a> Progress<'a> {
    pub fn new(passages: &'a [Passage<'a>]) -> Self {
        let mut last_bars = BTreeSet::new();
        let is_new = |passage: &&'a Passage<'a>| match passage.line.message.split_once("%|") {
            Some((_, bar)) => last_bars.insert((passage.rank(), bar.split(" [").next())),
            None => true,
        };
        let is_recovery =
            |passage: &&Passage| passage.signature.is_some_and(|found| found.strength == Strength::Recovery);
        Self {
            steps: passages.iter().filter(|passage| passage.is_progress()).filter(is_new).collect(),
            recoveries: passages.iter().filter(is_recovery).collect(),
            passages,
        }
    }

    pub fn last(&self) -> Option<&'a Passage<'a>> {
        self.steps.last().copied()
    }

    /// For how many seconds the work went on after a line. It is negative if the work had stopped before.
    pub fn seconds_past(&self, passage: &Passage) -> Option<i64> {
        self.last()?.seconds_since(passage)
    }

    pub fn outlived(&self, clue: &Clue) -> bool {
        self.recovered_from(clue)
            || self.only_missed_a_helper(clue)
            || if clue.passage.is_output() { self.wrote_on(clue) } else { self.ran_on(clue) }
    }

    /// A job that is at work has its commands. One that it misses before it dies of something else is a debugger or
    /// a clean-up script.
    fn only_missed_a_helper(&self, clue: &Clue) -> bool {
        let is_echo = |later: &Passage| later.signature.is_some_and(|found| found.strength == Strength::Echo);
        clue.is("command-not-found")
            && self.steps.first().is_some_and(|step| step.index < clue.passage.index)
            && self.passages[clue.passage.index..].iter().any(is_echo)
    }

    /// Whether a clue is enough to say that the job failed, when nothing else says so.
    pub fn shows_a_failure(&self, clue: &Clue) -> bool {
        let passage = clue.passage;
        if !passage.is_output() {
            let last =
                self.passages.iter().rfind(|last| last.is_output() && (last.is_progress() || last.signature.is_some()));
            let has_finished =
                last.is_some_and(|last| self.recoveries.iter().any(|recovery| recovery.index == last.index));
            return clue.strength >= Strength::Strong && !has_finished;
        }
        match (clue.strength, clue.severity) {
            (Strength::Decisive, _) | (_, Severity::Raised) => true,
            (Strength::Strong, severity) => severity == Severity::Stated || clue.is_stop(),
            (Strength::Weak, severity) => {
                severity == Severity::Stated
                    && (passage.line.is_troubled() || passage.line.is_complaint() || clue.is_stop())
            }
            _ => true,
        }
    }

    fn recovered_from(&self, clue: &Clue) -> bool {
        self.recoveries.iter().any(|recovery| {
            let is_about_it =
                recovery.signature.is_some_and(|found| [Cause::Undetermined, clue.cause].contains(&found.cause));
            let is_anothers = recovery.rank().zip(clue.rank).is_some_and(|(own, other)| own != other);
            // A file server that is back after the job gave up on it was still the cause.
            let is_too_late = clue.cause == Cause::StorageFault
                && recovery.seconds_since(clue.passage).is_some_and(|seconds| seconds > FAULT_LAG_SECONDS)
                && self.seconds_past(clue.passage).is_some_and(|seconds| seconds <= 0);
            let is_later = recovery.index > clue.passage.index && recovery.is_in_log_of(clue.passage);
            is_about_it && is_later && !is_anothers && !is_too_late
        })
    }

    fn wrote_on(&self, clue: &Clue) -> bool {
        let passage = clue.passage;
        let later = self.steps.iter().filter(|step| step.index > passage.index && step.is_in_log_of(passage));
        // A line that shows an earlier time was only flushed late.
        let later: Vec<_> = later
            .filter(|step| {
                step.stamp.is_none()
                    || passage.last_stamp.is_none()
                    || step.stamp.zip(passage.last_stamp).is_some_and(|(step, error)| step.seconds_since(error) > 0)
            })
            .collect();
        if clue.is_stop() {
            // A job that is requeued writes on in the same file.
            let next_run = self.passages[passage.index..]
                .iter()
                .filter(|later| later.is_in_log_of(passage) && later.signature.is_none());
            if next_run
                .filter_map(|later| later.seconds_since(passage))
                .any(|seconds| is_longer_than(NOTICE_SECONDS, seconds))
            {
                return true;
            }
            let seconds = later.last().and_then(|step| step.seconds_since(passage)).filter(|seconds| *seconds > 0);
            return seconds.map_or(later.len() >= STEPS_BY_OTHERS, |seconds| is_longer_than(NOTICE_SECONDS, seconds));
        }
        let own =
            later.iter().filter(|step| step.rank() == clue.rank && step.line.process == passage.line.process).count();
        match clue.severity {
            Severity::Aside => own >= 1 || later.len() >= 2,
            Severity::Stated => own >= 2 || later.len() >= STEPS_BY_OTHERS / 2,
            Severity::Raised => own >= 2 || later.len() >= STEPS_BY_OTHERS,
        }
    }

    fn ran_on(&self, clue: &Clue) -> bool {
        // A job that has made progress was given its machines.
        if clue.cause == Cause::NoCapacity && clue.strength < Strength::Decisive && self.steps.len() >= 2 {
            return self.seconds_past(clue.passage).is_none_or(|seconds| seconds > 0);
        }
        self.ran_longer_than(if clue.is_stop() { NOTICE_SECONDS } else { FAULT_LAG_SECONDS }, clue.passage)
            || (clue.cause != Cause::GpuFault && self.was_calm_long_after(clue.passage))
    }

    /// A server counts no steps, but its last words are plain news. One that has lost its GPU may still write those.
    fn was_calm_long_after(&self, passage: &Passage) -> bool {
        let mut last_words = self.passages.iter().rev().filter(|last| last.is_output()).take(2);
        let is_long_after = |seconds| is_longer_than(STALL_SECONDS, seconds);
        let is_calm = |last: &Passage| last.is_calm() && last.seconds_since(passage).is_some_and(is_long_after);
        last_words.next().is_some_and(is_calm) && last_words.next().is_some_and(is_calm)
    }

    /// Whether the work went on for longer after a line of another log than a fault would have let it.
    pub fn ran_past(&self, passage: &Passage) -> bool {
        self.ran_longer_than(FAULT_LAG_SECONDS, passage)
    }

    fn ran_longer_than(&self, allowance: i64, passage: &Passage) -> bool {
        self.seconds_past(passage).is_some_and(|seconds| is_longer_than(allowance, seconds))
    }
}

/// Two logs that are a whole number of hours apart may only be in different zones.
fn is_longer_than(allowance: i64, seconds: i64) -> bool {
    let is_zone_apart = || (3000..=14 * 3600).contains(&seconds) && (seconds + 60) % 3600 <= 120;
    seconds > allowance && !is_zone_apart()
}
