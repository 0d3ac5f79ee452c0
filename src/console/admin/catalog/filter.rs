//! Finding tools by the words of their names.

/// Whether one of the query's terms is a whole word of the name, or several in a row. An empty query finds all.
pub fn finds(query: &str, name: &str) -> bool {
    let words = words(name);
    let begins_at = |term: &str, start: usize| {
        let mut run = String::new();
        words[start..].iter().any(|word| {
            run.push_str(word);
            run == term
        })
    };
    let mut terms = query.split(|c: char| c == ',' || c.is_whitespace()).map(|term| self::words(term).concat());
    query.is_empty() || terms.any(|term| (0..words.len()).any(|start| begins_at(&term, start)))
}

/// In lower case. A word ends at punctuation, between letters and digits, and where capitals say so: `getAPIKey`.
fn words(name: &str) -> Vec<String> {
    let mut words = Vec::new();
    for part in name.split(|c: char| !c.is_alphanumeric()) {
        let letters: Vec<char> = part.chars().collect();
        let begins_word = |at: usize| {
            let (last, this) = (letters[at - 1], letters[at]);
            let ends_capitals = letters.get(at + 1).is_some_and(|next| next.is_lowercase());
            last.is_numeric() != this.is_numeric() || this.is_uppercase() && (!last.is_uppercase() || ends_capitals)
        };
        let mut start = 0;
        for end in (1..=letters.len()).filter(|end| *end == letters.len() || begins_word(*end)) {
            words.push(letters[start..end].iter().collect::<String>().to_lowercase());
            start = end;
        }
    }
    words
}
