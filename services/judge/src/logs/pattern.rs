//! One of a signature's regular expressions: where it matches a line, and the words that it cannot match without.

use regex_automata::{Input, meta::Regex, nfa::thompson::WhichCaptures, util::syntax};
use regex_syntax::ast::{Ast, parse::Parser};

/// A longer keyword is no more selective, and the automaton takes longer to build.
pub(super) const KEYWORD_BYTES_MAX: usize = 14;

pub(super) struct Pattern {
    regex: Regex,
    /// Then it may also match after a line's prefixes.
    pub is_anchored: bool,
}

impl Pattern {
    /// It matches as [`coroner_schema::Signature::compile`]'s does. But it is tried on few lines, and so goes without
    /// the engines that take long to build.
    pub fn compile(source: &str) -> Option<Self> {
        let syntax = syntax::Config::new().case_insensitive(true).unicode(false).utf8(false);
        let engines = Regex::config().auto_prefilter(false).dfa(false).onepass(false);
        let config = engines.utf8_empty(false).which_captures(WhichCaptures::Implicit);
        let regex = Regex::builder().syntax(syntax).configure(config).build(source).ok()?;
        Some(Self { regex, is_anchored: source.starts_with('^') })
    }

    pub fn find_anywhere(&self, text: &[u8]) -> Option<usize> {
        self.find_from(text, 0)
    }

    /// Patterns are blind to case, so without this `TPU` is found in "output" and `ToR` in "executor". A capital may
    /// begin a word within a name.
    pub fn find_at_a_word(&self, text: &[u8]) -> Option<usize> {
        let is_within_a_word = |start: usize| {
            start > 0 && text[start - 1].is_ascii_alphabetic() && text.get(start).is_some_and(u8::is_ascii_lowercase)
        };
        let mut start = self.find_anywhere(text)?;
        while is_within_a_word(start) {
            start = self.find_from(text, start + 1)?;
        }
        Some(start)
    }

    fn find_from(&self, text: &[u8], start: usize) -> Option<usize> {
        self.regex.find(Input::new(text).range(start..)).map(|found| found.start())
    }
}

/// Words of which every match of a pattern holds one.
pub(super) fn keywords(pattern: &str) -> Option<Vec<String>> {
    required_words(&Parser::new().parse(pattern).ok()?)
}

fn required_words(pattern: &Ast) -> Option<Vec<String>> {
    let letter = |part: &Ast| match part {
        Ast::Literal(literal) if literal.c.is_ascii() => Some(literal.c),
        _ => None,
    };
    match pattern {
        Ast::Literal(_) => Some(vec![letter(pattern)?.into()]),
        Ast::Group(group) => required_words(&group.ast),
        Ast::Alternation(branches) => {
            Some(branches.asts.iter().map(required_words).collect::<Option<Vec<_>>>()?.concat())
        }
        // Flags may change what the characters after them mean.
        Ast::Concat(sequence) if !sequence.asts.iter().any(|part| matches!(part, Ast::Flags(_))) => {
            let runs = sequence.asts.split(|part| letter(part).is_none()).filter(|run| !run.is_empty());
            let runs = runs.map(|run| vec![run.iter().filter_map(letter).take(KEYWORD_BYTES_MAX).collect()]);
            let groups = sequence.asts.iter().filter(|part| matches!(part, Ast::Group(_))).filter_map(required_words);
            groups.chain(runs).max_by_key(|words| words.iter().map(String::len).min())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keyword_is_in_every_match() {
        for (pattern, word) in [
            ("out of (gpu|host) memory\\.", Some(" memory.")),
            ("errors?", Some("error")),
            ("a (disk|volume)", Some("disk,volume")),
            ("a|\\d", None),
            ("(?x)a b", None),
        ] {
            assert_eq!(keywords(pattern).map(|words| words.join(",")).as_deref(), word);
        }
    }
}
