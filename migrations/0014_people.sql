-- A member typed the address, and neither an admin nor a provider has said that it is theirs. Where the log no longer
-- tells, that is assumed.
ALTER TABLE users ADD COLUMN email_unchecked BOOLEAN NOT NULL DEFAULT FALSE;
UPDATE users SET email_unchecked = TRUE
WHERE role = 'member' AND email IS NOT NULL
  AND (id IN (SELECT user_id FROM audit WHERE event = 'user.email_changed')
       OR id NOT IN (SELECT user_id FROM audit WHERE event = 'user.added' AND user_id IS NOT NULL));

-- Nobody chose this user: they came through a provider that lets anyone join.
ALTER TABLE users ADD COLUMN joined_openly BOOLEAN NOT NULL DEFAULT FALSE;
UPDATE users SET joined_openly = TRUE
WHERE id IN (SELECT user_id FROM identities JOIN providers ON providers.id = provider_id WHERE joining = 'anyone')
  AND id NOT IN (SELECT user_id FROM audit
                 WHERE event = 'user.added' AND user_id IS NOT NULL AND COALESCE(actor_id, '') <> user_id);

-- Joining as "anyone" stops at this many linked users. A provider that is large already gets room to double.
ALTER TABLE providers ADD COLUMN max_users BIGINT NOT NULL DEFAULT 1000;
UPDATE providers SET max_users = 2 * (SELECT COUNT(*) FROM identities WHERE provider_id = providers.id)
WHERE (SELECT COUNT(*) FROM identities WHERE provider_id = providers.id) > 500;

-- Added to the address of the discovery document, such as Microsoft Entra's appid.
ALTER TABLE providers ADD COLUMN discovery_query TEXT;

-- What a form was answered with, for a second click. It is encrypted under a key that only the request yields.
ALTER TABLE used_assertions ADD COLUMN answer BYTEA;
CREATE INDEX form_answers_by_expiry ON used_assertions (expires_at) WHERE answer IS NOT NULL;
