-- An upstream's whole URL, if it has a query or a user part. `upstream` then holds those masked.
ALTER TABLE resources ADD COLUMN sealed_upstream_url BYTEA;
-- Why the upstream's tools could not be read, if the last attempt failed.
ALTER TABLE resources ADD COLUMN import_fault TEXT;
