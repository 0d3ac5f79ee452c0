//! The decision for one call of an action.

use serde_json::value::RawValue;

use super::dispatchers::Dispatched;
use super::{Admitted, Denial, Permit, Step, Trace};
use crate::message::Message;
use crate::policy::arguments::{Arguments, Outcome, Rule, Rules, demands};
use crate::policy::blocklist::{Blocked, dispatch};
use crate::policy::catalog::{Action, Case, Catalog, MAX_ACTION_NAME, Needs, Source, UnknownActions};
use crate::policy::scope::{Level, Scope};

pub(super) static UNLISTED: Action = Action::at(Level::Create);

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub action: &'a str,
    /// `None` if a check did not send them.
    pub arguments: Option<&'a RawValue>,
    /// Replaces the catalog's price.
    pub cost: Option<i64>,
}

impl Admitted {
    /// Blocklist, action known, case, level and scope, toolset, arguments, and then the same for what a dispatcher runs.
    pub fn permit(&self, catalog: &Catalog, request: Request<'_>, trace: &mut Trace) -> Result<Permit, Denial> {
        trace.begin(Step::Blocklist, || {
            t!("No key or token can do what the blocklist names, by a tool or through one.")
        });
        let action = unblocked(catalog, request.action)?;
        let dispatched = Dispatched::by(catalog, request)?;
        let mut permit = match self.permit_alone(catalog, action, request, trace) {
            Err(denial) if action.is_none() && dispatched.has_listed() => {
                return Err(denial.noted("It would run a tool of the catalog; call that directly.".into()));
            }
            decided => decided?,
        };
        self.add_dispatched(catalog, request, &dispatched, &mut permit, trace)?;
        Ok(permit)
    }

    /// Whether [`Self::permit`] gives the same for an action whatever its arguments are.
    pub fn ignores_arguments(&self, catalog: &Catalog, name: &str) -> bool {
        catalog.actions.get(name).is_some_and(|action| !self.judges_arguments_of(action))
            && !dispatch::is_dispatcher(name)
    }

    fn judges_arguments_of(&self, action: &Action) -> bool {
        action.has_rules() || !self.authority.only.is_empty()
    }

    /// `listed` is from [`unblocked`].
    pub(super) fn permit_alone(
        &self,
        catalog: &Catalog,
        listed: Option<&Action>,
        Request { action: name, arguments, cost }: Request<'_>,
        trace: &mut Trace,
    ) -> Result<Permit, Denial> {
        trace.begin(Step::Catalog, || match listed {
            Some(action) => catalog.state_in_words(name, action),
            None => t!("{name} is not listed, so unknown_actions and the server's list of tools decide.", name),
        });
        let action = enabled(catalog, name, listed)?;
        self.permit_enabled(catalog, name, action, || arguments.map(Arguments::read), cost, trace)
    }

    /// `arguments` is asked only where something depends on them.
    pub(super) fn permit_enabled<'a>(
        &self,
        catalog: &Catalog,
        name: &str,
        action: &Action,
        arguments: impl FnOnce() -> Option<Arguments<'a>>,
        cost: Option<i64>,
        trace: &mut Trace,
    ) -> Result<Permit, Denial> {
        let is_judged = self.judges_arguments_of(action);
        let arguments = is_judged.then(arguments).flatten();

        let mut needs = action.needs(None);
        if !action.cases.is_empty() {
            let possible = arguments.as_ref().map(|arguments| action.operations_of(arguments));
            trace.begin(Step::Case, || cases_in_words(possible.as_deref().unwrap_or_default()));
            let each = possible.ok_or_else(unsent)?.into_iter().map(|case| action.needs(case));
            needs = each.reduce(Needs::stricter).unwrap_or(needs);
        }
        let permit = self.permit_needs(catalog, name, action, needs, cost, trace);
        let permit = permit.map_err(|denial| self.with_alternatives(catalog, name, action, denial))?;
        if is_judged {
            trace.begin(Step::Arguments, || {
                t!("Calls are limited: {limits}.", limits = self.limits_in_words(&action.arguments))
            });
            self.require_parameters(catalog, action)?;
            self.require_arguments(&action.arguments, &arguments.ok_or_else(unsent)?)?;
        }
        Ok(permit)
    }

    /// Whatever does not depend on arguments, once the case is known.
    pub(super) fn permit_needs(
        &self,
        catalog: &Catalog,
        name: &str,
        action: &Action,
        needs: Needs,
        cost: Option<i64>,
        trace: &mut Trace,
    ) -> Result<Permit, Denial> {
        match needs {
            Needs { blocked: Some(entry), .. } => return Err(Denial::Blocked(entry)),
            Needs { disabled: true, .. } => return Err(Denial::DisabledAction),
            _ => {}
        }
        let price = cost.or(needs.price).filter(|amount| *amount > 0);
        let level = if price.is_some() { Level::Create } else { needs.level };
        let declared = action.scope.as_ref().and_then(|scope| catalog.scopes.get(scope));
        let needed = Scope {
            level: declared.map_or(level, |declared| level.max(declared.level)),
            extras: action.scope.iter().cloned().collect(),
        };
        trace.begin(Step::Level, || {
            t!("It needs \"{needed}\", and the credential has \"{held}\".", needed, held = self.authority.scope)
        });
        self.require(needed, action.toolset.as_deref())?;

        trace.begin(Step::Toolset, || {
            let toolsets = match &self.authority.actions {
                Some(names) => t!(
                    "{toolsets}, narrowed to {count} actions",
                    toolsets = self.authority.toolsets,
                    count = names.len()
                ),
                None => self.authority.toolsets.in_words(),
            };
            match &action.toolset {
                Some(name) => t!("It is in the toolset {name}. The credential's toolsets: {toolsets}.", name, toolsets),
                None => t!("It is in no toolset. The credential's toolsets: {toolsets}.", toolsets),
            }
        });
        self.require_toolset(action.toolset.as_deref())?;
        if !self.authority.holds_action(name) {
            return Err(Denial::OutsideActions);
        }
        Ok(Permit {
            level,
            rates: action.rate.map(|rate| (name.to_owned(), rate)).into_iter().collect(),
            price,
            approvals: needs.approval.then(|| name.to_owned()).into_iter().collect(),
            rules_out_standing_approval: needs.approval && action.rules_out_standing_approval,
            dispatched: Vec::new(),
        })
    }

    /// A tool that does not take an argument is not held to its value.
    pub(super) fn require_parameters(&self, catalog: &Catalog, action: &Action) -> Result<(), Denial> {
        self.authority.only.unmet_by(|name| catalog.takes(action, name)).map_or(Ok(()), |name| {
            let only = &self.authority.only;
            Err(Denial::ArgumentNotAllowed(format!(
                "this credential works only where {only}, and this action has no argument {name} to give it in"
            )))
        })
    }

    pub(super) fn require_arguments(&self, rules: &Rules, arguments: &Arguments<'_>) -> Result<(), Denial> {
        let mut outcomes = rules.iter().map(|(name, rule)| (name.as_str(), rule.judge(name, arguments)));
        let broken = outcomes.find(|(_, outcome)| *outcome != Outcome::Holds);
        let fault = match broken.or_else(|| Some((self.authority.only.broken_by(arguments)?, Outcome::Fails))) {
            None => return Ok(()),
            Some((name, _)) if arguments.is_unseen(name) => format!(
                "there is a rule on {name}, which may be in the request's body, and valetkey was not sent that. If it \
                 is a query parameter, an administrator can list it under the action's query"
            ),
            Some((name, Outcome::Unclear)) => format!(
                "{name} could be read in more than one way. Give it once, under exactly that name and never as null, as {}",
                rules.get(name).map_or("a plain value", Rule::plain_form)
            ),
            Some((name, _)) => format!("{name} is missing or outside its limit"),
        };
        Err(Denial::ArgumentNotAllowed(format!("{fault}. The limits: {}", self.limits_in_words(rules))))
    }

    fn limits_in_words(&self, rules: &Rules) -> Message {
        let only = &self.authority.only;
        let parts = [
            (!rules.is_empty()).then(|| demands(rules)),
            (!only.is_empty()).then(|| t!("this credential works only where {only}", only)),
        ];
        let parts: Vec<Message> = parts.into_iter().flatten().collect();
        if parts.is_empty() { t!("only by the cases") } else { Message::join(parts, "; ") }
    }

    /// Tells a model which operations of a mixed tool it may use.
    fn with_alternatives(&self, catalog: &Catalog, name: &str, action: &Action, denial: Denial) -> Denial {
        match self.usable_cases_in_words(catalog, name, action) {
            Some(cases) => denial.noted(format!("The credential may call {name} {cases}.")),
            None => denial,
        }
    }
}

/// The action's entry, if it has one.
pub(super) fn unblocked<'a>(catalog: &'a Catalog, name: &str) -> Result<Option<&'a Action>, Denial> {
    // Reading a name takes time, which its sender must not choose.
    if name.len() > MAX_ACTION_NAME {
        return Err(Denial::UnknownAction);
    }
    let listed = catalog.actions.get(name);
    let blocked = || match listed {
        Some(_) => catalog.actions.blocked(name),
        None if catalog.unknown_actions == UnknownActions::Deny => Blocked::by_name(name),
        None => Blocked::by_name(name).or_else(|| catalog.actions.blocked(catalog.actions.lookalike(name)?)),
    };
    blocked().map_or(Ok(listed), |entry| Err(Denial::Blocked(entry)))
}

pub(super) fn enabled<'a>(catalog: &Catalog, name: &str, listed: Option<&'a Action>) -> Result<&'a Action, Denial> {
    match (listed, catalog.unknown_actions) {
        (Some(action), _) if action.disabled => Err(Denial::DisabledAction),
        (Some(action), _) if catalog.withholds(action) => Err(Denial::AwaitsReview),
        (Some(action), _) => Ok(action),
        (None, UnknownActions::Deny) => Err(Denial::UnknownAction),
        (None, UnknownActions::Create) => match (catalog.actions.lookalike(name), &catalog.source) {
            // A server that ignores case would run `Delete_File` as `delete_file`, without that entry's limits.
            (Some(listed), _) => Err(Denial::Misspelt(listed.into())),
            (None, Source::Admins) => Ok(&UNLISTED),
            // Behind the gateway the tool's hints are to be had, and may call for approval.
            (None, Source::Upstream) => Err(Denial::Unclassified),
            (None, Source::UnreadUpstream(fault)) => Err(Denial::ToolsUnread(fault.clone())),
        },
    }
}

pub(super) fn unsent() -> Denial {
    Denial::ArgumentNotAllowed("there are rules on them, and none were sent; send {} if there are none".into())
}

fn cases_in_words(possible: &[Option<&Case>]) -> Message {
    let cases = Message::join(possible.iter().map(|case| case.map_or_else(|| t!("in no case"), Case::describe)), "; ");
    match possible {
        [] => t!("The arguments choose among its cases."),
        [None] => t!("No case matches, so the action's own entry applies."),
        [Some(_)] => t!("This case applies, {cases}.", cases),
        _ => t!("It is unclear which case applies, so the strictest counts of: {cases}.", cases),
    }
}
