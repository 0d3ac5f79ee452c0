CREATE TABLE passkeys (
    id            TEXT PRIMARY KEY,
    user_id       TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    name          TEXT NOT NULL,
    -- The host that it was made for. Under any other it cannot be used, and still makes the second step necessary.
    rp_id         TEXT NOT NULL,
    credential_id BYTEA NOT NULL UNIQUE,
    -- The public key and the counter, as the JSON of webauthn-rs.
    credential    TEXT NOT NULL,
    -- It is older than the setting `passkey_above`, or was added with one that is.
    may_lift_rule BOOLEAN NOT NULL,
    created_at    BIGINT NOT NULL,
    last_used_at  BIGINT
);
CREATE INDEX passkeys_by_user ON passkeys (user_id);

ALTER TABLE sessions ADD COLUMN passkey_use TEXT;

-- Recovery codes no longer belong to an authenticator app.
CREATE TABLE users_recovery_codes (
    user_id TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    tag     BYTEA NOT NULL,
    PRIMARY KEY (user_id, tag)
);
INSERT INTO users_recovery_codes (user_id, tag) SELECT user_id, tag FROM recovery_codes;
DROP TABLE recovery_codes;
ALTER TABLE users_recovery_codes RENAME TO recovery_codes;
