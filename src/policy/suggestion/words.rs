//! Names and sentences as lower-case words.

/// More than any real name has.
const MAX_NAME_CHARS: usize = 256;

/// A word ends at punctuation and where capitals say so: `getAPIKey`, `listURLs`.
pub fn of_name(name: &str) -> Vec<String> {
    let mut words = Vec::new();
    // An umlaut may come as a vowel and a combining diaeresis.
    let name = head(name, MAX_NAME_CHARS).replace('\u{308}', "e");
    for part in name.split(|c: char| !c.is_alphanumeric()) {
        let letters: Vec<char> = part.chars().collect();
        let mut start = 0;
        for end in (1..=letters.len()).filter(|end| *end == letters.len() || begins_word(&letters, *end)) {
            words.push(folded(&letters[start..end].iter().collect::<String>()));
            start = end;
        }
    }
    words
}

fn begins_word(letters: &[char], at: usize) -> bool {
    let (last, this) = (letters[at - 1], letters[at]);
    let ends_capitals = match &letters[at + 1..] {
        ['s'] => false,
        ['s', next, ..] => next.is_lowercase(),
        rest => rest.first().is_some_and(|next| next.is_lowercase()),
    };
    this.is_uppercase() && (!last.is_uppercase() || ends_capitals)
}

/// Lower case, with umlauts spelled out as names in ASCII have them.
pub fn folded(word: &str) -> String {
    let mut folded = String::with_capacity(word.len());
    for letter in word.chars().flat_map(char::to_lowercase) {
        match letter {
            'ä' => folded.push_str("ae"),
            'ö' => folded.push_str("oe"),
            'ü' => folded.push_str("ue"),
            'ß' => folded.push_str("ss"),
            _ => folded.push(letter),
        }
    }
    folded
}

pub fn head(text: &str, max_chars: usize) -> &str {
    text.char_indices().nth(max_chars).map_or(text, |(end, _)| &text[..end])
}

/// Without the `s` of a plural or of a verb in the third person.
pub fn singular(word: &str) -> String {
    let ends_in = |endings: &[&str]| endings.iter().any(|ending| word.ends_with(ending));
    let without = |ending: &str| word.strip_suffix(ending).unwrap_or(word);
    if word.len() > 4 && word.ends_with("ies") && !ends_in(&["cookies", "movies", "series"]) {
        format!("{}y", without("ies"))
    } else if ends_in(&["sses", "shes", "ches", "xes", "statuses", "aliases"]) && !ends_in(&["caches"]) {
        without("es").to_owned()
    } else if word.len() < 3 || ends_in(&["ss", "us", "sis", "alias", "series", "news"]) {
        word.to_owned()
    } else {
        without("s").to_owned()
    }
}

/// The words of a sentence, and its commas. `create_user` stays one word: it names another tool.
pub fn of_text(text: &str) -> Vec<String> {
    let text = text.replace(',', " , ");
    text.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ',')
        .filter(|word| !word.is_empty())
        .map(folded)
        .collect()
}
