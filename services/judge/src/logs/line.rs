//! Takes one line apart: who wrote it, at what level, and what shape its message has.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

const PREFIXES_MAX: usize = 12;
const BRACKET_BYTES_MAX: usize = 120;
/// The word before one of these is the name of a logger.
const NAMED_LEVELS: [&str; 5] = ["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"];

static EXCEPTION: LazyLock<Regex> = LazyLock::new(|| {
    compile(r"(?:^|[\s(])((?:\w+\.)*(?:[A-Z][\w$]*)?(?:Error|Exception|Interrupt)(?:\(\w+\))?)(?::|$)")
});
/// What Python prints under a traceback, whatever the class is called.
static CLASS: LazyLock<Regex> = LazyLock::new(|| compile(r"^(?:(?:\w+\.)+\w+|[A-Z][a-z]+[A-Z]\w*)(?::|$)"));
static FRAME: LazyLock<Regex> = LazyLock::new(|| {
    compile(r#"File "([^"]+)", line (\d+)(?:,? in (\S+))?|^\s*at ([\w.$/<>]+)\(([^()]*)\)|(/\S+\.py):(\d+) in (\S+)"#)
});
static PROGRESS: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"(?ix) \b(?:global_)?(?:steps?|iter|iterations?|epoch|batch|round|episode|shard|chunk|trial|update)[\ :=\#'\x22\[]{1,4}\d
        | (?:^|[\ (\[:=])\d+(?:it)?\ ?(?:/|of)\ *\d+(?:it)?(?:$|[\ )\],:]) | \d%\| | \d\ ?%\ (?:done|complete)
        | (?:loss|acc|accuracy|\bau(?:ro)?c|rmse|reward|residual|score|ppl)[\ :='\x22]{1,4}-?\d | \d\ ?(?:it|tok|tokens|samples|img|rows|examples|ns)/(?:s|day) | throughput[^:]{0,16}:\ [1-9]
        | \b(?:processed|wrote|written|embedded|indexed|scored|finished\ task)\ \d | ^\d+\s+-?\d+\.\d+\s+-?\d | \bjob\ \d+\ finished | \d\ ?[KMGT]i?B\ ?/\ ?[\d.]+\ ?[KMGT]i?B\ (?:written|copied|\() | ^Time\ =\ \d | \x22\ 200\b",
    )
});
static TROUBLE: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"(?ix) (?:^|[^_])error\b[^_=] | exception | fail(?:ed|ure|ing)\b[^=] | retry | retries | attempt | timed\ out | waiting | pending | kill(?:ed|ing)
        | abort | terminat | signal | shut | stopp | cleaning | closing | deleting | unable | cannot | could\ not | \blost\b | nodes\ are\ available | \d\ (?:ready|OK|online|healthy)\b | NCCL | \bnan\b[^\ ]",
    )
});
static COMPLAINT: LazyLock<Regex> = LazyLock::new(|| {
    compile(r"(?i)^(?:\S+:? ){0,2}\W*(?:error|fatal)\b[^_=]|^(?:failed to|cannot|could not|unable to) |\berror: ")
});

pub(super) fn compile(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).build().expect("the pattern is valid")
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Line<'a> {
    pub rank: Option<u32>,
    /// A launcher's label for the process, where that is not a rank.
    pub process: &'a str,
    pub host: Option<&'a str>,
    pub level: Option<Level>,
    /// What follows the prefixes, with its indentation.
    pub message: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    Info,
    Warning,
    Error,
    Fatal,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shape<'a> {
    TracebackStart,
    Frame(Frame<'a>),
    /// Python's word that the next traceback follows from the last.
    ChainLink,
    /// Python's word that the next traceback did not end the program.
    Ignored,
    /// An exception's name and message, and whether they open the message.
    Exception {
        text: &'a str,
        is_first: bool,
    },
    Progress,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Frame<'a> {
    pub file: &'a str,
    pub line: &'a str,
    pub function: &'a str,
    pub is_jvm: bool,
}

impl<'a> Line<'a> {
    pub fn parse(text: &'a str) -> Self {
        let mut line = Self { message: text, ..Self::default() };
        for count in 0..PREFIXES_MAX {
            let rest = line.message.trim_start();
            let (token, after) = rest.split_at(token_length(rest));
            if token.is_empty() || !line.take_prefix(token, after, count == 0) {
                break;
            }
            let after = after.strip_prefix(':').unwrap_or(after);
            line.message = after.strip_prefix(' ').unwrap_or(after);
        }
        line.level = line.level.or_else(|| level_field(line.message));
        // NCCL begins its lines with host:pid:thread.
        if line.message.contains(" NCCL ") {
            line.host = line.message.split_once(':').map(|(host, _)| host).filter(|host| is_host(host)).or(line.host);
        }
        line
    }

    fn take_prefix(&mut self, token: &'a str, after: &str, is_first: bool) -> bool {
        let inner = token.trim_matches(['[', ']', '(', ')', '{', '}', ':', ' ']);
        let is_time = |text: &str| {
            text.starts_with(|first: char| first.is_ascii_digit())
                && text.bytes().all(|byte| byte.is_ascii_digit() || b"-/:.,_+TZ".contains(&byte))
        };
        if let Some(level) = level(inner, after) {
            self.level = self.level.max(Some(level));
        } else if token.starts_with('[') && token.contains(']') {
            let label = ["rank", "Rank ", "RANK ", "default"].iter().find_map(|word| inner.strip_prefix(word));
            let mpi = token.ends_with('>').then(|| inner.split([',', ']']).nth(1)).flatten();
            self.rank = label.or(mpi).and_then(|number| number.parse().ok()).or(self.rank);
            self.level = self.level.max(inner.split([' ', ':', '/']).find_map(level_in_brackets));
            if let Some((letter, date)) = inner.split_once(' ').filter(|(letter, _)| letter.len() == 1) {
                self.level = self.level.max(level(letter, date));
            }
            if inner.starts_with("pod/") || is_worker(inner) {
                self.process = inner;
            }
        } else if token.starts_with('(') && token.contains("pid=") {
            self.process = inner;
            self.rank = inner.split_once("rank=").and_then(|(_, rest)| leading_number(rest)).or(self.rank);
        } else if is_first && token.ends_with(':') && inner.len() <= 5 && inner.parse::<u32>().is_ok() {
            self.rank = inner.parse().ok();
        } else if is_first && token.ends_with(':') && is_host(inner) {
            (self.process, self.host) = (inner, Some(inner));
        } else {
            let is_source =
                token.ends_with([']', '}']) && inner.rsplit_once(':').is_some_and(|(_, line)| is_time(line));
            let is_thread = self.level.is_some() && is_time(token) && !token.contains('/');
            let is_clock = is_time(token) && token.matches([':', '-', '/']).count() >= 2;
            let next = after.split_whitespace().find(|word| !matches!(*word, "-" | "|"));
            let is_logger = !is_first && self.level.is_none() && next.is_some_and(|word| NAMED_LEVELS.contains(&word));
            return is_source || is_thread || is_clock || is_logger || (!is_first && matches!(token, "-" | "|"));
        }
        true
    }

    pub fn shape(&self) -> Shape<'a> {
        let message = self.message.trim();
        if message.contains("Traceback (most recent call last)") {
            Shape::TracebackStart
        } else if let Some(frame) = Frame::parse(message) {
            Shape::Frame(frame)
        } else if message.starts_with("During handling of the above") || message.starts_with("The above exception was")
        {
            Shape::ChainLink
        } else if ["Exception ignored", "--- Logging error", "Error in atexit", "Exception in thread Thread"]
            .iter()
            .any(|start| message.starts_with(start))
        {
            Shape::Ignored
        } else if let Some(start) = exception_start(message) {
            let before = &message[..start];
            let is_first = matches!(before, "" | "Caused by: ") || before.starts_with("Exception in thread");
            Shape::Exception { text: &message[start..], is_first }
        } else if self.level <= Some(Level::Info) && PROGRESS.is_match(message.as_bytes()) && !self.is_troubled() {
            Shape::Progress
        } else {
            Shape::Other
        }
    }

    /// Whether it could be the line that ends a Python traceback.
    pub fn names_a_class(&self) -> bool {
        CLASS.is_match(self.message.trim_end().as_bytes())
    }

    /// Whether it reads as an error, by its level or its wording.
    pub fn is_complaint(&self) -> bool {
        self.level.map_or_else(|| COMPLAINT.is_match(self.message.trim().as_bytes()), |level| level >= Level::Error)
    }

    pub fn is_troubled(&self) -> bool {
        TROUBLE.is_match(self.message.as_bytes())
    }

    /// Whether its writer meant only to inform or to warn.
    pub fn is_aside(&self) -> bool {
        let is_warning = || ["Warning: ", "warning: ", "WARNING"].iter().any(|word| self.message.contains(word));
        self.level.map_or_else(is_warning, |level| level <= Level::Warning)
    }
}

impl<'a> Frame<'a> {
    fn parse(message: &'a str) -> Option<Self> {
        if !(message.contains("File \"") || message.starts_with("at ") || message.starts_with('│')) {
            return None;
        }
        let found = FRAME.captures(message.as_bytes())?;
        let part = |number| found.get(number).and_then(|part| message.get(part.range()));
        if let Some(function) = part(4) {
            let (file, line) = part(5)?.split_once(':').unwrap_or_default();
            return Some(Self { file, line, function, is_jvm: true });
        }
        let first = if part(1).is_some() { 1 } else { 6 };
        Some(Self {
            file: part(first)?,
            line: part(first + 1)?,
            function: part(first + 2).unwrap_or_default(),
            is_jvm: false,
        })
    }

    /// Whether it is in the job's own code, and not in a library or a launcher.
    pub fn is_own(&self) -> bool {
        const LIBRARY_PATHS: [&str; 7] =
            ["-packages/", "-packages\\", "/lib/python", "/lib64/python", "/bin/", "<frozen", ".pyx"];
        const LIBRARY_PACKAGES: [&str; 8] =
            ["java", "jdk.", "sun.", "scala.", "org.apache.", "py4j.", "io.netty.", "com.google."];
        match self.is_jvm {
            _ if self.is_platforms() => false,
            true => !self.file.is_empty() && !LIBRARY_PACKAGES.iter().any(|package| self.function.starts_with(package)),
            false => !LIBRARY_PATHS.iter().any(|path| self.file.contains(path)),
        }
    }

    /// Whether it is in the code with which an orchestrator runs the job.
    pub fn is_platforms(&self) -> bool {
        const PACKAGES: [&str; 6] =
            ["hudson.", "jenkins.", "org.jenkinsci.", "org.apache.hadoop.yarn.server.", "cromwell.engine.", "azkaban."];
        const PATHS: [&str; 18] = [
            "/.sky/sky_app/",
            "/sky/jobs/",
            "/sky/skylet/",
            "/airflow/jobs/",
            "/airflow/executors/",
            "/ray/dashboard/",
            "/ray/autoscaler/",
            "/sky/server/",
            "/prefect/server/",
            "/prefect/workers/",
            "/dagster/_daemon/",
            "/dstack/_internal/server/",
            "/clearml_agent/",
            "/snakemake_executor_plugin",
            "/snakemake/scheduler",
            "/metaflow/runtime.py",
            "/prefect/runner/",
            "/torchx/schedulers/",
        ];
        match self.is_jvm {
            true => PACKAGES.iter().any(|package| self.function.starts_with(package)),
            false => PATHS.iter().any(|path| self.file.contains(path)),
        }
    }
}

impl std::fmt::Display for Frame<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.file, self.line)?;
        match self.function {
            "" | "<module>" => Ok(()),
            function => write!(f, " in {function}"),
        }
    }
}

fn exception_start(message: &str) -> Option<usize> {
    if !["Error", "Exception", "Interrupt"].iter().any(|word| message.contains(word)) {
        return None;
    }
    let name = EXCEPTION.captures(message.as_bytes())?.get(1)?;
    // Any program may begin a line with "Error:", and it is not an exception.
    (name.as_bytes() != b"Error").then_some(name.start())
}

/// A bracket with what it holds, or else a word.
fn token_length(text: &str) -> usize {
    let word = || text.find(char::is_whitespace).unwrap_or(text.len());
    let (open, close) = match text.bytes().next() {
        Some(b'[') => (b'[', b']'),
        Some(b'(') => (b'(', b')'),
        _ => return word(),
    };
    let mut depth = 0;
    let end = text.bytes().take(BRACKET_BYTES_MAX).position(|byte| {
        depth += i32::from(byte == open) - i32::from(byte == close);
        depth == 0
    });
    let Some(end) = end.map(|end| end + 1) else { return word() };
    let has_mpi_label = text[end..].starts_with("<stdout>") || text[end..].starts_with("<stderr>");
    if has_mpi_label { end + "<stdout>".len() } else { end }
}

fn level(word: &str, after: &str) -> Option<Level> {
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    // glog writes the level as one letter before the date, and others as one letter before a time or a path.
    let is_letter = match word.len() {
        1 => after.split_whitespace().next().is_some_and(|next| next.contains(['-', '/'])),
        4 | 5 | 9 => word.get(1..).is_some_and(is_digits),
        _ => false,
    };
    let name = word.split(':').next()?;
    match if is_letter { word.get(..1)? } else { name } {
        "INFO" | "DEBUG" | "TRACE" | "NOTICE" => Some(Level::Info),
        "WARN" | "WARNING" => Some(Level::Warning),
        "ERROR" | "SEVERE" => Some(Level::Error),
        "FATAL" | "CRITICAL" => Some(Level::Fatal),
        "I" | "D" if is_letter => Some(Level::Info),
        "W" if is_letter => Some(Level::Warning),
        "E" if is_letter => Some(Level::Error),
        "F" if is_letter => Some(Level::Fatal),
        _ => None,
    }
}

/// There it may be written `[Fatal]` or `[info]` too.
fn level_in_brackets(word: &str) -> Option<Level> {
    let is_name = ["info", "warning", "error", "fatal"].iter().any(|name| name.eq_ignore_ascii_case(word));
    if is_name { level(&word.to_ascii_uppercase(), "") } else { level(word, "") }
}

/// The level of a line in logfmt or JSON.
fn level_field(message: &str) -> Option<Level> {
    // `contains` is far quicker to say no.
    let message = Some(message).filter(|message| message.contains("level"))?;
    let (_, rest) = message.split_once("level=").or_else(|| message.split_once("\"level\":"))?;
    level(&rest.trim_start_matches([' ', '"']).split([' ', '"']).next()?.to_ascii_uppercase(), "")
}

fn is_host(word: &str) -> bool {
    let is_plain = word.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b".-".contains(&byte));
    let is_program = ["python", "slurmstepd", "pip"].iter().any(|program| word.starts_with(program));
    let is_name_or_address = word.starts_with(char::is_alphabetic) || word.parse::<std::net::Ipv4Addr>().is_ok();
    is_plain && is_name_or_address && !is_program && word.contains(|letter: char| letter.is_ascii_digit())
}

/// As `w0`, `worker-3` and `worker 10.0.0.4` are.
fn is_worker(label: &str) -> bool {
    let rest = label.strip_prefix("worker").or_else(|| label.strip_prefix('w'));
    rest.and_then(|rest| leading_number(rest.trim_start_matches([' ', '-', '_']))).is_some()
}

fn leading_number(text: &str) -> Option<u32> {
    text[..text.bytes().take_while(u8::is_ascii_digit).count()].parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixes_give_the_rank_and_the_level() {
        for (text, rank, level, message) in [
            ("[rank13]:   File \"a.py\"", Some(13), None, "  File \"a.py\""),
            ("[rank1]:[E422 21:37:44.1 Group.cpp:616] [Rank 1] Watchdog", Some(1), Some(Level::Error), "Watchdog"),
            ("[1,12]<stderr>:terminate called", Some(12), None, "terminate called"),
            (" 7: KeyError: 'a'", Some(7), None, "KeyError: 'a'"),
            ("(worker3, rank=3, pid=18, ip=10.0.0.8) IndexError: x", Some(3), None, "IndexError: x"),
            ("gpu-07: [default2]:ValueError: x", Some(2), None, "ValueError: x"),
            ("E 01-10 03:12:31 controller.py:412] OSError: x", None, Some(Level::Error), "OSError: x"),
            ("W0422 21:37:50.357000 44046 torch/api.py:897] Sending", None, Some(Level::Warning), "Sending"),
            ("[2026-01-01, 10:00:00 UTC] {task.py:19} INFO - step 5", None, Some(Level::Info), "step 5"),
            ("2026-01-01 10:00:00,120 INFO 12/40 done", None, Some(Level::Info), "12/40 done"),
            ("2026-01-01 10:00:00,120 - toolkit - INFO - No GPUs", None, Some(Level::Info), "No GPUs"),
            ("[W 2026-01-01 10:00:00,120] Trial 3 failed", None, Some(Level::Warning), "Trial 3 failed"),
            ("I think so", None, None, "I think so"),
        ] {
            let line = Line::parse(text);
            assert_eq!((line.rank, line.level, line.message), (rank, level, message), "{text}");
        }
    }

    #[test]
    fn a_host_is_told_from_other_labels() {
        for (label, is_host) in [("gpu-07", true), ("10.0.0.4", true), ("29.475s", false), ("python3", false)] {
            assert_eq!(Line::parse(&format!("{label}: a")).host, is_host.then_some(label));
        }
    }

    #[test]
    fn progress_is_told_from_other_lines_with_numbers() {
        for (text, is_progress) in [
            ("Epoch: [1][1150/2200]\tTime 0.310", true),
            ("Epoch: [0]  [500/7393]  class_error: 86.22  loss: 32.0", true),
            ("{'loss': 0.6791, 'epoch': 0.95}", true),
            (" 71%|███████   | 5021/7087 [09:41<08:12,  4.19it/s]", true),
            ("2890\t121.44\tray::Worker.save", false),
            ("Retrying in 1s [Retry 1/5].", false),
            ("waiting for pods: 0/4 created", false),
            ("WARNING step 5 overflowed", false),
            ("frame #3: c10::TensorImpl::release_resources()", false),
        ] {
            assert_eq!(Line::parse(text).shape() == Shape::Progress, is_progress, "{text}");
        }
    }
}
