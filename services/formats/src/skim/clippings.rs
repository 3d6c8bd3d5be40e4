//! What is worth keeping of one window.

use std::{collections::BTreeMap, ops::Range};

use super::{Repeats, Screen, windows::Window};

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
    pub text: Vec<u8>,
    /// The part of `text` that it was clipped for. The rest is its surroundings.
    core: Range<usize>,
}

/// Clippings of one kind say much the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// Kept whatever it says.
    Unique,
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
    pub fn of(window: &Window, screen: &dyn Screen, repeats: Repeats) -> Self {
        let text = window.text;
        let sample = line_at(window, window.own().end);
        let (mut places, kind_of_sample) = match repeats {
            Repeats::Thinned => (thinned_alarms(window, screen), Kind::Sample(Wording::of(&text[sample.clone()]))),
            Repeats::Kept => (all_alarms(window, screen), Kind::Unique),
        };
        places.push((kind_of_sample, sample));
        if window.number == 0 {
            places.push((Kind::Unique, 0..line_at(window, window.margin.min(text.len())).end));
        }
        if window.is_last {
            places.push((Kind::Unique, line_at(window, window.next_start()).end..text.len()));
        }
        let widen = |(kind, core): (Kind, Range<usize>)| match kind {
            Kind::Alarm(_) => (surroundings(window, core.clone()), core, kind),
            _ => (core.clone(), core, kind),
        };
        let mut places = Vec::from_iter(places.into_iter().map(widen));
        places.sort_by_key(|(place, ..)| place.start);

        let (mut counted, mut breaks) = (0, 0);
        let clip = |(place, core, kind): (Range<usize>, Range<usize>, Kind)| {
            breaks += line_breaks(&text[std::mem::replace(&mut counted, place.start)..place.start]);
            let (offset, core) = (window.offset + place.start as u64, core.start - place.start..core.end - place.start);
            (kind, Clipping { offset, breaks, text: text[place].into(), core })
        };
        let clippings = places.into_iter().map(clip).collect();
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

    pub fn has_surroundings(&self) -> bool {
        self.core.len() < self.text.len()
    }

    pub fn drop_surroundings(&mut self) {
        self.offset += self.core.start as u64;
        self.breaks += line_breaks(&self.text[..self.core.start]);
        self.text = self.text[self.core.clone()].into();
        self.core = 0..self.text.len();
    }
}

impl Kind {
    /// Adds to the first and last few of this kind, and returns the one that then gives way.
    pub fn keep<T>(self, kept: &mut Vec<T>, latest: T) -> Option<T> {
        let (first, last) = match self {
            Self::Unique => (usize::MAX, 0),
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

fn alarming_lines(window: &Window, screen: &dyn Screen) -> impl Iterator<Item = Range<usize>> {
    let next = |from| screen.find_alarm(window.text, from).filter(|alarm| *alarm < window.own().end);
    let line = move |from| next(from).map(|alarm| line_at(window, alarm));
    std::iter::successors(line(window.own().start), move |last| line(last.end))
}

fn all_alarms(window: &Window, screen: &dyn Screen) -> Vec<(Kind, Range<usize>)> {
    let mut places: Vec<(Kind, Range<usize>)> = Vec::new();
    for place in alarming_lines(window, screen).map(|line| surroundings(window, line)) {
        match places.last_mut() {
            Some((_, last)) if place.start <= last.end => last.end = last.end.max(place.end),
            _ => places.push((Kind::Unique, place)),
        }
    }
    places
}

fn thinned_alarms(window: &Window, screen: &dyn Screen) -> Vec<(Kind, Range<usize>)> {
    let (text, mut by_wording, mut by_rank) = (window.text, BTreeMap::new(), BTreeMap::new());
    for line in alarming_lines(window, screen) {
        let wording = Wording::of(&text[line.clone()]);
        // Taking a line apart is slow, and if one of a wording names no rank then none does.
        let (may_name_rank, lines) = by_wording.entry(wording).or_insert((true, Vec::new()));
        let prefixes = || String::from_utf8_lossy(&text[line.start..line.end.min(line.start + PREFIX_BYTES_MAX)]);
        match may_name_rank.then(|| screen.rank_of(&prefixes())).flatten() {
            Some(rank) => drop(by_rank.insert(Kind::OfRank(wording, rank), line.clone())),
            None => *may_name_rank &= !lines.is_empty(),
        }
        Kind::Alarm(wording).keep(lines, line);
    }
    let of_wording =
        |(wording, (_, lines)): (_, (_, Vec<_>))| lines.into_iter().map(move |line| (Kind::Alarm(wording), line));
    by_wording.into_iter().flat_map(of_wording).chain(by_rank).collect()
}

/// With its ending. A repaint of a progress bar counts as a line, and one that leaves the window is cut.
fn line_at(window: &Window, place: usize) -> Range<usize> {
    let text = window.text;
    let place = place - usize::from(place > 0 && is_crlf(text, place - 1));
    let start = memchr::memrchr2(b'\n', b'\r', &text[..place]).map_or(0, |end| end + 1);
    let end = memchr::memchr2(b'\n', b'\r', &text[place..]).map(|end| place + end);
    start..end.map_or(text.len(), |end| end + 1 + usize::from(is_crlf(text, end)))
}

/// Whole lines, no further than a margin to either side.
fn surroundings(window: &Window, line: Range<usize>) -> Range<usize> {
    let text = window.text;
    let (from, to) = (line.start.saturating_sub(window.margin), text.len().min(line.end + window.margin));
    let ends_a_line = |end: &usize| !is_crlf(text, *end);
    let before = memchr::memrchr2_iter(b'\n', b'\r', &text[from..line.start]).map(|end| from + end);
    let after = memchr::memchr2_iter(b'\n', b'\r', &text[line.end..to]).map(|end| line.end + end);
    let start = before.filter(ends_a_line).take(LINES_BEFORE_ALARM + 1).last().map_or(line.start, |end| end + 1);
    start..after.filter(ends_a_line).take(LINES_AFTER_ALARM).last().map_or(line.end, |end| end + 1)
}

fn is_crlf(text: &[u8], place: usize) -> bool {
    text[place..].starts_with(b"\r\n")
}

pub(super) fn line_breaks(text: &[u8]) -> u64 {
    bytecount::count(text, b'\n') as u64
}
