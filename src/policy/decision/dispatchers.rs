//! A call that has one tool run others needs what those need.

use serde_json::value::RawValue;

use super::actions::unblocked;
use super::{Admitted, Denial, Permit, Request, Step, Trace};
use crate::policy::blocklist::dispatch::{self, Inner, Refused};
use crate::policy::catalog::{Catalog, MAX_ACTION_NAME};

const MAX_DEPTH: usize = 4;
/// Each is judged with its arguments, so this bounds the work for one call.
const MAX_DISPATCHED: usize = 100;

/// A call of a tool of the catalog, inside another call.
pub(super) struct Dispatched<'a> {
    name: &'a str,
    arguments: Option<Box<RawValue>>,
}

/// Refuses a call that asks for a blocked thing, at any depth.
pub(super) fn dispatched<'a>(catalog: &'a Catalog, request: Request<'_>) -> Result<Vec<Dispatched<'a>>, Denial> {
    let mut found = Vec::new();
    request.arguments.map(|arguments| collect(catalog, request.action, arguments, 1, &mut found)).transpose()?;
    Ok(found)
}

fn collect<'a>(
    catalog: &'a Catalog,
    tool: &str,
    outer: &RawValue,
    depth: usize,
    found: &mut Vec<Dispatched<'a>>,
) -> Result<(), Denial> {
    let inner = dispatch::read(tool, outer).map_err(|refused| match refused {
        Refused::Blocked(entry) => Denial::Blocked(entry),
        Refused::Unreadable(why) => Denial::ArgumentNotAllowed(why),
    })?;
    for Inner { name, arguments, is_tool } in inner.into_iter().filter(|inner| inner.is_tool || inner.name != tool) {
        if depth > MAX_DEPTH || found.len() >= MAX_DISPATCHED || name.len() > MAX_ACTION_NAME {
            return Err(Denial::ArgumentNotAllowed(format!(
                "one call may run at most {MAX_DISPATCHED} tools, through at most {MAX_DEPTH} others, by names of at \
                 most {MAX_ACTION_NAME} bytes"
            )));
        }
        let listed = listed_as(catalog, &name, is_tool);
        if catalog.blocked(&name).is_some() || listed.is_some() {
            unblocked(catalog, &name).and(listed.map_or(Ok(None), |listed| unblocked(catalog, listed)))?;
        }
        if let Some(arguments) = &arguments {
            collect(catalog, listed.unwrap_or(&name), arguments, depth + 1, found)?;
        }
        // An operation takes the call's own arguments. Where a tool's are, only its dispatcher knows.
        let arguments = || arguments.or_else(|| (!is_tool).then(|| outer.to_owned()));
        found.extend(listed.map(|name| Dispatched { name, arguments: arguments() }));
    }
    Ok(())
}

/// A dispatcher may ignore case, and may take a tool's name with its server's in front.
fn listed_as<'a>(catalog: &'a Catalog, name: &str, is_tool: bool) -> Option<&'a str> {
    let find = |name: &str| {
        let exact = catalog.actions.get_key_value(name).map(|(name, _)| name.as_str());
        exact.or_else(|| catalog.actions.lookalike(name))
    };
    let starts = name.match_indices(['.', '/', ':']).chain(name.match_indices("__")).map(|(at, it)| at + it.len());
    find(name).or_else(|| starts.filter(|_| is_tool).find_map(|start| find(&name[start..])))
}

impl Admitted {
    /// `is_priced` is false if the server has named the cost of the whole call.
    pub(super) fn add_dispatched(
        &self,
        catalog: &Catalog,
        Dispatched { name, arguments }: &Dispatched<'_>,
        is_priced: bool,
        permit: &mut Permit,
        trace: &mut Trace,
    ) -> Result<(), Denial> {
        trace.begin(Step::Dispatch, || format!("The call runs {name}, and so needs what that tool needs."));
        let request = Request { action: name, arguments: arguments.as_deref(), cost: None };
        let inner = self.permit_alone(catalog, catalog.actions.get(*name), request, trace);
        let inner = inner.map_err(|denial| denial.noted(format!("This is about {name}, which the call would run.")))?;
        permit.level = permit.level.max(inner.level);
        permit.rates.extend(inner.rates);
        if let Some(price) = inner.price.filter(|_| is_priced) {
            permit.price = Some(permit.price.unwrap_or(0).saturating_add(price));
        }
        permit.approvals.extend(inner.approvals);
        permit.rules_out_standing_approval |= inner.rules_out_standing_approval;
        Ok(())
    }
}
