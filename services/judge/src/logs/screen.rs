//! Finds the places in a large block of output that deserve a closer look, at the speed of memory.

use aho_corasick::{AhoCorasick, MatchKind};
use regex::bytes::{Regex, RegexBuilder};

use super::pattern::KEYWORD_BYTES_MAX;

/// Most lack their start, to match in either case. With more than 32 the search runs at half the speed.
///
/// The search tries each column as one, and stops wherever four bytes could be pieced together from those that begin its
/// words. So their places matter: with these, it stops in healthy lines a fortieth as often as with a careless order.
#[rustfmt::skip]
const ALARMS: [&str; 32] = [
    "errupt", "nnot ",    "o space",  "f memory", " fault", "\tat ", "ignal",  "\", line ",
    "enied",  "nable to", "xception", "imeout",   "ailu",   "FAIL",  "atal",   "rror",
    "eempt",  "bort",     "xceed",    "illed",    "Xid ",   "NCEL",  "L WARN", "rminat",
    "anic",   "not f",    "xited",    "imed out", "aile",   "ssert", "ATAL",   "RROR",
];
/// With two sets of words to look for, neither search runs further than this ahead of the other.
const STEP_BYTES: usize = 4096;

pub(super) struct Screen {
    alarms: AhoCorasick,
    /// Apart, because a search that is blind to case is slower.
    own_keywords: Option<Regex>,
}

impl Screen {
    pub fn new(own_keywords: impl Iterator<Item = String>) -> Self {
        let own: Vec<_> = own_keywords.map(|word| regex::escape(&word)).collect();
        let alarms = AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(ALARMS);
        let any_of_own =
            || RegexBuilder::new(&own.join("|")).case_insensitive(true).unicode(false).size_limit(usize::MAX).build();
        let own_keywords = (!own.is_empty()).then(any_of_own).transpose();
        Self {
            alarms: alarms.expect("the words are short"),
            own_keywords: own_keywords.expect("the words are escaped"),
        }
    }

    /// Where the next alarming word at or after `start` begins.
    pub fn find(&self, text: &(impl AsRef<[u8]> + ?Sized), start: usize) -> Option<usize> {
        let text = text.as_ref();
        let alarm = |text: &[u8], from| Some(from + self.alarms.find(&text[from..])?.start());
        let Some(own_keywords) = &self.own_keywords else { return alarm(text, start) };
        (start..text.len()).step_by(STEP_BYTES).find_map(|from| {
            let text = &text[..text.len().min(from + STEP_BYTES + KEYWORD_BYTES_MAX)];
            own_keywords.find_at(text, from).map(|found| found.start()).into_iter().chain(alarm(text, from)).min()
        })
    }
}
