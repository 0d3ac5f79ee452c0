//! Finds a phrase of the table in a name.
//!
//! A phrase counts where a clause ends, or where its rule allows what follows: in `delete_account_note` the thing
//! deleted is a note. Each place costs a bounded amount of work, which keeps the whole linear.

use super::grammar::GRAMMAR;
use super::letters::{Gap, Letters};
use super::rule::{Form, Rule, Tail};
use super::table::RULES;
use super::words::Words;

/// The most listed words in a row beside a noun that comes first.
const MAX_BETWEEN: usize = 5;
/// How many letters on either side of a phrase are searched for words that change its meaning.
const REACH: usize = 48;
/// A shorter word turns up inside others by chance: `key` in `hotkey`, `set` in `asset`.
const DISTINCTIVE: usize = 6;

/// The rule that matches last in `name`, among those that `holds` accepts.
pub fn find(name: &str, holds: impl Fn(&Rule) -> bool) -> Option<&'static Rule> {
    let name = Letters::of(name);
    let mut ends_clause = vec![false; name.gaps.len()];
    ends_clause[name.text.len()] = true;
    for end in (1..=name.text.len()).rev() {
        let closed = ends_clause[end] || name.has_word(&GRAMMAR.connectives, end, Gap::Faint);
        if !closed && !matches!(name.gaps[end], Gap::Faint | Gap::Word) {
            continue;
        }
        let says = |rule| if closed { name.says(rule, end) } else { name.says_before_tail(rule, end, &ends_clause) };
        if let Some(rule) = RULES.iter().find(|rule| rule.may_end(&name.text[..end]) && says(rule) && holds(rule)) {
            return Some(rule);
        }
        if closed {
            name.starts(&GRAMMAR.suffixes, end).for_each(|start| ends_clause[start] = true);
        }
    }
    None
}

impl Letters {
    fn says(&self, rule: &Rule, end: usize) -> bool {
        let mut verbs = self.starts(&rule.verbs, end).filter(|start| self.gaps[*start] > Gap::None);
        match rule.form {
            Form::AnyOrder => self.says_verb_first(rule, end) || self.says_noun_first(rule, end),
            Form::VerbFirst => self.says_verb_first(rule, end),
            Form::Alone => verbs.any(|start| !self.is_mere_noun(rule, start)),
            Form::OnlyVerb => {
                verbs.any(|start| !self.is_mere_noun(rule, start) && !self.comes_after(&GRAMMAR.editing_verbs, start))
                    && !self.has_excluded_tail(rule, end)
            }
            Form::WholeName => {
                verbs.any(|start| self.gaps[start] == Gap::Namespace)
                    && !self.has_word(&GRAMMAR.connectives, end, Gap::Faint)
            }
        }
    }

    fn says_before_tail(&self, rule: &Rule, end: usize, ends_clause: &[bool]) -> bool {
        // Words behind a noun and its verb are the verb's real object: `account_delete_session`.
        let says = if rule.form == Form::AnyOrder { self.says_verb_first(rule, end) } else { self.says(rule, end) };
        says && self.allows_tail(rule, end, ends_clause)
    }

    fn allows_tail(&self, rule: &Rule, start: usize, ends_clause: &[bool]) -> bool {
        let least = self.least_gap(start);
        let opens = match &rule.tail {
            Tail::Listed(words) => self
                .word_ends(start, Gap::None)
                .any(|end| (self.gaps[end] >= least || ends_clause[end]) && words.holds(&self.text[start..end])),
            Tail::AnyBut(_) => !self.has_excluded_tail(rule, start),
        };
        let word_starts = std::iter::once(start).chain(self.word_ends(start, least));
        let mut words = word_starts
            .zip(self.word_ends(start, least))
            .map(|(start, end)| &self.text[start..end])
            .take_while(|word| !GRAMMAR.connectives.holds(word) && !GRAMMAR.prepositions.holds(word));
        opens && !words.any(|word| GRAMMAR.topics.holds_noun(word) || is_verb(word))
    }

    fn has_excluded_tail(&self, rule: &Rule, start: usize) -> bool {
        let Tail::AnyBut(words) = &rule.tail else { return false };
        self.word_ends(start, self.least_gap(start)).any(|end| words.holds_noun(&self.text[start..end]))
    }

    fn says_verb_first(&self, rule: &Rule, end: usize) -> bool {
        self.noun_starts(rule, end).any(|noun| self.verb_leads_to(rule, noun, end))
    }

    /// Whether a verb stands in front of `noun`, past qualifiers and the rule's number of labels.
    fn verb_leads_to(&self, rule: &Rule, noun: usize, end: usize) -> bool {
        // A place is visited once, with the fewest labels that reach it. A qualifier can also be a label, so
        // following every path would cost far more.
        let mut places = vec![noun];
        let mut next = 0;
        for _ in 0..=rule.labels {
            let mut labels = Vec::new();
            while let Some(&at) = places.get(next) {
                next += 1;
                if self.verb_ends_at(rule, at, end)
                    || self.first_of_two_verbs(at).is_some_and(|at| self.verb_ends_at(rule, at, end))
                {
                    return true;
                }
                visit(&mut places, self.starts(&rule.qualifiers, at).filter(|start| noun - start <= REACH));
                labels.extend(self.label_before(rule, at));
            }
            visit(&mut places, labels);
        }
        false
    }

    fn verb_ends_at(&self, rule: &Rule, verb_end: usize, end: usize) -> bool {
        self.starts(&rule.verbs, verb_end).any(|start| {
            let excused = if GRAMMAR.also_nouns.holds(&self.text[start..verb_end]) {
                self.is_mere_noun(rule, start) || self.follows(&GRAMMAR.instruments, start)
            } else {
                self.follows(&GRAMMAR.hypotheticals, start)
            };
            self.opens_phrase(start, verb_end, end) && !excused && !self.follows(&rule.other_products, start)
        })
    }

    /// Where `create` ends, given the end of `create_or_update`.
    fn first_of_two_verbs(&self, end: usize) -> Option<usize> {
        let second = self.word_before(end).filter(|_| self.gaps[end] > Gap::None)?;
        self.starts(&GRAMMAR.conjunctions, second).find(|start| self.gaps[*start] > Gap::None)
    }

    /// The start of the word that ends at `end`, if it can be a label such as a product's name.
    fn label_before(&self, rule: &Rule, end: usize) -> Option<usize> {
        let start = self.word_before(end).filter(|_| self.gaps[end] > Gap::None || rule.in_compounds)?;
        let word = &self.text[start..end];
        let is_label = !rule.other_kinds.holds_noun(word)
            && ![&GRAMMAR.connectives, &GRAMMAR.prepositions, &GRAMMAR.harmless_verbs].iter().any(|no| no.holds(word));
        is_label.then_some(start)
    }

    fn says_noun_first(&self, rule: &Rule, end: usize) -> bool {
        let noun_ends_at = |noun_end| {
            self.noun_starts(rule, noun_end).any(|noun| {
                if self.opens_phrase(noun, noun_end, end) {
                    return !self.is_mere_noun(rule, noun);
                }
                let opens = |at: usize| self.gaps[at] > Gap::None && !self.is_mere_noun(rule, at);
                self.skipping(&rule.qualifiers, noun, MAX_BETWEEN, &opens)
                    || rule.in_compounds && self.label_before(rule, noun).is_some_and(opens)
            })
        };
        self.starts(&rule.verbs, end).any(|verb| {
            self.skipping(&GRAMMAR.fillers, verb, MAX_BETWEEN, &noun_ends_at)
                || self.noun_before_two_verbs(verb).is_some_and(noun_ends_at)
        })
    }

    /// Where `konto` ends, given the start of the last word of `konto_sperren_und_löschen`.
    fn noun_before_two_verbs(&self, second: usize) -> Option<usize> {
        let conjunction = self.starts(&GRAMMAR.conjunctions, second).find(|start| self.gaps[*start] > Gap::None)?;
        self.word_before(conjunction)
    }

    /// Whether `found` holds at `end`, or in front of up to `most` of `words`.
    fn skipping(&self, words: &Words, end: usize, most: usize, found: &dyn Fn(usize) -> bool) -> bool {
        found(end) || most > 0 && self.starts(words, end).any(|start| self.skipping(words, start, most - 1, found))
    }

    /// A phrase starts at a gap, unless it was written without separators: `studiodeleteaccount`.
    fn opens_phrase(&self, start: usize, first_word_end: usize, end: usize) -> bool {
        self.gaps[start] > Gap::None
            || first_word_end - start >= DISTINCTIVE
                && self.gaps[start..end].iter().all(|gap| *gap <= Gap::Faint)
                && !self.follows(&GRAMMAR.prefixes, start)
    }

    /// Whether the phrase names a thing and not a deed: `get_credit_purchase`, `foreign_key_create`.
    fn is_mere_noun(&self, rule: &Rule, start: usize) -> bool {
        self.follows(&rule.other_kinds, start)
            || self.follows(&GRAMMAR.harmless_verbs, start)
            || self.comes_after(&GRAMMAR.harmless_verbs, start)
            || self.comes_after(&GRAMMAR.weighing_verbs, start)
    }

    /// Whether one of `verbs` stands anywhere in front of `start`, in the same clause and namespace.
    fn comes_after(&self, verbs: &Words, start: usize) -> bool {
        (start.saturating_sub(REACH)..start)
            .rev()
            .take_while(|at| {
                self.gaps[at + 1] < Gap::Namespace && !self.has_word(&GRAMMAR.conjunctions, *at, Gap::Faint)
            })
            .any(|at| self.has_word(verbs, at, self.least_gap(start)))
    }

    /// Whether one of `words` stands right in front of `start`, in the same namespace.
    fn follows(&self, words: &Words, start: usize) -> bool {
        self.gaps[start] < Gap::Namespace
            && self.starts(words, start).any(|word| self.gaps[word] >= self.least_gap(start))
    }

    /// A word that excuses a phrase is set off as clearly as the phrase is. Otherwise a capital or an
    /// invisible character would make a `get` out of `budget_account_delete`.
    fn least_gap(&self, phrase_edge: usize) -> Gap {
        self.gaps[phrase_edge].clamp(Gap::Faint, Gap::Word)
    }

    /// Whether one of `words` starts at `start`, with a gap of at least `least` on both sides.
    fn has_word(&self, words: &Words, start: usize, least: Gap) -> bool {
        self.gaps[start] >= least && self.word_ends(start, least).any(|end| words.holds(&self.text[start..end]))
    }

    fn word_ends(&self, start: usize, least: Gap) -> impl Iterator<Item = usize> {
        (start + 1..self.gaps.len()).take(REACH).filter(move |at| self.gaps[*at] >= least)
    }

    fn word_before(&self, end: usize) -> Option<usize> {
        (end.saturating_sub(REACH)..end).rfind(|at| self.gaps[*at] >= self.least_gap(end))
    }

    fn noun_starts<'a>(&'a self, rule: &'a Rule, end: usize) -> impl Iterator<Item = usize> + 'a {
        let singular_end = self.text[..end].strip_suffix(b"s").map(<[u8]>::len);
        std::iter::once(end).chain(singular_end).flat_map(|end| self.starts(&rule.nouns, end))
    }

    /// The start of each of `words` that ends at `end`.
    fn starts<'a>(&'a self, words: &'a Words, end: usize) -> impl Iterator<Item = usize> + 'a {
        words.ending(&self.text[..end])
    }
}

fn visit(places: &mut Vec<usize>, more: impl IntoIterator<Item = usize>) {
    for place in more {
        if !places.contains(&place) {
            places.push(place);
        }
    }
}

fn is_verb(word: &[u8]) -> bool {
    GRAMMAR.harmless_verbs.holds(word) || GRAMMAR.editing_verbs.holds(word)
}
