-- The call that last used an approval: the id of its charge, if it has one. It stays when that call is undone.
ALTER TABLE approvals ADD COLUMN used_by TEXT;
