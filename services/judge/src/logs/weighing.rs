//! Picks the first cause among the clues: the job's own first error, or what was done to it from outside.

use std::cmp::Reverse;

use coroner_schema::{Blame, Cause, Strength, data::Stream};

use super::{
    clue::{Basis, Clue, Passage, Severity},
    exit::Exit,
    survival::FAULT_LAG_SECONDS,
};

/// Of two equally strong signs from outside, the earlier here tends to bring about the later.
const ROOTS_FIRST: [Cause; 15] = [
    Cause::GpuFault,
    Cause::HostOom,
    Cause::DiskFull,
    Cause::GpuOom,
    Cause::Preemption,
    Cause::StorageFault,
    Cause::NetworkFault,
    Cause::NodeFailure,
    Cause::SetupError,
    Cause::UserError,
    Cause::PlatformTimeout,
    Cause::ControllerFailure,
    Cause::NoCapacity,
    Cause::TimeLimit,
    Cause::Cancelled,
];
/// What happens this long after a job was stopped is its teardown.
const TEARDOWN_SECONDS: i64 = 5;
/// Longer than any notice of a preemption that ends the whole job.
const WORKED_ON_SECONDS: i64 = 5 * 60;
const MISSED_SECONDS: i64 = 10 * 60;
/// This many lines of plain news after an error show that the program went on.
const CALM_LINES: usize = 2;

pub(super) struct Weighing<'c, 'a> {
    passages: &'a [Passage<'a>],
    clues: &'c [Clue<'a>],
    /// Those that the job did not outlive.
    live: Vec<&'c Clue<'a>>,
    exit: Exit,
}

impl<'c, 'a> Weighing<'c, 'a> {
    pub fn new(passages: &'a [Passage<'a>], clues: &'c [Clue<'a>], exit: Exit) -> Self {
        Self { passages, clues, live: clues.iter().filter(|clue| !clue.is_survived).collect(), exit }
    }

    pub fn first_cause(&self) -> Option<&'c Clue<'a>> {
        let mut chosen = match (self.own_error(), self.outside_cause()) {
            (Some(own), Some(outside)) if !self.outranks(outside, own) => own,
            (own, outside) => outside.or(own).or_else(|| self.symptom())?,
        };
        let mut seen = vec![chosen.cause];
        while let Some(explanation) = self.explanation(chosen, &seen) {
            seen.push(explanation.cause);
            chosen = explanation;
        }
        Some(chosen)
    }

    fn own(&self) -> impl Iterator<Item = &'c Clue<'a>> {
        self.live.iter().copied().filter(|clue| !clue.is_outside())
    }

    /// The first error in the output that is more than an echo.
    fn own_error(&self) -> Option<&'c Clue<'a>> {
        let stated = |strength, severity| {
            self.own()
                .filter(move |clue| clue.strength == strength && clue.severity >= severity && !clue.is_complaint())
        };
        let raised: Vec<_> = self
            .own()
            .filter(|clue| clue.severity == Severity::Raised && clue.names_a_cause() && !self.is_fallout(clue))
            .collect();
        let was_handled = |error: &Clue| {
            let next = raised
                .iter()
                .find(|next| next.passage.index > error.passage.index && next.passage.is_by_writer_of(error.passage));
            next.is_some_and(|next| self.calm_lines(error, next) > CALM_LINES)
        };
        match raised.iter().copied().find(|error| !was_handled(error)) {
            Some(error) if let Some(fault) = self.own().find(|clue| self.starved(clue, error)) => Some(fault),
            Some(check) if check.is_failed_check() => {
                self.own().find(|clue| self.spells_out(clue, check) && clue.is_just_before(check)).or(Some(check))
            }
            Some(error) if error.strength == Strength::Strong => Some(error),
            Some(vague) => {
                let spelled_out = self.own().find(|clue| self.spells_out(clue, vague));
                spelled_out.or_else(|| self.own().find(|clue| self.hints_at(clue, vague))).or(Some(vague))
            }
            None => stated(Strength::Strong, Severity::Stated)
                .chain(stated(Strength::Weak, Severity::Stated).filter(|clue| !self.is_fallout(clue)))
                .chain(stated(Strength::Strong, Severity::Aside).filter(|_| self.exit != Exit::Unknown))
                .chain(stated(Strength::Weak, Severity::Stated))
                .next(),
        }
    }

    /// A vague exception is often explained by a line near it, unless the program went calmly on after that line.
    fn spells_out(&self, clue: &Clue, vague: &Clue) -> bool {
        clue.strength == Strength::Strong
            && clue.severity > Severity::Aside
            && self.calm_lines(clue, vague) < CALM_LINES
    }

    /// An exception that no signature knows is not the user's if a machine gave trouble just before it.
    fn hints_at(&self, clue: &Clue, unknown: &Clue) -> bool {
        unknown.signature().is_none() && clue.severity > Severity::Aside && self.is_fault_just_before(clue, unknown)
    }

    /// A program that skips what it cannot fetch then trips over having nothing.
    fn starved(&self, fault: &Clue, error: &Clue) -> bool {
        matches!(error.basis, Basis::Exception(text) if text.contains("by zero") || text.contains("empty"))
            && fault.strength == Strength::Strong
            && self.is_fault_just_before(fault, error)
    }

    fn is_fault_just_before(&self, clue: &Clue, error: &Clue) -> bool {
        clue.cause.blame() == Blame::Infrastructure && clue.is_just_before(error) && self.calm_lines(clue, error) == 0
    }

    fn went_on_between(&self, from: &Clue, to: &Clue) -> bool {
        let is_long_ago = to.passage.seconds_since(from.passage).is_some_and(|seconds| seconds > FAULT_LAG_SECONDS);
        self.calm_lines(from, to) >= if is_long_ago { 1 } else { CALM_LINES }
    }

    fn calm_lines(&self, from: &Clue, to: &Clue) -> usize {
        let between = self.passages.get(from.passage.index..to.passage.index).unwrap_or_default();
        between.iter().filter(|passage| passage.is_calm() && passage.is_by_writer_of(from.passage)).count()
    }

    /// Whether an unknown error only follows from the same process's losing its peers, or being stopped or killed.
    fn is_fallout(&self, error: &Clue) -> bool {
        let is_earlier_echo = |echo: &Clue| {
            echo.strength == Strength::Echo
                && echo.severity > Severity::Aside
                && echo.passage.index < error.passage.index
                && echo.passage.is_by_writer_of(error.passage)
                && self.calm_lines(echo, error) < CALM_LINES
        };
        let is_dying_word = self.exit.is_kill() && error.frame.is_none() && matches!(error.basis, Basis::Exception(_));
        error.strength == Strength::Weak
            && error.signature().is_none()
            && (is_dying_word || self.own().any(is_earlier_echo))
    }

    fn outside_cause(&self) -> Option<&'c Clue<'a>> {
        let outside = || self.live.iter().copied().filter(|clue| clue.is_outside() && clue.names_a_cause());
        let is_teardown = |clue: &Clue| {
            let mut stops = outside()
                .filter(|stop| stop.is_stop() && stop.strength >= Strength::Strong && stop.cause != clue.cause);
            stops.any(|stop| {
                !stop.is_explained_by(clue.cause)
                    && clue.passage.seconds_since(stop.passage).is_some_and(|seconds| seconds > TEARDOWN_SECONDS)
            })
        };
        // The memory or the disk that a failed controller's log speaks of is its own.
        let is_controllers = |clue: &Clue| clue.passage.entry.event.stream == Stream::Controller;
        let has_controller_failed = outside().any(|clue| clue.is("controller-died") && is_controllers(clue));
        let is_not_the_jobs = |clue: &Clue| {
            has_controller_failed && is_controllers(clue) && matches!(clue.cause, Cause::HostOom | Cause::DiskFull)
        };
        // The controller knows whose stop it was.
        let is_misnamed = |clue: &Clue| {
            let knows_better = |stop: &Clue| match clue.cause {
                Cause::Preemption => stop.is_stop() && (stop.strength == Strength::Decisive || stop.is_inferred()),
                _ => stop.cause == Cause::PlatformTimeout && stop.strength >= Strength::Strong,
            };
            clue.is_hearsay()
                && outside().any(|stop| is_controllers(stop) && stop.cause != clue.cause && knows_better(stop))
        };
        let is_a_cause = |clue: &&Clue| !is_teardown(clue) && !is_not_the_jobs(clue) && !is_misnamed(clue);
        outside().filter(is_a_cause).min_by_key(|clue| precedence(clue))
    }

    fn outranks(&self, outside: &Clue, own: &Clue) -> bool {
        if outside.cause == own.cause || outside.strength == Strength::Weak {
            return own.severity == Severity::Aside && outside.strength >= own.strength;
        }
        // A framework may pass on any error of its runtime as a stop.
        let is_clear =
            (own.severity, own.strength) == (Severity::Raised, Strength::Strong) && own.signature().is_some();
        if is_clear && outside.is_hearsay() && own.is_just_before(outside) && !self.follows_a_stop(own) {
            return false;
        }
        // A job that loses one worker of many goes on, and may then make a mistake of its own.
        let is_later_mistake = (own.cause, own.strength) == (Cause::UserError, Strength::Strong)
            && own.passage.seconds_since(outside.passage).is_some_and(|seconds| seconds > WORKED_ON_SECONDS);
        if outside.cause == Cause::Preemption && is_later_mistake {
            return false;
        }
        if self.follows_a_stop(own) && (outside.is_stop() || own.strength < Strength::Strong) {
            return true;
        }
        // A job that hangs after its error is ended by a timer or a person, and the error is still the cause.
        let is_ending_only = matches!(outside.cause, Cause::TimeLimit | Cause::Cancelled | Cause::PlatformTimeout);
        match (own.severity, own.strength) {
            _ if is_ending_only && own.is("ranks-out-of-step") => false,
            (Severity::Aside, _) | (Severity::Stated, Strength::Weak) => true,
            _ if is_ending_only => false,
            (Severity::Stated, _) => outside.strength == Strength::Decisive,
            (Severity::Raised, _) if seems_a_mistake_because_of(outside, own) => true,
            (Severity::Raised, Strength::Weak) => self.outranks_vague_exception(outside, own),
            (Severity::Raised, _) => self.outranks_clear_exception(outside, own),
        }
    }

    fn outranks_vague_exception(&self, outside: &Clue, own: &Clue) -> bool {
        let is_fault =
            matches!(outside.cause, Cause::StorageFault | Cause::DiskFull | Cause::GpuFault | Cause::NetworkFault);
        let is_related = own.is_just_before(outside)
            || outside.is_just_before(own)
            || own.passage.seconds_since(outside.passage).is_some_and(|seconds| seconds >= 0);
        let yields = own.cause.blame() != Blame::User || (own.signature().is_none() && (is_fault || is_related));
        let is_logged_by_the_job = outside.passage.line.level.is_some() && outside.passage.is_output();
        !self.kills_a_bystander(outside, own)
            && (outside.strength == Strength::Decisive || yields || is_logged_by_the_job)
    }

    fn outranks_clear_exception(&self, outside: &Clue, own: &Clue) -> bool {
        let is_proof = |clue: &&Clue| clue.strength == Strength::Decisive && clue.cause == outside.cause;
        let came_first = self.live.iter().any(|clue| is_proof(clue) && clue.is_just_before(own));
        came_first && own.cause.blame() != Blame::User
    }

    /// Whether the kernel killed a program that is neither the Python that raised an error in its own code, nor one
    /// that it speaks of.
    fn kills_a_bystander(&self, kill: &Clue, error: &Clue) -> bool {
        let rest = kill.passage.entry.text.split_once("Killed process").map(|(_, rest)| rest);
        let victim = rest.and_then(|rest| rest.split(['(', ')']).nth(1));
        let is_the_jobs = |name: &str| {
            ["python", "pt_", "ray::"].iter().any(|start| name.starts_with(start))
                || self.passages.iter().any(|passage| passage.is_output() && passage.entry.text.contains(name))
        };
        error.frame.is_some_and(|frame| !frame.is_jvm) && victim.is_some_and(|name| !is_the_jobs(name))
    }

    fn follows_a_stop(&self, error: &Clue) -> bool {
        self.live.iter().any(|stop| {
            let is_stop = (stop.is_stop() && stop.strength >= Strength::Strong)
                || stop.is("told-to-stop")
                || stop.is("interrupted");
            let is_earlier = match stop.passage.is_in_log_of(error.passage) {
                true => stop.passage.index < error.passage.index,
                false => error.passage.seconds_since(stop.passage).is_some_and(|seconds| seconds >= 0),
            };
            is_stop && is_earlier
        })
    }

    /// With no cause to be seen, the line that best shows how the job ended.
    fn symptom(&self) -> Option<&'c Clue<'a>> {
        let first = |strength| {
            let is_shown =
                |clue: &&Clue| clue.severity > Severity::Aside || self.exit != Exit::Unknown || clue.is("told-to-stop");
            let found = self.live.iter().copied().filter(|clue| clue.strength == strength).filter(is_shown);
            found.min_by_key(|clue| {
                (!clue.passage.is_output(), clue.severity == Severity::Aside && !clue.is("told-to-stop"))
            })
        };
        let report = first(Strength::Report);
        let complaint = self.last_complaint();
        // A program that complains and then aborts has chosen to stop, as one that exits has.
        let is_own_abort = |echo: &&Clue| {
            echo.is("aborted") && complaint.is_some_and(|complaint| complaint.passage.index < echo.passage.index)
        };
        let has_exited = self.exit.is_own_doing()
            || (self.exit.is_silent() && report.is_some())
            || self.live.iter().any(is_own_abort);
        // Python holds back its standard output, so the steps before a traceback may be printed after it.
        let overtaken = || {
            self.clues.iter().rfind(|clue| {
                clue.severity == Severity::Raised
                    && clue.names_a_cause()
                    && !clue.is_outside()
                    && clue.passage.stamp.is_none()
            })
        };
        // A launcher stops the other ranks once one has exited.
        let is_clean_up = |echo: &&Clue| {
            let is_earlier =
                |report: &Clue| report.passage.is_in_log_of(echo.passage) && report.passage.index < echo.passage.index;
            self.exit.is_own_doing() && echo.is("told-to-stop") && report.is_some_and(is_earlier)
        };
        first(Strength::Echo)
            .filter(|echo| !is_clean_up(echo) && !is_own_abort(echo))
            .or_else(|| has_exited.then(|| complaint.or_else(overtaken)).flatten())
            .or(report)
    }

    /// Of several in a row, the first says what is wrong and the others what follows from it.
    fn last_complaint(&self) -> Option<&'c Clue<'a>> {
        let all: Vec<_> = self.own().filter(|clue| clue.is_complaint() && clue.severity > Severity::Aside).collect();
        all.chunk_by(|one, next| one.passage.index + 1 == next.passage.index).last().map(|run| run[0])
    }

    fn explanation(&self, clue: &Clue, seen: &[Cause]) -> Option<&'c Clue<'a>> {
        // A broken GPU stays broken, however long ago it was reported.
        let is_lasting = |other: &Clue| {
            other.cause == Cause::GpuFault
                && other.strength == Strength::Decisive
                && clue.names_a_cause()
                && !clue.is_outside()
        };
        // Other workers go on for a while after the loss of the one that is then missed.
        let is_missed = |other: &Clue| {
            let is_recent =
                clue.passage.seconds_since(other.passage).is_some_and(|seconds| (0..MISSED_SECONDS).contains(&seconds));
            clue.is("peer-lost") && other.strength == Strength::Decisive && other.passage.is_output() && is_recent
        };
        // A hint needs no other explanation once a node or a controller has borne it out.
        let is_borne_out_against = |other: &Clue| {
            let bears_it_out = |ally: &&&Clue| ally.cause == clue.cause && ally.strength > clue.strength;
            self.live.iter().filter(bears_it_out).any(|ally| ally.is_outside() && precedence(ally) < precedence(other))
        };
        self.clues
            .iter()
            .filter(|other| other.names_a_cause() && (!other.is_survived || is_lasting(other) || is_missed(other)))
            .filter(|other| clue.is_explained_by(other.cause) && !seen.contains(&other.cause))
            .filter(|other| !other.is_complaint() && !is_borne_out_against(other))
            .filter(|other| other.strength >= clue.strength || !other.is_explained_by(clue.cause))
            // It is by some timer that an orchestrator learns of any lost machine.
            .filter(|other| {
                !(clue.is("node-lost") && other.cause == Cause::PlatformTimeout && other.strength == Strength::Weak)
            })
            .filter(|other| other.is_outside() || !self.went_on_between(other, clue))
            .filter(|other| {
                other.strength > Strength::Weak || clue.strength < Strength::Strong || !other.passage.is_output()
            })
            .min_by_key(|other| precedence(other))
    }
}

/// Whether what reads as the program's mistake is how it would meet this very fault.
fn seems_a_mistake_because_of(fault: &Clue, error: &Clue) -> bool {
    let message = error.passage.line.message.to_ascii_lowercase();
    let words = || message.split(|letter: char| !letter.is_ascii_alphabetic());
    let mentions = |parts: &[&str]| parts.iter().any(|part| message.contains(part));
    let is_about_reading = || words().any(|word| matches!(word, "read" | "reads" | "reading" | "unreadable"));
    match fault.cause {
        Cause::GpuFault => error.is_failed_check() && mentions(&["cuda", "gpu", "device"]),
        Cause::SetupError => {
            (error.is_failed_check() || error.strength == Strength::Weak) && mentions(&["cuda", "gpu"])
        }
        Cause::StorageFault => {
            error.is_failed_check() && (mentions(&["corrupt", "truncated", "checksum", "decode"]) || is_about_reading())
        }
        // None of the job's own code is in the traceback of an engine that has lost its scheduler.
        Cause::ControllerFailure => error.signature().is_none() && error.frame.is_none(),
        _ => false,
    }
}

fn precedence(clue: &Clue) -> impl Ord + use<> {
    // A time limit or a cancel also ends jobs that something else has already broken.
    let strength = match clue.cause {
        Cause::TimeLimit | Cause::Cancelled => clue.strength.min(Strength::Strong),
        _ => clue.strength,
    };
    let is_confirmed_stop = strength < clue.strength;
    let root = ROOTS_FIRST.iter().position(|cause| *cause == clue.cause).unwrap_or(ROOTS_FIRST.len());
    let is_ending = matches!(clue.cause, Cause::TimeLimit | Cause::Cancelled);
    (Reverse(strength), is_ending, Reverse(is_confirmed_stop), root, clue.passage.index)
}
