//! Reading files for a command: a progress bar on long input, and a note for each line that is left out.

use std::{
    convert::Infallible,
    sync::mpsc::{self, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::Duration,
};

use coroner_formats::{Merged, Progress};
use coroner_schema::{Event, wording::counted};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::terminal;

const BAR_DELAY: Duration = Duration::from_millis(500);
const BAR_INTERVAL: Duration = Duration::from_millis(100);
/// Past this many, bad lines are only counted.
const PROBLEMS_SHOWN_MAX: u64 = 100;

pub struct Reading {
    merged: Merged,
    bar: ProgressBar,
    /// The painter goes on until this is dropped.
    is_reading: mpsc::Sender<Infallible>,
    painter: JoinHandle<()>,
    events: u64,
    problems: u64,
}

impl Reading {
    pub fn new(merged: Merged) -> Self {
        let style =
            ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left").expect("valid template");
        let bar = ProgressBar::with_draw_target(Some(merged.total_bytes()), ProgressDrawTarget::hidden());
        let (is_reading, end) = mpsc::channel();
        let (painted, progress) = (bar.clone().with_style(style), merged.progress());
        let painter = thread::spawn(move || paint(&painted, &progress, &end));
        Self { merged, bar, is_reading, painter, events: 0, problems: 0 }
    }

    /// Fails if there was nothing to work on.
    pub fn finish(self) -> anyhow::Result<()> {
        drop(self.is_reading);
        self.painter.join().ok();
        if self.problems > PROBLEMS_SHOWN_MAX {
            terminal::note(format!("{} could not be read", counted(self.problems - PROBLEMS_SHOWN_MAX, "more line")));
        }
        anyhow::ensure!(self.events > 0, "nothing could be read");
        Ok(())
    }
}

/// It has a thread of its own, since gigabytes may be read between two events.
fn paint(bar: &ProgressBar, progress: &Progress, end: &mpsc::Receiver<Infallible>) {
    let goes_on_for = |time| end.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
    if goes_on_for(BAR_DELAY) {
        bar.set_draw_target(ProgressDrawTarget::stderr());
    }
    while goes_on_for(BAR_INTERVAL) {
        // Not while somebody is still typing or pasting.
        if progress.bytes() != bar.position() {
            bar.set_position(progress.bytes());
        }
    }
    bar.finish_and_clear();
}

impl Iterator for Reading {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        loop {
            match self.merged.next()? {
                Ok(event) => {
                    self.events += 1;
                    return Some(event);
                }
                Err(problem) => {
                    self.problems += 1;
                    if self.problems <= PROBLEMS_SHOWN_MAX {
                        self.bar.suspend(|| terminal::note(problem));
                    }
                }
            }
        }
    }
}
