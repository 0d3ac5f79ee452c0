//! Counts what is kept of an upstream's answer against the caller's budget of bytes in flight.

use axum::body::Bytes;

use crate::http::App;
use crate::http::budget::Share;
use crate::service::Result;
use crate::service::check::Caller;

pub struct Buffer {
    app: App,
    holder: String,
    share: Option<Share>,
    counted: usize,
}

impl Buffer {
    pub fn of(app: &App, caller: &Caller) -> Self {
        Self { app: app.clone(), holder: caller.credential().lineage.clone(), share: None, counted: 0 }
    }

    /// Counts at least `size` bytes from now on.
    pub fn fit(&mut self, size: usize) -> Result<()> {
        match &mut self.share {
            Some(share) => share.grow(size.saturating_sub(self.counted))?,
            None => self.share = Some(self.app.budget.reserve(&self.holder, size)?),
        }
        self.counted = self.counted.max(size);
        Ok(())
    }

    pub fn clear(&mut self) {
        (self.share, self.counted) = (None, 0);
    }

    /// What has been counted stays so until these bytes have been sent.
    pub fn hand_over(&mut self, bytes: Vec<u8>) -> Bytes {
        self.counted = 0;
        match self.share.take() {
            Some(share) => share.hold(bytes),
            None => bytes.into(),
        }
    }
}
