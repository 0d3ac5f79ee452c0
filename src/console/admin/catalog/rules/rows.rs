//! Rules as the rows of a form, one test in each. Rows about the same argument make one rule.

use serde_json::Value;

use crate::console::form::Form;
use crate::message::Message;
use crate::policy::arguments::{Pattern, Rule, Rules, domain_name, folder_name};
use crate::policy::limits::{is_ambiguous, number_as_typed, parse_number};
use crate::policy::text::excerpt;

/// Key and label.
pub const TESTS: [(&str, &str); 7] = [
    ("one_of", translatable!("is one of")),
    ("min", translatable!("is at least")),
    ("max", translatable!("is at most")),
    ("under", translatable!("is a path under")),
    ("domains", translatable!("is an address or URL at")),
    ("matches", translatable!("matches the pattern")),
    ("absent", translatable!("is left out")),
];

#[derive(Clone, Default)]
pub struct Row<'a> {
    pub name: &'a str,
    pub test: &'a str,
    pub value: &'a str,
    pub is_optional: bool,
}

/// Each column is a repeated field, in the order of the rows.
pub fn filled<'a>(form: &'a Form, prefix: &str) -> Vec<Row<'a>> {
    let [names, tests, values, optional] = ["name", "test", "value", "optional"].map(|column| {
        let field = format!("{prefix}_{column}");
        form.fields().filter(move |(name, _)| *name == field).map(|(_, value)| value)
    });
    let rows = names.zip(tests).zip(values).zip(optional);
    let rows = rows.map(|(((name, test), value), optional)| Row {
        name: name.trim(),
        test,
        value,
        is_optional: optional == "yes",
    });
    rows.filter(|row| !row.name.is_empty() || !row.value.trim().is_empty()).collect()
}

/// With room for more.
pub fn shown<'a>(form: &'a Form, prefix: &str) -> Vec<Row<'a>> {
    [filled(form, prefix), vec![Row::default(); 2]].concat()
}

pub fn put(mut form: Form, prefix: &str, rules: &Rules) -> Form {
    for (name, rule) in rules {
        let values = [
            rule.one_of.as_deref().map(list_as_typed),
            rule.min.as_ref().map(number_as_typed),
            rule.max.as_ref().map(number_as_typed),
            rule.under.clone(),
            rule.domains.as_ref().map(|names| names.join(", ")),
            rule.matches.as_ref().map(|pattern| pattern.as_str().to_owned()),
            rule.absent.then(String::new),
        ];
        for (test, value) in TESTS.into_iter().zip(values).filter_map(|((test, _), value)| Some((test, value?))) {
            let optional = if rule.optional { "yes" } else { "no" };
            let row = [("name", name.as_str()), ("test", test), ("value", &value), ("optional", optional)];
            form = row.into_iter().fold(form, |form, (column, value)| form.with(&format!("{prefix}_{column}"), value));
        }
    }
    form
}

pub fn read(form: &Form, prefix: &str) -> Result<Rules, Message> {
    let mut rules = Rules::new();
    for row in filled(form, prefix) {
        if row.name.is_empty() {
            return Err(t!("name the argument for {value:?}, or clear that row", value = excerpt(row.value, 80)));
        }
        let rule = rules.entry(row.name.to_owned()).or_insert(Rule { optional: true, ..Rule::default() });
        add_test(rule, &row).map_err(|fault| t!("the rule on {name}: {fault}", name = excerpt(row.name, 80), fault))?;
    }
    Ok(rules)
}

fn add_test(rule: &mut Rule, row: &Row<'_>) -> Result<(), Message> {
    let value = row.value.trim();
    let domains = || value.split([',', ' ']).filter(|name| !name.is_empty()).map(domain_name).collect::<Result<_, _>>();
    let is_repeated = match row.test {
        "absent" if value.is_empty() => std::mem::replace(&mut rule.absent, true),
        "absent" => return Err(t!("“is left out” takes no value")),
        _ if value.is_empty() => return Err(t!("give its test a value, or clear the row")),
        "one_of" => rule.one_of.replace(list(value)?).is_some(),
        "min" => rule.min.replace(parse_number(value)?).is_some(),
        "max" => rule.max.replace(parse_number(value)?).is_some(),
        "under" => rule.under.replace(folder_name(value)?).is_some(),
        "domains" => rule.domains.replace(domains()?).is_some(),
        "matches" => rule.matches.replace(Pattern::try_from(row.value.to_owned())?).is_some(),
        _ => return Err(t!("choose a test")),
    };
    rule.optional &= row.is_optional && !rule.absent;
    if is_repeated { Err(t!("it has the same test twice")) } else { Ok(()) }
}

/// Words between commas, or values as JSON writes them.
fn list(typed: &str) -> Result<Vec<Value>, Message> {
    let bare = typed.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(typed);
    refuse_unclear_numbers(bare)?;
    let is_scalar = |value: &Value| value.is_string() || value.is_number() || value.is_boolean();
    if bare.contains(['"', '“', '”']) {
        let values =
            serde_json::from_str::<Vec<Value>>(&format!("[{bare}]")).ok().filter(|all| all.iter().all(is_scalar));
        return values.ok_or_else(|| t!("put every text in straight quotes, or none"));
    }
    let words = bare.split(',').map(str::trim).filter(|word| !word.is_empty());
    Ok(words.map(|word| word.parse().ok().filter(is_scalar).unwrap_or_else(|| word.into())).collect())
}

/// Of the numbers outside quotes: `1,5` could be one value or two, and `1.000` one or a thousand.
fn refuse_unclear_numbers(list: &str) -> Result<(), Message> {
    let unescaped = list.replace(r"\\", "").replace(r#"\""#, "");
    for unquoted in unescaped.split('"').step_by(2) {
        if unquoted.as_bytes().windows(3).any(|three| matches!(three, [b'0'..=b'9', b',', b'0'..=b'9'])) {
            return Err(t!("between numbers, put a space after the comma; write a fraction with a point"));
        }
        for word in unquoted.split(',').map(str::trim).filter(|word| is_ambiguous(word)) {
            parse_number(word)?;
        }
    }
    Ok(())
}

fn list_as_typed(values: &[Value]) -> String {
    let joined = |is_quoted: bool| {
        let write = |value: &Value| match value {
            Value::String(text) if !is_quoted => text.clone(),
            Value::Number(number) => number_as_typed(number),
            other => other.to_string(),
        };
        values.iter().map(write).collect::<Vec<_>>().join(", ")
    };
    let words = joined(false);
    if list(&words).is_ok_and(|read| read == values) { words } else { joined(true) }
}
