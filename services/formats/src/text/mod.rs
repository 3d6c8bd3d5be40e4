//! Logs with no structure but their lines: a job's output, a container's, and a kernel's.

pub(crate) mod container;
pub(crate) mod kernel;
pub(crate) mod names;

use coroner_schema::{
    Body, Event, Kind, Origin, Stamp, Subject,
    data::LogWritten,
    limits::{EVENT_BYTES_MAX, TIME_SECONDS},
};
use jiff::{SignedDuration, Timestamp};

use crate::parser::{Context, Lines, Parsed, Parser, uncoloured};

/// In this many pieces at the start of a file, each line is an event with its own time. Then lines go in blocks.
const SINGLE_LINE_PIECES: usize = 2;
pub(crate) const TEXT_BYTES_MAX: usize = 160 * 1024;
const BLOCK_BYTES_MIN: usize = 8 * 1024;
/// How far a search for a line that shows its time goes.
const UNDATED_LINES_MAX: usize = 32;
/// After lines that were skimmed over, a time of day is looked for around this much later, and so hardly ever earlier.
const SKIPPED_TIME: SignedDuration = SignedDuration::from_hours(11);

// In JSON a control character takes six bytes.
const _: () = assert!(6 * TEXT_BYTES_MAX + 32 * 1024 <= EVENT_BYTES_MAX);

/// Any other text, which is the output of a job.
pub(crate) struct TextParser {
    context: Context,
    subject: Subject,
    template: LogWritten,
    /// It never goes back, so that merging by time keeps the lines in order.
    time: Option<Timestamp>,
    pieces: usize,
    largest_piece: usize,
    last_line: u64,
    /// Lines have been skimmed over since the last that showed its time.
    has_skipped: bool,
}

impl TextParser {
    pub fn new(context: Context) -> Self {
        let (job, rank) = match &context.options.job {
            Some(job) => (job.clone(), names::rank(&context.file)),
            None => (names::job(&context.file), None),
        };
        let template = LogWritten { rank, ..LogWritten::default() };
        Self {
            context,
            subject: Kind::Job.named(job),
            template,
            time: None,
            pieces: 0,
            largest_piece: 0,
            last_line: 0,
            has_skipped: false,
        }
    }

    fn time_shown(&self, line: &str) -> Option<Timestamp> {
        let stamp = Stamp::of(&uncoloured(&line[..line.floor_char_boundary(1000)]))?;
        let skipped = if self.has_skipped { SKIPPED_TIME } else { SignedDuration::ZERO };
        let near = self.time.filter(|_| !stamp.has_date()).map_or(self.context.modified_at, |time| time + skipped);
        stamp.resolve(near, &self.context.options.zone).filter(|time| TIME_SECONDS.contains(&time.as_second()))
    }

    /// Lines before the first that shows a time take that one.
    fn start_clock(&mut self, text: &str) {
        if self.time.is_none() {
            self.time = text.lines().find_map(|line| self.time_shown(line)).or(Some(self.context.modified_at));
        }
    }

    fn send_line(&mut self, number: u64, line: &str, time: Option<Timestamp>, parsed: &mut Parsed) {
        self.time = self.time.max(time);
        self.has_skipped &= time.is_none();
        for part in parts(line).filter(|part| !part.trim().is_empty()) {
            parsed.events.push(self.event(part, number, number));
        }
        self.last_line = number;
    }

    /// A block takes the last time that it shows.
    fn send_blocks(&mut self, lines: Lines, parsed: &mut Parsed) {
        let mut first = lines.first;
        for block in parts(lines.text) {
            let shown = block.lines().rev().take(UNDATED_LINES_MAX).find_map(|line| self.time_shown(line));
            let ends = bytecount::count(block.as_bytes(), b'\n') as u64;
            self.time = self.time.max(shown);
            self.last_line = first + ends - u64::from(block.ends_with('\n'));
            parsed.events.push(self.event(block.strip_suffix('\n').unwrap_or(block), first, self.last_line));
            first += ends;
        }
    }

    fn event(&self, text: &str, line: u64, last_line: u64) -> Event {
        let body = Body::LogWritten(LogWritten { text: text.into(), ..self.template.clone() });
        let origin = Some(Origin { last_line: Some(last_line), ..self.context.origin(line) });
        Event { origin, ..Event::new(self.subject.clone(), body).at(self.time.unwrap_or(self.context.modified_at)) }
    }
}

impl Parser for TextParser {
    fn read(&mut self, lines: Lines, parsed: &mut Parsed) {
        self.start_clock(lines.text);
        self.has_skipped |= self.pieces > 0 && lines.first > self.last_line + 1;
        self.pieces += 1;
        self.largest_piece = self.largest_piece.max(lines.text.len()).min(TEXT_BYTES_MAX);
        // A short piece is the end of the file, or the little that a followed file has grown by.
        if self.pieces > SINGLE_LINE_PIECES && lines.text.len() >= BLOCK_BYTES_MIN.max(self.largest_piece / 2) {
            return self.send_blocks(lines, parsed);
        }
        for (number, line) in lines.numbered() {
            self.send_line(number, line, self.time_shown(line), parsed);
        }
    }

    fn finish(&mut self, parsed: &mut Parsed) {
        self.template.last = Some(true);
        parsed.events.push(self.event("", self.last_line, self.last_line));
    }
}

/// Parts that fit in an event, cut after a line or a repaint where there is one.
fn parts(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let most = text.floor_char_boundary(TEXT_BYTES_MAX);
        let ending = |byte| memchr::memrchr(byte, &text.as_bytes()[..most]).map(|end| end + 1);
        let length = if most == text.len() { most } else { ending(b'\n').or_else(|| ending(b'\r')).unwrap_or(most) };
        let part;
        (part, text) = text.split_at(length);
        (length > 0).then_some(part)
    })
}
