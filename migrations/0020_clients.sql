ALTER TABLE resources ADD COLUMN requires_dpop BOOLEAN NOT NULL DEFAULT FALSE;

-- What an admin has set on a client that describes itself. `name` and `metadata` already have it applied.
ALTER TABLE clients ADD COLUMN overrides TEXT;
-- Of the token with which a registered client manages itself (RFC 7592).
ALTER TABLE clients ADD COLUMN registration_fingerprint BYTEA;

-- An older node would ignore that DPoP is required. As in 0010, it can no longer renew its lease, and answers 503.
ALTER TABLE changes RENAME COLUMN stale TO evicts;
