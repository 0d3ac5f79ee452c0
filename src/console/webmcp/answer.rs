//! Makes an answer fit for a model: others' text is set apart, no secret is in it, and its size is bounded.

use serde_json::{Map, Value, json};

use crate::error::{Error, Result};
use crate::policy::text::{excerpt, is_among, is_invisible, with_secrets_hidden};
use crate::service::management::page::MAX_ANSWER_BYTES;

/// The members whose text valetkey itself makes up. Any other is untrusted, and so is one that is added later.
const OWN_TEXT: &str = "id credential_id user_id resource_id kind state level outcome reason step hint page open \
                        at last_at created_at expires_at last_used_at revoked_at deleted_at next_cursor skipped notice";
/// The members that hold further records.
const RECORDS: &str = "records rotation last_refusal now steps";
/// In characters.
const MAX_ERROR: usize = 600;

pub fn for_model(answer: Value) -> Result<Value> {
    let answer = marked(answer);
    if answer.to_string().len() > MAX_ANSWER_BYTES {
        let kib = MAX_ANSWER_BYTES / 1024;
        return Err(Error::Forbidden(
            format!("the answer is larger than {kib} KiB; the person can open its page").into(),
        ));
    }
    Ok(answer)
}

/// Its message may name what others have named, such as the toolsets to choose from.
pub fn of_mistake(mistake: &Error) -> Value {
    let error = match mistake {
        Error::NotFound(_) => "not_found",
        Error::Invalid { .. } => "invalid_arguments",
        _ => "refused",
    };
    json!({ "error": error, "untrusted": { "message": excerpt(&plain(&mistake.to_string()), MAX_ERROR) } })
}

fn marked(value: Value) -> Value {
    match value {
        Value::Array(records) => records.into_iter().map(marked).collect(),
        Value::Object(record) => {
            let (mut own, mut untrusted) = (Map::new(), Map::new());
            for (name, value) in record {
                match value {
                    _ if is_among(RECORDS, &name) => own.insert(name, marked(value)),
                    Value::Null | Value::Bool(_) | Value::Number(_) => own.insert(name, value),
                    Value::String(_) if is_among(OWN_TEXT, &name) => own.insert(name, value),
                    _ => untrusted.insert(name, all_plain(value)),
                };
            }
            if !untrusted.is_empty() {
                own.insert("untrusted".into(), untrusted.into());
            }
            own.into()
        }
        other => other,
    }
}

fn all_plain(value: Value) -> Value {
    match value {
        Value::String(text) => plain(&text).into(),
        Value::Array(items) => items.into_iter().map(all_plain).collect(),
        Value::Object(members) => members.into_iter().map(|(name, value)| (plain(&name), all_plain(value))).collect(),
        other => other,
    }
}

/// A model would read what the person cannot see. That goes first, since it could also split a secret.
fn plain(text: &str) -> String {
    with_secrets_hidden(&text.replace(['\n', '\t'], " ").replace(is_invisible, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_members_are_untrusted_and_hold_nothing_hidden_or_secret() {
        let key = format!("vk_key_{}\u{200D}{}", "a".repeat(8), "b".repeat(64));
        let record = json!({ "id": "key_1", "count": 2, "new": "a\u{E0041}b", "limits": { "id\u{200B}": [key] } });
        let expected =
            json!({ "id": "key_1", "count": 2, "untrusted": { "new": "ab", "limits": { "id": ["[secret]"] } } });
        assert_eq!(for_model(json!({ "records": [record] })).unwrap(), json!({ "records": [expected] }));
    }

    #[test]
    fn an_answer_beyond_the_cap_is_not_given() {
        let error = for_model(json!({ "name": "ä".repeat(MAX_ANSWER_BYTES / 2) })).unwrap_err();
        assert!(error.to_string().contains("larger than 16 KiB"), "{error}");
    }
}
