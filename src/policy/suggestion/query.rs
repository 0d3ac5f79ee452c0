//! Tools that pass on a query, which can write whatever the tool is called.

use serde_json::Value;

use super::description::Description;
use super::{schema, words};
use crate::message::Message;
use crate::policy::text::is_among;

const LANGUAGES: &str = "sql cypher graphql gql sparql gremlin cql aql n1ql partiql surrealql dql";
const DATABASES: &str = "database db datenbank mysql postgres postgresql pg sqlite mssql mariadb oracle duckdb \
    clickhouse snowflake bigquery redshift athena trino neo4j influxdb cassandra";
const QUERIES: &str = "query abfrage abfragen";

/// Why the tool seems to take any query. A description that promises `SELECT` only is not believed: servers tend to
/// check that by the first word.
pub fn open(name: &str, description: &Description, schema: &Value) -> Option<Message> {
    let name = words::of_name(name);
    if let Some(language) = schema::statement(schema, LANGUAGES) {
        return Some(t!("it takes a statement in \"{language}\", which can write", language));
    }
    let first = description.first();
    let is_given_one = |words: &[String]| {
        is_among("a an any", &words[0]) && is_among(LANGUAGES, &words[1]) && is_among("query statement", &words[2])
    };
    // Explaining or timing a statement may run it.
    if first.windows(3).any(is_given_one) {
        return Some(t!("it takes a database query, which can write"));
    }
    let runs_one = |sentence: &[String]| {
        sentence.first().is_some_and(|word| is_among("execute executes run runs", word))
            && sentence.windows(2).take(5).any(|it| is_among(LANGUAGES, &it[0]) && is_among(QUERIES, &it[1]))
    };
    let searches_by_one =
        name.iter().any(|word| word == "search") && name.last().is_some_and(|word| is_among(LANGUAGES, word));
    if searches_by_one || description.sentences().any(runs_one) {
        return Some(t!("it runs a database query, which can write"));
    }
    let is_about_queries = name.iter().any(|word| is_among("get list describe explain validate search show", word));
    if is_about_queries || !name.iter().any(|word| is_among(QUERIES, word) || is_among(LANGUAGES, word)) {
        return None;
    }
    let is_bare = name.len() == 1 && first.is_empty();
    let mut words = name.iter().chain(first);
    let is_open =
        is_bare || words.any(|word| [LANGUAGES, DATABASES, "raw arbitrary"].iter().any(|list| is_among(list, word)));
    is_open.then(|| t!("a database query can write"))
}
