//! Says which signature a line matches.
//!
//! Compiling every pattern would take longer than reading a small log. So one pass over the line finds the words
//! that the patterns require, and a pattern is compiled the first time that its word is seen.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Mutex, OnceLock},
};

use aho_corasick::AhoCorasick;
use coroner_schema::{Policy, Signature, Strength, data::Stream};
use regex::bytes::Regex;
use serde::Deserialize;

use super::{
    line::{Line, compile},
    pattern::{Pattern, keywords},
    screen::Screen,
};

/// Of two matching signatures of equal strength the earlier is taken, so general families come last.
const FAMILIES: [&str; 12] = [
    include_str!("../../signatures/harmless.toml"),
    include_str!("../../signatures/gpu.toml"),
    include_str!("../../signatures/memory.toml"),
    include_str!("../../signatures/storage.toml"),
    include_str!("../../signatures/setup.toml"),
    include_str!("../../signatures/capacity.toml"),
    include_str!("../../signatures/stops.toml"),
    include_str!("../../signatures/platform.toml"),
    include_str!("../../signatures/node.toml"),
    include_str!("../../signatures/network.toml"),
    include_str!("../../signatures/program.toml"),
    include_str!("../../signatures/echoes.toml"),
];
const RECENT_LINE_BYTES_MAX: usize = 256;
const RECENT_LINES_MAX: usize = 2048;

static BUILT_IN: LazyLock<Arc<Index>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct Family {
        signatures: Vec<Signature>,
    }
    let read = |text| toml::from_str::<Family>(text).expect("the built-in signatures are tested").signatures;
    Arc::new(Index::new(FAMILIES.into_iter().flat_map(read).collect()))
});

/// Many messages go on to guess at their causes, and what they name from there on is not evidence.
static GUESS: LazyLock<Regex> = LazyLock::new(|| {
    compile(concat!(
        r"(?i)\b(?:(?:can|could|may|might) (?:also )?(?:be|have|happen|occur|indicate|mean)|possibl[ey]|potential(?:ly)?|likely",
        r"|probably|perhaps|usually|typically|assuming|whether|in case|to avoid|consider|if (?:you|th\w+|it)|e\.g)\b",
    ))
});

/// The built-in signatures and the policy's.
pub struct Catalogue {
    own: Index,
    screen: OnceLock<Screen>,
    /// Ranks and sweeps write the same lines, and each is matched when it is read and at every inquiry.
    recent: Mutex<HashMap<Box<str>, Found>>,
}

/// Which of the built-in signatures a line matched, and in which stream.
type Found = (Stream, Option<&'static Signature>);

struct Index {
    signatures: Vec<Signature>,
    patterns: Vec<Indexed>,
    keywords: AhoCorasick,
    /// The pattern that each keyword is from.
    owners: Vec<usize>,
    /// The patterns that have no keyword, and are tried on every line.
    unindexed: Vec<usize>,
    /// Each signature's `unless`.
    exceptions: Vec<OnceLock<Vec<Pattern>>>,
}

/// Says where a pattern first matches.
type Locate = fn(&Pattern, &[u8]) -> Option<usize>;

struct Indexed {
    signature: usize,
    number: usize,
    compiled: OnceLock<Option<Pattern>>,
}

impl Catalogue {
    pub fn new(policy: &Policy) -> Self {
        Self { own: Index::new(policy.signatures.clone()), screen: OnceLock::new(), recent: Mutex::default() }
    }

    /// Makes the built-in signatures ready, which would otherwise wait for the first line.
    pub fn warm_up() {
        LazyLock::force(&BUILT_IN);
    }

    /// The policy's, then the built-in ones that they do not replace.
    pub fn signatures(&self) -> impl Iterator<Item = &Signature> {
        self.own.signatures.iter().chain(BUILT_IN.signatures.iter().filter(|signature| !self.replaces(signature)))
    }

    /// The strongest signature that a line matches. Any of the policy's goes before the built-in ones.
    pub fn find(&self, line: &str, stream: Stream) -> Option<&Signature> {
        self.find_in(line, Line::parse(line).message, stream)
    }

    /// `message` is the line without its prefixes.
    pub(super) fn find_in(&self, line: &str, message: &str, stream: Stream) -> Option<&Signature> {
        let (line, message) = (line.trim(), message.trim());
        self.own.find(line, message, Pattern::find_anywhere, |signature, _| signature.applies_to(stream)).or_else(
            || {
                let find = || self.find_built_in(line, message, stream);
                let recent = (line.len() <= RECENT_LINE_BYTES_MAX).then(|| self.recent.lock().ok()).flatten();
                let Some(mut recent) = recent else { return find() };
                if let Some((_, found)) = recent.get(line).filter(|(known, _)| *known == stream) {
                    return *found;
                }
                if recent.len() == RECENT_LINES_MAX {
                    recent.clear();
                }
                let found = find();
                recent.insert(line.into(), (stream, found));
                found
            },
        )
    }

    fn find_built_in(&self, line: &str, message: &str, stream: Stream) -> Option<&'static Signature> {
        BUILT_IN.find(line, message, Pattern::find_at_a_word, |signature, before| {
            let is_evidence = (Strength::Echo..=Strength::Decisive).contains(&signature.strength);
            signature.applies_to(stream) && !self.replaces(signature) && !(is_evidence && is_guess(before))
        })
    }

    /// Where the next word that often comes with trouble begins, at or after `start`. Far faster than [`Self::find`].
    pub fn find_alarm(&self, text: &[u8], start: usize) -> Option<usize> {
        self.rough_screen().find(text, start)
    }

    /// Not if one of the policy's patterns has no word for [`Self::find_alarm`] to look for.
    pub fn can_screen(&self) -> bool {
        self.own.unindexed.is_empty()
    }

    pub(super) fn screen(&self) -> Option<&Screen> {
        self.can_screen().then(|| self.rough_screen())
    }

    fn rough_screen(&self) -> &Screen {
        let patterns = self.own.signatures.iter().flat_map(|own| &own.patterns);
        let words = patterns.filter_map(|pattern| keywords(pattern)).flatten();
        self.screen.get_or_init(|| Screen::new(words))
    }

    fn replaces(&self, built_in: &Signature) -> bool {
        self.own.signatures.iter().any(|own| own.name == built_in.name)
    }
}

impl Index {
    fn new(signatures: Vec<Signature>) -> Self {
        let (mut patterns, mut words, mut unindexed) = (Vec::new(), Vec::new(), Vec::new());
        for (signature, sources) in signatures.iter().map(|signature| &signature.patterns).enumerate() {
            for (number, source) in sources.iter().enumerate() {
                match keywords(source) {
                    Some(own) => words.extend(own.into_iter().map(|word| (word, patterns.len()))),
                    None => unindexed.push(patterns.len()),
                }
                patterns.push(Indexed { signature, number, compiled: OnceLock::new() });
            }
        }
        let (words, owners): (Vec<_>, _) = words.into_iter().unzip();
        // These settings halve the time to build it, which is most of the time that a small log takes.
        let words = words.iter().map(|word| word.to_ascii_lowercase());
        let keywords = AhoCorasick::builder().dense_depth(1).prefilter(false).build(words);
        let exceptions = signatures.iter().map(|_| OnceLock::new()).collect();
        Self { signatures, patterns, keywords: keywords.expect("keywords are short"), owners, unindexed, exceptions }
    }

    /// `is_wanted` is also given the text before the match.
    fn find(
        &self,
        line: &str,
        message: &str,
        locate: Locate,
        is_wanted: impl Fn(&Signature, &[u8]) -> bool,
    ) -> Option<&Signature> {
        if self.signatures.is_empty() {
            return None;
        }
        let lower_case = line.to_ascii_lowercase();
        let hinted = self.keywords.find_overlapping_iter(&lower_case).map(|found| &self.owners[found.pattern()]);
        let mut candidates: Vec<_> = hinted.chain(&self.unindexed).map(|index| &self.patterns[*index]).collect();
        candidates.sort_by_key(|pattern| {
            (std::cmp::Reverse(self.signatures[pattern.signature].strength), pattern.signature, pattern.number)
        });
        candidates.dedup_by_key(|pattern| (pattern.signature, pattern.number));
        let before_match = |pattern: &Pattern, locate: Locate| {
            let texts = [Some(line), pattern.is_anchored.then_some(message)];
            texts.into_iter().flatten().map(str::as_bytes).find_map(|text| Some(&text[..locate(pattern, text)?]))
        };
        candidates.into_iter().find_map(|indexed| {
            let signature = &self.signatures[indexed.signature];
            let compile = |source: &String| Pattern::compile(source);
            let pattern = indexed.compiled.get_or_init(|| compile(&signature.patterns[indexed.number])).as_ref()?;
            let exceptions = || {
                self.exceptions[indexed.signature].get_or_init(|| signature.unless.iter().filter_map(compile).collect())
            };
            let is_match = is_wanted(signature, before_match(pattern, locate)?)
                && exceptions().iter().all(|exception| before_match(exception, Pattern::find_anywhere).is_none());
            is_match.then_some(signature)
        })
    }
}

/// A guess that is put as a question ends with it.
fn is_guess(before: &[u8]) -> bool {
    GUESS.is_match(&before[memchr::memmem::rfind(before, b"? ").unwrap_or(0)..])
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use coroner_schema::Cause;

    use super::*;

    #[test]
    fn every_example_is_taken_by_its_own_signature() {
        let catalogue = Catalogue::new(&Policy::default());
        let mut problems = Vec::new();
        for signature in catalogue.signatures() {
            problems.extend(signature.check().err().map(|problem| format!("{}: {problem}", signature.name)));
            let stream = signature.streams.first().copied().unwrap_or_default();
            for example in &signature.examples {
                let found = catalogue.find(example, stream).map(|found| &found.name);
                if found != Some(&signature.name) {
                    problems.push(format!("{}: {found:?} takes `{example}`", signature.name));
                }
            }
        }
        assert!(problems.is_empty(), "{}", problems.join("\n"));
    }

    #[test]
    fn every_signature_is_complete() {
        let mut names = BTreeSet::new();
        for signature in &BUILT_IN.signatures {
            let name = &signature.name;
            assert!(names.insert(name), "{name} is there twice");
            assert!(!signature.examples.is_empty() && !signature.counterexamples.is_empty(), "{name} lacks examples");
            assert!(signature.strength >= Strength::Recovery || signature.summary.is_some(), "{name} has no summary");
        }
        let slow =
            BUILT_IN.unindexed.iter().map(|index| &BUILT_IN.signatures[BUILT_IN.patterns[*index].signature].name);
        assert_eq!(slow.collect::<Vec<_>>(), [""; 0], "these have no keyword");
    }

    #[test]
    fn the_screen_lets_through_the_examples_that_name_a_cause() {
        let catalogue = Catalogue::new(&Policy::default());
        let missed: Vec<_> = catalogue
            .signatures()
            .filter(|signature| matches!(signature.strength, Strength::Strong | Strength::Decisive))
            .filter(|signature| signature.streams.first().is_none_or(|stream| *stream == Stream::Output))
            .flat_map(|signature| &signature.examples)
            .filter(|example| catalogue.screen().unwrap().find(example, 0).is_none())
            .collect();
        assert!(missed.is_empty(), "{missed:#?}");
    }

    #[test]
    fn a_policy_adds_signatures_and_replaces_them() {
        let policy = Policy::from_toml(
            "[[signatures]]\nname = 'vault'\ncause = 'storage_fault'\npatterns = ['vault (is )?sealed']\n\
             [[signatures]]\nname = 'no-space'\nstrength = 'harmless'\npatterns = []",
        );
        let catalogue = Catalogue::new(&policy.unwrap());
        let cause = |line| catalogue.find(line, Stream::Output).map(|signature| signature.cause);
        assert_eq!(cause("Vault is sealed: CUDA out of memory"), Some(Cause::StorageFault));
        assert_eq!(cause("No space left on device"), None);
        assert!(catalogue.screen().unwrap().find("the VAULT is sealed", 0).is_some());
    }

    #[test]
    fn a_name_is_not_found_within_another_word() {
        let catalogue = Catalogue::new(&Policy::default());
        for (line, name) in [
            ("the executor is shutting down", None),
            ("the executor saw its ToR go down", Some("link-down")),
            ("the output is unhealthy", None),
            ("removed stale refs and stale locks", None),
            ("RendezvousTimeoutError", Some("collective-timeout")),
        ] {
            assert_eq!(catalogue.find(line, Stream::Output).map(|found| &*found.name), name, "{line}");
        }
    }
}
