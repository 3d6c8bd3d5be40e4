//! Finds the first cause in what a job and its nodes wrote.
//!
//! A [`Transcript`] keeps the lines that matter. At an inquiry they are matched against the [`Catalogue`] and put
//! together into clues; those that the job outlived are set aside, and the rest are weighed.

mod account;
mod advice;
mod catalogue;
mod clue;
mod doubt;
mod entry;
mod exit;
mod inferences;
mod line;
mod pattern;
mod screen;
mod survival;
mod tracebacks;
mod transcript;
mod weighing;
mod whereabouts;

use std::collections::BTreeMap;

use coroner_schema::{Body, Cause, Name, Policy, Record, Role, Stamp, Strength, data::Stream};
use jiff::Timestamp;

pub use self::catalogue::Catalogue;
pub(crate) use self::transcript::Transcript;
use self::{
    clue::{Clue, Passage, Severity},
    entry::{Entry, Envelope},
    exit::Exit,
    line::Line,
    survival::Progress,
    weighing::Weighing,
};
use crate::finding::Finding;

/// Starts the lines that coroner writes among a job's. They are its conclusions, and never evidence.
pub const OWN_LINE_PREFIX: &str = "coroner: ";

/// One attempt, as far as the reading of its logs goes.
pub(crate) struct Inquiry<'a> {
    /// Every stream sent on the job's own subject.
    pub transcripts: Vec<&'a Transcript>,
    /// These may hold lines from before and after the attempt.
    pub node_transcripts: Vec<(&'a Name, &'a Transcript)>,
    /// Its failing `job.exited` and `job.probed` records, in time order. With none, only the output can say
    /// whether it failed.
    pub endings: Vec<&'a Record>,
    pub started_at: Option<Timestamp>,
    /// The time of the first ending or, with none, of the end of the output.
    pub ended_at: Timestamp,
    pub policy: &'a Policy,
    pub catalogue: &'a Catalogue,
}

pub(crate) enum Reading {
    /// A first cause. `failed_at` is when it was written, and a machine lost after that does not outrank it.
    Cause(Finding),
    /// Only what any failure elsewhere would cause, such as a lost connection or a signal. The finding stands if
    /// no machine, controller or timer explains it.
    Echo(Finding),
    Nothing,
}

pub(crate) fn diagnose(inquiry: &Inquiry) -> Reading {
    let entries = entries(inquiry);
    let passages = passages(&entries, inquiry.catalogue);
    let progress = Progress::new(&passages);
    let mut clues = tracebacks::clues(&passages);
    for clue in &mut clues {
        clue.is_survived = progress.outlived(clue) || is_from_another_time(clue.passage.entry, inquiry);
    }
    let (exit, ending) = Exit::of(&inquiry.endings);
    clues.extend(inferences::infer(&passages, &clues, &progress, exit));

    let has_reason = inquiry.endings.iter().any(|ending| reason(ending).is_some());
    let by_exit = || exit.finding(&passages, has_reason, inquiry.ended_at);
    let by_clue = |clue| account::of(clue, &clues, &passages, inquiry);
    let first_cause = Weighing::new(&passages, &clues, exit).first_cause();
    let first_cause = first_cause.filter(|clue| exit != Exit::Unknown || progress.shows_a_failure(clue));
    let finding = match first_cause {
        Some(clue) if clue.strength == Strength::Report => by_exit().or_else(|| Some(by_clue(clue))),
        // What `timeout` did explains the signal that the job complains of.
        Some(clue) if clue.strength == Strength::Echo && exit == Exit::TIMED_OUT => by_exit(),
        Some(clue) => Some(by_clue(clue)),
        None => by_exit(),
    };
    let Some(mut finding) = finding else { return Reading::Nothing };
    let grounds = first_cause.and_then(|clue| doubt::grounds(clue, &clues, &passages, &progress));
    if let Some(grounds) = grounds {
        finding = doubt::withhold_blame(finding, grounds);
    }
    if let Some(ending) = ending {
        finding.cite(Role::Supporting, ending);
    }
    finding.is_proof = first_cause.is_some_and(is_proof);
    if grounds.is_none() && first_cause.is_some_and(stands_against_a_lost_machine) {
        Reading::Cause(finding)
    } else {
        Reading::Echo(finding)
    }
}

/// The rank that a line's prefixes name.
pub fn rank_of(line: &str) -> Option<u32> {
    Line::parse(&entry::clean(line)).rank
}

/// The scheduler's own word, as if its controller had logged it.
fn reason(ending: &Record) -> Option<Entry> {
    word_of(ending).map(|word| Entry::new(Envelope::new(ending, Stream::Controller).into(), 0, 0, &as_line(word)))
}

fn as_line(word: &str) -> String {
    format!("reason: {word}")
}

pub(crate) fn word_of(ending: &Record) -> Option<&str> {
    match &ending.event.body {
        Body::JobExited(exited) => exited.reason.as_deref(),
        Body::JobProbed(probe) => probe.detail.as_deref(),
        _ => None,
    }
}

/// `None` for a word that says only that the job failed.
pub(crate) fn cause_meant_by(word: &str, catalogue: &Catalogue) -> Option<Cause> {
    let signature = catalogue.find(&as_line(word), Stream::Controller)?;
    Some(signature.cause).filter(|cause| *cause != Cause::Undetermined)
}

/// Every line once, in the order in which they were written, and then the reasons.
fn entries(inquiry: &Inquiry) -> Vec<Entry> {
    let nodes = inquiry.node_transcripts.iter().map(|(_, transcript)| transcript);
    let mut entries =
        Vec::from_iter(inquiry.transcripts.iter().chain(nodes).flat_map(|transcript| transcript.entries()));
    entries.sort();
    entries.dedup();
    entries.extend(inquiry.endings.iter().filter_map(|ending| reason(ending)));
    entries
}

fn passages<'a>(entries: &'a [Entry], catalogue: &'a Catalogue) -> Vec<Passage<'a>> {
    let mut last_stamps = BTreeMap::new();
    let take_apart = |(index, entry): (usize, &'a Entry)| {
        let (line, stamp) = (Line::parse(&entry.text), Stamp::of(&entry.text));
        let last_stamp =
            last_stamps.entry((&entry.event.subject, entry.event.stream, &entry.event.file)).or_insert(None);
        *last_stamp = stamp.or(*last_stamp);
        let signature = catalogue.find_in(&entry.text, line.message, entry.event.stream);
        Passage { entry, line, shape: line.shape(), signature, index, stamp, last_stamp: *last_stamp }
    };
    entries.iter().enumerate().map(take_apart).collect()
}

/// A node's log also tells of the jobs before and after this one.
fn is_from_another_time(entry: &Entry, inquiry: &Inquiry) -> bool {
    let is_dated = !entry.event.is_from_text_file() || Stamp::of(&entry.text).is_some();
    let is_before = inquiry.started_at.is_some_and(|start| entry.event.time + inquiry.policy.clock_skew < start);
    let is_after = entry.event.time > inquiry.ended_at + inquiry.policy.stale_status;
    entry.event.stream == Stream::System && is_dated && (is_before || is_after)
}

fn is_proof(clue: &Clue) -> bool {
    clue.strength == Strength::Decisive && matches!(clue.cause, Cause::Preemption | Cause::Cancelled)
}

fn stands_against_a_lost_machine(clue: &Clue) -> bool {
    match (clue.cause, clue.strength) {
        // That a machine was lost may be all that the logs know of a preemption.
        (Cause::NodeFailure, _) => false,
        (_, Strength::Decisive) => true,
        (Cause::NetworkFault | Cause::ControllerFailure | Cause::PlatformTimeout | Cause::Cancelled, _) => false,
        (_, Strength::Strong) => clue.severity > Severity::Aside && !clue.is_explained_by(Cause::NodeFailure),
        (_, Strength::Weak) => {
            clue.severity == Severity::Raised && !clue.is_complaint() && !clue.is_explained_by(Cause::NodeFailure)
        }
        _ => false,
    }
}
