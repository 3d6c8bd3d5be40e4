//! What no single line says and several show together. Each function is one rule.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use coroner_schema::{Cause, Strength, data::Stream};
use regex::bytes::Regex;

use super::{
    account::quote,
    advice,
    clue::{Clue, Passage, Severity},
    doubt::is_unexplained_trouble,
    exit::Exit,
    line::{Shape, compile},
    survival::{Progress, STALL_SECONDS},
};

/// This many different programs that fault on one GPU, and on no other, are not all wrong.
const PROGRAMS_ON_A_BAD_GPU: usize = 3;
/// A scheduler's warning signal comes at most this long before the limit.
const WARNING_SECONDS_MAX: i64 = 10 * 60;
/// A job that made a step this shortly before it was given up had not hung.
const RECENT_STEP_SECONDS: i64 = 60;
/// A rank may write this many lines as it finishes.
const LAST_LINES: usize = 3;

pub(super) fn infer<'a>(
    passages: &'a [Passage<'a>],
    clues: &[Clue<'a>],
    progress: &Progress<'a>,
    exit: Exit,
) -> Vec<Clue<'a>> {
    [
        fault_that_stays_with_one_gpu(clues),
        gpu_that_was_full_from_the_start(passages, clues, progress),
        crash_in_own_code(passages, clues),
        crash_in_own_binary(passages, clues),
        ranks_in_different_collectives(clues),
        timeout_while_a_rank_worked(clues, progress),
        rank_that_finished_early(passages, clues),
        signal_near_the_time_limit(passages, clues),
        healthy_work_written_off(clues, progress, exit),
        controller_that_complained(passages, clues, exit),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn captured<'a, const N: usize>(regex: &Regex, passage: &Passage<'a>) -> Option<[&'a str; N]> {
    let text = &passage.entry.text;
    let (_, parts) = regex.captures(text.as_bytes())?.extract::<N>();
    Some(parts.map(|part| std::str::from_utf8(part).unwrap_or_default()))
}

fn fault_that_stays_with_one_gpu<'a>(clues: &[Clue<'a>]) -> Option<Clue<'a>> {
    static XID: LazyLock<Regex> = LazyLock::new(|| compile(r"Xid \(([^)]+)\).* name=([^,<]+),"));
    let faults: Vec<_> = clues.iter().filter(|clue| clue.is("xid-program")).collect();
    let (devices, programs): (BTreeSet<_>, BTreeSet<_>) = faults
        .iter()
        .filter_map(|fault| captured(&XID, fault.passage))
        .map(|[device, program]| (device, program))
        .unzip();
    let last = faults
        .last()
        .filter(|last| !last.is_survived && devices.len() == 1 && programs.len() >= PROGRAMS_ON_A_BAD_GPU)?;
    let summary = format!(
        "{} different programs faulted on the same GPU and on no other, so the device is at fault",
        programs.len()
    );
    Some(Clue::inferred(
        last.passage,
        Cause::GpuFault,
        Strength::Decisive,
        summary,
        "Take the node out of service, run the GPU's diagnostics, and retry elsewhere.",
    ))
}

/// A job that cannot even open its GPU has put nothing on it yet.
fn gpu_that_was_full_from_the_start<'a>(
    passages: &'a [Passage<'a>],
    clues: &[Clue<'a>],
    progress: &Progress<'a>,
) -> Option<Clue<'a>> {
    const OPENINGS: [&str; 2] = ["set_device", "_lazy_init"];
    /// These take next to no memory, and open the GPU if nothing else has.
    const LIGHT_CALLS: [&str; 4] = ["barrier", "mem_get_info", "init_process_group", "_new_process_group_helper"];
    let error =
        clues.iter().find(|clue| clue.is("gpu-context-oom") && !clue.is_survived && progress.last().is_none())?;
    let traceback = (passages[..error.passage.index].iter().rev())
        .filter(|passage| passage.is_by_writer_of(error.passage))
        .take_while(|passage| passage.shape != Shape::TracebackStart);
    let mut calls = traceback
        .filter_map(|passage| if let Shape::Frame(frame) = passage.shape { Some(frame.function) } else { None });
    let innermost = calls.next()?;
    let mut is_starting = || calls.any(|call| call.starts_with("init") || call.starts_with("setup"));
    (OPENINGS.contains(&innermost) || LIGHT_CALLS.contains(&innermost) && is_starting()).then(|| {
        let summary = "The job's GPU had no memory to give before the job had used any";
        let advice = "Retry on another node. On this one, see with nvidia-smi whether another process holds the GPU, and look for an Xid in the kernel log.";
        Clue::inferred(error.passage, Cause::GpuFault, Strength::Strong, summary, advice)
    })
}

/// Python's fault handler prints the crashing thread's stack, innermost call first.
fn crash_in_own_code<'a>(passages: &'a [Passage<'a>], clues: &[Clue<'a>]) -> Option<Clue<'a>> {
    let crash = clues.iter().find(|clue| clue.is("segmentation-fault") && !clue.is_survived)?;
    let stack =
        passages[crash.passage.index..].iter().skip_while(|passage| !passage.line.message.contains("Current thread"));
    let mut frames =
        stack.filter_map(|passage| if let Shape::Frame(frame) = passage.shape { Some(frame) } else { None });
    let frame = frames.find(|frame| !frame.file.contains("/ctypes/")).filter(|frame| frame.is_own())?;
    let advice = "Look at the native call on that line; run it under gdb or a sanitizer to see the bad access.";
    let clue = Clue::inferred(
        crash.passage,
        Cause::UserError,
        Strength::Weak,
        "The job crashed with a segmentation fault in its own code",
        advice,
    );
    Some(Clue { frame: Some(frame), severity: Severity::Raised, ..clue })
}

/// As Open MPI, UCX, gdb and the sanitizers print a native stack, innermost call first.
fn crash_in_own_binary<'a>(passages: &'a [Passage<'a>], clues: &[Clue<'a>]) -> Option<Clue<'a>> {
    static FRAME: LazyLock<Regex> = LazyLock::new(|| compile(r"(?:\[ ?\d+\] \S*/|#\d+ +0x\w+ in |^ ?\d+ +0x\w+ )\S"));
    static HANDLER: LazyLock<Regex> =
        LazyLock::new(|| compile(r"libpthread|libc[.-]|libuc[sp]|sig(?:action|nal)|\?\?"));
    static LIBRARY: LazyLock<Regex> = LazyLock::new(|| compile(r"/usr/|/opt/|/lib|\.so\b|python"));
    let crash = clues.iter().find(|clue| clue.is("segmentation-fault") && !clue.is_survived)?;
    let has = |regex: &Regex, passage: &Passage| regex.is_match(passage.entry.text.as_bytes());
    let frame = passages[crash.passage.index..].iter().find(|line| has(&FRAME, line) && !has(&HANDLER, line))?;
    (!has(&LIBRARY, frame)).then(|| {
        let summary = "The job crashed with a segmentation fault in its own code";
        Clue::inferred(
            frame,
            Cause::UserError,
            Strength::Weak,
            summary,
            "Run it under gdb or a sanitizer to see the bad access.",
        )
    })
}

static COLLECTIVE: LazyLock<Regex> = LazyLock::new(|| compile(r"SeqNum=(\d+), OpType=(\w+), NumelIn=(\d+)"));

fn ranks_in_different_collectives<'a>(clues: &[Clue<'a>]) -> Option<Clue<'a>> {
    let mut operations = BTreeMap::new();
    let timeouts = clues.iter().filter(|clue| clue.is("collective-timeout") && !clue.is_survived);
    timeouts.filter_map(|clue| Some((clue, captured(&COLLECTIVE, clue.passage)?))).find_map(|(clue, [number, operation, size])| {
        let has_one_size = ["ALLREDUCE", "BROADCAST"].contains(&operation) || operation.ends_with("GATHER_BASE") || operation.ends_with("SCATTER_BASE");
        let size = if has_one_size { size } else { "" };
        let is_pairwise = ["SEND", "RECV", "COALESCED"].contains(&operation);
        let differs = !is_pairwise && *operations.entry(number).or_insert((operation, size)) != (operation, size);
        differs.then(|| {
            let summary = format!("Ranks timed out in different operations at collective {number}, so they took different paths through the code");
            let advice = "Make every rank call the same collectives in the same order; TORCH_DISTRIBUTED_DEBUG=DETAIL shows where they part.";
            Clue::inferred(clue.passage, Cause::UserError, Strength::Weak, summary, advice)
        })
    })
}

/// A bar that has run for as long as the others waited shows a rank that was busy, and not dead.
fn timeout_while_a_rank_worked<'a>(clues: &[Clue<'a>], progress: &Progress<'a>) -> Option<Clue<'a>> {
    static WAIT: LazyLock<Regex> = LazyLock::new(|| compile(r"NumelIn=1, .*Timeout\(ms\)=(\d+)"));
    static BAR: LazyLock<Regex> = LazyLock::new(|| compile(r"\[([\d:]+)<"));
    let timeout = clues.iter().find(|clue| clue.is("collective-timeout"))?;
    let waited = captured::<1>(&WAIT, timeout.passage)?[0].parse::<i64>().ok()? / 1000;
    let worked = seconds(captured::<1>(&BAR, progress.last()?)?[0])?;
    ((worked - waited).abs() <= waited / 10).then(|| {
        let summary = "One rank was still working when the barrier at which the others waited for it timed out";
        let advice = "Do the one-rank work before the job starts, or raise the process group's timeout.";
        Clue { rank: None, ..Clue::inferred(timeout.passage, Cause::UserError, Strength::Weak, summary, advice) }
    })
}

fn rank_that_finished_early<'a>(passages: &'a [Passage<'a>], clues: &[Clue<'a>]) -> Option<Clue<'a>> {
    static DONE: LazyLock<Regex> = LazyLock::new(|| {
        compile(
            r"(?i)\b(?:training|epoch \d+|all \w+) (?:is )?(?:done|finished|complete)|finished training|(?:data|input)\w* exhausted|early stopping(?:,| triggered| at )|finished linking network",
        )
    });
    let echo = clues.iter().find(|clue| clue.strength == Strength::Echo && !clue.is_survived)?;
    let is_labelled = |line: &Passage| line.rank().is_some() || !line.line.process.is_empty();
    let others = passages[..echo.passage.index]
        .iter()
        .rev()
        .filter(|line| is_labelled(line) && !line.is_by_writer_of(echo.passage));
    let last = others
        .take(LAST_LINES)
        .take_while(|line| !line.is_progress())
        .find(|line| DONE.is_match(line.line.message.as_bytes()))?;
    let is_waiting = is_labelled(echo.passage) && (echo.is("peer-lost") || echo.is("collective-timeout"));
    let is_alone = !clues.iter().any(|clue| clue.names_a_cause() && !clue.is_survived && !clue.is_complaint());
    (is_waiting && is_alone).then(|| {
        let summary = "One rank finished its work while the others still waited for it";
        let advice = "Give every rank the same number of batches, or have those that finish early join the others.";
        Clue::inferred(last, Cause::UserError, Strength::Weak, summary, advice)
    })
}

fn signal_near_the_time_limit<'a>(passages: &'a [Passage<'a>], clues: &[Clue<'a>]) -> Option<Clue<'a>> {
    static TIMES: LazyLock<Regex> =
        LazyLock::new(|| compile(r"(?i)(?:RunTime|Elapsed)=([\d:-]+)\s.*TimeLimit=([\d:-]+)"));
    let mut records = passages.iter().filter(|passage| passage.entry.text.contains("imit="));
    let (passage, [ran, limit]) =
        records.rfind(|_| true).and_then(|passage| Some((passage, captured(&TIMES, passage)?)))?;
    let is_near = seconds(limit)? - seconds(ran)? <= WARNING_SECONDS_MAX.min(seconds(limit)? / 10);
    let is_explained =
        clues.iter().any(|clue| clue.is_stop() && clue.strength == Strength::Decisive && !clue.is_hearsay());
    (is_near && !is_explained).then(|| {
        let summary = format!("The job was stopped after {ran}, just short of its time limit of {limit}");
        Clue::inferred(
            passage,
            Cause::TimeLimit,
            Strength::Strong,
            summary,
            "Resume from the checkpoint, or ask for more time.",
        )
    })
}

/// A check that failed while the work went on says more about the check than about the machine.
fn healthy_work_written_off<'a>(clues: &[Clue<'a>], progress: &Progress<'a>, exit: Exit) -> Option<Clue<'a>> {
    let was_working = |check: &Clue| {
        progress.last().is_some()
            && !clues.iter().any(|clue| clue.is("collective-timeout") && !clue.is_survived)
            && progress.seconds_past(check.passage).is_none_or(|seconds| seconds >= -RECENT_STEP_SECONDS)
    };
    clues.iter().find_map(|clue| {
        let cause = clue.signature()?.if_healthy?;
        let (strength, sign_of_life) = match progress.seconds_past(clue.passage) {
            Some(seconds @ 1..STALL_SECONDS) => {
                (Strength::Strong, format!("the job was still making progress {seconds} s after one had failed"))
            }
            Some(..=0) if was_working(clue) && clue.is("worker-given-up") => {
                (Strength::Weak, "it had just made progress".into())
            }
            // A dead machine reports no signal.
            None | Some(..=0) if was_working(clue) && matches!(exit, Exit::Signal(_)) && clue.is("heartbeat-lost") => {
                (Strength::Weak, "its machine lived to report the kill".into())
            }
            _ => return None,
        };
        let summary = format!("The orchestrator gave the job up when its checks timed out, though {sign_of_life}");
        let advice = "Resume from the last checkpoint, and give the orchestrator's health check more time.";
        let is_ended_otherwise = clues.iter().any(|other| !other.is_survived && other.strength == Strength::Decisive);
        (!is_ended_otherwise).then(|| Clue::inferred(clue.passage, cause, strength, summary, advice))
    })
}

/// The job gave no status and wrote no error, and its controller wrote one that is not about it.
fn controller_that_complained<'a>(passages: &'a [Passage<'a>], clues: &[Clue<'a>], exit: Exit) -> Option<Clue<'a>> {
    if exit != Exit::Unstated || clues.iter().any(|clue| !clue.is_survived && clue.strength > Strength::Report) {
        return None;
    }
    let error =
        passages.iter().find(|line| line.entry.event.stream == Stream::Controller && is_unexplained_trouble(line))?;
    let summary = format!("The job wrote no error, but its controller wrote \"{}\"", quote(error.line.message));
    Some(Clue::inferred(
        error,
        Cause::ControllerFailure,
        Strength::Weak,
        summary,
        advice::usual(Cause::ControllerFailure),
    ))
}

/// Of `MM:SS`, `HH:MM:SS` or `D-HH:MM:SS`.
fn seconds(duration: &str) -> Option<i64> {
    let parts = duration.rsplit([':', '-']).zip([1, 60, 3600, 86_400]);
    parts.map(|(part, unit)| Some(i64::from(part.parse::<u32>().ok()?) * unit)).sum()
}
