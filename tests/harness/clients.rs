//! OAuth clients, as an admin manages them.

use std::time::Duration;

use super::{Instance, NewClient, Result};

pub struct TestClient {
    pub id: String,
    pub secret: Option<String>,
}

impl Instance {
    pub async fn add_client(&self, new: NewClient<'_>) -> TestClient {
        self.try_add_client(new).await.unwrap()
    }

    pub async fn try_add_client(&self, new: NewClient<'_>) -> Result<TestClient> {
        let (client, secret) = self.service.clients.add(&self.actor, new, Default::default()).await?;
        Ok(TestClient { id: client.id, secret: secret.map(|secret| secret.expose().into()) })
    }

    pub async fn try_rotate_client_secret(&self, id: &str, overlap: Duration) -> Result<String> {
        Ok(self.service.clients.rotate_secret(&self.actor, id, overlap).await?.1.expose().into())
    }

    pub async fn delete_client(&self, id: &str) {
        self.try_delete_client(id).await.unwrap();
    }

    pub async fn try_delete_client(&self, id: &str) -> Result<()> {
        self.service.clients.delete(&self.actor, id).await.map(drop)
    }

    /// Fetches the document if none is given.
    pub async fn pin_document(&self, url: &str, document: Option<&[u8]>) {
        self.try_pin_document(url, document).await.unwrap();
    }

    pub async fn try_pin_document(&self, url: &str, document: Option<&[u8]>) -> Result<()> {
        self.service.clients.pin_document(&self.actor, url, document).await.map(drop)
    }
}
