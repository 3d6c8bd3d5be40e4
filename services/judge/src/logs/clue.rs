//! A line that bears on the verdict, with all that the lines around it add.

use std::{borrow::Cow, sync::LazyLock};

use coroner_schema::{Cause, Signature, Stamp, Strength, data::Stream};
use regex::bytes::Regex;

use super::{
    entry::Entry,
    line::{Frame, Level, Line, Shape, compile},
};

/// Within this, the times of two records say less than the times that their lines show.
const RECORD_PRECISION_SECONDS: i64 = 10;
const NEAR_LINES: usize = 12;

/// An entry, taken apart.
pub(super) struct Passage<'a> {
    pub entry: &'a Entry,
    pub line: Line<'a>,
    pub shape: Shape<'a>,
    pub signature: Option<&'a Signature>,
    /// Its place among all of the inquiry's passages.
    pub index: usize,
    pub stamp: Option<Stamp>,
    /// Its own stamp or the last before it in its log, so that it was written no earlier.
    pub last_stamp: Option<Stamp>,
}

#[derive(Clone)]
pub(super) struct Clue<'a> {
    pub passage: &'a Passage<'a>,
    pub cause: Cause,
    pub strength: Strength,
    pub severity: Severity,
    pub basis: Basis<'a>,
    /// The innermost frame of its traceback that is in the job's own code.
    pub frame: Option<Frame<'a>>,
    pub rank: Option<u32>,
    /// The work went on after it.
    pub is_survived: bool,
}

#[derive(Clone)]
pub(super) enum Basis<'a> {
    Signature(&'a Signature),
    /// An exception that no signature knows, with its name and message.
    Exception(&'a str),
    /// A line that reads as an error and that no signature knows.
    Complaint,
    /// What several lines show together.
    Inference {
        summary: Cow<'a, str>,
        advice: &'static str,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Severity {
    /// A warning, a piece of news, or an exception that was handled.
    Aside,
    Stated,
    /// An exception, a panic or an abort.
    Raised,
}

impl Passage<'_> {
    pub fn rank(&self) -> Option<u32> {
        self.line.rank.or(self.entry.event.rank)
    }

    pub fn is_output(&self) -> bool {
        self.entry.event.stream == Stream::Output
    }

    pub fn is_progress(&self) -> bool {
        self.shape == Shape::Progress && self.signature.is_none() && self.is_output()
    }

    /// Whether it is more than a rule, a blank or known noise.
    pub fn has_words(&self) -> bool {
        self.signature.is_none() && self.line.message.contains(char::is_alphabetic)
    }

    /// Whether it is news with no trouble in it.
    pub fn is_calm(&self) -> bool {
        self.is_progress()
            || (self.line.level == Some(Level::Info) && self.signature.is_none() && !self.line.is_troubled())
    }

    pub fn is_by_writer_of(&self, other: &Self) -> bool {
        self.is_in_log_of(other) && self.rank() == other.rank() && self.line.process == other.line.process
    }

    pub fn is_in_log_of(&self, other: &Self) -> bool {
        let (own, other) = (&self.entry.event, &other.entry.event);
        let is_same_file = own.file == other.file || !(own.is_from_text_file() && other.is_from_text_file());
        own.stream == other.stream && own.subject == other.subject && is_same_file
    }

    /// The least number of seconds by which this was written after `earlier`, if both can be dated.
    pub fn seconds_since(&self, earlier: &Self) -> Option<i64> {
        let by_records = self.entry.event.time.duration_since(earlier.entry.event.time).as_secs();
        let is_dated =
            |passage: &Self, stamp: Option<Stamp>| stamp.is_some() || !passage.entry.event.is_from_text_file();
        match self.last_stamp.zip(earlier.stamp) {
            Some((own, other)) if by_records.abs() <= RECORD_PRECISION_SECONDS => Some(own.seconds_since(other)),
            // A block of a file has one time for all of its lines.
            Some((own, other))
                if self.entry.event.is_from_text_file()
                    && own.has_date()
                    && other.has_date()
                    && own.is_comparable_with(other) =>
            {
                Some(own.seconds_since(other))
            }
            _ if by_records.abs() <= RECORD_PRECISION_SECONDS => None,
            _ => (is_dated(self, self.last_stamp) && is_dated(earlier, earlier.stamp)).then_some(by_records),
        }
    }
}

impl<'a> Clue<'a> {
    pub fn new(
        passage: &'a Passage<'a>,
        cause: Cause,
        strength: Strength,
        severity: Severity,
        basis: Basis<'a>,
    ) -> Self {
        Self { passage, cause, strength, severity, basis, frame: None, rank: passage.rank(), is_survived: false }
    }

    /// An error that no signature knows is the program's own, unless it tells of something that happened to it.
    pub fn unknown(passage: &'a Passage<'a>, severity: Severity, basis: Basis<'a>) -> Self {
        static HAPPENED: LazyLock<Regex> = LazyLock::new(|| {
            compile(concat!(
                r"(?i)\b(?:killed|terminated|died|crashed|evicted|lost|shut ?down|shutting down|aborted by|went away",
                r"|is unavailable|service unavailable|unreachable|unresponsive|unhealthy|not responding|no longer|unexpectedly|disconnected",
                r"|hardware (?:error|fault|failure)|internal (?:server |service )?error|try again later|overloaded|throttl\w+)\b",
                r"|(?-i:[a-z](?:Interrupted|Terminated|Killed|Lost|Died)(?:Error|Exception))",
            ))
        });
        match HAPPENED.is_match(passage.line.message.as_bytes()) {
            true => Self::new(passage, Cause::Undetermined, Strength::Echo, severity, basis),
            false => Self::new(passage, Cause::UserError, Strength::Weak, severity, basis),
        }
    }

    pub fn inferred(
        passage: &'a Passage<'a>,
        cause: Cause,
        strength: Strength,
        summary: impl Into<Cow<'a, str>>,
        advice: &'static str,
    ) -> Self {
        Self::new(passage, cause, strength, Severity::Stated, Basis::Inference { summary: summary.into(), advice })
    }

    pub fn signature(&self) -> Option<&'a Signature> {
        if let Basis::Signature(signature) = self.basis { Some(signature) } else { None }
    }

    pub fn is(&self, name: &str) -> bool {
        self.signature().is_some_and(|signature| signature.name == name)
    }

    pub fn is_explained_by(&self, cause: Cause) -> bool {
        self.signature().is_some_and(|signature| signature.explained_by.contains(&cause))
    }

    pub fn is_inferred(&self) -> bool {
        matches!(self.basis, Basis::Inference { .. })
    }

    pub fn is_complaint(&self) -> bool {
        matches!(self.basis, Basis::Complaint)
    }

    /// Whether the program stopped itself because something was not as it expected, which may have any cause.
    pub fn is_failed_check(&self) -> bool {
        matches!(self.basis, Basis::Exception(text) if text.starts_with("AssertionError") || text.starts_with("ValueError"))
    }

    pub fn is_just_before(&self, later: &Self) -> bool {
        let lines = later.passage.index.checked_sub(self.passage.index);
        self.passage.is_by_writer_of(later.passage) && lines.is_some_and(|lines| (1..=NEAR_LINES).contains(&lines))
    }

    /// Whether it says more than that something went wrong.
    pub fn names_a_cause(&self) -> bool {
        self.strength >= Strength::Weak
    }

    /// Whether someone ended the job on purpose.
    pub fn is_stop(&self) -> bool {
        matches!(self.cause, Cause::Preemption | Cause::TimeLimit | Cause::Cancelled | Cause::PlatformTimeout)
    }

    /// Whether it is the job's own word on who stopped it. Frameworks call any stop a preemption or a cancel.
    pub fn is_hearsay(&self) -> bool {
        matches!(self.cause, Cause::Preemption | Cause::Cancelled)
            && self.passage.is_output()
            && !self.passage.entry.text.contains("slurm")
    }

    /// Whether it tells of something done to the job, as against an error of the job's own.
    pub fn is_outside(&self) -> bool {
        !self.passage.is_output()
            || self.is_stop()
            || self.strength == Strength::Decisive
            || matches!(self.cause, Cause::NodeFailure | Cause::ControllerFailure | Cause::NoCapacity)
    }
}
