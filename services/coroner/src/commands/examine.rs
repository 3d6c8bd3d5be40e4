use std::path::PathBuf;

use clap::{Args, builder::BoolishValueParser};
use coroner_formats::Merged;
use coroner_judge::{
    examination::{Examination, latest_revisions},
    logs::{self, Catalogue},
};
use coroner_projectors::Archive;
use coroner_schema::{Body, Event, Name, Status, Verdict, data::JobExited, secrets::mask_event};

use crate::{
    arguments::{Files, Json, Judging},
    commands::trace::Destination,
    on_one_core,
    reading::Reading,
    records::each_record,
    terminal::Screen,
};

/// Judge files, folders or standard input, with no server
#[derive(Args)]
#[command(
    after_help = "Examples:\n  coroner examine train.log\n  coroner examine --history examples/race\n  kubectl logs my-pod | coroner examine -"
)]
pub struct Examine {
    /// Files, folders, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Print every revision of each verdict, not only the last
    #[arg(long, env = "CORONER_HISTORY", value_parser = BoolishValueParser::new())]
    history: bool,
    /// The status that the job exited with, for a log that does not say
    #[arg(long, env = "CORONER_EXIT_CODE", value_name = "CODE", allow_hyphen_values = true)]
    exit_code: Option<i64>,
    /// Also write the traces of what was read to this file, for Jaeger's UI
    #[arg(long, env = "CORONER_TRACE_FILE", value_name = "FILE")]
    trace_file: Option<PathBuf>,
    /// Also send those traces to the collector that OTEL_EXPORTER_OTLP_ENDPOINT names
    #[arg(long, env = "CORONER_SEND_TRACES", value_parser = BoolishValueParser::new(), conflicts_with = "trace_file")]
    send_traces: bool,
    #[command(flatten)]
    json: Json,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    judging: Judging,
}

pub fn run(arguments: Examine) -> anyhow::Result<()> {
    std::thread::spawn(Catalogue::warm_up);
    let policy = arguments.judging.policy()?;
    let catalogue = Catalogue::new(&policy);
    let mut examination = Examination::new(policy);
    let is_traced = arguments.send_traces || arguments.trace_file.is_some();
    let destination = is_traced.then(|| Destination::new(arguments.trace_file, "--trace-file")).transpose()?;
    let mut archive = is_traced.then(|| Archive::new(Name::default_site()));
    let merged = Merged::open(&arguments.paths, arguments.files.options())?;
    let merged = if catalogue.can_screen() { merged.skimming(Alarms(catalogue)) } else { merged };
    let mut reading = Reading::new(if is_traced { merged } else { merged.without_most_successes() });
    let mut position = 0;
    let (screen, is_json) = (Screen::new(arguments.files.zone.get()), arguments.json.is_wanted);
    let (mut printer, mut printed) =
        (Printer { screen, is_json, has_history: arguments.history, has_failure: false }, Ok(()));
    each_record(reading.by_ref().map(|event| with_exit_code(event, arguments.exit_code)), |mut record| {
        position = record.position;
        examination.observe(&record);
        if let Some(archive) = &mut archive {
            mask_event(&mut record.event);
            archive.tell(record);
        } else if printed.is_ok() {
            printed = printer.print(examination.take_final(), || None);
        }
    });
    reading.finish()?;

    let verdicts = examination.conclude();
    if let Some(archive) = &mut archive {
        archive.tell_history(&verdicts, position);
    }
    printed?;
    printer.print(verdicts, || Some(examination.nothing_failed()))?;
    printer.screen.flush()?;
    destination.zip(archive).map_or(Ok(()), |(destination, archive)| on_one_core(destination.deliver(archive)))
}

struct Alarms(Catalogue);

impl coroner_formats::Screen for Alarms {
    fn find_alarm(&self, text: &[u8], start: usize) -> Option<usize> {
        self.0.find_alarm(text, start)
    }

    fn rank_of(&self, line: &str) -> Option<u32> {
        logs::rank_of(line)
    }
}

struct Printer {
    screen: Screen,
    is_json: bool,
    has_history: bool,
    has_failure: bool,
}

impl Printer {
    /// `remark` is for when nothing has failed so far.
    fn print(&mut self, revisions: Vec<Verdict>, remark: impl FnOnce() -> Option<String>) -> std::io::Result<()> {
        let verdicts = if self.has_history || revisions.is_empty() { revisions } else { latest_revisions(revisions) };
        self.has_failure |= verdicts.iter().any(|verdict| verdict.status != Status::Withdrawn);
        if let Some(remark) = (!self.has_failure).then(remark).flatten() {
            self.screen.remark(&remark, self.is_json)?;
        }
        verdicts.iter().try_for_each(|verdict| self.screen.verdict(verdict, self.is_json))
    }
}

/// The end of a job's output becomes its exit, if the status is known.
fn with_exit_code(event: Event, exit_code: Option<i64>) -> Event {
    match &event.body {
        Body::LogWritten(log) if exit_code.is_some() && log.last == Some(true) && log.text.is_empty() => {
            Event { body: Body::JobExited(JobExited { exit_code, ..JobExited::default() }), origin: None, ..event }
        }
        _ => event,
    }
}
