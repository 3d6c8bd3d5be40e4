//! A job's output as a container runtime or a log service wraps it: Docker's JSON, the CRI's lines, or JSON with a
//! `message`.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::Deserialize;

use super::TextParser;
use crate::parser::{Context, Lines, Parsed, Parser};

const LINES_SAMPLED: usize = 5;
/// A line that never ends is sent on in parts.
const UNFINISHED_BYTES_MAX: usize = 128 * 1024;

pub(crate) struct ContainerParser {
    text: TextParser,
    /// Runtimes cut a long line into records.
    unfinished: String,
    next_line: u64,
}

struct Unwrapped<'a> {
    time: Option<Timestamp>,
    text: Cow<'a, str>,
    is_finished: bool,
}

#[derive(Deserialize)]
struct Wrapper {
    log: Option<String>,
    #[serde(alias = "msg", alias = "textPayload")]
    message: Option<String>,
    #[serde(alias = "levelname", alias = "severity")]
    level: Option<serde_json::Value>,
    /// Where the loggers of Go and Node put the reason, apart from a fixed message.
    #[serde(alias = "err")]
    error: Option<serde_json::Value>,
    #[serde(alias = "exc_info", alias = "stack_trace", alias = "stacktrace", alias = "traceback")]
    exception: Option<serde_json::Value>,
    #[serde(alias = "timestamp", alias = "@timestamp", alias = "ts")]
    time: Option<serde_json::Value>,
    /// coroner's own events have one, and a log line does not.
    subject: Option<serde::de::IgnoredAny>,
}

pub(crate) fn recognises(start: &str) -> bool {
    start.lines().filter(|line| !line.trim().is_empty()).take(LINES_SAMPLED).any(|line| unwrap(line).is_some())
}

fn unwrap(line: &str) -> Option<Unwrapped<'_>> {
    if !line.trim_start().starts_with('{') {
        let mut fields = line.splitn(4, ' ');
        let (time, stream, tag) = (fields.next()?, fields.next()?, fields.next()?);
        let is_cri = matches!(stream, "stdout" | "stderr") && matches!(tag, "F" | "P");
        let time = is_cri.then(|| time.parse().ok()).flatten()?;
        return Some(Unwrapped {
            time: Some(time),
            text: fields.next().unwrap_or_default().into(),
            is_finished: tag == "F",
        });
    }
    let wrapper = serde_json::from_str::<Wrapper>(line).ok().filter(|wrapper| wrapper.subject.is_none())?;
    let time = wrapper.time.and_then(|time| time.as_str()?.parse().ok());
    if let Some(log) = wrapper.log {
        // Docker cuts at 16 KiB. Other shippers leave the line ending out of lines that are whole.
        let is_finished = log.ends_with('\n') || log.len() < 16_000;
        return Some(Unwrapped { time, text: log.into(), is_finished });
    }
    let field = |value: &Option<serde_json::Value>| value.as_ref().and_then(|value| value.as_str().map(String::from));
    let level = field(&wrapper.level).map(|level| level.to_uppercase() + " ").unwrap_or_default();
    let error = wrapper.error.as_ref().and_then(|error| error.get("message").unwrap_or(error).as_str());
    let error = error.filter(|error| !error.is_empty()).map(|error| format!(": {error}")).unwrap_or_default();
    let exception = field(&wrapper.exception).map(|exception| format!("\n{exception}")).unwrap_or_default();
    Some(Unwrapped { time, text: (level + &wrapper.message? + &error + &exception).into(), is_finished: true })
}

impl ContainerParser {
    pub fn new(context: Context) -> Self {
        Self { text: TextParser::new(context), unfinished: String::new(), next_line: 1 }
    }

    fn send(&mut self, number: u64, time: Option<Timestamp>, parsed: &mut Parsed) {
        let line = std::mem::take(&mut self.unfinished);
        let time = time.or_else(|| self.text.time_shown(&line));
        self.text.send_line(number, line.trim_end_matches(['\r', '\n']), time, parsed);
    }

    fn send_unfinished(&mut self, parsed: &mut Parsed) {
        if !self.unfinished.is_empty() {
            self.send(self.next_line - 1, None, parsed);
        }
    }
}

impl Parser for ContainerParser {
    fn read(&mut self, lines: Lines, parsed: &mut Parsed) {
        self.text.time = self.text.time.or_else(|| lines.text.lines().find_map(|line| unwrap(line)?.time));
        self.text.start_clock(lines.text);
        // Its end is among the lines that were skimmed over.
        if lines.first > self.next_line {
            self.send_unfinished(parsed);
        }
        for (number, line) in lines.numbered() {
            self.next_line = number + 1;
            // A crash writes past the program's JSON logger.
            let record = unwrap(line).unwrap_or(Unwrapped { time: None, text: line.into(), is_finished: true });
            self.unfinished += &record.text;
            if record.is_finished || self.unfinished.len() > UNFINISHED_BYTES_MAX {
                self.send(number, record.time, parsed);
            }
        }
    }

    fn finish(&mut self, parsed: &mut Parsed) {
        self.send_unfinished(parsed);
        self.text.finish(parsed);
    }
}
