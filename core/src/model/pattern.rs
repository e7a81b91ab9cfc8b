//! Regular expressions from users, whose work is known before it is done.

use regex_lite::{Regex, RegexBuilder};

/// About what the crate counts for one state against its size limit.
const STATE_BYTES: usize = 32;
const SMALLEST_BYTES: usize = 256;

#[derive(Clone, Debug)]
pub struct Pattern {
    pub regex: Regex,
    /// No more than this many states are alive at any byte of a text.
    pub states: usize,
}

impl Pattern {
    /// `max_bytes` is of the compiled form, and a power of two.
    pub fn new(text: &str, max_bytes: usize) -> Result<Pattern, regex_lite::Error> {
        // The crate tells a size only by refusing a limit.
        let mut bytes = SMALLEST_BYTES;
        loop {
            match RegexBuilder::new(text).size_limit(bytes).build() {
                Ok(regex) => return Ok(Pattern { regex, states: bytes / STATE_BYTES }),
                Err(error) if bytes >= max_bytes => return Err(error),
                Err(_) => bytes *= 2,
            }
        }
    }

    /// The most steps that compiling it and one search take.
    pub fn work(&self, text: &str) -> usize {
        self.states.saturating_mul(text.len() + STATE_BYTES)
    }

    /// The same for finding every match, or none if that is over `limit`. Each search may read to
    /// the text's end, as ` *x| ` does in a text of spaces.
    pub fn work_for_all(&self, text: &str, limit: usize) -> Option<usize> {
        let mut work = self.work(text);
        let mut matches = self.regex.find_iter(text).filter(|_| self.may_read_far());
        while work <= limit {
            let Some(found) = matches.next() else { return Some(work) };
            work = work.saturating_add(self.work(&text[found.end()..]));
        }
        None
    }

    /// Whether a search can go on far past the match that it gives. A repetition at the very end
    /// goes on only while it makes the match longer.
    fn may_read_far(&self) -> bool {
        let before_the_end = self.regex.as_str().trim_end_matches(['*', '+']);
        self.states > 64 || before_the_end.contains(['*', '+', '{'])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_pays_for_each_match_only_if_it_can_read_past_it() {
        let spaces = " ".repeat(10_000);
        let fits = |text| Pattern::new(text, 1 << 14).unwrap().work_for_all(&spaces, 1 << 22);
        assert!([" ", r"\s+", "[^a-z]", "^ *x"].map(fits).iter().all(Option::is_some));
        assert_eq!([" *x| ", " {2,}x| "].map(fits), [None, None]);
    }

    #[test]
    fn a_counted_repetition_weighs_what_it_stands_for() {
        assert!(Pattern::new("a{4000}", 1 << 18).unwrap().states >= 4000);
        assert!(Pattern::new("a{4000}", 1 << 14).is_err());
    }
}
