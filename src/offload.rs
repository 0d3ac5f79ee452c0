//! Runs the parsing of large JSON off the async workers, a few at a time.

use std::num::NonZero;
use std::sync::LazyLock;

use serde_json::value::RawValue;
use tokio::sync::Semaphore;

use crate::error::{Error, Result, at};
use crate::policy::json::{self, Text};

/// Up to this many bytes are parsed on the spot, and count against no budget.
pub const SMALL: usize = 64 * 1024;
/// Parsing can take ten times the room of its input, so more at once would cost too much memory.
const MAX_PARSERS: usize = 2;

/// For the whole process, as the cores are. Half of them stay free for everything else.
static PARSERS: LazyLock<Semaphore> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    Semaphore::new((cores / 2).clamp(1, MAX_PARSERS))
});

/// Does `work` on an input of `size` bytes. Whoever waits here must have those bytes counted in a budget.
pub async fn compute<T: Send + 'static>(size: usize, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    compute_with(size, || (), |()| work()).await
}

/// Does `work` on a call's arguments. They are copied only when it can begin, so those who wait hold no second copy.
pub async fn with_arguments<T: Send + 'static>(
    arguments: Text<'_>,
    work: impl FnOnce(&RawValue) -> T + Send + 'static,
) -> Result<T> {
    let bytes = arguments.bytes();
    let done = compute_with(bytes.len(), || bytes.to_vec(), |copy| Text::Checked(&copy).raw().map(work));
    done.await?.map_err(at("arguments"))
}

/// The canonical form of a call's arguments.
pub async fn canonical(arguments: Text<'_>) -> Result<String> {
    with_arguments(arguments, json::canonical).await?.map_err(at("arguments"))
}

/// `copy` runs only when the work can begin.
async fn compute_with<In: Send + 'static, T: Send + 'static>(
    size: usize,
    copy: impl FnOnce() -> In,
    work: impl FnOnce(In) -> T + Send + 'static,
) -> Result<T> {
    if size <= SMALL {
        return Ok(work(copy()));
    }
    Box::pin(compute_apart(copy, work)).await
}

async fn compute_apart<In: Send + 'static, T: Send + 'static>(
    copy: impl FnOnce() -> In,
    work: impl FnOnce(In) -> T + Send + 'static,
) -> Result<T> {
    let permit = PARSERS.acquire().await.map_err(|error| Error::Unavailable(error.into()))?;
    let input = copy();
    // The work goes on if its caller hangs up, so it keeps the permit.
    let done = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        work(input)
    });
    done.await.map_err(|error| Error::Unavailable(error.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_large_work_leaves_the_async_thread() {
        let (here, thread) = (std::thread::current().id(), || std::thread::current().id());
        assert_eq!(compute(SMALL, thread).await.unwrap(), here);
        assert_ne!(compute(SMALL + 1, thread).await.unwrap(), here);
    }
}
