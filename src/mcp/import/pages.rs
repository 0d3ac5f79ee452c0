//! Reading the pages of `tools/list`, also from servers that get paging wrong.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use crate::mcp::upstream::Failure;
use crate::policy::catalog::MAX_ACTIONS;
use crate::service::imports::Tool;

/// A server that filters its pages may send empty ones. One that always names a next page sends them for ever.
const MAX_IDLE_PAGES: usize = 20;

#[derive(Default)]
pub struct Pages {
    tools: BTreeMap<String, Tool>,
    cursors: HashSet<String>,
    /// How many pages in a row have brought no new tool.
    idle: usize,
}

impl Pages {
    /// Returns the cursor to ask with next. It is opaque, so an empty one counts too.
    pub fn add(&mut self, page: &Value) -> Result<Option<Value>, Failure> {
        let listed = match page.get("tools") {
            Some(Value::Array(listed)) => listed.as_slice(),
            // How Go writes an empty list.
            Some(Value::Null) => &[],
            _ => return Err(Failure::Unreadable("sent no list of tools".into())),
        };
        let before = self.tools.len();
        for tool in listed.iter().filter_map(Tool::read) {
            let known = self.tools.entry(tool.name.clone()).or_insert_with(|| tool.clone());
            known.hint = known.hint.max(tool.hint);
        }
        if self.is_too_long() {
            return Err(Failure::Unreadable(format!("lists more than {MAX_ACTIONS} tools")));
        }
        self.idle = if self.tools.len() > before { 0 } else { self.idle + 1 };
        let cursor = Some(&page["nextCursor"]).filter(|cursor| cursor.is_string() || cursor.is_number());
        // A cursor may repeat as long as it brings tools: some servers keep the position themselves.
        let leads_on = |cursor: &&Value| self.cursors.insert(cursor.to_string()) || self.idle == 0;
        Ok(cursor.filter(leads_on).filter(|_| self.idle < MAX_IDLE_PAGES).cloned())
    }

    pub fn is_too_long(&self) -> bool {
        self.tools.len() > MAX_ACTIONS
    }

    pub fn into_tools(self) -> Vec<Tool> {
        self.tools.into_values().collect()
    }
}
