//! What a resource's actions are and what each one needs.

mod actions;
mod cases;
mod difference;
pub mod import;
mod members;
pub mod operations;
mod review;
mod routes;
mod routing;
mod toolsets;
pub(super) mod uris;

use std::collections::BTreeMap;
use std::ops::Not;

use serde::{Deserialize, Serialize};

pub use self::actions::Actions;
pub use self::cases::{Case, Needs};
pub use self::difference::{Difference, differences};
pub use self::members::{ALL_OTHERS, Member, Members};
pub use self::review::Suggested;
pub use self::routing::{Reached, Routed};
pub use self::toolsets::Item;
use super::arguments::{Rules, demands};
use super::blocklist::Blocked;
use super::route::Route;
use super::scope::{Level, Scope};
use super::text;
use crate::message::Message;

pub const MAX_ACTIONS: usize = 10_000;
pub const MAX_ACTION_NAME: usize = 256;
pub const MAX_QUERY_NAMES: usize = 500;
pub const MAX_URI: usize = 2_048;

/// The serde form is what the database holds. People write the TOML of `catalog_file`.
///
/// An unknown field may be a newer release's limit, so it is an error here and in every part.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Catalog {
    pub unknown_actions: UnknownActions,
    /// New and changed tools reach callers without a review.
    #[serde(default)]
    pub follow_upstream: bool,
    pub scopes: BTreeMap<String, DeclaredScope>,
    pub actions: Actions,
    /// MCP resources, by the prefix of their URIs.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: BTreeMap<String, Member>,
    /// MCP prompts, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub prompts: BTreeMap<String, Member>,
    /// Whether 0.1.0 stored it, which noted neither hints nor who chose a level. The next import notes the hints.
    #[serde(default = "is_missing")]
    pub lacks_hints: bool,
    /// Whether the upstream's tools have been pinned. Those of the first list are accepted as they stand.
    #[serde(default)]
    pub is_pinned: bool,
    /// What the last import of an OpenAPI document was told to put in front of its paths. No file says this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path_prefix: Option<String>,
    /// What it did put there, told or not: `/api`, or nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub imported_prefix: Option<String>,
    /// A fact of the resource, which is set when that is read.
    #[serde(skip)]
    pub source: Source,
}

fn is_missing() -> bool {
    true
}

/// Where a catalog's actions come from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Source {
    /// Only from admins: the server is not behind the gateway.
    #[default]
    Admins,
    Upstream,
    /// From an upstream whose tools cannot be read. The text completes "The server ...".
    UnreadUpstream(String),
}

/// What a server's annotations say of a tool, from the safest on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hint {
    ReadOnly,
    Writes,
    Destructive,
}

impl Hint {
    pub const ALL: [Self; 3] = [Self::ReadOnly, Self::Writes, Self::Destructive];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::ReadOnly => "read_only",
            Self::Writes => "writes",
            Self::Destructive => "destructive",
        }
    }
}

/// There is no `Read`: an action that nobody has classed may do anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum UnknownActions {
    Deny,
    Create,
}

/// A scope of the resource's own, which passes into tokens and keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeclaredScope {
    pub level: Level,
    pub description: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Action {
    pub level: Level,
    /// The HTTP requests that call it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub route: Option<Route>,
    /// The names of the route's query parameters, if they are known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<Vec<String>>,
    pub toolset: Option<String>,
    /// A declared scope that a caller needs besides the level.
    pub scope: Option<String>,
    /// Calls a minute for each credential.
    pub rate: Option<u32>,
    pub price: Option<i64>,
    pub approval: bool,
    pub disabled: bool,
    pub blocked: Option<Blocked>,
    /// Imported from an upstream, and not yet confirmed by an admin.
    pub awaits_review: bool,
    /// The least safe hint that the upstream has given. `None` once an admin has set the level.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<Hint>,
    /// The URI of its MCP Apps page, which whoever may call the action may read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub page: Option<String>,
    #[serde(default, skip_serializing_if = "Rules::is_empty")]
    pub arguments: Rules,
    /// The first that matches decides.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cases: Vec<Case>,
    /// Each call needs an approval of its own.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub rules_out_standing_approval: bool,
    /// It came after the first list, and so neither is listed nor runs while it awaits review. No file says this.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_new: bool,
    /// The arguments that its pinned schema names. No file says this, or it would be a switch for the blocklist.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parameters: Option<Vec<String>>,
}

impl Action {
    pub const fn at(level: Level) -> Self {
        Self {
            level,
            route: None,
            query: None,
            toolset: None,
            scope: None,
            rate: None,
            price: None,
            approval: false,
            disabled: false,
            blocked: None,
            awaits_review: false,
            hint: None,
            page: None,
            arguments: Rules::new(),
            cases: Vec::new(),
            rules_out_standing_approval: false,
            is_new: false,
            parameters: None,
        }
    }

    /// `Create` stands for no level.
    pub fn blocked_as(entry: Blocked) -> Self {
        Self { blocked: Some(entry), ..Self::at(Level::Create) }
    }

    /// The same action with nothing left but what finds it.
    pub fn into_blocked(self, entry: Blocked) -> Self {
        Self { route: self.route, parameters: self.parameters, ..Self::blocked_as(entry) }
    }

    /// The blocklist entry that its name or route stands for, as far as its pinned schema leaves that open.
    pub fn blocked_by_name(&self, name: &str) -> Option<Blocked> {
        match &self.route {
            Some(route) => route.blocked(name),
            None => Blocked::by_tool(name, self.parameters.as_deref().unwrap_or_default()),
        }
    }

    /// The blocklist entry that reaches it, by its name or by its mark.
    fn blocklist_entry(&self, name: &str) -> Option<Blocked> {
        self.blocked_by_name(name).or(self.blocked)
    }

    /// Those that its schema or its route is known to have.
    pub fn argument_names(&self) -> Vec<&str> {
        let listed = self.parameters.iter().chain(&self.query).flatten().map(String::as_str);
        self.route.iter().flat_map(Route::parameters).chain(listed).collect()
    }

    pub fn has_rules(&self) -> bool {
        !self.arguments.is_empty() || !self.cases.is_empty()
    }

    /// Its rules on arguments and its cases, for people.
    pub fn rules_in_words(&self) -> Vec<String> {
        self.rule_messages().into_iter().map(String::from).collect()
    }

    /// The same for a page.
    pub fn rule_messages(&self) -> Vec<Message> {
        let limits = (!self.arguments.is_empty()).then(|| demands(&self.arguments));
        limits.into_iter().chain(self.cases.iter().map(Case::describe)).collect()
    }

    /// The hint beyond which the entry tightens. If none is noted, an entry that nobody has confirmed shows it.
    pub fn followed_hint(&self) -> Option<Hint> {
        let shown = match self.level {
            Level::Read => Hint::ReadOnly,
            Level::Create if self.approval => Hint::Destructive,
            Level::Create => Hint::Writes,
        };
        self.hint.or((self.awaits_review && self.route.is_none()).then_some(shown))
    }

    /// What holds the action back that would not hold back an unlisted one.
    pub fn limit(&self) -> Option<Message> {
        let limits = [
            (self.disabled, translatable!("is disabled")),
            (self.price.is_some_and(|price| price > 0), translatable!("has a price")),
            (self.approval, translatable!("needs approval")),
            (self.rate.is_some(), translatable!("has a rate limit")),
            (self.scope.is_some(), translatable!("needs a scope")),
            (self.has_rules(), translatable!("has rules on its arguments")),
        ];
        limits.into_iter().find(|(applies, _)| *applies).map(|(_, limit)| Message::new(limit))
    }
}

/// No other scheme, or a tool's description could open any resource to the tool's callers.
pub fn is_page(uri: &str) -> bool {
    uri.starts_with("ui://")
        && uri.len() <= MAX_URI
        && uris::lenient_reading(uri).is_some()
        && text::secret_in(uri).is_none()
}

impl Catalog {
    /// The catalog of a resource that has no file.
    pub const fn unlisted() -> Self {
        Self {
            unknown_actions: UnknownActions::Create,
            scopes: BTreeMap::new(),
            actions: Actions::new(),
            resources: BTreeMap::new(),
            prompts: BTreeMap::new(),
            follow_upstream: false,
            lacks_hints: false,
            is_pinned: false,
            path_prefix: None,
            imported_prefix: None,
            source: Source::Admins,
        }
    }

    /// The blocklist entry that reaches an action, by its name or by this catalog.
    pub fn blocked(&self, action: &str) -> Option<Blocked> {
        // Not by the index, which an edit of many actions would build anew for each.
        match self.actions.get(action) {
            Some(listed) => listed.blocklist_entry(action),
            None => Blocked::by_name(action),
        }
    }

    /// Marks the entries that the blocklist reaches by name, which a later release's may be more of.
    pub fn mark_blocked(&mut self) {
        for (name, action) in self.actions.iter_mut().filter(|(_, action)| action.blocked.is_none()) {
            if let Some(entry) = action.blocked_by_name(name) {
                (action.blocked, action.level) = (Some(entry), Level::Create);
            }
        }
    }

    /// Whether a tool neither is listed nor runs until it has been reviewed.
    pub fn withholds(&self, action: &Action) -> bool {
        action.is_new && action.awaits_review && !self.follow_upstream
    }

    /// Of a listed action, for the steps of a decision.
    pub(super) fn state_in_words(&self, name: &str, action: &Action) -> Message {
        match action.disabled {
            true => t!("{name} is listed and disabled.", name),
            false if self.withholds(action) => t!("{name} is listed as a new one that awaits review.", name),
            false => t!("{name} is listed and enabled.", name),
        }
    }

    /// Takes over what was learnt from the upstream, which an edit or a file has no say in.
    pub fn keep_learnt(&mut self, stored: &Self) {
        (self.is_pinned, self.path_prefix) = (stored.is_pinned, stored.path_prefix.clone());
        self.imported_prefix.clone_from(&stored.imported_prefix);
        for (name, action) in self.actions.iter_mut() {
            let old = stored.actions.get(name);
            action.is_new = action.awaits_review && !self.follow_upstream && old.is_some_and(|old| old.is_new);
            action.parameters = old.and_then(|old| old.parameters.clone());
        }
    }

    /// Why the upstream's tools cannot be read. It completes "The server ...".
    pub fn import_fault(&self) -> Option<&str> {
        match &self.source {
            Source::UnreadUpstream(fault) => Some(fault),
            Source::Admins | Source::Upstream => None,
        }
    }

    /// Reads a client's `scope`, dropping what this resource does not know. `None` if nothing is left.
    pub fn requested_scope(&self, text: &str) -> Option<Scope> {
        let mut requested: Option<Scope> = None;
        for word in text.split_whitespace() {
            let (level, extra) = match (self.scopes.get(word), word.parse::<Level>()) {
                (Some(declared), _) => (declared.level, Some(word.to_owned())),
                (None, Ok(level)) => (level, None),
                (None, Err(_)) => continue,
            };
            let scope = requested.get_or_insert_default();
            scope.level = scope.level.max(level);
            scope.extras.extend(extra);
        }
        requested
    }

    /// Lowers a scope to `ceiling`, and drops the extras that are undeclared or above what remains.
    pub fn clamp(&self, scope: &Scope, ceiling: Level) -> Scope {
        let level = scope.level.min(ceiling);
        let fits = |name: &&String| self.scopes.get(*name).is_some_and(|declared| declared.level <= level);
        Scope { level, extras: scope.extras.iter().filter(fits).cloned().collect() }
    }

    /// A level with every declared scope that fits it.
    pub fn full_scope(&self, level: Level) -> Scope {
        self.clamp(&Scope { level, extras: self.scopes.keys().cloned().collect() }, level)
    }
}
