//! The parameters of a query or a form body, read by OAuth's rules.

use crate::message::Message;

/// An empty value counts as absent, and only a parameter that is asked for can be at fault.
#[derive(Default)]
pub struct Params(Vec<(String, String)>);

#[derive(Debug, thiserror::Error)]
#[error("{}", self.message())]
pub enum ParamError {
    Missing(&'static str),
    Repeated(&'static str),
    Nul(&'static str),
}

impl ParamError {
    pub fn message(&self) -> Message {
        match self {
            Self::Missing(name) => t!("the parameter {name} is missing", name),
            Self::Repeated(name) => t!("the parameter {name} is repeated", name),
            Self::Nul(name) => t!("the parameter {name} contains a NUL character", name),
        }
    }
}

impl Params {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(url::form_urlencoded::parse(encoded).into_owned().filter(|(_, value)| !value.is_empty()).collect())
    }

    /// The first value of a parameter that is only handed back, and so need not be UTF-8.
    pub fn opaque(encoded: &str, name: &str) -> Option<Vec<u8>> {
        let decode = |text: &str| percent_encoding::percent_decode_str(&text.replace('+', " ")).collect::<Vec<u8>>();
        let mut pairs = encoded.split('&').filter_map(|pair| pair.split_once('='));
        pairs.find(|(key, value)| decode(key) == name.as_bytes() && !value.is_empty()).map(|(_, value)| decode(value))
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn optional(&self, name: &'static str) -> Result<Option<&str>, ParamError> {
        let mut values = self.all(name);
        match (values.next(), values.next()) {
            (_, Some(_)) => Err(ParamError::Repeated(name)),
            (Some(value), _) if value.contains('\0') => Err(ParamError::Nul(name)),
            (value, None) => Ok(value),
        }
    }

    pub fn required(&self, name: &'static str) -> Result<&str, ParamError> {
        self.optional(name)?.ok_or(ParamError::Missing(name))
    }
}
