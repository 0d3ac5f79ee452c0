-- What came back from a backup and may have ended since. It does not work until the operator has decided.
ALTER TABLE credentials ADD COLUMN held BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE users ADD COLUMN held BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE providers ADD COLUMN held BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE secrets ADD COLUMN held BOOLEAN NOT NULL DEFAULT FALSE;
CREATE INDEX credentials_held ON credentials (id) WHERE held;

-- Where PostgreSQL keeps this database. Rows that were loaded from a dump are elsewhere.
ALTER TABLE instance ADD COLUMN place TEXT;
