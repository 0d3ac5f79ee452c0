-- Calls that were allowed and that the upstream then failed, with the latest such failure of the hour.
ALTER TABLE usage_totals ADD COLUMN failed BIGINT NOT NULL DEFAULT 0;
ALTER TABLE usage_totals ADD COLUMN fault TEXT;
ALTER TABLE usage_totals ADD COLUMN cause TEXT;
ALTER TABLE usage_totals ADD COLUMN last_failed_at BIGINT;
ALTER TABLE usage_totals ADD COLUMN last_answered_at BIGINT;

-- The issuer of the latest tokens of a grant that a person gave. It is empty if that was an earlier, unknown one.
ALTER TABLE credentials ADD COLUMN issuer TEXT;
UPDATE credentials SET issuer = CASE
    WHEN COALESCE(last_used_at, created_at) < (
        SELECT MAX(at) FROM audit
        WHERE event = 'issuer.moved' OR (event = 'setting.changed' AND detail LIKE '%"name":"issuer"%')
    ) THEN ''
    ELSE (SELECT value FROM settings WHERE name IN ('issuer', 'listening_address') AND value <> '' ORDER BY name LIMIT 1)
END
WHERE kind = 'grant' AND expires_at IS NOT NULL AND revoked_at IS NULL;
