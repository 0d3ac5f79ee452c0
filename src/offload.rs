//! Runs the parsing of large JSON off the async workers, a few at a time.

use std::num::NonZero;
use std::sync::LazyLock;

use serde_json::value::RawValue;
use tokio::sync::Semaphore;

use crate::error::{Error, Result, at};
use crate::policy::json;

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

/// The canonical form of a call's arguments.
pub async fn canonical(arguments: &RawValue) -> Result<String> {
    let canonical = compute_with(arguments.get().len(), || arguments.to_owned(), |copy| json::canonical(&copy));
    canonical.await?.map_err(at("arguments"))
}

/// `copy` runs only when the work can begin, so that those who wait hold no second copy.
pub async fn compute_with<In: Send + 'static, T: Send + 'static>(
    size: usize,
    copy: impl FnOnce() -> In,
    work: impl FnOnce(In) -> T + Send + 'static,
) -> Result<T> {
    if size <= SMALL {
        return Ok(work(copy()));
    }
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
