//! Tools that only compute a value from their arguments, although "convert" and "generate" often write.

use super::description::Description;
use super::name::Says;
use super::words::{self, singular};
use crate::policy::text::is_among;

const NOTATIONS: &str = "json yaml toml xml html markdown csv geojson base64 hex binary";

/// Verbs, and the kinds of value that make them a computation.
const COMPUTATIONS: &[(&str, &[&str])] = &[
    ("convert", &[NOTATIONS, "text string number unit time timezone timestamp color coordinate temperature"]),
    ("format minify prettify", &[NOTATIONS]),
    ("encode escape hash", &[NOTATIONS, "text string url data input"]),
    ("generate", &["uuid ulid hash checksum lorem"]),
    ("evaluate", &["math mathematical arithmetic"]),
];
/// Where a result may be put, and things that take work or money to make.
const ARTEFACTS: &str = "file path folder directory document pdf docx image audio speech video slide cell page \
    database table record column layer";

/// The verb, if the tool is of this kind and its name says nothing else.
pub fn verb(name: &str, says: &Says, description: &Description) -> Option<&'static str> {
    let name = words::of_name(name);
    let opener = description.first().first();
    let words: Vec<String> = name.iter().chain(description.first()).map(|word| singular(word)).collect();
    let mentions = |list: &str| words.iter().any(|word| is_among(list, word));
    let leading = match says {
        Says::Does(_, word) | Says::Perhaps(word) => word.clone(),
        Says::Facts(_) | Says::Nothing => singular(opener?),
    };
    let (verb, values) = COMPUTATIONS
        .iter()
        .find_map(|(verbs, values)| Some((verbs.split(' ').find(|verb| *verb == leading)?, values)))?;
    (values.iter().any(|list| mentions(list)) && !mentions(ARTEFACTS)).then_some(verb)
}
