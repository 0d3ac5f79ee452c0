//! The decision for an HTTP request. It needs what each action needs that a server could route it to.

use serde_json::value::RawValue;

use super::actions::{UNLISTED, enabled};
use super::dispatchers::Dispatched;
use super::{Admitted, Denial, Permit, Request, Step, Trace};
use crate::message::Message;
use crate::policy::arguments::{Arguments, Parameters};
use crate::policy::blocklist::{Blocked, dispatch};
use crate::policy::catalog::{Catalog, Needs, Reached, Routed, UnknownActions};
use crate::policy::request::{Body, HttpRequest};

impl Admitted {
    /// `cost` replaces the catalog's price.
    pub fn permit_request(
        &self,
        catalog: &Catalog,
        routed: &Routed,
        cost: Option<i64>,
        trace: &mut Trace,
    ) -> Result<Permit, Denial> {
        trace.begin(Step::Route, || reached_in_words(catalog, routed));
        let request = routed.request.as_ref().map_err(|fault| Denial::AmbiguousRequest(fault.clone()))?;
        let (own, others) = routed.reached.split_first().ok_or(Denial::NoRoute)?;

        trace.begin(Step::Blocklist, || t!("No key or token can do what the blocklist names, by name or by path."));
        if let Some(entry) = routed.reached.iter().find_map(|reached| blocked(catalog, request, reached)) {
            return Err(Denial::Blocked(entry));
        }
        let tool = own.action.as_deref().or_else(|| request.path().rsplit('/').find(|name| !name.is_empty()));
        let pairs = || own.values.iter().chain(&request.query);
        let in_url = pairs().any(|(name, _)| dispatch::may_select(name)).then(|| as_object(pairs())).flatten();
        let in_body = if let Body::Seen(json) = &request.body { Some(&**json) } else { None };
        let calls = [in_url.as_deref(), in_body.filter(|json| !json.get().starts_with('"'))].map(|arguments| Request {
            action: tool.unwrap_or_default(),
            arguments,
            cost,
        });
        let dispatched = [Dispatched::by(catalog, calls[0])?, Dispatched::by(catalog, calls[1])?];

        let mut permit = self.permit_reached(catalog, request, own, cost, trace).map_err(|denial| {
            let hint = (denial == Denial::NoRoute).then(|| hint(catalog, request, others)).flatten();
            hint.into_iter().fold(denial, Denial::noted)
        })?;
        for other in others {
            let route = route_of(catalog, other).unwrap_or_else(|| "a route that is not listed".into());
            let note =
                |denial: Denial| denial.noted(format!("This is about {route}, which a server could take it for."));
            let mut other = self.permit_reached(catalog, request, other, cost, trace).map_err(note)?;
            permit.price = permit.price.max(other.price);
            other.rates.retain(|rate| !permit.rates.contains(rate));
            permit.rates.append(&mut other.rates);
            permit.require_too(other);
        }
        for (call, dispatched) in calls.into_iter().zip(&dispatched) {
            self.add_dispatched(catalog, call, dispatched, &mut permit, trace)?;
        }
        Ok(permit)
    }

    fn permit_reached(
        &self,
        catalog: &Catalog,
        request: &HttpRequest,
        reached: &Reached,
        cost: Option<i64>,
        trace: &mut Trace,
    ) -> Result<Permit, Denial> {
        let Some((name, listed)) = reached.action.as_ref().and_then(|name| catalog.actions.get_key_value(name)) else {
            trace.begin(Step::Catalog, || t!("No route is listed, so unknown_actions decides."));
            return self.permit_unrouted(catalog, cost, trace);
        };
        let declared = listed.query.as_deref().unwrap_or_default();
        let arguments = || Arguments::Request(Parameters::new(request, &reached.values, declared));
        if reached.is_shortened {
            let cases = listed.operations_of(&arguments()).into_iter().flatten().map(|case| listed.needs(Some(case)));
            let decide = |needs| self.permit_needs(catalog, name, listed, needs, cost, trace);
            return cases.reduce(Needs::stricter).map_or_else(|| Ok(self.permit_use()), decide);
        }
        trace.begin(Step::Catalog, || catalog.state_in_words(name, listed));
        self.permit_enabled(catalog, name, enabled(catalog, name, Some(listed))?, || Some(arguments()), cost, trace)
    }

    fn permit_unrouted(&self, catalog: &Catalog, cost: Option<i64>, trace: &mut Trace) -> Result<Permit, Denial> {
        if catalog.unknown_actions == UnknownActions::Deny {
            return Err(Denial::NoRoute);
        }
        let permit = self.permit_needs(catalog, "", &UNLISTED, UNLISTED.needs(None), cost, trace)?;
        match &self.authority.only {
            only if only.is_empty() => Ok(permit),
            only => Err(Denial::ArgumentNotAllowed(format!(
                "this credential works only where {only}, and nothing says that this route has such a parameter"
            ))),
        }
    }
}

/// By the action's entry, or by the words of the path where no route has fixed them.
fn blocked(catalog: &Catalog, request: &HttpRequest, reached: &Reached) -> Option<Blocked> {
    reached.action.as_ref().and_then(|name| catalog.actions.blocked(name)).or_else(|| {
        let words: Vec<&str> = reached.words.as_ref()?.iter().map(String::as_str).collect();
        Blocked::by_path(&request.method, &words)
    })
}

/// What an admin or a caller has probably got wrong about a request that fits no route.
fn hint(catalog: &Catalog, request: &HttpRequest, others: &[Reached]) -> Option<String> {
    let wider = || {
        Some(format!("If the last parameter takes slashes, its route must be {}.", catalog.nearly_fitting(request)?))
    };
    wider().or_else(|| others.iter().find_map(|it| route_of(catalog, it)).map(|route| format!("Did you mean {route}?")))
}

/// With every repeat of a name.
fn as_object<'a>(pairs: impl Iterator<Item = &'a (String, String)>) -> Option<Box<RawValue>> {
    let quoted = |text: &String| serde_json::Value::from(text.as_str());
    let members: Vec<String> = pairs.map(|(name, value)| format!("{}:{}", quoted(name), quoted(value))).collect();
    RawValue::from_string(format!("{{{}}}", members.join(","))).ok()
}

fn route_of(catalog: &Catalog, reached: &Reached) -> Option<String> {
    Some(catalog.actions.get(reached.action.as_ref()?)?.route.as_ref()?.to_string())
}

fn reached_in_words(catalog: &Catalog, routed: &Routed) -> Message {
    let route = |reached| route_of(catalog, reached).map_or_else(|| t!("no route"), Message::from);
    match &routed.reached.iter().filter(|it| !it.is_shortened).map(route).collect::<Vec<_>>()[..] {
        [] => t!("A request must have one reading."),
        [own] => t!("It fits {own}.", own),
        [own, others @ ..] => {
            let others = others.iter().cloned().reduce(|others, last| t!("{others} or {last}", others, last));
            t!("It fits {own}, and for some servers {others}. Each counts.", own, others = others.unwrap_or_default())
        }
    }
}

#[cfg(test)]
mod routers;
#[cfg(test)]
mod tests;
