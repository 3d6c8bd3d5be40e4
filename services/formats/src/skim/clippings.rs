//! What is worth keeping of one window.

use std::{collections::BTreeMap, ops::Range};

use super::{Screen, windows::Window};

const LINES_BEFORE_ALARM: usize = 8;
/// Enough to show that the work went on.
const LINES_AFTER_ALARM: usize = 12;
/// What a clipping weighs beside its text.
const CLIPPING_BYTES: usize = 128;
/// A rank is named within this much of the start of its line.
const PREFIX_BYTES_MAX: usize = 160;

/// A number for each letter that is not also a hexadecimal digit, and 0 for any other byte.
static LETTER_VALUES: [u64; 256] = {
    let (mut values, mut byte) = ([0; 256], 0);
    while byte < values.len() {
        if matches!(byte as u8, b'g'..=b'z' | b'G'..=b'Z') {
            values[byte] = (byte as u64 | 0x9e37_79b9_7f4a_7c00).wrapping_pow(15).rotate_left(byte as u32);
        }
        byte += 1;
    }
    values
};

pub(super) struct Catch {
    /// In order.
    pub clippings: Vec<(Kind, Clipping)>,
    /// How many lines end before the next window.
    pub breaks: u64,
}

pub(super) struct Clipping {
    /// In the stream.
    pub offset: u64,
    /// How many lines end before it: in its window, until the sieve knows of those before that.
    pub breaks: u64,
    pub text: Box<[u8]>,
}

/// Clippings of one kind say much the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// The start or the end of the log.
    Edge,
    /// A line with a word of alarm, and those around it.
    Alarm(Wording),
    /// Such a line alone, so that every rank that wrote it is known.
    OfRank(Wording, u32),
    /// One line of each window, to show what the job was doing in between.
    Sample(Wording),
}

/// The sum of a line's letters, which is quick to take and blind to times, counters and addresses.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Wording(u64);

impl Catch {
    pub fn of(window: &Window, screen: &dyn Screen) -> Self {
        let text = window.text;
        let mut places = alarms(window, screen);
        let sample = line_at(window, window.own().end);
        places.push((Kind::Sample(Wording::of(&text[sample.clone()])), sample));
        if window.number == 0 {
            places.push((Kind::Edge, 0..line_at(window, window.margin.min(text.len())).end));
        }
        if window.is_last {
            places.push((Kind::Edge, line_at(window, window.next_start()).end..text.len()));
        }
        places.sort_by_key(|(_, place)| place.start);

        let (mut counted, mut breaks) = (0, 0);
        let mut clip = |place: Range<usize>| {
            breaks += line_breaks(&text[std::mem::replace(&mut counted, place.start)..place.start]);
            Clipping { offset: window.offset + place.start as u64, breaks, text: text[place].into() }
        };
        let clippings = places.into_iter().map(|(kind, place)| (kind, clip(place))).collect();
        Self { clippings, breaks: breaks + line_breaks(&text[counted..]) - line_breaks(&text[window.next_start()..]) }
    }

    pub fn weight(&self) -> usize {
        self.clippings.iter().map(|(_, clipping)| clipping.weight()).sum()
    }
}

impl Clipping {
    pub fn weight(&self) -> usize {
        CLIPPING_BYTES + self.text.len()
    }
}

impl Kind {
    /// Adds to the first and last few of this kind, and returns the one that then gives way.
    pub fn keep<T>(self, kept: &mut Vec<T>, latest: T) -> Option<T> {
        let (first, last) = match self {
            Self::Edge => (1, 1),
            Self::Alarm(_) | Self::Sample(_) => (2, 4),
            Self::OfRank(..) => (0, 1),
        };
        let dropped = (kept.len() == first + last).then(|| kept.remove(first));
        kept.push(latest);
        dropped
    }
}

impl Wording {
    fn of(line: &[u8]) -> Self {
        Self(line.iter().fold(0, |sum, byte| sum.wrapping_add(LETTER_VALUES[usize::from(*byte)])))
    }
}

fn alarms(window: &Window, screen: &dyn Screen) -> Vec<(Kind, Range<usize>)> {
    let (text, own) = (window.text, window.own());
    let (mut by_wording, mut by_rank) = (BTreeMap::new(), BTreeMap::new());
    let mut searched = own.start;
    while let Some(alarm) = screen.find_alarm(text, searched).filter(|alarm| *alarm < own.end) {
        let line = line_at(window, alarm);
        let wording = Wording::of(&text[line.clone()]);
        // Taking a line apart is slow, and if one of a wording names no rank then none does.
        let (may_name_rank, lines) = by_wording.entry(wording).or_insert((true, Vec::new()));
        let prefixes = || String::from_utf8_lossy(&text[line.start..line.end.min(line.start + PREFIX_BYTES_MAX)]);
        match may_name_rank.then(|| screen.rank_of(&prefixes())).flatten() {
            Some(rank) => drop(by_rank.insert(Kind::OfRank(wording, rank), line.clone())),
            None => *may_name_rank &= !lines.is_empty(),
        }
        searched = line.end;
        Kind::Alarm(wording).keep(lines, line);
    }
    let with_context = by_wording.into_iter().flat_map(|(wording, (_, lines))| {
        lines.into_iter().map(move |line| (Kind::Alarm(wording), surroundings(window, line)))
    });
    with_context.chain(by_rank).collect()
}

/// With its ending. A repaint of a progress bar counts as a line, and one that leaves the window is cut.
fn line_at(window: &Window, place: usize) -> Range<usize> {
    let (before, after) = window.text.split_at(place);
    let start = memchr::memrchr2(b'\n', b'\r', before).map_or(0, |end| end + 1);
    start..memchr::memchr2(b'\n', b'\r', after).map_or(window.text.len(), |end| place + end + 1)
}

/// Whole lines, no further than a margin to either side.
fn surroundings(window: &Window, line: Range<usize>) -> Range<usize> {
    let text = window.text;
    let (from, to) = (line.start.saturating_sub(window.margin), text.len().min(line.end + window.margin));
    let ends_a_line = |end: &usize| !text[*end..].starts_with(b"\r\n");
    let before = memchr::memrchr2_iter(b'\n', b'\r', &text[from..line.start]).map(|end| from + end);
    let after = memchr::memchr2_iter(b'\n', b'\r', &text[line.end..to]).map(|end| line.end + end);
    let start = before.filter(ends_a_line).take(LINES_BEFORE_ALARM + 1).last().map_or(line.start, |end| end + 1);
    start..after.filter(ends_a_line).take(LINES_AFTER_ALARM).last().map_or(line.end, |end| end + 1)
}

pub(super) fn line_breaks(text: &[u8]) -> u64 {
    bytecount::count(text, b'\n') as u64
}
