-- +goose Up
-- Whether a version has ever served. Its status says only how its last build ended.
ALTER TABLE server_versions ADD COLUMN served boolean NOT NULL DEFAULT false;
UPDATE server_versions v SET served = true
WHERE status = 'ready' OR EXISTS (SELECT FROM servers s WHERE s.id = v.server_id AND s.serving_version = v.number);
