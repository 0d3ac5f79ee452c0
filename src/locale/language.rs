//! The languages: English, which the source is written in, and one for each `.po` file in this folder.

use std::borrow::Cow;
use std::sync::OnceLock;

use tr::{PoTranslator, Translator};

use crate::message::Source;

pub struct Language {
    /// As in BCP 47, such as `de`.
    pub tag: &'static str,
    file: Option<&'static str>,
    /// Read at first use, so that a server whose pages nobody opens does not hold it.
    translator: OnceLock<Option<PoTranslator>>,
}

macro_rules! languages {
    ($($tag:literal => $path:literal),*) => {
        /// English is first.
        pub static LANGUAGES: [Language; ["en" $(, $tag)*].len()] =
            [Language::new("en", None) $(, Language::new($tag, Some(include_str!($path))))*];
    };
}
include!(concat!(env!("OUT_DIR"), "/languages.rs"));

impl Language {
    const fn new(tag: &'static str, file: Option<&'static str>) -> Self {
        Self { tag, file, translator: OnceLock::new() }
    }

    pub fn english() -> &'static Self {
        &LANGUAGES[0]
    }

    /// `de`, `de-CH` and `DE_at` all find German.
    pub fn find(tag: &str) -> Option<&'static Self> {
        let tag = tag.trim().replace('_', "-");
        let named = |tag: &str| LANGUAGES.iter().find(|language| language.tag.eq_ignore_ascii_case(tag));
        named(&tag).or_else(|| named(tag.split_once('-')?.0))
    }

    /// The best that we have of those in an `Accept-Language` header.
    pub fn accepted(header: &str) -> Option<&'static Self> {
        let weighed = header.split(',').filter_map(|range| {
            let (tag, weight) = range.split_once(';').unwrap_or((range, "q=1"));
            let weight: f32 = weight.trim().strip_prefix(['q', 'Q'])?.strip_prefix('=')?.parse().ok()?;
            Some((Self::find(tag)?, weight)).filter(|_| weight > 0.0)
        });
        weighed.min_by(|(_, one), (_, other)| other.total_cmp(one)).map(|(language, _)| language)
    }

    /// The first that we have of OpenID Connect's `ui_locales`.
    pub fn first_of(tags: &str) -> Option<&'static Self> {
        tags.split_whitespace().find_map(Self::find)
    }

    pub(super) fn pattern_of(&self, source: &Source) -> Cow<'_, str> {
        let read = |file: &str| PoTranslator::from_vec_u8(file.into()).ok();
        match (self.translator.get_or_init(|| self.file.and_then(read)), source.plural) {
            (None, _) => source.english_pattern().into(),
            (Some(translator), None) => translator.translate(source.pattern, source.meaning),
            (Some(translator), Some((other, count))) => {
                translator.ntranslate(count, source.pattern, other, source.meaning)
            }
        }
    }
}
