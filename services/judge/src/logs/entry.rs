//! A piece of a log, and its place in it.

use std::{borrow::Cow, cmp::Ordering, sync::Arc};

use coroner_schema::{Evidence, Name, Record, Role, Subject, data::Stream, wording::clip};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::finding::EVIDENCE_CHARACTERS_MAX;

const LINE_BYTES_MAX: usize = 2000;

/// Most often one line, or one repaint of a progress bar. Entries sort in the order in which they were written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    pub event: Arc<Envelope>,
    /// In the event's text, which is far shorter than these allow.
    offset: u32,
    /// How many line breaks come before it in that text.
    breaks: u32,
    pub text: Arc<str>,
}

/// What the entries of one event share.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Envelope {
    pub time: Timestamp,
    pub file: Option<Arc<str>>,
    /// The event's line in its file, or else its position.
    order: u64,
    last_line: Option<u64>,
    position: u64,
    pub subject: Subject,
    pub stream: Stream,
    pub rank: Option<u32>,
    pub node: Option<Name>,
    /// Of its whole text.
    pub digest: u64,
}

impl Envelope {
    pub fn new(record: &Record, stream: Stream) -> Self {
        let origin = record.event.origin.as_ref();
        Self {
            time: record.time(),
            file: origin.map(|origin| origin.file.clone()),
            order: origin.map_or(record.position, |origin| origin.line),
            last_line: origin.and_then(|origin| origin.last_line),
            position: record.position,
            subject: record.event.subject.clone(),
            stream,
            rank: None,
            node: None,
            digest: 0,
        }
    }

    /// If so, its time is a guess unless its text shows one.
    pub fn is_from_text_file(&self) -> bool {
        self.last_line.is_some()
    }

    /// Whether it holds many lines of a file.
    pub fn is_block(&self) -> bool {
        self.last_line > Some(self.order)
    }

    /// Whether two records brought the same text.
    pub fn repeats(&self, other: &Self) -> bool {
        (self.time, self.rank, &self.node, self.digest) == (other.time, other.rank, &other.node, other.digest)
    }
}

impl Entry {
    pub fn new(event: Arc<Envelope>, offset: usize, breaks: u64, text: &str) -> Self {
        Self { event, offset: offset as u32, breaks: breaks.try_into().unwrap_or(u32::MAX), text: text.into() }
    }

    /// The entry for the end of an event's text, from `offset` on.
    pub fn rest(event: Arc<Envelope>, offset: usize, text: &str) -> Self {
        let breaks = event.last_line.map_or(0, |last| last.saturating_sub(event.order));
        Self::new(event, offset, breaks.saturating_sub(line_breaks(text.strip_suffix('\n').unwrap_or(text))), text)
    }

    /// An entry for each piece of this one's text.
    pub fn split(&self) -> Vec<Self> {
        let (mut entries, mut counter) = (Vec::new(), LineCounter::new(&self.text));
        each_piece(&self.text, |offset, text| {
            let breaks = u64::from(self.breaks) + counter.breaks_before(offset);
            entries.push(Self::new(self.event.clone(), self.offset as usize + offset, breaks, text));
        });
        entries
    }

    pub fn cite(&self, role: Role) -> Evidence {
        let event = &*self.event;
        let line = event.order.saturating_add(self.breaks.into()).min(event.last_line.unwrap_or(event.order));
        Evidence {
            role,
            position: event.position,
            time: event.time,
            subject: event.subject.clone(),
            text: clip(self.text.trim(), EVIDENCE_CHARACTERS_MAX).into(),
            file: event.file.clone(),
            line: event.file.is_some().then_some(line),
        }
    }

    fn place(&self) -> (Timestamp, &Option<Arc<str>>, u64, u32, &str) {
        (self.event.time, &self.event.file, self.event.order, self.offset, &self.text)
    }
}

impl Ord for Entry {
    fn cmp(&self, other: &Self) -> Ordering {
        self.place().cmp(&other.place())
    }
}

impl PartialOrd for Entry {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Entry {}

/// Counts through a text once, for offsets that only grow.
pub(super) struct LineCounter<'a> {
    text: &'a str,
    offset: usize,
    breaks: u64,
}

impl<'a> LineCounter<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, offset: 0, breaks: 0 }
    }

    pub fn breaks_before(&mut self, offset: usize) -> u64 {
        let offset = self.text.floor_char_boundary(offset);
        self.breaks += line_breaks(&self.text[self.offset..offset]);
        self.offset = offset;
        self.breaks
    }
}

fn line_breaks(text: &str) -> u64 {
    bytecount::count(text.as_bytes(), b'\n') as u64
}

/// Passes each line and each repaint that is not blank, cleaned, with its offset.
pub(super) fn each_piece(text: &str, mut take: impl FnMut(usize, &str)) {
    let mut start = 0;
    for end in memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()).chain([text.len()]) {
        let line = clean(&text[start..end]);
        let (bar, rest) = split_after_bar(&line);
        for (offset, piece) in [(start, bar), (start + 1, rest)] {
            if !piece.trim_start().is_empty() && !piece.starts_with(super::OWN_LINE_PREFIX) {
                take(offset, piece);
            }
        }
        start = end + 1;
    }
}

/// Without colour codes, control characters and no-break spaces, and without the middle if it is very long.
pub(super) fn clean(line: &str) -> Cow<'_, str> {
    let line = line.trim_end();
    let line: Cow<str> = match line.len() > LINE_BYTES_MAX {
        true => {
            let (start, end) = (
                line.floor_char_boundary(LINE_BYTES_MAX / 2),
                line.ceil_char_boundary(line.len() - LINE_BYTES_MAX / 2),
            );
            format!("{} … {}", &line[..start], &line[end..]).into()
        }
        false => line.into(),
    };
    // A log that was pasted from a web page or a chat.
    let line = if line.contains('\u{a0}') { line.replace('\u{a0}', " ").into() } else { line };
    if line.bytes().fold(false, |found, byte| found | (byte < b' ' && byte != b'\t')) {
        return anstream::adapter::strip_str(&line).to_string().into();
    }
    line
}

/// A progress bar ends with no line break, so what is written next lands on its line.
fn split_after_bar(line: &str) -> (&str, &str) {
    let end = line.contains("%|").then(|| line.find("%|")).flatten().and_then(|bar| {
        let rate = bar + line[bar..].find("/s").or_else(|| line[bar..].find("s/"))?;
        Some(rate + line[rate..].find(']')? + 1)
    });
    line.split_at(end.unwrap_or(line.len()))
}
