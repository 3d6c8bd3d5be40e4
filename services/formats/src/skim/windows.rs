//! Cuts the input into windows that overlap, so that each can be screened by itself.

use std::{
    fs::File,
    io::{self, Read},
    ops::Range,
    os::unix::fs::FileExt,
    sync::{Arc, Mutex},
};

use super::lock;
use crate::source::{Progress, read_up_to};

const MARGINS_PER_WINDOW: usize = 32;
const MARGIN_BYTES_MIN: usize = 2048;

pub(crate) enum Input {
    /// One thread reads it at a time.
    Stream(Box<dyn Read + Send>),
    /// All threads read it at once, as far as `length`, since reading takes as long as screening.
    File { file: Arc<File>, length: u64, progress: Progress },
}

pub(super) struct Windows {
    margin: usize,
    rest: Mutex<Rest>,
}

/// What no thread has taken yet.
#[derive(Default)]
struct Rest {
    /// Until it has ended.
    input: Option<Input>,
    error: Option<io::Error>,
    /// The last two margins of a stream's window before.
    overlap: Vec<u8>,
    number: u64,
}

pub(super) struct Window<'a> {
    /// Counted from 0.
    pub number: u64,
    /// Of `text` in the input.
    pub offset: u64,
    pub text: &'a [u8],
    /// How much of each end is only there to show what surrounds the rest.
    pub margin: usize,
    pub is_last: bool,
}

impl Windows {
    pub fn new(input: Input, window_bytes: usize) -> Self {
        let margin = MARGIN_BYTES_MIN.max(window_bytes / MARGINS_PER_WINDOW);
        Self { margin, rest: Rest { input: Some(input), ..Rest::default() }.into() }
    }

    pub fn is_spent(&self) -> bool {
        lock(&self.rest).input.is_none()
    }

    pub fn take_error(&self) -> Option<io::Error> {
        lock(&self.rest).error.take()
    }

    pub fn next<'a>(&self, buffer: &'a mut [u8]) -> Option<Window<'a>> {
        let mut guard = lock(&self.rest);
        let rest = &mut *guard;
        let (number, stride) = (rest.number, buffer.len() - 2 * self.margin);
        let offset = number * stride as u64;
        let (length, unread) = match rest.input.as_mut()? {
            Input::Stream(stream) => {
                let mut length = rest.overlap.len();
                buffer[..length].copy_from_slice(&rest.overlap);
                rest.error = read_up_to(stream, buffer, &mut length).err();
                buffer[stride..].clone_into(&mut rest.overlap);
                (length, None)
            }
            Input::File { file, length, progress } => {
                progress.add(stride);
                ((*length - offset).min(buffer.len() as u64) as usize, Some(file.clone()))
            }
        };
        let is_last = length < buffer.len();
        rest.input.take_if(|_| is_last);
        rest.number += 1;
        drop(guard);

        if let Some(Err(error)) = unread.map(|file| file.read_exact_at(&mut buffer[..length], offset)) {
            *lock(&self.rest) = Rest { error: Some(error), ..Rest::default() };
            return None;
        }
        Some(Window { number, offset, text: &buffer[..length], margin: self.margin, is_last })
    }
}

impl Window<'_> {
    /// The part that no other window screens.
    pub fn own(&self) -> Range<usize> {
        let start = if self.number == 0 { 0 } else { self.margin };
        start..self.text.len() - if self.is_last { 0 } else { self.margin }
    }

    /// Where the next window would begin.
    pub fn next_start(&self) -> usize {
        self.text.len().saturating_sub(2 * self.margin)
    }
}
