-- What keeps every list quick among a million keys and ten million audit records. The record of a call enters none of
-- these indexes.

-- Like credentials_by_resource, it holds what a search tests: one user may have very many credentials.
DROP INDEX credentials_by_user;
CREATE INDEX credentials_by_user ON credentials (user_id, id, revoked_at, expires_at, idle_until, search_text);

-- The whole name in lower case, by which the audit log and the record of calls are filtered. PostgreSQL refuses
-- a negative length, which an empty `search_text` would give.
CREATE INDEX credentials_by_name
    ON credentials ((SUBSTR(search_text, 1, ABS(LENGTH(search_text) - LENGTH(COALESCE(hint, '')) - 1))), user_id);

-- The same for a deleted key or grant, in the record of its deletion.
ALTER TABLE audit ADD COLUMN deleted_name TEXT;
CREATE INDEX audit_by_deleted_name ON audit (deleted_name, user_id) WHERE deleted_name IS NOT NULL;

-- There may be very many deletions, and very many other records of one credential. With `|| ''` no other index fits.
CREATE INDEX audit_of_deleted_credentials ON audit ((credential_id || ''))
    WHERE event || '' IN ('key.deleted', 'grant.deleted', 'restore.dropped');
