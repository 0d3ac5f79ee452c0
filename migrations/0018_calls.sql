-- The record of calls. It has no foreign keys, and the names as they were: a record outlives what it is about.
-- `id` begins with `at`. `class` is `read` or `create` for a call that was allowed, and otherwise `refused`.
-- A row whose `count` is above 1 stands for that many calls, the last of them at `last_at`.
CREATE TABLE calls (
    id                TEXT PRIMARY KEY,
    at                BIGINT NOT NULL,
    last_at           BIGINT,
    count             BIGINT NOT NULL,
    user_id           TEXT NOT NULL,
    username          TEXT NOT NULL,
    folded_user       TEXT NOT NULL,
    credential_id     TEXT NOT NULL,
    credential_name   TEXT NOT NULL,
    folded_credential TEXT NOT NULL,
    client_id         TEXT,
    resource_id       TEXT NOT NULL,
    resource          TEXT NOT NULL,
    action            TEXT NOT NULL,
    uri               TEXT,
    prompt            TEXT,
    via               TEXT,
    unlisted          BOOLEAN NOT NULL,
    class             TEXT NOT NULL,
    outcome           TEXT NOT NULL,
    cause             TEXT,
    error_code        BIGINT,
    micros            BIGINT,
    address           TEXT,
    trace_id          TEXT
);
-- One for each filter. They end in `at` and not in `id`, so that no planner can take the primary key for a shorter way.
CREATE INDEX calls_by_user ON calls (folded_user, at);
CREATE INDEX calls_by_credential ON calls (credential_id, at);
CREATE INDEX calls_by_credential_name ON calls (folded_credential, at);
CREATE INDEX calls_by_client ON calls (client_id, at) WHERE client_id IS NOT NULL;
CREATE INDEX calls_by_resource ON calls (resource, at);
CREATE INDEX calls_by_action ON calls (action, at);
CREATE INDEX calls_by_uri ON calls (uri, at) WHERE uri IS NOT NULL;
CREATE INDEX calls_by_class ON calls (class, at);
CREATE INDEX calls_by_outcome ON calls (outcome, at);
CREATE INDEX calls_by_client_name ON calls (folded_credential, at) WHERE client_id IS NOT NULL;
-- What somebody changed or tried is rare among what they read.
CREATE INDEX calls_by_user_without_reads ON calls (folded_user, at) WHERE class <> 'read';
CREATE INDEX calls_by_credential_without_reads ON calls (credential_id, at) WHERE class <> 'read';

-- Apart from their calls, because they have a retention of their own.
CREATE TABLE call_arguments (
    id               TEXT PRIMARY KEY,
    sealed_arguments BYTEA
);
ALTER TABLE resources ADD COLUMN records_arguments BOOLEAN NOT NULL DEFAULT FALSE;

-- Handshakes, lists and token requests, which no chart shows.
ALTER TABLE usage_totals ADD COLUMN others_allowed BIGINT NOT NULL DEFAULT 0;
ALTER TABLE usage_totals ADD COLUMN others_failed BIGINT NOT NULL DEFAULT 0;

-- The refusals that are not a matter of course, from which the overview tells what is unusual.
CREATE INDEX usage_refused ON usage (hour) WHERE outcome NOT IN ('allowed', 'expired', 'approval_required');
