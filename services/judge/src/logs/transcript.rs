//! Keeps what matters of a log, in bounded memory.
//!
//! It keeps the tail, and the first and last few lines of each kind. Both are decided by the lines' places alone,
//! so the same lines are kept in whatever order they arrive, and a flood of one error cannot push out another.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    ops::Range,
    sync::Arc,
};

use coroner_schema::{
    Evidence, Record, Role, Strength,
    data::{LogWritten, Stream},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Catalogue,
    entry::{Entry, Envelope, LineCounter, each_piece},
    line::{Line, Shape},
};
use crate::small_map::{SmallMap, insert_in_order};

const TAIL_LINES: usize = 160;
/// Lines that no signature knows are sorted into this many kinds, by their letters.
const UNKNOWN_KINDS: u64 = 128;
/// Beyond this many, ranks share their kinds.
const RANK_KINDS: u32 = 1024;
const ECHOING_RANKS_MAX: usize = 1 << 16;
/// A longer event is screened, and only the lines around an alarming word are read.
const UNSCREENED_BYTES_MAX: usize = 32 * 1024;
const LINES_BEFORE_ALARM: usize = 8;
const LINES_AFTER_ALARM: usize = 3;

/// What is worth keeping of one attempt's or one node's log.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Transcript {
    /// Each in order.
    kinds: SmallMap<(Stream, Kind), Vec<Entry>>,
    /// When each rank last wrote an echo.
    echoes: BTreeMap<u32, Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Kind {
    Tail,
    /// The tail of a screened event as one entry, since most are dropped unread when the next comes.
    BlockEnd,
    Progress(Option<u32>),
    Signature(u64),
    Unknown(u64),
    /// A rank's errors, so that its last is kept however many other ranks wrote the same.
    OfRank(u32),
}

#[derive(Clone, Copy)]
enum Class {
    Plain,
    Progress,
    Echo(Kind),
    Error(Kind),
    Other(Kind),
}

/// The first and last pieces of each kind in one event, with their offsets.
#[derive(Default)]
struct Selection(BTreeMap<Kind, VecDeque<(usize, String)>>);

impl Kind {
    /// How many of its first and of its last lines are kept.
    fn quota(self) -> (usize, usize) {
        match self {
            Self::Tail => (0, TAIL_LINES),
            Self::BlockEnd => (0, 1),
            Self::Progress(Some(_)) | Self::OfRank(_) => (0, 3),
            Self::Progress(None) | Self::Signature(_) | Self::Unknown(_) => (4, 12),
        }
    }
}

impl Transcript {
    /// Records may come in any order, and more than once.
    pub fn read(&mut self, record: &Record, log: &LogWritten, catalogue: &Catalogue) {
        let (text, stream) = (&*log.text, log.stream.unwrap_or_default());
        let mut event = Envelope::new(record, stream);
        (event.rank, event.node) = (log.rank, log.node.clone());
        let is_screened = stream == Stream::Output && (text.len() > UNSCREENED_BYTES_MAX || event.is_block());

        let (mut selection, mut classes) = (Selection::default(), Classes::default());
        for (range, is_calm) in notable_ranges(text, is_screened.then_some(catalogue)) {
            each_piece(&text[range.clone()], |offset, piece| {
                let line = Line::parse(piece);
                let rank = line.rank.or(log.rank);
                let mut select = |kind| selection.add(kind, range.start + offset, piece);
                let is_progress = is_calm && line.shape() == Shape::Progress;
                match if is_progress { Class::Progress } else { classes.of(piece, &line, stream, catalogue) } {
                    Class::Plain => {}
                    Class::Progress => {
                        select(Kind::Progress(None));
                        rank.into_iter().for_each(|rank| select(Kind::Progress(Some(rank % RANK_KINDS))));
                    }
                    Class::Error(kind) => {
                        select(kind);
                        rank.into_iter().for_each(|rank| select(Kind::OfRank(rank % RANK_KINDS)));
                    }
                    Class::Echo(kind) => {
                        select(kind);
                        rank.into_iter().for_each(|rank| self.count_echo(rank, event.time));
                    }
                    Class::Other(kind) => select(kind),
                }
            });
        }
        let tail = lines_back(text, text.len(), TAIL_LINES);
        if !is_screened {
            each_piece(&text[tail..], |offset, piece| selection.add(Kind::Tail, tail + offset, piece));
        }
        // A text file's line is known by its number, and any other event by its time and text.
        if !event.is_from_text_file() {
            event.digest = hash(text.bytes());
            if selection.0.keys().chain([&Kind::BlockEnd]).any(|kind| self.holds_part_of(&event, *kind)) {
                return;
            }
        }
        let event = Arc::new(event);
        if is_screened {
            self.keep(Kind::BlockEnd, Entry::rest(event.clone(), tail, &text[tail..]));
        }

        let mut counter = LineCounter::new(text);
        for kinds in selection.in_order().chunk_by(|one, next| (one.0, &one.1) == (next.0, &next.1)) {
            let (offset, piece, _) = &kinds[0];
            let entry = Entry::new(event.clone(), *offset, counter.breaks_before(*offset), piece);
            kinds.iter().for_each(|(.., kind)| self.keep(*kind, entry.clone()));
        }
    }

    fn count_echo(&mut self, rank: u32, time: Timestamp) {
        let latest = self.echoes.entry(rank).or_insert(time);
        *latest = time.max(*latest);
        if self.echoes.len() > ECHOING_RANKS_MAX {
            self.echoes.pop_last();
        }
    }

    fn holds_part_of(&self, event: &Envelope, kind: Kind) -> bool {
        let entries = self.kinds.get(&(event.stream, kind)).into_iter().flatten().rev();
        entries.map(|known| &known.event).take_while(|known| known.time >= event.time).any(|known| known.repeats(event))
    }

    fn keep(&mut self, kind: Kind, entry: Entry) {
        let (first, last) = kind.quota();
        let entries = self.kinds.get_or_insert_with((entry.event.stream, kind), Vec::new);
        insert_in_order(entries, entry, Entry::cmp);
        if entries.len() > first + last {
            entries.remove(first);
        }
    }

    /// Takes out what was written at or after `time`.
    pub fn split_off(&mut self, time: Timestamp) -> Self {
        let mut later =
            Self { echoes: self.echoes.extract_if(.., |_, latest| *latest >= time).collect(), ..Self::default() };
        for (kind, entries) in self.kinds.iter_mut() {
            let earlier = entries.partition_point(|entry| entry.event.time < time);
            later.kinds.get_or_insert_with(*kind, || entries.split_off(earlier));
        }
        later
    }

    /// The last thing that was written, as supporting evidence.
    pub fn last_line(&self) -> Option<Evidence> {
        [Stream::Output, Stream::Controller, Stream::System].into_iter().find_map(|stream| self.last_of(stream))
    }

    /// The last thing that the job itself wrote.
    pub fn last_output(&self) -> Option<Evidence> {
        self.last_of(Stream::Output)
    }

    fn last_of(&self, stream: Stream) -> Option<Evidence> {
        let of_kind = |kind| self.kinds.get(&(stream, kind))?.last()?.split().pop();
        Some(of_kind(Kind::Tail).max(of_kind(Kind::BlockEnd))?.cite(Role::Supporting))
    }

    /// In no order, and some more than once.
    pub(super) fn entries(&self) -> impl Iterator<Item = Entry> {
        let of_kinds = |is_block| {
            let kinds = self.kinds.iter().filter(move |((_, kind), _)| (*kind == Kind::BlockEnd) == is_block);
            kinds.flat_map(|(_, entries)| entries)
        };
        of_kinds(false).cloned().chain(of_kinds(true).flat_map(Entry::split))
    }

    pub(super) fn ranks_that_echoed(&self, since: Timestamp) -> impl Iterator<Item = u32> {
        self.echoes.iter().filter(move |(_, latest)| **latest >= since).map(|(rank, _)| *rank)
    }
}

impl Selection {
    fn add(&mut self, kind: Kind, offset: usize, piece: &str) {
        let (first, last) = kind.quota();
        let pieces = self.0.entry(kind).or_default();
        let dropped = (pieces.len() == first + last).then(|| pieces.remove(first)).flatten();
        let mut text = dropped.map(|(_, text)| text).unwrap_or_default();
        piece.clone_into(&mut text);
        pieces.push_back((offset, text));
    }

    fn in_order(self) -> Vec<(usize, String, Kind)> {
        let of_kind =
            |(kind, pieces): (Kind, VecDeque<_>)| pieces.into_iter().map(move |(offset, text)| (offset, text, kind));
        let mut pieces: Vec<_> = self.0.into_iter().flat_map(of_kind).collect();
        pieces.sort();
        pieces
    }
}

/// Spares the patterns for the lines of one event that differ only in their prefixes and their long numbers.
#[derive(Default)]
struct Classes(HashMap<u64, Class>);

impl Classes {
    fn of(&mut self, text: &str, line: &Line, stream: Stream, catalogue: &Catalogue) -> Class {
        // Short numbers are often codes, which matter.
        let runs = line.message.as_bytes().chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit());
        let gist = runs.filter(|run| run.len() < 4 || !run[0].is_ascii_digit()).flatten().copied();
        let level = line.level.map_or(0, |level| 1 + level as u8);
        *self.0.entry(hash(gist.chain([level]))).or_insert_with(|| classify(text, line, stream, catalogue))
    }
}

fn classify(text: &str, line: &Line, stream: Stream, catalogue: &Catalogue) -> Class {
    if let Some(signature) = catalogue.find_in(text, line.message, stream) {
        let kind = Kind::Signature(hash(signature.name.bytes()));
        return match signature.strength {
            Strength::Echo => Class::Echo(kind),
            Strength::Weak | Strength::Strong | Strength::Decisive => Class::Error(kind),
            Strength::Report | Strength::Recovery | Strength::Harmless => Class::Other(kind),
        };
    }
    let kind = Kind::Unknown(hash(line.message.bytes().filter(u8::is_ascii_alphabetic).take(96)) % UNKNOWN_KINDS);
    match line.shape() {
        Shape::Progress => Class::Progress,
        Shape::Exception { .. } => Class::Error(kind),
        Shape::Other if !line.is_complaint() && !line.names_a_class() => Class::Plain,
        _ => Class::Other(kind),
    }
}

/// Whole lines, in order. With a catalogue's screen, only those around each alarming word, and the last.
/// Each range comes with whether it is known to hold no such word.
fn notable_ranges(text: &str, catalogue: Option<&Catalogue>) -> Vec<(Range<usize>, bool)> {
    let Some(screen) = catalogue.and_then(Catalogue::screen) else { return vec![(0..text.len(), false)] };
    let mut ranges: Vec<(Range<usize>, bool)> = Vec::new();
    let (mut searched, mut covered) = (0, 0);
    while covered < text.len() {
        let alarm = screen.find(text, searched);
        let (at, before) = alarm.map_or((text.len(), 0), |alarm| (alarm, LINES_BEFORE_ALARM));
        let start = if at <= covered { covered } else { covered + lines_back(&text[covered..], at - covered, before) };
        searched = lines_on(text, at, 1);
        covered = lines_on(text, searched, LINES_AFTER_ALARM);
        match ranges.last_mut() {
            Some((last, _)) if last.end == start => last.end = covered,
            _ => ranges.push((start..covered, alarm.is_none())),
        }
    }
    ranges
}

/// The start of the line that is `count` before the one at `offset`.
fn lines_back(text: &str, offset: usize, count: usize) -> usize {
    memchr::memrchr2_iter(b'\n', b'\r', &text.as_bytes()[..offset]).nth(count).map_or(0, |end| end + 1)
}

/// The end of the `count` lines from the one at `offset`.
fn lines_on(text: &str, offset: usize, count: usize) -> usize {
    memchr::memchr2_iter(b'\n', b'\r', &text.as_bytes()[offset..])
        .nth(count - 1)
        .map_or(text.len(), |end| offset + end + 1)
}

/// FNV-1a, which is the same on every machine and in every release.
fn hash(bytes: impl Iterator<Item = u8>) -> u64 {
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
}
