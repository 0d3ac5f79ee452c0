-- The call that last used an approval: the id of its charge, if it has one. It stays when that call is undone.
ALTER TABLE approvals ADD COLUMN used_by TEXT;
-- Whether the call named no cost, so that the catalog prices it.
ALTER TABLE approvals ADD COLUMN follows_catalog BOOLEAN NOT NULL DEFAULT FALSE;
