//! The parsers' own source files under their usual paths, without the rest of the service and its dependencies.

#[macro_use]
#[path = "../../../src/message.rs"]
pub mod message;

#[path = "../../../src/properties/mod.rs"]
pub mod properties;

#[path = "../../../src/policy"]
pub mod policy {
    pub mod audience;
    pub mod blocklist;
    pub mod json;
    pub mod redirect;
    pub mod scope;
    pub mod spelling;
    pub mod text;

    /// All that the keys need of it. The real one brings every language along.
    pub mod time {
        #[derive(Clone, Copy, PartialEq, PartialOrd)]
        pub struct Time(i64);

        impl Time {
            pub const fn from_millis(millis: i64) -> Self {
                Self(millis)
            }

            pub const fn millis(self) -> i64 {
                self.0
            }
        }
    }
}

#[path = "../../../src/crypto"]
pub mod crypto {
    pub mod keys;
    pub mod refresh_token;
    pub mod secret;

    #[derive(Debug)]
    pub struct CryptoError(pub &'static str);

    /// Fixed, so that a finding can be repeated.
    fn random<const N: usize>() -> Result<[u8; N], CryptoError> {
        Ok([87; N])
    }
}

#[path = "../../../src/mcp"]
pub mod mcp {
    pub mod events;
    pub mod headers;
    pub mod members;
    pub mod message;
    pub mod methods;
    pub mod names;
    pub mod object;
    pub mod reply;

    pub use names::*;
}
