//! The shape of one blocked phrase.

use super::Blocked;
use super::grammar::{FILLERS, PREPOSITIONS};
use super::meaning::Meaning;
use super::words::Words;

pub struct Rule {
    pub entry: Blocked,
    pub form: Form,
    pub verbs: Words,
    /// Also match with a plural `s`.
    pub nouns: Words,
    /// May stand in front of the noun.
    pub qualifiers: Words,
    /// How many unlisted words may part verb and noun: `create_stripe_api_key` has one.
    pub labels: usize,
    /// The noun may end a longer word: `datenbankpasswort`.
    pub in_compounds: bool,
    /// In front of the noun, or of a verb that has none, these make it another thing.
    pub other_kinds: Words,
    /// In front of the whole phrase, these name a product where it means something else: `redis_create_key`.
    pub other_products: Words,
    pub tail: Tail,
    /// What else the phrase can mean, if a schema can tell.
    pub other_meaning: Option<&'static Meaning>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    AnyOrder,
    /// After the noun, the verb would be a noun itself: `youtube_link`.
    VerbFirst,
    /// The verb says it all.
    Alone,
    /// The verb says it all, unless the name has another verb: `pay_offer`, but not `update_pay`.
    OnlyVerb,
    /// The verb is the whole name, but for a namespace.
    WholeName,
}

/// What may follow a phrase in its clause. A word for a topic never may.
pub enum Tail {
    /// Starts with one of these words.
    Listed(Words),
    /// Starts with any word but these.
    AnyBut(Words),
}

impl Rule {
    pub fn new(entry: Blocked, verbs: &str, nouns: &str) -> Self {
        Self {
            entry,
            form: Form::AnyOrder,
            verbs: Words::of(verbs),
            nouns: Words::of(nouns),
            qualifiers: Words::of(FILLERS),
            labels: 0,
            in_compounds: false,
            other_kinds: Words::default(),
            other_products: Words::default(),
            tail: Tail::Listed(Words::default()),
            other_meaning: None,
        }
    }

    pub fn verb(entry: Blocked, form: Form, verbs: &str) -> Self {
        Self { form, qualifiers: Words::default(), ..Self::new(entry, verbs, "") }
    }

    /// A quick test that most names fail.
    pub fn may_end(&self, text: &[u8]) -> bool {
        self.verbs.may_end(text)
            || self.nouns.may_end(text)
            || text.strip_suffix(b"s").is_some_and(|singular| self.nouns.may_end(singular))
    }

    pub fn verb_first(self) -> Self {
        Self { form: Form::VerbFirst, ..self }
    }

    pub fn qualified_by(self, words: &str) -> Self {
        Self { qualifiers: self.qualifiers.and(words), ..self }
    }

    pub fn with_labels(self, labels: usize) -> Self {
        Self { labels, ..self }
    }

    pub fn in_compounds(self) -> Self {
        Self { in_compounds: true, ..self }
    }

    pub fn unless_after(self, words: &str) -> Self {
        Self { other_kinds: self.other_kinds.and(words), ..self }
    }

    pub fn unless_in(self, products: &str) -> Self {
        Self { other_products: Words::of(products), ..self.unless_after(products) }
    }

    pub fn followed_by(self, words: &str) -> Self {
        Self { tail: Tail::Listed(Words::of(words)), ..self }
    }

    pub fn followed_by_a_place(self) -> Self {
        self.followed_by(PREPOSITIONS)
    }

    pub fn followed_by_any_but(self, words: &str) -> Self {
        Self { tail: Tail::AnyBut(Words::of(words)), ..self }
    }

    pub fn or_means(self, meaning: &'static Meaning) -> Self {
        Self { other_meaning: Some(meaning), ..self }
    }
}
