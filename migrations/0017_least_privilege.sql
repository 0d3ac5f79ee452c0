-- The pinned definition of each tool, and under the empty name the server's instructions.
-- `account` is the user whose own connection was given it, or empty for what all users share.
-- `reviewed` and `proposed` are digests, by which one review serves every account that was given the same.
CREATE TABLE pins (
    resource_id   TEXT NOT NULL REFERENCES resources ON DELETE CASCADE,
    account       TEXT NOT NULL,
    name          TEXT NOT NULL,
    user_id       TEXT REFERENCES users ON DELETE CASCADE,
    pin           TEXT NOT NULL,
    reviewed      TEXT,
    proposed      TEXT,
    awaits_review BOOLEAN NOT NULL,
    PRIMARY KEY (resource_id, account, name)
);
CREATE INDEX pins_by_user ON pins (user_id);
CREATE INDEX pins_awaiting_review ON pins (resource_id) WHERE awaits_review;

-- A person's yes to every free call of an action for a while. The empty action stands for all.
CREATE TABLE standing_approvals (
    credential_id TEXT NOT NULL REFERENCES credentials ON DELETE CASCADE,
    action        TEXT NOT NULL,
    expires_at    BIGINT NOT NULL,
    PRIMARY KEY (credential_id, action)
);

-- Of the key or grant that began it.
ALTER TABLE tasks ADD COLUMN lineage TEXT;
