//! Rules on arguments and cases, from TOML and back.

use serde_json::{Number, Value};
use toml::de::{DeTable, DeValue};

use super::read::{Fields, blocked, level};
use super::{Fault, key, put, quoted, rules};
use crate::message::Message;
use crate::policy::arguments::{Pattern, Rule, Rules, domain_name, folder_name};
use crate::policy::catalog::Case;

const RULE_KEYS: &str = "one_of, min, max, under, domains, matches, absent, optional";
const CASE_KEYS: &str = "when, level, approval, price, disabled, blocked";

pub(super) fn read_rules(fields: &Fields<'_>, section: &str) -> Result<Rules, Fault> {
    let expected = t!("must give each argument its tests, as in path = {{ under = \"/srv/docs\" }}");
    fields.entries(section, expected, |_, table| rule(table))
}

pub(super) fn read_cases(fields: &Fields<'_>) -> Result<Vec<Case>, Fault> {
    let expected = t!("must be written as [[actions.NAME.cases]], once for each case");
    let listed = fields.typed("cases", expected.clone(), DeValue::as_array)?;
    let read = |(number, value): (usize, &toml::Spanned<DeValue<'_>>)| {
        let table = value.get_ref().as_table().ok_or_else(|| Fault::whole(&expected));
        table.and_then(case).map_err(|fault| fault.in_case(number))
    };
    listed.into_iter().flat_map(|listed| listed.iter()).enumerate().map(read).collect()
}

fn case(table: &DeTable<'_>) -> Result<Case, Fault> {
    let fields = Fields::of(table, CASE_KEYS)?;
    if fields.optional_flag("disabled")? == Some(false) {
        return Err(Fault::at("disabled", t!("a case cannot enable what its action disables; leave this out")));
    }
    Ok(Case {
        when: read_rules(&fields, "when")?,
        level: fields.text("level", level)?,
        approval: fields.optional_flag("approval")?,
        price: fields.number("price", rules::PRICE)?,
        disabled: fields.flag("disabled")?,
        blocked: fields.text("blocked", blocked)?,
    })
}

fn rule(table: &DeTable<'_>) -> Result<Rule, Fault> {
    let fields = Fields::of(table, RULE_KEYS)?;
    let domains = fields.typed("domains", t!("must be a list of texts in quotes"), |it| each(it, DeValue::as_str))?;
    let domains = domains.map(|names| names.into_iter().map(domain_name).collect()).transpose();
    Ok(Rule {
        one_of: fields.typed("one_of", t!("must be a list of texts, numbers, true or false"), |it| each(it, scalar))?,
        min: fields.typed("min", t!("must be a number, without quotes"), number)?,
        max: fields.typed("max", t!("must be a number, without quotes"), number)?,
        under: fields.text("under", folder_name)?,
        domains: domains.map_err(|reason: Message| Fault::at("domains", reason))?,
        matches: fields.text("matches", |text| Pattern::try_from(text.to_owned()))?,
        absent: fields.flag("absent")?,
        optional: fields.flag("optional")?,
    })
}

/// One value stands for a list of it.
fn each<'a, T>(value: &'a DeValue<'a>, convert: fn(&'a DeValue<'a>) -> Option<T>) -> Option<Vec<T>> {
    match value.as_array() {
        Some(items) => items.iter().map(|item| convert(item.get_ref())).collect(),
        None => convert(value).map(|only| vec![only]),
    }
}

fn scalar(value: &DeValue<'_>) -> Option<Value> {
    value.as_str().map(Value::from).or(value.as_bool().map(Value::from)).or_else(|| number(value).map(Value::from))
}

fn number(value: &DeValue<'_>) -> Option<Number> {
    let float = || Number::from_f64(value.as_float()?.as_str().parse().ok()?);
    super::read::whole_number(value).map(Number::from).or_else(float)
}

/// `table` is the dotted name of the action or prompt.
pub(super) fn put_rules(text: &mut String, table: &str, rules: &Rules) {
    if !rules.is_empty() {
        text.push_str(&format!("[{table}.arguments]\n"));
        rules.iter().for_each(|(name, rule)| put(text, &key(name), Some(inline(rule))));
    }
}

pub(super) fn put_case(text: &mut String, table: &str, case: &Case) {
    text.push_str(&format!("[[{table}.cases]]\n"));
    put(text, "when", Some(braced(case.when.iter().map(|(name, rule)| (key(name), inline(rule))))));
    put(text, "level", case.level.map(|level| quoted(level.as_str())));
    put(text, "approval", case.approval);
    put(text, "price", case.price);
    put(text, "disabled", case.disabled.then_some(true));
    put(text, "blocked", case.blocked.map(|entry| quoted(entry.id())));
}

fn inline(rule: &Rule) -> String {
    let list = |items: Vec<String>| format!("[{}]", items.join(", "));
    let written = |value: &Value| value.as_str().map_or_else(|| value.to_string(), quoted);
    let tests = [
        ("one_of", rule.one_of.as_ref().map(|values| list(values.iter().map(written).collect()))),
        ("min", rule.min.as_ref().map(Number::to_string)),
        ("max", rule.max.as_ref().map(Number::to_string)),
        ("under", rule.under.as_deref().map(quoted)),
        ("domains", rule.domains.as_ref().map(|names| list(names.iter().map(|name| quoted(name)).collect()))),
        ("matches", rule.matches.as_ref().map(|pattern| quoted(pattern.as_str()))),
        ("absent", rule.absent.then(|| "true".into())),
        ("optional", rule.optional.then(|| "true".into())),
    ];
    braced(tests.into_iter().filter_map(|(test, value)| Some((test.to_owned(), value?))))
}

fn braced(pairs: impl Iterator<Item = (String, String)>) -> String {
    format!("{{ {} }}", pairs.map(|(key, value)| format!("{key} = {value}")).collect::<Vec<_>>().join(", "))
}
