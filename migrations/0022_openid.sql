-- The folded address that a mailed link or a provider has shown to be the user's. It counts while it is still theirs.
ALTER TABLE users ADD COLUMN verified_email TEXT;
ALTER TABLE sessions ADD COLUMN gave_code BOOLEAN NOT NULL DEFAULT FALSE;
-- What the ID token is to say. A code for a sign-in alone has the `terms` null, and may have an empty `challenge`.
ALTER TABLE codes ADD COLUMN authentication TEXT;

-- Whatever such a client meant by `openid` until now, it was not a sign-in alone.
ALTER TABLE clients ADD COLUMN predates_openid BOOLEAN NOT NULL DEFAULT FALSE;
UPDATE clients SET predates_openid = TRUE;

-- What a person has agreed to tell a client when they sign in there.
CREATE TABLE disclosures (
    user_id      TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    client_id    TEXT NOT NULL REFERENCES clients ON DELETE CASCADE,
    scopes       TEXT NOT NULL,
    redirect_uri TEXT NOT NULL,
    last_used_at BIGINT NOT NULL,
    expires_at   BIGINT NOT NULL,
    PRIMARY KEY (user_id, client_id)
);
CREATE INDEX disclosures_by_client ON disclosures (client_id);

-- Access tokens for /userinfo. One counts while its row and its session are there. A session that is renewed keeps its
-- id and not its row, so that is no foreign key.
CREATE TABLE userinfo_tokens (
    id         TEXT PRIMARY KEY,
    user_id    TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    client_id  TEXT NOT NULL REFERENCES clients ON DELETE CASCADE,
    session_id TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX userinfo_tokens_by_user ON userinfo_tokens (user_id);
CREATE INDEX userinfo_tokens_by_client ON userinfo_tokens (client_id);

-- Pushed authorization requests. `answer` is the fingerprint of the code that one has led to.
CREATE TABLE pushed_requests (
    fingerprint BYTEA PRIMARY KEY,
    client_id   TEXT NOT NULL REFERENCES clients ON DELETE CASCADE,
    query       TEXT NOT NULL,
    answer      BYTEA,
    expires_at  BIGINT NOT NULL
);
CREATE INDEX pushed_requests_by_client ON pushed_requests (client_id);
CREATE INDEX pushed_requests_by_expiry ON pushed_requests (expires_at);
