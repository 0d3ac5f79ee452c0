-- A credential's last use, until a sweep moves it to `credentials`, whose wide row and index are slow to write.
-- `since` is when the row was made. Like `usage`, it is written in batches, and has no foreign key.
CREATE TABLE recent_uses (
    credential_id TEXT PRIMARY KEY,
    at            BIGINT NOT NULL,
    since         BIGINT NOT NULL
);

-- One for each limiter of each node that has counted something. `batches` is the number of its latest.
CREATE TABLE rate_counters (
    id         TEXT PRIMARY KEY,
    kind       TEXT NOT NULL,
    batches    BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);

-- What a limiter has counted since its batch before, for the other nodes to read. The counts in one batch have
-- windows of `seconds`, and say only under a keyed hash what was counted.
CREATE TABLE rate_batches (
    counter_id TEXT NOT NULL,
    number     BIGINT NOT NULL,
    seconds    BIGINT NOT NULL,
    counts     BYTEA NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (counter_id, number)
);
