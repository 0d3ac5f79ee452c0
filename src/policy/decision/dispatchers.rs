//! A call that has one tool run others needs what those need.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use serde_json::value::RawValue;

use super::actions::{UNLISTED, unblocked};
use super::{Admitted, Denial, Permit, Request, Step, Trace};
use crate::message::Message;
use crate::policy::blocklist::Blocked;
use crate::policy::blocklist::dispatch::{self, Inner, Kind, MAX_CALLS, MAX_DEPTH, Refused};
use crate::policy::catalog::{Action, Catalog, MAX_ACTION_NAME, UnknownActions};
use crate::policy::spelling::skeleton;

/// For each of these the whole call is searched.
const MAX_RULED: usize = 8;
const ANYTHING_COUNTS: &str =
    translatable!("Anything in the call that could be that tool's arguments must keep its rules.");

/// The calls of tools inside another call.
#[derive(Default)]
pub(super) struct Dispatched<'a> {
    /// By their names in the catalog, with their arguments if those are known.
    listed: Vec<(&'a str, Option<Rc<RawValue>>)>,
    has_unlisted: bool,
    /// With operations and unlisted tools.
    count: usize,
}

impl From<Refused> for Denial {
    fn from(refused: Refused) -> Self {
        match refused {
            Refused::Blocked(entry) => Self::Blocked(entry),
            Refused::Unreadable(why) => Self::ArgumentNotAllowed(why),
        }
    }
}

impl<'a> Dispatched<'a> {
    /// Refuses a call that asks for a blocked thing, at any depth.
    pub(super) fn by(catalog: &'a Catalog, request: Request<'_>) -> Result<Self, Denial> {
        let mut found = Self::default();
        request.arguments.map(|arguments| found.collect(catalog, request.action, arguments, 1)).transpose()?;
        Ok(found)
    }

    pub(super) fn has_listed(&self) -> bool {
        !self.listed.is_empty()
    }

    fn collect(&mut self, catalog: &'a Catalog, tool: &str, outer: &RawValue, depth: usize) -> Result<(), Denial> {
        let parameters = catalog.actions.get(tool).and_then(|it| it.parameters.as_deref()).unwrap_or_default();
        let shared = LazyCell::new(|| Rc::<RawValue>::from(outer.to_owned()));
        for Inner { name, arguments, kind } in dispatch::read(tool, parameters, outer)? {
            if kind != Kind::Tool && name == tool {
                continue;
            }
            if depth > MAX_DEPTH || self.count >= MAX_CALLS || name.len() > MAX_ACTION_NAME {
                return Err(Denial::ArgumentNotAllowed(format!(
                    "one call may run at most {MAX_CALLS} tools, through at most {MAX_DEPTH} others, by names of \
                     at most {MAX_ACTION_NAME} bytes"
                )));
            }
            self.count += 1;
            let listed = (kind != Kind::Operation).then(|| listed_as(catalog, &name)).flatten();
            // Only a tool's own schema gives its name a harmless meaning, and an operation's is its dispatcher's.
            let blocked = if kind == Kind::Tool { catalog.blocked(&name) } else { Blocked::by_tool(&name, parameters) };
            if let Some(entry) = blocked {
                return Err(Denial::Blocked(entry));
            }
            listed.map(|listed| unblocked(catalog, listed)).transpose()?;
            if let Some(arguments) = &arguments {
                self.collect(catalog, listed.unwrap_or(&name), arguments, depth + 1)?;
            }
            // An operation takes the call's own arguments. Where a tool's are, only its dispatcher knows.
            let arguments = || arguments.map(Rc::from).or_else(|| (kind != Kind::Tool).then(|| Rc::clone(&shared)));
            self.listed.extend(listed.map(|listed| (listed, arguments())));
            self.has_unlisted |= kind == Kind::Tool && listed.is_none();
        }
        Ok(())
    }

    /// A dispatcher may take a tool's arguments from another place than the one that they seem to be in.
    fn other_arguments(
        &self,
        catalog: &Catalog,
        action: &Action,
        outer: &RawValue,
    ) -> Result<Vec<Box<RawValue>>, Refused> {
        let names = action.arguments.keys().chain(action.cases.iter().flat_map(|case| case.when.keys()));
        let ruled: BTreeSet<String> =
            names.filter_map(|name| name.split('.').next()).map(|it| skeleton(it).collect()).collect();
        dispatch::objects_with(outer, &|name, text| {
            let is_ruled = ruled.contains(&skeleton(name.split(['.', '[']).next().unwrap_or(name)).collect::<String>());
            // The dispatcher's own `name` is no argument of a tool that has a rule on one.
            let tool = || listed_as(catalog, text.filter(|text| text.len() <= MAX_ACTION_NAME)?);
            is_ruled && !tool().is_some_and(|tool| self.listed.iter().any(|(listed, _)| *listed == tool))
        })
    }
}

/// A dispatcher may ignore case, and may take a tool's name with its server's in front.
fn listed_as<'a>(catalog: &'a Catalog, name: &str) -> Option<&'a str> {
    let find = |name: &str| {
        let exact = catalog.actions.get_key_value(name).map(|(name, _)| name.as_str());
        exact.or_else(|| catalog.actions.lookalike(name))
    };
    let mut starts = name.match_indices(['.', '/', ':']).chain(name.match_indices("__")).map(|(at, it)| at + it.len());
    find(name).or_else(|| starts.find_map(|start| find(&name[start..])))
}

impl Admitted {
    pub(super) fn add_dispatched(
        &self,
        catalog: &Catalog,
        request: Request<'_>,
        dispatched: &Dispatched<'_>,
        permit: &mut Permit,
        trace: &mut Trace,
    ) -> Result<(), Denial> {
        if dispatched.has_unlisted {
            let note = t!("The call runs a tool that the catalog does not list.");
            trace.begin(Step::Dispatch, || {
                t!("{note} That needs create and all toolsets, unless unknown_actions denies it.", note)
            });
            permit.require_too(self.permit_unlisted(catalog).map_err(|denial| denial.noted(note.into()))?);
        }
        let mut searched = BTreeSet::new();
        for (name, arguments) in &dispatched.listed {
            trace.begin(Step::Dispatch, || t!("The call runs {name}, and so needs what that tool needs.", name));
            let mut inner = self.permit_inner(catalog, name, arguments.as_deref(), trace)?;
            let ruled = catalog.actions.get(*name).filter(|action| action.has_rules() && searched.insert(name));
            if searched.len() > MAX_RULED {
                let limit = format!("one call may run at most {MAX_RULED} tools that have rules");
                return Err(Denial::ArgumentNotAllowed(limit));
            }
            if let Some((action, outer)) = ruled.zip(request.arguments) {
                trace.begin(Step::Dispatch, || Message::new(ANYTHING_COUNTS));
                for other in dispatched.other_arguments(catalog, action, outer)? {
                    let other = self.permit_inner(catalog, name, Some(&other), &mut Trace::default());
                    let other =
                        other.map_err(|it| it.noted(format!("{ANYTHING_COUNTS} Call it alone, or directly.")))?;
                    inner.price = inner.price.max(other.price);
                    inner.require_too(other);
                }
            }
            permit.rates.append(&mut inner.rates);
            // Unless the server has named the cost of the whole call.
            if let Some(price) = inner.price.filter(|_| request.cost.is_none()) {
                permit.price = Some(permit.price.unwrap_or(0).saturating_add(price));
            }
            permit.require_too(inner);
            permit.dispatched.push((*name).to_owned());
        }
        Ok(())
    }

    fn permit_inner(
        &self,
        catalog: &Catalog,
        name: &str,
        arguments: Option<&RawValue>,
        trace: &mut Trace,
    ) -> Result<Permit, Denial> {
        let request = Request { action: name, arguments, cost: None };
        let inner = self.permit_alone(catalog, catalog.actions.get(name), request, trace);
        inner.map_err(|denial| denial.noted(format!("This is about {name}, which the call would run.")))
    }

    fn permit_unlisted(&self, catalog: &Catalog) -> Result<Permit, Denial> {
        if catalog.unknown_actions == UnknownActions::Deny {
            return Err(Denial::UnknownAction);
        }
        self.permit_needs(catalog, "", &UNLISTED, UNLISTED.needs(None), None, &mut Trace::default())
    }
}

impl Permit {
    pub(super) fn require_too(&mut self, other: Self) {
        self.level = self.level.max(other.level);
        self.approvals.extend(other.approvals);
        self.rules_out_standing_approval |= other.rules_out_standing_approval;
    }
}
