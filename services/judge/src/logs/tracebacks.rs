//! Turns passages into clues, putting each process's tracebacks together so that a chain of exceptions is one clue.

use std::{collections::BTreeMap, sync::LazyLock};

use coroner_schema::{Cause, Strength, data::Stream};
use regex::bytes::Regex;

use super::{
    clue::{Basis, Clue, Passage, Severity},
    line::{Frame, Level, Shape, compile},
};

/// How many lines under an exception may still be its message.
const MESSAGE_LINES_MAX: usize = 6;

/// Exceptions that mean a mistake in the program or its input, whatever their message.
const MISTAKES: [&str; 24] = [
    "AssertionError",
    "AttributeError",
    "IndexError",
    "KeyError",
    "NameError",
    "TypeError",
    "ValueError",
    "ZeroDivisionError",
    "UnboundLocalError",
    "SyntaxError",
    "IndentationError",
    "NotImplementedError",
    "RecursionError",
    "FloatingPointError",
    "OverflowError",
    "UnicodeDecodeError",
    "ValidationError",
    "NullPointerException",
    "IllegalArgumentException",
    "ClassCastException",
    "NumberFormatException",
    "ArithmeticException",
    "OutOfBoundsException",
    "AnalysisException",
];
/// How a runtime other than Python's or the JVM begins to say that the program is over.
const LAST_WORDS: [&str; 10] = [
    "terminate called",
    "what():",
    "panic: ",
    "fatal error: ",
    "Fatal Python error",
    "Fatal error",
    "Error in ",
    "LoadError",
    "** (",
    "Unhandled exception",
];

static CARRYING_ON: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"(?i)\b(?:retrying|will retry|continuing|falling back|skipping|ignoring (?:the )?(?:error|exception)|non-fatal)\b",
    )
});

/// What one process is in the middle of writing.
#[derive(Default)]
struct Writer<'a> {
    /// A traceback has begun, and its exception is still to come.
    is_in_traceback: bool,
    is_after_frame: bool,
    is_chained: bool,
    /// The traceback is a worker's, passed on in the message of the exception before it.
    is_original: bool,
    is_handled: bool,
    own_frame: Option<Frame<'a>>,
    has_frames: bool,
    is_in_platform: bool,
    message_lines_left: usize,
    /// The exceptions of the current chain, root first.
    chain: Vec<Clue<'a>>,
}

pub(super) fn clues<'a>(passages: &'a [Passage<'a>]) -> Vec<Clue<'a>> {
    let mut writers = BTreeMap::<_, Writer>::new();
    let mut clues = Vec::new();
    for passage in passages {
        let entry = passage.entry;
        let file = entry.event.file.as_ref().filter(|_| entry.event.is_from_text_file());
        let who = (&entry.event.subject, entry.event.stream, file, passage.rank(), passage.line.process);
        writers.entry(who).or_default().read(passage, &mut clues);
    }
    writers.into_values().for_each(|mut writer| writer.end_chain(&mut clues));
    clues.sort_by_key(|clue| clue.passage.index);
    clues
}

impl<'a> Writer<'a> {
    fn read(&mut self, passage: &'a Passage<'a>, clues: &mut Vec<Clue<'a>>) {
        let message = passage.line.message;
        let is_source = std::mem::take(&mut self.is_after_frame) && message.starts_with("  ");
        match passage.shape {
            Shape::TracebackStart => {
                let is_original = message.starts_with("Original");
                if !std::mem::take(&mut self.is_chained) && !is_original {
                    self.end_chain(clues);
                }
                self.is_original = is_original;
                self.is_handled |= passage.line.level == Some(Level::Warning);
                (self.is_in_traceback, self.own_frame, self.is_in_platform) = (true, None, false);
            }
            Shape::Frame(frame) if frame.is_jvm => {
                if let Some(exception) = self.chain.first_mut() {
                    exception.frame = exception.frame.or(Some(frame).filter(Frame::is_own));
                }
                self.is_in_platform |= frame.is_platforms();
                self.has_frames = true;
            }
            Shape::Frame(frame) => {
                self.is_original |= !self.is_in_traceback && self.message_lines_left == MESSAGE_LINES_MAX;
                self.own_frame = Some(frame).filter(Frame::is_own).or(self.own_frame);
                self.is_in_platform |= frame.is_platforms();
                (self.is_in_traceback, self.is_after_frame, self.has_frames) = (true, true, true);
            }
            Shape::ChainLink => self.is_chained = true,
            Shape::Ignored => {
                self.end_chain(clues);
                self.is_handled = true;
            }
            _ if is_source || (self.is_in_traceback && message.starts_with('│')) => {}
            Shape::Exception { text, is_first } if is_first || self.is_in_traceback => self.raise(passage, text, clues),
            _ if self.is_in_traceback && passage.line.names_a_class() => self.raise(passage, message.trim(), clues),
            _ => self.read_plain(passage, clues),
        }
    }

    fn raise(&mut self, passage: &'a Passage<'a>, text: &'a str, clues: &mut Vec<Clue<'a>>) {
        let is_cause =
            std::mem::take(&mut self.is_original) || passage.line.message.trim_start().starts_with("Caused by");
        if !self.is_in_traceback && !is_cause {
            self.end_chain(clues);
            self.is_handled = passage.line.is_aside();
        }
        let severity = if self.is_handled { Severity::Aside } else { Severity::Raised };
        let name = text.split(':').next().unwrap_or(text);
        let is_mistake = MISTAKES.iter().any(|mistake| name.trim_end_matches(')').ends_with(mistake));
        // "Build failed" passes on another's error, whatever its class.
        let unknown = match is_mistake && !text.contains(" failed") {
            true => Clue::new(passage, Cause::UserError, Strength::Strong, severity, Basis::Exception(text)),
            false => Clue::unknown(passage, severity, Basis::Exception(text)),
        };
        // These quote the program's own names, which may read like anything.
        let quotes_a_name = ["KeyError", "AttributeError", "NameError", "TypeError"].contains(&name);
        let known = by_signature(passage, severity).filter(|known| !quotes_a_name || known.cause == Cause::SetupError);
        let clue = Clue { frame: self.own_frame, ..known.unwrap_or(unknown) };
        self.chain.insert(if is_cause { 0 } else { self.chain.len() }, clue);
        (self.is_in_traceback, self.message_lines_left) = (false, MESSAGE_LINES_MAX);
    }

    fn read_plain(&mut self, passage: &'a Passage<'a>, clues: &mut Vec<Clue<'a>>) {
        let (line, message) = (&passage.line, passage.line.message.trim());
        if self.message_lines_left > 0 && CARRYING_ON.is_match(message.as_bytes()) {
            self.chain.iter_mut().for_each(|link| link.severity = Severity::Aside);
        }
        let head = self.chain.last().map(|exception| (exception.passage.line.level, exception.severity));
        let is_new_record = passage.is_progress()
            || head.is_none_or(|(level, _)| level != line.level || (level.is_none() && passage.stamp.is_some()));
        self.message_lines_left = if is_new_record { 0 } else { self.message_lines_left.saturating_sub(1) };
        let is_last_word = line.level == Some(Level::Fatal)
            || LAST_WORDS.iter().any(|start| message.starts_with(start))
            || message.contains("' panicked at ");
        let severity = match () {
            _ if is_last_word => Severity::Raised,
            _ if line.is_aside() => Severity::Aside,
            _ => Severity::Stated,
        };
        match (by_signature(passage, severity), head) {
            (Some(clue), Some((_, severity)))
                if self.message_lines_left > 0 && clue.strength > Strength::Report && !clue.is_outside() =>
            {
                self.chain.push(Clue { severity, frame: self.own_frame, ..clue });
            }
            (Some(clue), _) => {
                clues.pop_if(|heading| is_heading_of(heading, &clue));
                clues.push(clue);
            }
            (None, _) if passage.signature.is_some() || !passage.is_output() || self.message_lines_left > 0 => {}
            (None, _) if is_last_word || line.is_complaint() || matches!(passage.shape, Shape::Exception { .. }) => {
                clues.push(Clue::unknown(passage, severity, Basis::Complaint));
            }
            (None, _) => {}
        }
    }

    /// A chain's clue is its strongest signature that names a cause, or else its root.
    fn end_chain(&mut self, clues: &mut Vec<Clue<'a>>) {
        if self.chain.is_empty() {
            return;
        }
        let Self { chain, has_frames, is_in_platform, own_frame, .. } = std::mem::take(self);
        let known = chain
            .iter()
            .rev()
            .filter(|link| link.signature().is_some() && link.names_a_cause())
            .max_by_key(|link| if link.is_hearsay() { link.strength.min(Strength::Strong) } else { link.strength });
        let vague_root = chain.first().filter(|root| root.strength == Strength::Weak);
        let echo = vague_root.and_then(|_| chain.iter().find(|link| link.strength == Strength::Echo));
        let root = chain.iter().find(|link| link.strength > Strength::Report).unwrap_or(&chain[0]);
        let mut clue = known.or(echo).unwrap_or(root).clone();
        clue.frame = clue.frame.or(chain.iter().rev().find_map(|link| link.frame));

        let stream = clue.passage.entry.event.stream;
        let is_platforms = match stream {
            Stream::Output => {
                // It may only pass on what was done to the job.
                let is_its_own = clue.strength > Strength::Report && clue.strength < Strength::Decisive;
                is_in_platform && own_frame.or(clue.frame).is_none() && is_its_own
            }
            Stream::Controller => {
                (has_frames || clue.signature().is_none())
                    && !clue.is_stop()
                    && !matches!(clue.cause, Cause::NoCapacity | Cause::SetupError)
            }
            Stream::System => false,
        };
        if is_platforms && clue.severity == Severity::Raised {
            let summary = format!("The orchestrator's own code failed with {}", clue.passage.line.message.trim());
            let advice = "Retry the job unchanged, and report the traceback to whoever runs the orchestrator.";
            let strength = if stream == Stream::Controller && has_frames { Strength::Strong } else { Strength::Weak };
            clues.push(Clue::inferred(clue.passage, Cause::ControllerFailure, strength, summary, advice));
        } else if stream == Stream::Output || clue.signature().is_some() {
            clues.push(clue);
        }
    }
}

/// A line such as `Out of Memory Error:` gives only the class of the error that the next line describes.
fn is_heading_of(heading: &Clue, detail: &Clue) -> bool {
    heading.passage.index + 1 == detail.passage.index
        && heading.passage.is_by_writer_of(detail.passage)
        && heading.passage.line.message.trim_end().ends_with("Error:")
        && detail.strength >= heading.strength
}

fn by_signature<'a>(passage: &'a Passage<'a>, severity: Severity) -> Option<Clue<'a>> {
    let signature = passage.signature.filter(|signature| signature.strength < Strength::Recovery)?;
    Some(Clue::new(passage, signature.cause, signature.strength, severity, Basis::Signature(signature)))
}
