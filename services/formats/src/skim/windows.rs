//! Cuts a stream into windows that overlap, so that each can be screened by itself.

use std::{
    io::{self, Read},
    ops::Range,
};

use crate::source::read_up_to;

const MARGINS_PER_WINDOW: usize = 32;
const MARGIN_BYTES_MIN: usize = 2048;

pub(super) struct Windows {
    /// Until it has ended.
    input: Option<Box<dyn Read + Send>>,
    pub error: Option<io::Error>,
    margin: usize,
    /// The last two margins of the window before.
    overlap: Vec<u8>,
    number: u64,
    offset: u64,
}

pub(super) struct Window<'a> {
    /// Counted from 0.
    pub number: u64,
    /// Of `text` in the stream.
    pub offset: u64,
    pub text: &'a [u8],
    /// How much of each end is only there to show what surrounds the rest.
    pub margin: usize,
    pub is_last: bool,
}

impl Windows {
    pub fn new(input: Box<dyn Read + Send>, window_bytes: usize) -> Self {
        let margin = MARGIN_BYTES_MIN.max(window_bytes / MARGINS_PER_WINDOW);
        Self { input: Some(input), error: None, margin, overlap: Vec::new(), number: 0, offset: 0 }
    }

    pub fn is_spent(&self) -> bool {
        self.input.is_none()
    }

    pub fn next<'a>(&mut self, buffer: &'a mut [u8]) -> Option<Window<'a>> {
        let input = self.input.as_mut()?;
        let mut length = self.overlap.len();
        buffer[..length].copy_from_slice(&self.overlap);
        self.error = read_up_to(input, buffer, &mut length).err();
        let (text, is_last) = (&buffer[..length], length < buffer.len());
        let window = Window { number: self.number, offset: self.offset, text, margin: self.margin, is_last };
        self.input.take_if(|_| is_last);
        text[window.next_start()..].clone_into(&mut self.overlap);
        self.number += 1;
        self.offset += window.next_start() as u64;
        Some(window)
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
