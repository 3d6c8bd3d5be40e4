//! Gathers the windows' clippings, and lets the repeats fall through.
//!
//! A full sieve is emptied, and never drops a kind to make room: a log of endless variety is slow, and not misread.

use std::collections::{BTreeMap, VecDeque};

use super::clippings::{Catch, Clipping, Kind, line_breaks};

/// Of the alarms that are taken out together, this many of the first and of the last come with their surroundings.
const FIRST_SURROUNDED: usize = 64;
const LAST_SURROUNDED: usize = 192;

#[derive(Default)]
pub(super) struct Sieve {
    kept: BTreeMap<Kind, Vec<Clipping>>,
    weight: usize,
    weight_max: usize,
    /// Windows are taken in order, so that what is kept does not depend on which thread is faster.
    waiting: BTreeMap<u64, Catch>,
    waiting_weight: usize,
    next_window: u64,
    breaks: u64,
    /// The offset of the end of what has been taken out.
    taken: u64,
}

impl Sieve {
    pub fn new(weight_max: usize) -> Self {
        Self { weight_max, ..Self::default() }
    }

    pub fn has_room(&self) -> bool {
        self.weight.max(self.waiting_weight) < self.weight_max
    }

    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    pub fn add(&mut self, window: u64, catch: Catch) {
        self.waiting_weight += catch.weight();
        self.waiting.insert(window, catch);
        self.admit();
    }

    fn admit(&mut self) {
        while self.weight < self.weight_max
            && let Some(catch) = self.waiting.remove(&self.next_window)
        {
            let weight = catch.weight();
            (self.waiting_weight, self.weight) = (self.waiting_weight - weight, self.weight + weight);
            for (kind, mut clipping) in catch.clippings {
                clipping.breaks += self.breaks;
                let dropped = kind.keep(self.kept.entry(kind).or_default(), clipping);
                self.weight -= dropped.map_or(0, |dropped| dropped.weight());
            }
            self.breaks += catch.breaks;
            self.next_window += 1;
        }
    }

    /// Each line once, in order, with its number. What was kept of one line's repaints is joined.
    pub fn take_lines(&mut self) -> VecDeque<(u64, Vec<u8>)> {
        let mut clippings = Vec::from_iter(std::mem::take(&mut self.kept).into_values().flatten());
        clippings.sort_by_key(|clipping| clipping.offset);
        let surrounded = Vec::from_iter(clippings.iter_mut().filter(|clipping| clipping.has_surroundings()));
        surrounded.into_iter().skip(FIRST_SURROUNDED).rev().skip(LAST_SURROUNDED).for_each(Clipping::drop_surroundings);
        clippings.sort_by_key(|clipping| clipping.offset);
        let mut lines = VecDeque::<(u64, Vec<u8>)>::new();
        for Clipping { offset, breaks, text, .. } in clippings {
            let (known, new) = text.split_at(self.taken.saturating_sub(offset).min(text.len() as u64) as usize);
            for (number, part) in (1 + breaks + line_breaks(known)..).zip(new.split_inclusive(|byte| *byte == b'\n')) {
                match lines.back_mut() {
                    Some((last, line)) if *last == number => line.extend(part),
                    _ => lines.push_back((number, part.into())),
                }
            }
            self.taken = self.taken.max(offset + text.len() as u64);
        }
        self.weight = 0;
        self.admit();
        lines
    }
}
