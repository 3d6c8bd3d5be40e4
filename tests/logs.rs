//! `examine` on logs as people have them.

use std::{fs, io::Write, path::Path};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{column, coroner, finish, shared};

const FAILURE: &str = "\
[rank3]: Traceback (most recent call last):
[rank3]:   File \"/app/train.py\", line 97, in step
[rank3]:     caption = record[\"caption\"]
[rank3]: KeyError: 'caption'
";
const XID: &str = "NVRM: Xid (PCI:0000:41:00): 79, pid=7, GPU has fallen off the bus.";

fn steps(numbers: std::ops::Range<u32>) -> String {
    numbers
        .map(|step| {
            format!(
                "2026-03-04 {:02}:{:02}:{:02} INFO step {step} | loss 2.1\n",
                10 + step / 3600,
                step / 60 % 60,
                step % 60
            )
        })
        .collect()
}

fn timeout(rank: u32) -> String {
    format!("[rank{rank}]:[E304 23:00:00.1 ProcessGroupNCCL.cpp:616] Watchdog caught collective operation timeout\n")
}

fn folder<N: AsRef<Path>, T: AsRef<[u8]>>(files: impl IntoIterator<Item = (N, T)>) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

fn examine(folder: &TempDir, arguments: &[&str]) -> Vec<Value> {
    finish(coroner(&["examine", "--json"]).args(arguments).current_dir(folder)).json_lines()
}

fn summaries(text: impl AsRef<[u8]>) -> Vec<String> {
    column(&examine(&folder([("train.log", text)]), &["train.log"]), "summary")
}

#[test]
fn the_first_cause_is_shown_with_its_echoes_folded() {
    let caught = "2026-03-04 10:00:04 WARNING CUDA out of memory; trying a smaller batch\n";
    let log = [&steps(0..5), caught, &steps(5..9), FAILURE, &(0..64).map(timeout).collect::<String>()].concat();
    let folder = folder([("train.log", log)]);
    insta::assert_snapshot!(finish(coroner(&["examine", "train.log"]).current_dir(&folder)).success());
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    let log = steps(0..3) + FAILURE;
    let each_line =
        |wrap: &dyn Fn(&str) -> String| log.lines().map(|line| wrap(line) + "\n").collect::<String>().into_bytes();
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped.write_all(log.as_bytes()).unwrap();
    for (form, bytes) in [
        ("plain", log.clone().into_bytes()),
        ("CRLF", each_line(&|line| format!("{line}\r"))),
        ("CR", log.replace('\n', "\r").into_bytes()),
        ("coloured", each_line(&|line| format!("\x1b[31m{line}\x1b[0m"))),
        ("pasted", log.replace(' ', "\u{a0}").into_bytes()),
        ("titled", format!("Last night's run:\n\n{log}").into_bytes()),
        ("damaged", [b"\0\0\xff\xfe\n", log.as_bytes()].concat()),
        ("after a long line", ("é".repeat(400_000) + "\n" + &log).into_bytes()),
        (
            "after a bar",
            format!(" 10%|█| 1/9 [00:01<00:08, 1.0it/s]\r 20%|█| 2/9 [00:02<00:07, 1.0it/s]{FAILURE}").into_bytes(),
        ),
        ("UTF-16", format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("gzip", zipped.finish().unwrap()),
        ("Docker", each_line(&|line| json!({"log": format!("{line}\n"), "time": "2026-03-04T10:00:00Z"}).to_string())),
        (
            "CRI",
            each_line(&|line| {
                format!("2026-03-04T10:00:00Z stderr P {}\n2026-03-04T10:00:00Z stderr F {}", &line[..12], &line[12..])
            }),
        ),
        ("JSON logger", json!({"level": "error", "message": "failed", "exc_info": FAILURE}).to_string().into_bytes()),
    ] {
        assert_eq!(summaries(bytes), ["Rank 3 raised KeyError: 'caption', at /app/train.py:97 in step."], "{form}");
    }
}

#[test]
fn a_json_logger_may_give_the_reason_in_a_field_of_its_own() {
    let reason = "write /mnt/model: no space left on device";
    for (field, value) in [("error", json!(reason)), ("err", json!({"message": reason})), ("stacktrace", json!(reason))]
    {
        let line = json!({"level": "fatal", "msg": "copy failed", field: value});
        assert_eq!(summaries(line.to_string()), ["The job ran out of disk space or quota."], "{line}");
    }
}

#[test]
fn a_log_that_shows_no_failure_says_so() {
    for log in [
        steps(0..9),
        steps(0..3) + FAILURE + &steps(3..20),
        steps(0..3) + "sample 1: \"RuntimeError: CUDA out of memory\"\n",
        steps(0..3)
            + "Exception ignored in: <function Pool.__del__>\nTraceback (most recent call last):\nOSError: closed\n",
        steps(0..3) + "WARNING upload failed: Connection reset by peer\nERROR could not draw the plot\n",
    ] {
        let shown = finish(coroner(&["examine", "a.log"]).current_dir(folder([("a.log", &log)]).path())).success();
        assert_eq!(shown, "No failure is shown in what was read of job/a.\n", "{log}");
    }
}

#[test]
fn an_exit_code_settles_what_the_log_leaves_open() {
    let folder = folder([("quiet.log", steps(0..3)), ("slurm-17.out", FAILURE.into())]);
    let causes = |code, file| column(&examine(&folder, &["--exit-code", code, file]), "cause");
    assert_eq!(causes("137", "quiet.log"), ["undetermined"]);
    assert_eq!(causes("124", "quiet.log"), ["time_limit"]);
    assert_eq!(causes("0", "slurm-17.out"), [""; 0]);
    assert_eq!(column(&examine(&folder, &["slurm-17.out"]), "subject"), ["job/17"]);
}

#[test]
fn a_cause_is_found_between_floods_of_progress_and_of_echoes() {
    let log = steps(0..20_000) + FAILURE + &(0..10_000).map(|count| timeout(4 + count % 500)).collect::<String>();
    let verdict = examine(&folder([("train.log", log)]), &["train.log"]).remove(0);
    let summary = "Rank 3 raised KeyError: 'caption', at /app/train.py:97 in step. 500 other ranks then timed out.";
    assert_eq!((&verdict["summary"], &verdict["evidence"][0]["line"]), (&json!(summary), &json!(20_004)));
}

#[test]
fn a_long_log_reads_the_same_however_it_was_saved() {
    let survived = |step| steps(step..step + 50) + "[rank3]: WARNING KeyError: 'caption'; skipping the record\n";
    let noise = "[monitor] the fans are turning\n".repeat(30_000);
    let log = String::from_iter((0..20_000).step_by(50).map(survived)) + &steps(20_000..20_020) + FAILURE + &noise;
    let each_line =
        |wrap: &dyn Fn(&str) -> String| String::from_iter(log.lines().map(|line| wrap(line) + "\n")).into_bytes();
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped.write_all(log.as_bytes()).unwrap();
    for (form, bytes) in [
        ("plain", log.clone().into_bytes()),
        ("CRLF", each_line(&|line| format!("{line}\r"))),
        ("coloured", each_line(&|line| format!("\x1b[31m{line}\x1b[0m"))),
        ("UTF-16", format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("gzip", zipped.finish().unwrap()),
        ("Docker", each_line(&|line| json!({"log": format!("{line}\n")}).to_string())),
        ("CRI", each_line(&|line| format!("2026-03-04T10:00:00Z stderr F {line}"))),
    ] {
        let verdict = examine(&folder([("train.log", bytes)]), &["train.log"]).remove(0);
        let summary = "Rank 3 raised KeyError: 'caption', at /app/train.py:97 in step.";
        assert_eq!(verdict["summary"], summary, "{form}");
        let evidence = verdict["evidence"].as_array().unwrap();
        assert_eq!(column(evidence, "role"), ["ruled_out", "decisive"], "{form}");
        assert_eq!(column(evidence, "line"), ["20400", "20424"], "{form}");
    }
}

#[test]
fn a_long_log_that_shows_no_dates_keeps_its_time_of_day() {
    let step = |second: u32| {
        format!(
            "{:02}:{:02}:{:02} step {second} | loss 2.1 | {:90}\n",
            second / 3600 % 24,
            second / 60 % 60,
            second % 60,
            ""
        )
    };
    let log = String::from_iter((0..23 * 3600).map(step)) + FAILURE;
    let failed_at = &column(&examine(&folder([("train.log", log)]), &["--tz", "UTC", "train.log"]), "failed_at")[0];
    assert!(failed_at.contains("T22:59:59"), "{failed_at}");
}

#[test]
fn each_attempt_in_a_long_output_keeps_its_own_error() {
    let (mut log, mut events) = (String::new(), String::new());
    for hour in 0..9 {
        log += &(steps(hour * 3600 + 1..hour * 3600 + 3500) + FAILURE);
        for (minute, kind, data) in [("00", "job.started", json!({})), ("59", "job.exited", json!({"exit_code": 1}))] {
            let time = format!("2026-03-04T{}:{minute}:00Z", 10 + hour);
            events += &format!("{}\n", json!({"time": time, "type": kind, "subject": "job/train", "data": data}));
        }
    }
    let folder = folder([("train.log", log), ("events.jsonl", events)]);
    assert_eq!(column(&examine(&folder, &["train.log", "events.jsonl"]), "cause"), ["user_error"; 9]);
}

#[test]
fn a_folder_of_ranks_is_one_job() {
    let caught = "RuntimeError: CUDA out of memory\n";
    let log = |rank| {
        let end = if rank == 21 {
            "OSError: [Errno 28] No space left on device\n"
        } else {
            "RuntimeError: Connection closed by peer\n"
        };
        (format!("run/rank{rank}.log"), format!("{caught}step 1 loss 2.2\nstep 2 loss 2.1\n{end}"))
    };
    let folder = folder((0..40).map(log));
    let verdicts = examine(&folder, &["run"]);
    assert_eq!(column(&verdicts, "subject"), ["job/run"]);
    assert_eq!(verdicts[0]["summary"], "Rank 21 ran out of disk space or quota. 39 other ranks then lost contact.");
    assert_eq!(column(&examine(&folder, &["--job", "a", "run/rank0.log", "run/rank21.log"]), "rank"), ["21"]);
}

#[test]
fn a_kernel_log_is_weighed_with_the_job_beside_it() {
    let job = steps(0..60) + &timeout(0);
    for (kernel, cause, node) in [
        (format!("[81204.311000] {XID}"), "gpu_fault", "dmesg"),
        (format!("[Wed Mar  4 10:01:02 2026] {XID}"), "gpu_fault", "dmesg"),
        (format!("3,3964,206764307,-;{XID}"), "gpu_fault", "dmesg"),
        (format!("-- Boot 3c9e --\n2026-03-04T10:01:02+0000 gpu-7 kernel: {XID}"), "gpu_fault", "gpu-7"),
        (format!("[Mon Mar  2 08:30:00 2026] {XID}"), "undetermined", "null"),
    ] {
        let verdicts = examine(&folder([("train.log", &job), ("dmesg.txt", &kernel)]), &["."]);
        assert_eq!(
            ["subject", "cause", "node"].map(|field| column(&verdicts, field)),
            [["job/train"], [cause], [node]],
            "{kernel}"
        );
    }
}

#[test]
fn a_policy_adds_a_signature() {
    let policy = "[[signatures]]\nname = 'vault'\ncause = 'storage_fault'\npatterns = ['vault is sealed']\nadvice = 'Page the storage team.'";
    let log = steps(0..20_000) + "the Vault is sealed\n" + &"bye\n".repeat(100_000);
    let folder = folder([("site.toml", policy), ("a.log", &log)]);
    assert_eq!(column(&examine(&folder, &["--policy", "site.toml", "a.log"]), "advice"), ["Page the storage team."]);

    let names = |arguments: &[&str]| {
        let mut command = coroner(&["signatures", "--json", "--policy", "site.toml"]);
        column(&finish(command.args(arguments).current_dir(&folder)).json_lines(), "name")
    };
    assert_eq!(names(&["--cause", "storage_fault"])[..2], ["vault", "storage-is-back"]);
    assert_eq!(names(&["--line", XID]), ["gpu-off-the-bus"]);
}

#[test]
fn public_logs_are_read_rightly() {
    let Some(public) = shared("public") else { return };
    for (file, cause) in [
        ("gpu-kernel-logs/gpud/dmesg-xid-119.log", "gpu_fault"),
        ("gpu-kernel-logs/gpud/xid-sxid-lines.log", "gpu_fault"),
        ("gpu-kernel-logs/gpud/dmesg-xid-and-oom.log", "host_oom"),
        ("gpu-kernel-logs/gpud/pstore-dmesg-panic.txt", "node_failure"),
        ("gpu-kernel-logs/gpud/dmesg-file-max.log", ""),
        ("gpu-kernel-logs/gpud/dmesg-nccl-segfault.log", ""),
        ("gpu-kernel-logs/gpud/fabricmanager.log", ""),
        ("gpu-kernel-logs/gpud/kmsg-no-xid.log", ""),
        ("gpu-kernel-logs/gpud/kmsg-peermem.log", ""),
        ("gpu-kernel-logs/nvsentinel/xid-lines.log", "gpu_fault"),
        ("gpu-kernel-logs/node-problem-detector/divide_zero.log", "node_failure"),
        ("gpu-kernel-logs/node-problem-detector/null_pointer.log", "node_failure"),
        ("gpu-kernel-logs/node-problem-detector/oom_kill.log", "host_oom"),
        ("gpu-kernel-logs/node-problem-detector/readonly_filesystem.log", "storage_fault"),
        ("gpu-kernel-logs/node-problem-detector/docker_hung.log", ""),
        ("gpu-kernel-logs/node-problem-detector/unregister_netdevice.log", ""),
        ("training-logs/bigscience/13b-ecc-uncorrectable.log", "gpu_fault"),
        ("training-logs/bigscience/176b-cuda-unknown-error.log", "gpu_fault"),
        ("training-logs/bigscience/13b-dataloader-bus-error.log", "host_oom"),
        ("training-logs/bigscience/13b-cuda-oom-on-faulty-node.log", "gpu_fault"),
        ("training-logs/bigscience/176b-hang-stacks-waiting.log", ""),
        ("training-logs/bigscience/176b-hang-stack-odd-rank.log", ""),
    ] {
        let verdicts = finish(coroner(&["examine", "--json"]).arg(public.join(file))).json_lines();
        assert_eq!(column(&verdicts, "cause").join(" "), cause, "{file}");
    }
}
