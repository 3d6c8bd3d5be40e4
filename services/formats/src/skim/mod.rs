//! Reads a long log for a verdict, at the speed of memory.
//!
//! Every byte is screened, and few become events: the start, the end, and the lines around a word of alarm.

mod clippings;
mod sieve;
mod windows;

use std::{
    collections::VecDeque,
    io,
    sync::{Arc, LazyLock, Mutex},
    thread,
};

pub(crate) use self::windows::Input;
use self::{clippings::Catch, sieve::Sieve, windows::Windows};

const WINDOW_BYTES_MIN: usize = 32 * 1024;
/// A window stays in the processor's cache from when it is read until it has been screened.
const WINDOW_BYTES_MAX: usize = 512 * 1024;
/// They read a stream one at a time, so more would only wait.
static THREADS: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from).min(3));

/// What the judge looks for in a job's output.
pub trait Screen: Send + Sync {
    /// Where the next word of alarm begins, at or after `start`.
    fn find_alarm(&self, text: &[u8], start: usize) -> Option<usize>;

    /// The rank that a line's prefixes name.
    fn rank_of(&self, line: &str) -> Option<u32>;
}

/// What becomes of alarms of one wording.
#[derive(Clone, Copy)]
pub(crate) enum Repeats {
    /// The first and last few are kept, and the last of each rank.
    Thinned,
    /// Records may divide the output among attempts, and then a repeat is news.
    Kept,
}

/// Gives the lines that are kept, with their numbers, and then the error if the input could not be read to its end.
pub(crate) struct Skimmer {
    screen: Arc<dyn Screen>,
    repeats: Repeats,
    window_bytes: usize,
    windows: Windows,
    sieve: Mutex<Sieve>,
    lines: VecDeque<(u64, Vec<u8>)>,
}

impl Skimmer {
    /// It holds a small multiple of `memory_bytes`, however varied the log is.
    pub fn new(input: Input, screen: Arc<dyn Screen>, repeats: Repeats, memory_bytes: usize) -> Self {
        let window_bytes = memory_bytes.clamp(WINDOW_BYTES_MIN, WINDOW_BYTES_MAX);
        Self {
            screen,
            repeats,
            window_bytes,
            windows: Windows::new(input, window_bytes),
            sieve: Sieve::new(memory_bytes.max(WINDOW_BYTES_MIN)).into(),
            lines: VecDeque::new(),
        }
    }

    /// Goes on until the sieve is full or the input ends.
    fn sift(&self) {
        let mut buffer = vec![0; self.window_bytes];
        while lock(&self.sieve).has_room() {
            let Some(window) = self.windows.next(&mut buffer) else { return };
            let catch = Catch::of(&window, &*self.screen, self.repeats);
            lock(&self.sieve).add(window.number, catch);
        }
    }
}

impl Iterator for Skimmer {
    type Item = io::Result<(u64, Vec<u8>)>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.lines.is_empty() {
            if !self.windows.is_spent() {
                thread::scope(|scope| {
                    (1..*THREADS).for_each(|_| drop(scope.spawn(|| self.sift())));
                    self.sift();
                });
            } else if lock(&self.sieve).is_empty() {
                return self.windows.take_error().map(Err);
            }
            self.lines = lock(&self.sieve).take_lines();
        }
        self.lines.pop_front().map(Ok)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().expect("no thread panics while it sifts")
}

#[cfg(test)]
mod tests;
