-- The program, arguments and variables of an upstream that is a command. `upstream` then holds only a label.
-- Being encrypted, it cannot be written by somebody who has only the database.
ALTER TABLE resources ADD COLUMN sealed_command BYTEA;
-- What each user gives the upstream, if anything: headers, variables or an OAuth sign-in.
ALTER TABLE resources ADD COLUMN connection_kind TEXT;
-- The OAuth client that the operator gave, and the one with which somebody last signed in.
ALTER TABLE resources ADD COLUMN sealed_oauth_client BYTEA;
ALTER TABLE resources ADD COLUMN sealed_last_client BYTEA;
-- What an import has found the upstream to speak, where the gateway has to know.
ALTER TABLE resources ADD COLUMN protocol TEXT;
-- `import_fault` with what only an admin may see, and the last lines that a process wrote.
ALTER TABLE resources ADD COLUMN import_cause TEXT;
ALTER TABLE resources ADD COLUMN sealed_stderr BYTEA;
-- Why the last person who tried could not connect, or nobody could when it was added.
ALTER TABLE resources ADD COLUMN connect_fault TEXT;

-- One user's own credential for one upstream or, with no user, the account that everybody shares.
-- `id` is the resource's and the user's. While a node refreshes its token, no other does until `refreshing_until`.
-- One that the upstream has ended stays, so that its user's calls do not fall to the shared account.
CREATE TABLE connections (
    id               TEXT PRIMARY KEY,
    resource_id      TEXT NOT NULL REFERENCES resources ON DELETE CASCADE,
    user_id          TEXT REFERENCES users ON DELETE CASCADE,
    sealed_secret    BYTEA NOT NULL,
    created_at       BIGINT NOT NULL,
    refreshing_until BIGINT,
    has_ended        BOOLEAN NOT NULL DEFAULT FALSE
);
CREATE INDEX connections_by_resource ON connections (resource_id);
CREATE INDEX connections_by_user ON connections (user_id);

-- A value that one request leaves for another, on any node, to take once. `id` is the SHA-256 of its secret address.
CREATE TABLE handovers (
    id           TEXT PRIMARY KEY,
    sealed_value BYTEA,
    expires_at   BIGINT NOT NULL
);
CREATE INDEX handovers_by_expiry ON handovers (expires_at);
