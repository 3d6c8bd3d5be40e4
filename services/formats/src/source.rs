//! One file, read a piece at a time: decompressed, decoded, cut into lines and parsed.

use std::{
    borrow::Cow,
    fs::File,
    io::{self, BufRead, BufReader, Cursor, Read},
    os::unix::fs::FileExt,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use coroner_schema::limits::REQUEST_BYTES_MAX;
use encoding_rs_io::DecodeReaderBytesBuilder;
use jiff::Timestamp;

use crate::{
    Format, Options, Parsed, Problem, Screen,
    parser::{Context, Lines, Parser},
    paths::STANDARD_INPUT,
    skim::{Input, Repeats, Skimmer},
    skypilot::database,
};

pub(crate) const PIECE_BYTES: usize = 128 * 1024;
/// A longer line is passed on in parts.
const LINE_BYTES_MAX: usize = REQUEST_BYTES_MAX;

/// How many bytes have been read, as they are on disk.
#[derive(Clone, Default)]
pub struct Progress(Arc<AtomicU64>);

pub(crate) struct Source {
    pub context: Context,
    pub is_compressed: bool,
    /// How much is read at a time.
    pub piece_bytes: usize,
    input: Box<dyn Read + Send>,
    /// The file behind `input`, unless that is known to be another text than the file's own bytes.
    file: Option<Arc<File>>,
    progress: Progress,
    /// Once it is set, it has the input.
    skimmer: Option<Skimmer>,
    parser: Option<(Format, Box<dyn Parser>)>,
    /// Its first `unparsed` bytes are the start of a line whose end has not been read. The rest is room to read into,
    /// which is kept so that it need not be cleared for each piece.
    buffer: Vec<u8>,
    unparsed: usize,
    next_line: u64,
    has_yielded: bool,
}

impl Source {
    pub fn open(path: &Path, options: &Options, progress: &Progress) -> io::Result<Self> {
        if path == Path::new(STANDARD_INPUT) {
            return Self::new("stdin", Timestamp::now(), io::stdin(), options, progress);
        }
        Self::of_file(path, File::open(path)?, options, progress)
    }

    pub fn of_file(path: &Path, file: File, options: &Options, progress: &Progress) -> io::Result<Self> {
        let modified_at = file.metadata()?.modified()?.try_into().map_err(io::Error::other)?;
        let file = Arc::new(file);
        let source = Self::new(&path.to_string_lossy(), modified_at, file.clone(), options, progress)?;
        Ok(Self { file: Some(file), ..source })
    }

    pub fn new(
        name: &str,
        modified_at: Timestamp,
        input: impl Read + Send + 'static,
        options: &Options,
        progress: &Progress,
    ) -> io::Result<Self> {
        let mut input = BufReader::new(Counted { input, progress: progress.clone() });
        let mut options = options.clone();
        let (is_compressed, input): (_, Box<dyn Read + Send>) = match input.fill_buf()? {
            // Its parser opens it by name, and is given one line to set it off.
            start if start.starts_with(database::MAGIC) => {
                options.format = Some(Format::SkypilotDatabase);
                (false, Box::new(&b"database\n"[..]))
            }
            _ => decompress(input)?,
        };
        Ok(Self {
            context: Context { file: name.into(), modified_at, options },
            is_compressed,
            piece_bytes: PIECE_BYTES,
            input: Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)),
            file: None,
            progress: progress.clone(),
            skimmer: None,
            parser: None,
            buffer: Vec::new(),
            unparsed: 0,
            next_line: 1,
            has_yielded: false,
        })
    }

    /// Known once something has been read.
    pub fn format(&self) -> Option<Format> {
        self.parser.as_ref().map(|(format, _)| *format)
    }

    /// Whether it is a job's output of more than two pieces. It is for a source that has not been read from, and what
    /// it looks at is put back.
    pub fn is_long_output(&mut self, parsed: &mut Parsed) -> bool {
        self.fill(2 * self.piece_bytes, parsed);
        let mut start = std::mem::take(&mut self.buffer);
        start.truncate(std::mem::take(&mut self.unparsed));
        let format = (start.len() == 2 * self.piece_bytes).then(|| {
            let piece = &start[..self.piece_bytes];
            let lines = &piece[..memchr::memrchr(b'\n', piece).map_or(piece.len(), |end| end + 1)];
            self.format_of(&with_lines_ended(encoding_rs::UTF_8.decode_without_bom_handling(lines).0))
        });
        self.file.take_if(|file| !begins_with(file, &start));
        self.input = Box::new(Cursor::new(start).chain(self.take_input()));
        let output = format.flatten().filter(|format| matches!(format, Format::Text | Format::Container));
        self.parser = output.map(|format| (format, format.parser(self.context.clone())));
        output.is_some()
    }

    /// Only if it [is a long output](Self::is_long_output).
    pub fn skim(&mut self, screen: Arc<dyn Screen>, repeats: Repeats, memory_bytes: usize) {
        let stream = Input::Stream(self.take_input());
        let file = self.file.take().and_then(|file| {
            // A file that the kernel makes up as it is read has no length.
            let length = file.metadata().ok()?.len();
            (length > 0).then(|| Input::File { file, length, progress: self.progress.clone() })
        });
        self.skimmer = Some(Skimmer::new(file.unwrap_or(stream), screen, repeats, memory_bytes));
    }

    /// Parses the next piece, and returns its size. Zero means that there is no more, at least for now.
    pub fn read(&mut self, parsed: &mut Parsed) -> usize {
        if self.skimmer.is_some() {
            return self.read_skimmed(parsed);
        }
        let held = self.unparsed;
        self.fill(held + self.piece_bytes, parsed);
        let size = self.unparsed - held;
        match memchr::memrchr(b'\n', &self.buffer[held..self.unparsed]) {
            // A title alone shows neither the format nor the time, and the line under it may have no ending.
            Some(last) if self.parser.is_none() && self.is_title_and_unfinished_line(held + last) => {}
            Some(last) => self.parse(held + last + 1, parsed),
            None if self.unparsed > LINE_BYTES_MAX => self.parse(self.unparsed, parsed),
            None => {}
        }
        size
    }

    fn read_skimmed(&mut self, parsed: &mut Parsed) -> usize {
        let mut size = 0;
        while size < self.piece_bytes
            && let Some(line) = self.skimmer.as_mut().and_then(Iterator::next)
        {
            match line {
                Ok((number, line)) => {
                    size += line.len();
                    (self.next_line, self.unparsed, self.buffer) = (number, line.len(), line);
                    self.parse(self.unparsed, parsed);
                }
                Err(error) => self.give_up(&error, parsed),
            }
        }
        size
    }

    fn fill(&mut self, end: usize, parsed: &mut Parsed) {
        let mut room = self.unparsed;
        while self.unparsed == room && room < end {
            // By degrees, since thousands of small files may be open.
            room = self.buffer.len().max(2 * self.unparsed + 4096).min(end);
            self.buffer.resize(self.buffer.len().max(room), 0);
            if let Err(error) = read_up_to(&mut self.input, &mut self.buffer[..room], &mut self.unparsed) {
                self.give_up(&error, parsed);
            }
        }
    }

    /// What came before the fault is still read, as from an archive that was cut short.
    fn give_up(&mut self, error: &io::Error, parsed: &mut Parsed) {
        self.take_input();
        self.has_yielded = true;
        parsed.problems.push(Problem::of_file(&*self.context.file, format!("cannot be read to its end: {error}")));
    }

    fn take_input(&mut self) -> Box<dyn Read + Send> {
        std::mem::replace(&mut self.input, Box::new(io::empty()))
    }

    fn is_title_and_unfinished_line(&self, last_break: usize) -> bool {
        let (title, rest) = self.buffer[..self.unparsed].split_at(last_break);
        rest.len() > 1 && !title.trim_ascii().contains(&b'\n')
    }

    /// The file ends here for good.
    pub fn finish(&mut self, parsed: &mut Parsed) {
        self.parse(self.unparsed, parsed);
        let before = parsed.len();
        if let Some((_, parser)) = &mut self.parser {
            parser.finish(parsed);
        }
        if !self.has_yielded && before == parsed.len() {
            let why = match self.parser {
                Some((format, _)) => format!("was read as {format}, and has no line that coroner uses"),
                None => "is empty".into(),
            };
            parsed.problems.push(Problem::of_file(&*self.context.file, why));
        }
    }

    fn format_of(&self, start: &str) -> Option<Format> {
        (!start.trim().is_empty()).then(|| self.context.options.format.unwrap_or_else(|| Format::recognise(start)))
    }

    fn parse(&mut self, length: usize, parsed: &mut Parsed) {
        let (mut text, _) = encoding_rs::UTF_8.decode_without_bom_handling(&self.buffer[..length]);
        if self.parser.is_none() {
            text = with_lines_ended(text);
            self.parser = self.format_of(&text).map(|format| (format, format.parser(self.context.clone())));
        }
        if let Some((_, parser)) = self.parser.as_mut().filter(|_| length > 0) {
            let before = parsed.len();
            parser.read(Lines { text: &text, first: self.next_line }, parsed);
            self.has_yielded |= parsed.len() > before;
        }
        self.next_line += bytecount::count(text.as_bytes(), b'\n') as u64;
        self.buffer.copy_within(length..self.unparsed, 0);
        self.unparsed -= length;
    }
}

/// A pipe does not, nor does a file that was decompressed or decoded.
fn begins_with(file: &File, text: &[u8]) -> bool {
    let mut start = [0; 16];
    file.read_exact_at(&mut start, 0).is_ok() && text.starts_with(&start)
}

/// In a job's output a bare CR repaints a progress bar. In any other format it ends a line.
fn with_lines_ended(start: Cow<str>) -> Cow<str> {
    let lines = (start.contains('\r') && !start.contains('\n')).then(|| start.replace('\r', "\n"));
    lines.filter(|lines| Format::recognise(lines) != Format::Text).map_or(start, Cow::Owned)
}

/// Reads into `buffer` from `filled` on, until it is full or the input ends. `filled` holds even after an error.
pub(crate) fn read_up_to(input: &mut impl Read, buffer: &mut [u8], filled: &mut usize) -> io::Result<()> {
    while *filled < buffer.len() {
        match input.read(&mut buffer[*filled..]) {
            Ok(0) => break,
            Ok(size) => *filled += size,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Also says whether it was compressed.
pub(crate) fn decompress(mut input: impl BufRead + Send + 'static) -> io::Result<(bool, Box<dyn Read + Send>)> {
    Ok(match input.fill_buf()? {
        [0x1f, 0x8b, ..] => (true, Box::new(flate2::bufread::MultiGzDecoder::new(input))),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => (true, Box::new(zstd::Decoder::with_buffer(input)?)),
        _ => (false, Box::new(input)),
    })
}

impl Progress {
    pub fn bytes(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub(crate) fn add(&self, bytes: usize) {
        self.0.fetch_add(bytes as u64, Ordering::Relaxed);
    }
}

struct Counted<R> {
    input: R,
    progress: Progress,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let size = self.input.read(buffer)?;
        self.progress.add(size);
        Ok(size)
    }
}
