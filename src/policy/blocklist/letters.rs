//! An action's name as bare letters, with a note of what stood between them.
//!
//! Words are matched across gaps, so no spelling of a separator can split one.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    None,
    /// A change of case, or a character that may be invisible.
    Faint,
    Word,
    /// `.`, `/`, `:` or `__`.
    Namespace,
}

/// Stands for a letter of another script. No word of the table holds it.
const FOREIGN: u8 = b'?';

pub struct Letters {
    /// In lower case, with `ae`, `oe`, `ue` and `ss` for the German letters.
    pub text: Vec<u8>,
    /// `gaps[i]` precedes `text[i]`, and one more ends the name.
    pub gaps: Vec<Gap>,
}

impl Letters {
    pub fn of(name: &str) -> Self {
        let mut text = Vec::with_capacity(name.len());
        let mut gaps = Vec::with_capacity(name.len() + 1);
        let mut gap = Gap::Namespace;
        let mut previous = ' ';
        let mut chars = spelled(name).peekable();
        while let Some((c, second)) = chars.next() {
            if c.is_alphabetic() {
                // The second test finds the K of `APIKey`.
                let opens_word = c.is_ascii_uppercase()
                    && (previous.is_ascii_lowercase()
                        || chars.peek().is_some_and(|(next, _)| next.is_ascii_lowercase()));
                if opens_word || c.is_ascii() != previous.is_ascii() {
                    gap = gap.max(Gap::Faint);
                }
                text.push(lower(c));
                gaps.push(std::mem::replace(&mut gap, Gap::None));
                if let Some(second) = second {
                    text.push(second);
                    gaps.push(Gap::None);
                }
            } else {
                gap = gap.max(match c {
                    '.' | '/' | ':' => Gap::Namespace,
                    '_' if previous == '_' => Gap::Namespace,
                    ' '..='~' => Gap::Word,
                    _ => Gap::Faint,
                });
            }
            // An invisible character must not part the two halves of `__`.
            if c.is_alphabetic() || matches!(c, ' '..='~') {
                previous = c;
            }
        }
        gaps.push(Gap::Namespace);
        Self { text, gaps }
    }

    /// The words from `start` on, as gaps of at least `least` part them.
    pub fn words(&self, mut start: usize, least: Gap) -> impl Iterator<Item = &[u8]> {
        std::iter::from_fn(move || {
            let end = (start + 1..self.gaps.len()).find(|at| self.gaps[*at] >= least)?;
            Some(&self.text[std::mem::replace(&mut start, end)..end])
        })
    }
}

/// The letters of `text` in lower case, without gaps: `newEmail` and `new_email` are the same.
pub fn bare(text: &str) -> impl Iterator<Item = u8> {
    let letters = spelled(text).filter(|(c, _)| c.is_alphabetic());
    letters.flat_map(|(c, second)| std::iter::once(lower(c)).chain(second))
}

fn lower(letter: char) -> u8 {
    u8::try_from(letter).ok().filter(u8::is_ascii).map_or(FOREIGN, |letter| letter.to_ascii_lowercase())
}

/// Each character, and the second letter where German writes it as two.
fn spelled(text: &str) -> impl Iterator<Item = (char, Option<u8>)> {
    const DIAERESIS: char = '\u{308}';
    let mut chars = text.chars().map(plain).peekable();
    std::iter::from_fn(move || {
        Some(match chars.next()? {
            'ä' => ('a', Some(b'e')),
            'ö' => ('o', Some(b'e')),
            'ü' => ('u', Some(b'e')),
            'Ä' => ('A', Some(b'e')),
            'Ö' => ('O', Some(b'e')),
            'Ü' => ('U', Some(b'e')),
            'ß' | 'ẞ' => ('s', Some(b's')),
            vowel @ ('a' | 'o' | 'u' | 'A' | 'O' | 'U') => (vowel, chars.next_if_eq(&DIAERESIS).map(|_| b'e')),
            other => (other, None),
        })
    })
}

/// The ASCII character that a variant form stands for, or that case folding turns it into.
pub fn plain(c: char) -> char {
    let offset = |base: u8, by: u32| char::from_u32(u32::from(base) + by).unwrap_or(c);
    let letter = |index: u32| match index % 52 {
        upper @ 0..26 => offset(b'A', upper),
        lower => offset(b'a', lower - 26),
    };
    match u32::from(c) {
        full_width @ 0xFF01..=0xFF5E => offset(b'!', full_width - 0xFF01),
        circled @ 0x24B6..=0x24E9 => letter(circled - 0x24B6),
        mathematical @ 0x1D400..=0x1D6A3 => letter(mathematical - 0x1D400),
        0x130 => 'I',
        0x131 => 'i',
        0x17F => 's',
        0x212A => 'K',
        // Unicode counts the Hangul fillers as letters, though they show nothing.
        0x115F | 0x1160 | 0x3164 | 0xFFA0 => '\u{200B}',
        _ => c,
    }
}
