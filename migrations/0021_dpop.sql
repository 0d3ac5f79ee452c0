-- The thumbprint of the key without which a code or a refresh token cannot be used.
ALTER TABLE codes ADD COLUMN dpop_jkt TEXT;
ALTER TABLE credentials ADD COLUMN dpop_jkt TEXT;
-- The first generation of a grant's refresh tokens that was bound.
ALTER TABLE credentials ADD COLUMN dpop_generation BIGINT NOT NULL DEFAULT 0;

-- DPoP proofs that were accepted, and access tokens whose proofs one node keeps in its memory.
CREATE TABLE dpop_claims (
    fingerprint BYTEA PRIMARY KEY,
    expires_at  BIGINT NOT NULL
);
CREATE INDEX dpop_claims_by_expiry ON dpop_claims (expires_at);
