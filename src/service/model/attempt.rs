//! One request of a key or token, from its arrival to its end.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;

use crate::policy::catalog::{MAX_ACTION_NAME, MAX_URI, Routed};
use crate::policy::decision::Denial;
use crate::policy::time::Time;
use crate::store::calls::{CallRow, Class};
use crate::store::usage::UpstreamFault;

/// The outcome where valetkey has only decided.
pub const ALLOWED: &str = "allowed";
pub const OK: &str = "ok";
pub const TOOL_ERROR: &str = "tool_error";
pub const FAILED: &str = "failed";
/// The gateway turned it away before any rule was asked.
pub const INVALID_REQUEST: &str = "invalid_request";

/// The entry point, the decision and whoever sees the answer share it, so a call is recorded once.
pub struct Attempt {
    pub address: Option<IpAddr>,
    pub(in crate::service) at: Time,
    pub(in crate::service) began: Instant,
    /// Whether valetkey carries the call out or passes it on, and so learns how it ends.
    pub(in crate::service) sees_result: bool,
    pub trace_id: OnceLock<String>,
    /// Set once its DPoP proof has been accepted, which would not work a second time.
    pub(in crate::service) proven: OnceLock<()>,
    asked: OnceLock<Asked>,
    pub(in crate::service) progress: Mutex<Progress>,
}

/// What a call asks for. A handshake or a list is no call.
pub struct Asked {
    pub action: String,
    pub target: Target,
}

pub enum Target {
    /// The action is one that a catalog could list.
    Action,
    /// Of an MCP resource, or an HTTP request's path.
    Uri(String),
    Prompt(String),
    /// The action is a method of the protocol, or is not known.
    None,
}

pub(in crate::service) enum Progress {
    Undecided,
    /// Its rows are on their way to the disk. They get there even if the caller hangs up.
    Writing(Vec<CallRow>),
    Running(Running),
    Ended(Ending),
}

pub(in crate::service) struct Running {
    pub class: Class,
    pub dispatched: Vec<String>,
    /// What was written before it ran.
    pub on_disk: Vec<CallRow>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ending {
    /// One of the words above, or the reason for a refusal.
    pub outcome: &'static str,
    pub cause: Option<&'static str>,
    /// Of a JSON-RPC error.
    pub error_code: Option<i64>,
}

impl Attempt {
    /// For a server that asks for the decision alone.
    pub fn to_decide(address: Option<IpAddr>, at: Time) -> Arc<Self> {
        Self::new(address, at, false)
    }

    /// Whoever makes one must end it with `Calls::finish`.
    pub fn to_carry_out(address: IpAddr, at: Time) -> Arc<Self> {
        Self::new(Some(address), at, true)
    }

    fn new(address: Option<IpAddr>, at: Time, sees_result: bool) -> Arc<Self> {
        let (trace_id, asked, progress) = (OnceLock::new(), OnceLock::new(), Mutex::new(Progress::Undecided));
        Arc::new(Self {
            address,
            at,
            began: Instant::now(),
            sees_result,
            trace_id,
            proven: OnceLock::new(),
            asked,
            progress,
        })
    }

    /// Makes it a call. The first to say what it asks for counts.
    pub fn ask(&self, asked: Asked) -> &Asked {
        self.asked.get_or_init(|| asked)
    }

    pub fn asked(&self) -> Option<&Asked> {
        self.asked.get()
    }
}

impl Asked {
    pub fn action(name: &str) -> Self {
        Self { action: within(name, MAX_ACTION_NAME), target: Target::Action }
    }

    pub fn method(name: &str) -> Self {
        Self { target: Target::None, ..Self::action(name) }
    }

    pub fn uri(method: &str, uri: &str) -> Self {
        Self { target: Target::Uri(within(uri, MAX_URI)), ..Self::action(method) }
    }

    pub fn request(routed: &Routed) -> Self {
        routed.listed_path().map_or_else(|| Self::action(&routed.name), |path| Self::uri(&routed.name, &path))
    }

    pub fn prompt(method: &str, name: &str) -> Self {
        Self { target: Target::Prompt(within(name, MAX_ACTION_NAME)), ..Self::action(method) }
    }
}

fn within(text: &str, max_bytes: usize) -> String {
    text[..text.floor_char_boundary(max_bytes)].to_owned()
}

impl Ending {
    pub const fn of(outcome: &'static str) -> Self {
        Self { outcome, cause: None, error_code: None }
    }

    pub const fn because(outcome: &'static str, cause: Cause) -> Self {
        Self { cause: Some(cause.word()), ..Self::of(outcome) }
    }

    /// The request was dropped wherever it was.
    pub fn is_abandonment(&self) -> bool {
        [Cause::CallerLeft, Cause::Shutdown].iter().any(|cause| self.cause == Some(cause.word()))
    }

    pub fn is_refusal(&self) -> bool {
        ![ALLOWED, OK, TOOL_ERROR, FAILED].contains(&self.outcome)
    }
}

impl From<&Denial> for Ending {
    fn from(denial: &Denial) -> Self {
        match denial.cause() {
            Denial::Blocked(entry) => Self { cause: Some(entry.id()), ..Self::of(denial.reason()) },
            Denial::ToolsUnread(_) => UpstreamFault::ToolsUnread.into(),
            _ => Self::of(denial.reason()),
        }
    }
}

impl From<UpstreamFault> for Ending {
    fn from(fault: UpstreamFault) -> Self {
        Self { cause: Some(fault.as_str()), ..Self::of(FAILED) }
    }
}

macro_rules! causes {
    ($($variant:ident = $word:literal: $remark:expr,)+) => {
        /// What more there is to say of an outcome, besides an upstream's fault and an entry of the blocklist.
        #[derive(Clone, Copy)]
        pub enum Cause {
            $($variant),+
        }

        impl Cause {
            pub const fn word(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),+
                }
            }

            /// For a person, without a full stop. One on a call that did not fail stands alone, and has a capital.
            pub fn remark_on(word: &str) -> Option<&'static str> {
                match word {
                    $($word => Some($remark),)+
                    _ => None,
                }
            }
        }
    };
}

causes! {
    Unfinished = "unfinished": translatable!("No answer has been seen: it still runs, or its node stopped"),
    Resumable = "resumable": translatable!("The server closed the stream, for the client to fetch the answer later"),
    Task = "task": translatable!("The server began a task"),
    InputRequired = "input_required": translatable!("The server asked for more input"),
    RpcError = "rpc_error": translatable!("the server answered with an error"),
    SessionEnded = "session_ended": translatable!("its session had ended"),
    CallerLeft = "caller_left": translatable!("the caller hung up before the answer"),
    Cancelled = "cancelled": translatable!("the caller cancelled it"),
    CutOff = "cut_off": translatable!("the credential ended or was narrowed while it ran"),
    Shutdown = "shutdown": translatable!("valetkey shut down before the answer"),
    Unavailable = "unavailable": translatable!("valetkey could not serve it"),
}
