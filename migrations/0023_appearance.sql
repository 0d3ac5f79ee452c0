-- What a person has chosen, and else what their browser last said, which is how their mail is written.
ALTER TABLE users ADD COLUMN language TEXT;
ALTER TABLE users ADD COLUMN time_zone TEXT;
ALTER TABLE users ADD COLUMN browser_language TEXT;
ALTER TABLE users ADD COLUMN browser_time_zone TEXT;

-- At most one row. The setting `logo` names its digest, so that pages need not read it.
CREATE TABLE logo (
    digest     TEXT PRIMARY KEY,
    media_type TEXT NOT NULL,
    image      BYTEA NOT NULL
);
