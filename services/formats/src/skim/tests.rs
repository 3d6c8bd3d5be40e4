use std::{
    collections::BTreeSet,
    io::{Cursor, Read, Write},
};

use proptest::prelude::*;

use super::*;

const CALM: &str = "step 7, and all is well with the world";

/// Alarmed by "error", and reads a rank from `[rank3]`.
struct Errors;

impl Screen for Errors {
    fn find_alarm(&self, text: &[u8], start: usize) -> Option<usize> {
        Some(start + memchr::memmem::find(&text[start..], b"error")?)
    }

    fn rank_of(&self, line: &str) -> Option<u32> {
        line.strip_prefix("[rank")?.split(']').next()?.parse().ok()
    }
}

fn stream(input: impl Read + Send + 'static) -> Input {
    Input::Stream(Box::new(input))
}

/// It had `length` bytes when it was opened.
fn file(log: &str, length: usize) -> Input {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(log.as_bytes()).unwrap();
    Input::File { file: file.into(), length: length as u64, progress: crate::source::Progress::default() }
}

fn skimmer(input: Input, repeats: Repeats) -> Skimmer {
    Skimmer::new(input, Arc::new(Errors), repeats, WINDOW_BYTES_MIN)
}

fn skim(log: &str) -> Vec<(usize, String)> {
    skim_with(log, Repeats::Thinned)
}

fn skim_with(log: &str, repeats: Repeats) -> Vec<(usize, String)> {
    let lines = |input| Vec::from_iter(skimmer(input, repeats).map(Result::unwrap));
    let kept = lines(stream(Cursor::new(log.to_owned())));
    assert!(kept == lines(file(log, log.len())), "a file and a stream are read alike");
    kept.into_iter().map(|(number, line)| (number as usize, String::from_utf8(line).unwrap())).collect()
}

fn calm(lines: usize) -> String {
    format!("{CALM}\n").repeat(lines)
}

/// Each has a wording of its own.
fn novel_error(number: usize) -> String {
    format!("error {} {}", "x".repeat(number % 64), "y".repeat(number / 64))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// From a few errors to more than the sieve holds, on every side of the windows' edges.
    #[test]
    fn every_wording_or_every_alarm_comes_through_once_with_its_number(
        gaps in prop::collection::vec(prop_oneof![4 => 0..4usize, 1 => 0..900usize], 0..400),
        ending in prop::sample::select(vec!["\n", "\r\n"]),
        are_alike: bool,
    ) {
        let (repeats, variety) = if are_alike { (Repeats::Kept, 0) } else { (Repeats::Thinned, 1) };
        let log = String::from_iter(gaps.iter().enumerate().map(|(index, gap)| calm(*gap) + &novel_error(index * variety) + "\n"));
        let log = format!("first\n{log}{}last", calm(gaps.len())).replace('\n', ending);
        let (whole, kept) = (Vec::from_iter(log.split_inclusive('\n')), skim_with(&log, repeats));
        prop_assert!(kept.is_sorted_by(|one, next| one.0 < next.0));
        for (number, line) in &kept {
            prop_assert_eq!(line, whole[number - 1]);
        }
        let uncalm = Vec::from_iter((1..=whole.len()).filter(|number| whole[number - 1].trim_end() != CALM));
        let numbers = BTreeSet::from_iter(kept.iter().map(|(number, _)| *number));
        prop_assert!(uncalm.iter().all(|number| numbers.contains(number)));
    }
}

#[test]
fn an_alarm_comes_with_its_surroundings_wherever_a_window_ends() {
    for before in 720..860 {
        let kept = skim(&(calm(before) + "error\n" + &calm(2000)));
        let numbers = BTreeSet::from_iter(kept.into_iter().map(|(number, _)| number));
        assert!((before - 7..=before + 13).all(|number| numbers.contains(&number)), "{before}");
        assert!(numbers.len() < 250, "{before}");
    }
}

#[test]
fn of_a_repeated_line_the_first_and_last_are_kept_and_the_last_of_each_rank() {
    let line = |count: usize| format!("[rank{}] error at {count:#x}\n{}", count % 20, calm(15));
    let kept = skim(&(calm(1000) + &String::from_iter((0..2000).map(line)) + &calm(1000)));
    let errors = kept.iter().filter_map(|(_, line)| usize::from_str_radix(line.trim().split_once("0x")?.1, 16).ok());
    // A window's sample may fall on one too.
    let (errors, expected) = (BTreeSet::from_iter(errors), BTreeSet::from_iter((0..2).chain(1980..2000)));
    assert!(errors.is_superset(&expected) && errors.len() <= expected.len() + 6, "{errors:?}");
}

#[test]
fn what_is_kept_of_a_bar_stays_on_its_line() {
    let bar = String::from_iter((0..50_000).map(|step| format!("\r{step}/50000")));
    let kept = skim(&format!("start\n{bar}\rerror\nend\n"));
    let [(1, _), (2, bar), (3, _)] = &kept[..] else { panic!("{kept:?}") };
    let steps =
        Vec::from_iter(bar.split('\r').filter_map(|repaint| repaint.strip_suffix("/50000")?.parse::<u32>().ok()));
    assert!(steps.is_sorted() && steps.len() < 1000 && bar.ends_with("\r49999/50000\rerror\n"), "{bar:?}");
}

#[test]
fn what_comes_before_a_fault_is_kept() {
    struct Broken;

    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("broken"))
        }
    }

    let kept = Vec::from_iter(skimmer(stream(Cursor::new(calm(5000) + "last\n").chain(Broken)), Repeats::Thinned));
    let [.., Ok((5001, last)), Err(error)] = &kept[..] else { panic!("{:?}", kept.last()) };
    assert_eq!((&last[..], error.to_string().as_str()), (&b"last\n"[..], "broken"));
}

#[test]
fn a_file_that_is_cut_short_meanwhile_says_so() {
    let log = calm(2000) + "error\n" + &calm(5000);
    let kept = Vec::from_iter(skimmer(file(&log, 2 * log.len()), Repeats::Thinned));
    assert!(kept.iter().flatten().any(|line| *line == (2001, b"error\n".into())));
    assert_eq!(kept.last().unwrap().as_ref().unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
}
