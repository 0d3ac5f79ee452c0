//! An import that a page waits for, to say at once whether an upstream answers.

use std::sync::Arc;
use std::time::Duration;

use crate::policy::catalog::import::Import;
use crate::service::Service;
use crate::service::model::{InPerson, Resource};
use crate::service::upstreams::{Reader, Unread};

const WAIT: Duration = Duration::from_secs(5);

/// `None` if it has not ended in time. It goes on in a task of its own, and is never dropped within a transaction.
pub async fn try_import(
    service: &Arc<Service>,
    admin: Option<InPerson>,
    user_id: Option<String>,
    resource: Arc<Resource>,
) -> Option<Result<Import, Unread>> {
    let service = Arc::clone(service);
    let import = async move {
        service.upstreams.import_tools(Reader { admin: admin.as_ref(), user_id: user_id.as_deref() }, &resource).await
    };
    tokio::time::timeout(WAIT, tokio::spawn(import)).await.ok()?.ok()
}
