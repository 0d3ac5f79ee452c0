//! A set of words, searched by how they end.

use std::cmp::Ordering;

/// A name may write an umlaut with an `e`, without its dots, or not at all where a tool strips what is not ASCII.
const UMLAUTS: [(char, [&str; 3]); 4] =
    [('ä', ["ae", "a", ""]), ('ö', ["oe", "o", ""]), ('ü', ["ue", "u", ""]), ('ß', ["ss", "ss", ""])];

#[derive(Default)]
pub struct Words {
    /// From the last letter to the first.
    sorted: Vec<Box<[u8]>>,
    /// By last letter, a bit for each letter that a word has in front of it. Most searches end here.
    endings: [u32; 32],
}

impl Words {
    /// The words of a list in lower case, parted by white space.
    pub fn of(list: &str) -> Self {
        Self::default().and(list)
    }

    pub fn and(mut self, list: &str) -> Self {
        for word in list.split_whitespace() {
            if word.is_ascii() {
                self.sorted.push(word.as_bytes().into());
            } else {
                self.sorted.extend((0..3).map(|way| respelled(word, way).into_bytes().into()));
            }
        }
        self.sorted.sort_by(|a, b| backwards(a, b));
        self.sorted.dedup();
        for word in &self.sorted {
            let (last, before) = ending_of(word);
            self.endings[last] |= before;
        }
        self
    }

    pub fn holds(&self, word: &[u8]) -> bool {
        self.may_end(word) && self.sorted.binary_search_by(|held| backwards(held, word)).is_ok()
    }

    /// Also with a plural `s`.
    pub fn holds_noun(&self, word: &[u8]) -> bool {
        self.holds(word) || word.strip_suffix(b"s").is_some_and(|singular| self.holds(singular))
    }

    /// The start of each word that `text` ends with.
    pub fn ending<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = usize> + 'a {
        let words = if self.may_end(text) { self.sorted.as_slice() } else { &[] };
        let first = words.partition_point(|word| word.last() < text.last());
        let same_last_letter = words[first..].iter().take_while(|word| word.last() == text.last());
        same_last_letter.filter(|word| text.ends_with(word)).map(|word| text.len() - word.len())
    }

    /// False if `text` surely ends with none of the words.
    pub fn may_end(&self, text: &[u8]) -> bool {
        let (last, before) = ending_of(text);
        self.endings[last] & before != 0
    }
}

fn ending_of(word: &[u8]) -> (usize, u32) {
    match word {
        [.., before, last] => (usize::from(last % 32), 1 << (before % 32)),
        [only] => (usize::from(only % 32), u32::MAX),
        [] => (0, 0),
    }
}

fn respelled(word: &str, way: usize) -> String {
    UMLAUTS.iter().fold(word.to_owned(), |word, (umlaut, ways)| word.replace(*umlaut, ways[way]))
}

fn backwards(a: &[u8], b: &[u8]) -> Ordering {
    a.iter().rev().cmp(b.iter().rev())
}
