//! What a credential could call, for lists. Each call still needs its own decision.

use super::actions::{enabled, unblocked};
use super::{Access, Admitted, Authority, Denial, Trace};
use crate::message::Message;
use crate::policy::arguments::{Rule, SchemaLimits, conditions, demands};
use crate::policy::catalog::{Action, Case, Catalog};

type Operations<'a> = Vec<Option<&'a Case>>;

impl Admitted {
    /// Whether some call of the action would be allowed.
    pub fn offers(&self, catalog: &Catalog, name: &str) -> Result<(), Denial> {
        let action = enabled(catalog, name, unblocked(catalog, name)?)?;
        if !action.cases.iter().any(|case| self.offers_operation(catalog, name, action, Some(case)).is_ok()) {
            self.offers_operation(catalog, name, action, None)?;
        }
        self.require_parameters(catalog, action)
    }

    /// The limits on the arguments of an action that is offered.
    pub fn schema_limits(&self, catalog: &Catalog, name: &str) -> SchemaLimits {
        let mut limits = SchemaLimits { rules: self.authority.only.rules().collect(), ..SchemaLimits::default() };
        let Some(action) = catalog.actions.get(name).filter(|action| action.has_rules()) else {
            return limits;
        };
        limits.rules.extend(action.arguments.clone());
        let (usable, refused) = self.sort_operations(catalog, name, action);
        let values = |case: &Option<&Case>, name: &String| case.and_then(|case| case.when.get(name)?.one_of.clone());
        if let ([Some(only)], true) = (&usable[..], refused.contains(&None)) {
            limits.rules.extend(only.when.clone());
            return limits;
        }
        if refused.contains(&None) {
            for name in usable.first().into_iter().flatten().flat_map(|case| case.when.keys()) {
                let one_of = usable.iter().map(|case| values(case, name)).collect::<Option<Vec<_>>>();
                let optional = usable.iter().flatten().any(|case| case.when.get(name).is_some_and(|it| it.optional));
                let rule = one_of.map(|all| Rule { one_of: Some(all.concat()), optional, ..Rule::default() });
                limits.rules.extend(rule.map(|rule| (name.clone(), rule)));
            }
            return limits;
        }
        // A value is ruled out only where it alone decides, and no case in front could allow it.
        let mut earlier: Operations<'_> = Vec::new();
        for case in action.operations() {
            if usable.contains(&case) {
                earlier.push(case);
            } else if let Some((name, _)) =
                case.filter(|it| it.when.len() == 1).and_then(|it| it.when.first_key_value())
            {
                let is_lost =
                    |value: &_| earlier.iter().all(|it| values(it, name).is_some_and(|all| !all.contains(value)));
                limits
                    .excluded
                    .push((name.clone(), values(&case, name).into_iter().flatten().filter(is_lost).collect()));
            }
        }
        limits
    }

    /// "only when ..." or "except when ...", if the credential may use some of an action's operations and not all.
    pub(super) fn usable_cases_in_words(&self, catalog: &Catalog, name: &str, action: &Action) -> Option<Message> {
        let (usable, refused) = self.sort_operations(catalog, name, action);
        let said = |cases: &[Option<&Case>]| {
            let each = cases.iter().flatten().map(|case| conditions(&case.when));
            each.reduce(|first, second| t!("{first}, or when {second}", first, second)).unwrap_or_default()
        };
        match usable.last()? {
            None if refused.is_empty() => None,
            None => Some(t!("except when {conditions}", conditions = said(&refused))),
            Some(_) => Some(t!("only when {conditions}", conditions = said(&usable))),
        }
    }

    /// The operations of an action that this credential may use, and those that it may not.
    fn sort_operations<'a>(
        &self,
        catalog: &Catalog,
        name: &str,
        action: &'a Action,
    ) -> (Operations<'a>, Operations<'a>) {
        action.operations().partition(|case| self.offers_operation(catalog, name, action, *case).is_ok())
    }

    fn offers_operation(
        &self,
        catalog: &Catalog,
        name: &str,
        action: &Action,
        case: Option<&Case>,
    ) -> Result<(), Denial> {
        self.permit_needs(catalog, name, action, action.needs(case), None, &mut Trace::default()).map(drop)
    }
}

/// The catalog's actions that a credential would be allowed, for showing before it is made.
pub fn preview<'a>(given: &Authority, access: &Access, catalog: &'a Catalog) -> Vec<&'a str> {
    let Some(admitted) = Admitted::within(given, access, catalog) else {
        return Vec::new();
    };
    let names = catalog.actions.keys().map(String::as_str);
    names.filter(|name| admitted.offers(catalog, name).is_ok()).collect()
}

/// The limits on the arguments of what [`preview`] finds, as sentences for the credential's owner.
pub fn argument_limits(given: &Authority, access: &Access, catalog: &Catalog) -> Vec<Message> {
    let Some(admitted) = Admitted::within(given, access, catalog) else {
        return Vec::new();
    };
    let only = &admitted.authority.only;
    let mut sentences = Vec::from_iter((!only.is_empty()).then(|| t!("It works only where {only}.", only)));
    for (name, action) in catalog.actions.iter().filter(|(_, action)| action.has_rules()) {
        if admitted.offers(catalog, name).is_ok() {
            let cases = admitted.usable_cases_in_words(catalog, name, action);
            sentences.extend(cases.map(|cases| t!("It can call {name} {cases}.", name, cases)));
            let rules = Some(&action.arguments).filter(|rules| !rules.is_empty());
            sentences.extend(rules.map(|rules| t!("In {name}, {demands}.", name, demands = demands(rules))));
        }
    }
    sentences
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::locale::{Language, Locale};
    use crate::policy::arguments::Only;
    use crate::policy::catalog_file;
    use crate::policy::scope::Level;
    use crate::policy::toolsets::Toolsets;

    const CATALOG: &str = r#"
        [actions.files]
        level = "create"
        arguments = { path = { under = "/srv" }, count = { min = 1, max = 5, optional = true } }
        [[actions.files.cases]]
        when = { method = { one_of = ["get", "list"] } }
        level = "read"
    "#;

    #[test]
    fn limits_on_arguments_are_whole_sentences_in_each_language() {
        let catalog = catalog_file::parse("files.toml", CATALOG.as_bytes()).unwrap();
        let only = Only::parse(["repo=site", "repo=docs"]).unwrap();
        let given = Authority { only, ..Authority::of(Level::Read.into(), Toolsets::All) };
        let limits = argument_limits(&given, &Access::up_to(Some(Level::Create)), &catalog);
        let said_in = |tag| {
            let locale = Locale { language: Language::find(tag).unwrap(), ..Locale::default() };
            Vec::from_iter(limits.iter().map(|limit| locale.say(limit)))
        };
        let english = [
            r#"It works only where repo is "docs" or "site"."#,
            r#"It can call files only when method is "get" or "list"."#,
            "In files, count must be at least 1 and at most 5, or left out; path must be under /srv.",
        ];
        let german = [
            r#"Der Zugang gilt nur für repo = "docs" oder "site"."#,
            r#"Der Zugang kann files aufrufen, aber nur wenn method "get" oder "list" ist."#,
            "Für files gilt: count hat mindestens 1 und höchstens 5 (oder nicht angegeben) zu sein; path hat ein Pfad \
             unter /srv zu sein.",
        ];
        assert_eq!(said_in("en"), english);
        assert_eq!(said_in("de"), german);
    }
}
