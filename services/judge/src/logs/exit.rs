//! What the exit status says by itself.

use std::sync::LazyLock;

use coroner_schema::{Body, Cause, Confidence, Record, Role, Strength, signals};
use jiff::Timestamp;
use regex::bytes::Regex;

use super::{account::quote, advice, clue::Passage, line::compile};
use crate::finding::Finding;

/// How many of a program's last lines may say why it exits.
const LAST_LINES: usize = 3;

static OBJECTION: LazyLock<Regex> = LazyLock::new(|| {
    compile(concat!(
        r"(?i)\b(?:unknown|invalid|missing|must|not|no|cannot|can't|expected|requires?d?|usage|bad|wrong|unsupported",
        r"|mismatch|fail\w*|error|abort\w*|exiting|refus\w+|too \w+|below|empty|illegal|undefined|fix)\b",
    ))
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    /// Nothing but the output says whether the job failed.
    Unknown,
    /// It failed, and no status was given.
    Unstated,
    Code(i64),
    Signal(i64),
}

const SIGHUP: i64 = 1;
const SIGINT: i64 = 2;
const SIGILL: i64 = 4;
const SIGFPE: i64 = 8;
const SIGKILL: i64 = 9;
const SIGPIPE: i64 = 13;
const SIGTERM: i64 = 15;
const SIGXCPU: i64 = 24;

impl Exit {
    pub const TIMED_OUT: Self = Self::Code(124);

    /// The first status that is given, and the record that gives it.
    pub fn of<'a>(endings: &[&'a Record]) -> (Self, Option<&'a Record>) {
        let stated = endings.iter().find_map(|record| Some((Self::stated(record)?, Some(*record))));
        stated.unwrap_or(endings.first().map_or((Self::Unknown, None), |first| (Self::Unstated, Some(first))))
    }

    fn stated(record: &Record) -> Option<Self> {
        let Body::JobExited(exited) = &record.event.body else { return None };
        if let Some(signal) = &exited.signal {
            return Some(Self::Signal(signals::number(signal).unwrap_or(0)));
        }
        match exited.exit_code? {
            0 => None,
            code @ 129..=159 => Some(Self::Signal(code - 128)),
            code @ -31..=-2 => Some(Self::Signal(-code)),
            // A launcher that passes on Python's negative status.
            code @ 241..=250 => Some(Self::Signal(256 - code)),
            // PBS and ksh.
            code @ 257..=287 => Some(Self::Signal(code - 256)),
            code => Some(Self::Code(code)),
        }
    }

    /// For a job whose logs show no cause. `None` if its status adds nothing either.
    pub fn finding(self, passages: &[Passage], has_reason: bool, ended_at: Timestamp) -> Option<Finding> {
        let is_report = |passage: &&Passage| passage.signature.is_some_and(|found| found.strength == Strength::Report);
        let output = || passages.iter().filter(|passage| passage.is_output());
        let own: Vec<_> =
            output().take_while(|passage| !is_report(passage)).filter(|passage| passage.has_words()).collect();
        let last_words = own.iter().rev().take(LAST_LINES).take_while(|passage| !passage.is_progress());
        let objection = last_words
            .filter(|passage| !passage.line.is_aside())
            .find(|passage| OBJECTION.is_match(passage.line.message.as_bytes()));

        let (cause, event) = match (self, objection) {
            (Self::Signal(SIGINT), _) => (Cause::Cancelled, "was interrupted by SIGINT, as Ctrl-C does".into()),
            (Self::Signal(SIGXCPU), _) => (Cause::TimeLimit, "used up its limit of CPU time".into()),
            (Self::Signal(SIGFPE), _) => (Cause::UserError, "died of an arithmetic fault (SIGFPE)".into()),
            (Self::Signal(SIGPIPE), _) => {
                (Cause::UserError, "wrote to a pipe that its reader had closed (SIGPIPE)".into())
            }
            (Self::Signal(SIGILL), _) => (Cause::SetupError, "was built for another CPU than this (SIGILL)".into()),
            (Self::Signal(signal), _) => {
                (Cause::Undetermined, format!("died of {}, and nothing shows why", signal_name(signal)))
            }
            (Self::TIMED_OUT, _) => (Cause::TimeLimit, "exited with code 124, as `timeout` does".into()),
            (Self::Code(code @ (126 | 127)), _) => {
                (Cause::SetupError, format!("exited with code {code}: its shell could not run a command"))
            }
            (Self::Code(code @ 1..=123), Some(objection)) => (
                Cause::UserError,
                format!("exited with code {code} after writing \"{}\"", quote(objection.line.message)),
            ),
            // A code alone does not say who is at fault. With a scheduler's word that names no other cause it does,
            // unless there is output and it just stops.
            (Self::Code(code @ 1..=123), None) if has_reason && output().next().is_none() => {
                (Cause::UserError, format!("chose to exit with code {code}"))
            }
            _ => return None,
        };
        let advice = match (self, cause) {
            (Self::Signal(SIGKILL), _) => {
                "The node's kernel log would show a kill for lack of memory, and the scheduler's record any other."
            }
            (Self::Signal(SIGHUP), _) => {
                "See whether the terminal that started it closed; start it under tmux or a scheduler."
            }
            (Self::Code(_), Cause::UserError) => {
                "Find where the program exits with that code. Nothing points at the machine."
            }
            _ => advice::usual(cause),
        };
        let mut finding = Finding::new(cause, Confidence::Low, ended_at, format!("The job {event}."), advice.into());
        finding.evidence.extend(objection.or(own.last()).map(|last| last.entry.cite(Role::Supporting)));
        Some(finding)
    }

    /// Whether the program chose to exit.
    pub fn is_own_doing(self) -> bool {
        matches!(self, Self::Code(_))
    }

    pub fn is_kill(self) -> bool {
        matches!(self, Self::Signal(SIGKILL | SIGTERM))
    }

    pub fn is_silent(self) -> bool {
        matches!(self, Self::Unknown | Self::Unstated)
    }
}

fn signal_name(number: i64) -> String {
    signals::name(number).unwrap_or_else(|| "a signal".into())
}
