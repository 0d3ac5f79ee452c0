-- 0.1.0 ignores limits that it does not know. A node of it that is still running reads this column to renew its lease
-- and writes it to change anything, so from here on it answers 503.
ALTER TABLE changes RENAME COLUMN subjects TO stale;
