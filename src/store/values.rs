//! How our types go into columns and come out again.

use std::ops::Deref;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::error::BoxDynError;
use sqlx::{Database, Decode, Type};

use crate::crypto::secret::Fingerprint;
use crate::crypto::signing::Algorithm;
use crate::policy::scope::{Level, Scope};
use crate::policy::time::Time;

/// PostgreSQL needs the type even of a NULL.
pub enum Arg {
    Text(Option<String>),
    Integer(Option<i64>),
    Boolean(Option<bool>),
    Bytes(Option<Vec<u8>>),
}

pub trait Bind {
    const NULL: Arg;
    fn arg(&self) -> Arg;
}

impl<T: Bind + ?Sized> Bind for &T {
    const NULL: Arg = T::NULL;
    fn arg(&self) -> Arg {
        T::arg(self)
    }
}

impl<T: Bind> Bind for Option<T> {
    const NULL: Arg = T::NULL;
    fn arg(&self) -> Arg {
        self.as_ref().map_or(T::NULL, T::arg)
    }
}

macro_rules! binds_as {
    ($type:ty, $variant:ident, $write:expr) => {
        impl $crate::store::values::Bind for $type {
            const NULL: $crate::store::values::Arg = $crate::store::values::Arg::$variant(None);
            fn arg(&self) -> $crate::store::values::Arg {
                let write: fn(&Self) -> _ = $write;
                $crate::store::values::Arg::$variant(Some(write(self)))
            }
        }
    };
}
pub(super) use binds_as;

macro_rules! reads_from {
    ($type:ty, $column:ty, $read:expr) => {
        impl<DB: sqlx::Database> sqlx::Type<DB> for $type
        where
            $column: sqlx::Type<DB>,
        {
            fn type_info() -> DB::TypeInfo {
                <$column as sqlx::Type<DB>>::type_info()
            }
            fn compatible(info: &DB::TypeInfo) -> bool {
                <$column as sqlx::Type<DB>>::compatible(info)
            }
        }

        impl<'r, DB: sqlx::Database> sqlx::Decode<'r, DB> for $type
        where
            $column: sqlx::Decode<'r, DB>,
        {
            fn decode(value: DB::ValueRef<'r>) -> std::result::Result<Self, sqlx::error::BoxDynError> {
                let read: fn($column) -> Option<Self> = $read;
                read(<$column as sqlx::Decode<'r, DB>>::decode(value)?)
                    .ok_or_else(|| concat!("not a valid ", stringify!($type)).into())
            }
        }
    };
}
pub(super) use reads_from;

/// Declares an enum that is one word in a column, in JSON and on the command line.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $word)] $variant),+
        }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),+
                }
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;
            fn from_str(text: &str) -> std::result::Result<Self, String> {
                match text.trim().to_ascii_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(format!("{:?} is not one of: {}", text.trim(), [$($word),+].join(", "))),
                }
            }
        }

        $crate::store::values::binds_as!($name, Text, |value| value.as_str().to_owned());
        $crate::store::values::reads_from!($name, String, |text| text.parse().ok());
    };
}
pub(super) use words;

binds_as!(str, Text, str::to_owned);
binds_as!(String, Text, String::clone);
binds_as!(i64, Integer, |value| *value);
binds_as!(bool, Boolean, |value| *value);
binds_as!([u8], Bytes, <[u8]>::to_vec);
binds_as!(Vec<u8>, Bytes, Vec::clone);
binds_as!(Time, Integer, |time| time.millis());
binds_as!(Fingerprint, Bytes, |fingerprint| fingerprint.0.to_vec());
binds_as!(Level, Text, |level| level.to_string());
binds_as!(Scope, Text, Scope::to_string);
binds_as!(Algorithm, Text, |algorithm| algorithm.as_str().to_owned());

reads_from!(Time, i64, |millis| Some(Time::from_millis(millis)));
reads_from!(Fingerprint, Vec<u8>, |bytes| bytes.try_into().ok().map(Fingerprint));
reads_from!(Level, String, |text| text.parse().ok());
reads_from!(Scope, String, |text| Some(Scope::parse(&text)));
reads_from!(Algorithm, String, |text| text.parse().ok());

/// A value kept as JSON in a TEXT column.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Json<T>(pub T);

impl<T> Deref for Json<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Serialize> Bind for Json<T> {
    const NULL: Arg = Arg::Text(None);
    fn arg(&self) -> Arg {
        // Only a map with keys that are not strings fails, and then the empty text will not read back.
        Arg::Text(Some(serde_json::to_string(&self.0).unwrap_or_default()))
    }
}

impl<T, DB: Database> Type<DB> for Json<T>
where
    String: Type<DB>,
{
    fn type_info() -> DB::TypeInfo {
        String::type_info()
    }
}

impl<'r, T: DeserializeOwned, DB: Database> Decode<'r, DB> for Json<T>
where
    String: Decode<'r, DB>,
{
    fn decode(value: DB::ValueRef<'r>) -> Result<Self, BoxDynError> {
        Ok(Self(serde_json::from_str(&String::decode(value)?)?))
    }
}
