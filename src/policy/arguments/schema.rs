//! Writes limits into a tool's input schema, so that a model keeps them without being refused first.

use serde_json::{Map, Number, Value, json};

use super::Rule;

/// What one credential's calls of a tool must keep, by the argument's name.
#[derive(Debug, Default)]
pub struct SchemaLimits {
    pub rules: Vec<(String, Rule)>,
    /// Values that lead to a case which is refused.
    pub excluded: Vec<(String, Vec<Value>)>,
}

impl SchemaLimits {
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.excluded.is_empty()
    }

    /// What the schema does not spell out as a property stays as it is.
    pub fn apply_to(&self, schema: &mut Value) {
        for (name, values) in &self.excluded {
            let listed = parent_of(schema, name).and_then(|(parent, last)| property(parent, last)?.get_mut("enum"));
            listed.and_then(Value::as_array_mut).into_iter().for_each(|all| all.retain(|it| !values.contains(it)));
        }
        for (name, rule) in &self.rules {
            if let Some((parent, last)) = parent_of(schema, name) {
                limit(parent, last, rule);
            }
        }
    }
}

type Schema = Map<String, Value>;

fn parent_of<'a>(schema: &'a mut Value, name: &'a str) -> Option<(&'a mut Schema, &'a str)> {
    let mut parts = name.split('.');
    let last = parts.next_back()?;
    let parent = parts.try_fold(schema.as_object_mut()?, |parent, part| items_or_self(property(parent, part)?))?;
    Some((parent, last))
}

fn property<'a>(parent: &'a mut Schema, name: &str) -> Option<&'a mut Schema> {
    parent.get_mut("properties")?.get_mut(name)?.as_object_mut()
}

fn items_or_self(schema: &mut Schema) -> Option<&mut Schema> {
    if schema.contains_key("items") { schema.get_mut("items")?.as_object_mut() } else { Some(schema) }
}

fn limit(parent: &mut Schema, name: &str, rule: &Rule) {
    let Some(schema) = property(parent, name) else {
        return;
    };
    let said = schema.get("description").and_then(Value::as_str).unwrap_or_default();
    schema.insert("description".into(), format!("{said}\nIt must be {}.", rule.demand()).trim().into());
    items_or_self(schema).into_iter().for_each(|value| constrain(value, rule));
    let is_required = !rule.optional && !rule.absent;
    if is_required {
        schema.remove("default");
    }
    if rule.absent {
        parent.get_mut("properties").and_then(Value::as_object_mut).map(|all| all.remove(name));
    }
    if !rule.optional
        && let Some(required) = parent.entry("required").or_insert(json!([])).as_array_mut()
    {
        required.retain(|it| it != name);
        required.extend(is_required.then(|| name.into()));
    }
}

fn constrain(schema: &mut Schema, rule: &Rule) {
    if let Some(values) = rule.one_of.as_ref().filter(|_| !may_be_list(schema)) {
        let fits = |value: &&Value| match (schema.get("enum"), schema.get("type").and_then(Value::as_str)) {
            (Some(Value::Array(listed)), _) => listed.contains(value),
            (_, Some("string")) => value.is_string(),
            (_, Some(_)) => !value.is_string(),
            (_, None) => true,
        };
        let values: Vec<&Value> = values.iter().filter(fits).collect();
        // Some clients refuse a whole list of tools for an empty one.
        if !values.is_empty() {
            schema.insert("enum".into(), json!(values));
        }
    }
    let mut bound = |key: &str, ours: Option<&Number>, is_tighter: fn(&f64, &f64) -> bool| {
        let theirs = schema.get(key).and_then(Value::as_f64);
        let ours =
            ours.filter(|ours| ours.as_f64().zip(theirs).is_none_or(|(ours, theirs)| is_tighter(&ours, &theirs)));
        schema.extend(ours.map(|ours| (key.to_owned(), ours.clone().into())));
    };
    bound("minimum", rule.min.as_ref(), f64::gt);
    bound("maximum", rule.max.as_ref(), f64::lt);
    if let Some(pattern) = pattern_of(rule) {
        schema.entry("pattern").or_insert(pattern.into());
    }
}

/// An `enum` beside it would rule out every list.
fn may_be_list(schema: &Schema) -> bool {
    let names_list = |key: &str| schema.get(key).is_some_and(|it| it.to_string().contains("\"array\""));
    ["type", "anyOf", "oneOf"].into_iter().any(names_list)
}

/// Only what JavaScript, whose syntax JSON Schema uses, reads as we do.
fn pattern_of(rule: &Rule) -> Option<String> {
    const SYNTAX: &str = r"\.+*?()|[]{}^$";
    let is_portable = |pattern: &&str| {
        let mut escapes = pattern.split(r"\\").flat_map(|part| part.split('\\').skip(1));
        escapes.all(|rest| rest.starts_with(|c| SYNTAX.contains(c) || "dws/".contains(c)))
            && !["(?", "[[", "[]", "[^]", "&&", "--", "~~"].iter().any(|it| pattern.replace("(?:", "").contains(it))
    };
    let under = |folder: &String| {
        let escaped: String =
            folder.chars().flat_map(|c| SYNTAX.contains(c).then_some('\\').into_iter().chain([c])).collect();
        format!("^{escaped}{}", if folder.ends_with('/') { "" } else { "(/|$)" })
    };
    let matches = rule.matches.as_ref().map(|pattern| pattern.as_str()).filter(is_portable);
    // A Windows path may be written with backslashes.
    let folder = rule.under.as_ref().filter(|folder| folder.get(1..3) != Some(":/"));
    matches.map(|pattern| format!("^(?:{pattern})$")).or_else(|| folder.map(under))
}
