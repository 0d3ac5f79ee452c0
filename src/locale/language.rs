//! The languages: English, which the source is written in, and one for each `.po` file in this folder.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use intl_pluralrules::{PluralRuleType, PluralRules};
use polib::catalog::Catalog;
use polib::po_file;
use unic_langid::LanguageIdentifier;

use crate::message::Source;

pub struct Language {
    /// As in BCP 47, such as `de`.
    pub tag: &'static str,
    file: Option<&'static str>,
    /// Read at first use, so that a server whose pages nobody opens does not hold it.
    translations: OnceLock<Option<Translations>>,
}

macro_rules! languages {
    ($($tag:literal),*) => {
        /// English is first.
        pub static LANGUAGES: [Language; ["en" $(, $tag)*].len()] =
            [Language::new("en", None) $(, Language::new($tag, Some(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/locale/", $tag, ".po")))))*];
    };
}
include!(concat!(env!("OUT_DIR"), "/languages.rs"));

impl Language {
    const fn new(tag: &'static str, file: Option<&'static str>) -> Self {
        Self { tag, file, translations: OnceLock::new() }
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

    /// English where the file has no translation.
    pub(super) fn pattern_of(&self, source: &Source) -> &str {
        let translations = self.translations.get_or_init(|| Translations::read(self.tag, self.file?));
        translations.as_ref().and_then(|translations| translations.of(source)).unwrap_or(source.english_pattern())
    }
}

struct Translations {
    catalog: Catalog,
    rules: PluralRules,
    /// The language's plural forms in the order of gettext, which is that of CLDR.
    forms: Vec<u8>,
}

impl Translations {
    fn read(tag: &str, file: &str) -> Option<Self> {
        let language =
            LanguageIdentifier::from_parts(tag.parse::<LanguageIdentifier>().ok()?.language, None, None, &[]);
        let rules = PluralRules::create(language, PluralRuleType::CARDINAL).ok()?;
        let forms: BTreeSet<_> = (0..200).filter_map(|count| form_of(&rules, count)).collect();
        Some(Self { catalog: po_file::parse_from_reader(file.as_bytes()).ok()?, rules, forms: Vec::from_iter(forms) })
    }

    fn of(&self, source: &Source) -> Option<&str> {
        let found = self.catalog.find_message(source.meaning, source.pattern, source.plural.map(|(other, _)| other))?;
        let text = match source.plural {
            None => found.msgstr().ok()?,
            Some((_, count)) => {
                let (texts, form) = (found.msgstr_plural().ok()?, form_of(&self.rules, count)?);
                self.forms.iter().position(|known| *known == form).and_then(|at| texts.get(at)).or(texts.last())?
            }
        };
        Some(text).filter(|text| !text.is_empty())
    }
}

fn form_of(rules: &PluralRules, count: u64) -> Option<u8> {
    rules.select(count).ok().map(|category| category as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_language_with_three_plurals_needs_only_its_file() {
        let file = "msgid \"\"\nmsgstr \"Language: pl\"\n\nmsgid \"{n} key\"\nmsgid_plural \"{n} keys\"\n\
                    msgstr[0] \"klucz\"\nmsgstr[1] \"klucze\"\nmsgstr[2] \"kluczy\"\n";
        let polish = Language::new("pl-PL", Some(file));
        let form = |count: u64| polish.pattern_of(plural!(count, "{n} key", "{n} keys").source().unwrap());
        assert_eq!([1, 2, 5, 12, 22, 0].map(form), ["klucz", "klucze", "kluczy", "kluczy", "klucze", "kluczy"]);
    }
}
