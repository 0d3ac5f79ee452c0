//! Keeps the database out of work that may be suspended.
//!
//! A future that is not polled holds on to its connection or its slot in the cache, and its timeouts stand still.
//! Whoever suspended it, and then needs the same, waits for ever.

tokio::task_local! {
    static SUSPENDABLE: ();
}

/// For work that its task stops polling now and then. It leaves the database and the cache to other tasks.
pub fn suspendable<F: Future>(work: F) -> impl Future<Output = F::Output> {
    SUSPENDABLE.scope((), work)
}

/// The deadlock needs a slow database and bad luck. With this, any test that comes by shows the mistake.
pub fn debug_assert_not_suspendable() {
    debug_assert!(SUSPENDABLE.try_with(|()| ()).is_err(), "work that may be suspended must not use the database");
}
