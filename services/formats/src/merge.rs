//! Many files as one stream of events in order of time, in bounded memory.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    io::{self, Cursor},
    path::PathBuf,
    sync::Arc,
};

use coroner_schema::Event;
use jiff::Timestamp;

use crate::{
    Format, Options, Parsed, Problem, Screen, Upload,
    companions::Companions,
    lookahead::Lookahead,
    paths::files_in,
    records::{Records, Telling},
    skim::Repeats,
    slurm::{Chronicle, Placement},
    source::{PIECE_BYTES, Progress, Source},
    stamper::Stamper,
    text::names,
};

/// How much input is held back, over all files, to put a file's own events in order.
const LOOKAHEAD_BYTES: usize = 8 * 1024 * 1024;
/// They show what was read, and since when.
const SUCCESSES_KEPT: usize = 1000;
const PIECE_BYTES_MIN: usize = 16 * 1024;

/// Every event has a `time`.
pub struct Merged {
    files: Vec<Sorted>,
    heads: BinaryHeap<Reverse<(Moment, usize)>>,
    /// What the files of records say together. It is there once every file has been opened.
    telling: Option<Telling>,
    reading: Reading,
    companions: Companions,
    ready: VecDeque<Event>,
}

type Content = Arc<[u8]>;
pub(crate) type Moment = (Option<Timestamp>, u8);

struct Reading {
    options: Options,
    gives_ids: bool,
    successes_max: usize,
    screen: Option<Arc<dyn Screen>>,
    lookahead_bytes: usize,
    progress: Progress,
    problems: VecDeque<Problem>,
    records: Records,
}

struct Sorted {
    path: PathBuf,
    /// Set if it is not on disk.
    content: Option<Content>,
    /// Otherwise it was found in a folder.
    is_named: bool,
    format: Format,
    source: Option<(Source, Stamper)>,
    ready: VecDeque<Event>,
    held: Lookahead,
    modified_at: Timestamp,
    /// Set if it is the output of one of Slurm's jobs.
    placement: Option<Placement>,
}

impl Merged {
    /// Fails if one of `paths` does not exist, or if they hold no file.
    pub fn open(paths: &[PathBuf], options: Options) -> Result<Self, Problem> {
        let files = files_in(paths)?;
        if let (Some(path), []) = (paths.first(), files.as_slice()) {
            return Err(Problem::of_file(path, "holds no files"));
        }
        Ok(Self::new(files.into_iter().map(|path| (paths.contains(&path), path, None)).collect(), options))
    }

    pub fn of_uploads(uploads: Vec<Upload>, options: Options) -> Self {
        Self::new(uploads.into_iter().map(|upload| (true, upload.name, Some(upload.content))).collect(), options)
    }

    fn new(files: Vec<(bool, PathBuf, Option<Content>)>, options: Options) -> Self {
        let lookahead_bytes = LOOKAHEAD_BYTES / files.len().max(1);
        let sorted = |(is_named, path, content)| Sorted {
            is_named,
            path,
            content,
            format: Format::Text,
            source: None,
            ready: VecDeque::new(),
            held: Lookahead::default(),
            modified_at: Timestamp::MIN,
            placement: None,
        };
        let (progress, problems) = (Progress::default(), VecDeque::new());
        Self {
            files: files.into_iter().map(sorted).collect(),
            heads: BinaryHeap::new(),
            telling: None,
            reading: Reading {
                options,
                gives_ids: false,
                successes_max: usize::MAX,
                screen: None,
                lookahead_bytes,
                progress,
                problems,
                records: Records::default(),
            },
            companions: Companions::default(),
            ready: VecDeque::new(),
        }
    }

    /// Gives every event an id, so that a log takes it only once.
    pub fn with_ids(mut self) -> Self {
        self.reading.gives_ids = true;
        self
    }

    /// For one who wants only verdicts: of the jobs that Slurm shows to have simply completed, all but the first few
    /// are left out. They are most of an export, and bear on no verdict.
    pub fn without_most_successes(mut self) -> Self {
        self.reading.successes_max = SUCCESSES_KEPT;
        self
    }

    /// For one who wants only verdicts: a job's long output is skimmed for the lines that bear on one.
    pub fn skimming(mut self, screen: impl Screen + 'static) -> Self {
        self.reading.screen = Some(Arc::new(screen));
        self
    }

    pub fn progress(&self) -> Progress {
        self.reading.progress.clone()
    }

    /// The size on disk of all that is to be read, as far as it is known.
    pub fn total_bytes(&self) -> u64 {
        self.files.iter().filter_map(|file| file.path.metadata().ok()).map(|metadata| metadata.len()).sum()
    }

    fn open_files(&mut self) -> Telling {
        let (mut long_outputs, mut are_plain_logs) = (Vec::new(), true);
        for file in &mut self.files {
            file.open(&mut self.reading);
            if self.reading.screen.is_some() && file.is_long_output(&mut self.reading) {
                long_outputs.push(file);
            } else {
                // A file of records gives no event, and so is read to its end.
                file.peek(&mut self.reading);
                are_plain_logs &= file.format.is_plain_log();
            }
        }
        let repeats = if are_plain_logs { Repeats::Thinned } else { Repeats::Kept };
        for file in long_outputs {
            if let Some(((source, _), screen)) = file.source.as_mut().zip(self.reading.screen.clone()) {
                source.skim(screen, repeats, self.reading.lookahead_bytes);
            }
            file.peek(&mut self.reading);
        }
        let mut records = std::mem::take(&mut self.reading.records);
        let mut telling = records.tell(&self.reading.options, self.reading.gives_ids, None);
        telling.slurm.successes_left = self.reading.successes_max;
        self.reading.problems.extend(records.complaint(&telling));
        if telling.peek().is_some() {
            self.companions.enrol_records();
        }
        let has_slurm = telling.slurm.peek().is_some();
        for index in 0..self.files.len() {
            if has_slurm {
                self.files[index].place(&telling.slurm, &mut self.reading);
            }
            self.queue(index);
            let file = &self.files[index];
            if let Some(first) = file.ready.front() {
                self.companions.enrol(file.format, first);
            }
        }
        telling
    }

    /// The next event of the records, unless a file has an earlier one.
    fn next_of_records(&mut self) -> Option<Event> {
        let telling = self.telling.as_mut()?;
        let Some(next) = telling.peek().map(moment) else {
            self.reading.problems.extend(telling.slurm.take_problems());
            return None;
        };
        self.heads.peek().is_none_or(|Reverse((head, _))| next <= *head).then(|| telling.next())?
    }

    fn queue(&mut self, index: usize) {
        if let Some(event) = self.files[index].peek(&mut self.reading) {
            self.heads.push(Reverse((moment(event), index)));
        }
    }
}

impl Iterator for Merged {
    type Item = Result<Event, Problem>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.telling.is_none() {
            self.telling = Some(self.open_files());
        }
        while self.ready.is_empty() && self.reading.problems.is_empty() {
            if let Some(event) = self.next_of_records() {
                return Some(Ok(event));
            }
            let Some(Reverse((_, index))) = self.heads.pop() else { break };
            let event = self.files[index].ready.pop_front()?;
            self.companions.pass(self.files[index].format, event, &mut self.ready);
            self.queue(index);
        }
        self.reading.problems.pop_front().map(Err).or_else(|| self.ready.pop_front().map(Ok))
    }
}

impl Sorted {
    fn source(&self, options: &Options, progress: &Progress) -> io::Result<Source> {
        let Some(content) = self.content.clone() else { return Source::open(&self.path, options, progress) };
        Source::new(&self.path.to_string_lossy(), Timestamp::now(), Cursor::new(content), options, progress)
    }

    fn open(&mut self, reading: &mut Reading) {
        let folder = || (!self.is_named).then(|| names::job_of_ranks(&self.path)).flatten();
        let options = Options { job: reading.options.job.clone().or_else(folder), ..reading.options.clone() };
        match self.source(&options, &reading.progress) {
            Ok(mut source) => {
                source.piece_bytes = (reading.lookahead_bytes / 2).clamp(PIECE_BYTES_MIN, PIECE_BYTES);
                self.modified_at = source.context.modified_at;
                let stamper = Stamper::new(self.modified_at);
                self.source = Some((source, stamper));
            }
            Err(error) => reading.problems.push_back(Problem::of_file(&self.path, error)),
        }
    }

    fn is_long_output(&mut self, reading: &mut Reading) -> bool {
        let mut parsed = Parsed::default();
        let is_long_output = self.source.as_mut().is_some_and(|(source, _)| source.is_long_output(&mut parsed));
        reading.problems.extend(parsed.problems);
        is_long_output
    }

    fn place(&mut self, chronicle: &Chronicle, reading: &mut Reading) {
        let first = self.ready.front().filter(|_| self.format == Format::Text);
        let Some(mut placement) = first.and_then(|first| Placement::of(first.subject.name(), chronicle)) else {
            return;
        };
        // A pipe cannot be read twice.
        if placement.needs_survey()
            && (self.content.is_some() || self.path.is_file())
            && let Ok(mut source) = self.source(&reading.options, &Progress::default())
        {
            let mut parsed = Parsed::default();
            while source.read(&mut parsed) > 0 {
                parsed.events.drain(..).for_each(|event| placement.survey(&event, &reading.options.zone));
            }
        }
        if let Some(line) = placement.unknown_until() {
            let message =
                format!("up to line {line} is of an attempt that the records lack; run sacct with --duplicates");
            reading.problems.push_back(Problem::of_file(&self.path, message));
        }
        self.ready.retain_mut(|event| placement.place(event, self.modified_at));
        self.held.retain(|event| placement.place(event, self.modified_at));
        self.placement = Some(placement);
    }

    fn peek(&mut self, reading: &mut Reading) -> Option<&Event> {
        while self.ready.is_empty() && self.source.is_some() {
            self.refill(reading);
        }
        self.ready.front()
    }

    /// Reads a piece, and releases what that pushes out of the window, or everything at the end of the file.
    fn refill(&mut self, reading: &mut Reading) {
        let Some((mut source, mut stamper)) = self.source.take() else { return };
        let (mut parsed, mut size) = (Parsed::default(), 0);
        let has_more = loop {
            let piece = source.read(&mut parsed);
            size += piece;
            // After a short piece, another read shows that the file has ended, so that it can be closed.
            if piece == 0 || piece >= source.piece_bytes {
                break piece > 0;
            }
        };
        if !has_more {
            source.finish(&mut parsed);
        }
        self.format = source.format().unwrap_or(self.format);
        let source = has_more.then_some(source);
        for event in &mut parsed.events {
            if reading.gives_ids {
                stamper.identify(event);
            }
            stamper.date(event);
        }
        if let Some(placement) = &self.placement {
            parsed.events.retain_mut(|event| placement.place(event, self.modified_at));
        }
        reading.records.gather(&mut parsed, None);
        reading.problems.extend(parsed.problems);
        self.held.add(size, parsed.events);
        let window_bytes = if has_more && !self.format.is_plain_log() { reading.lookahead_bytes } else { 0 };
        self.held.release(window_bytes, &mut self.ready);
        self.source = source.map(|source| (source, stamper));
    }
}

pub(crate) fn moment(event: &Event) -> Moment {
    (event.time, event.body.event_type().lifecycle_order())
}
