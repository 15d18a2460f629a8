-- +goose Up
-- An invitation lapses for good once its sender could no longer send it.
ALTER TABLE invitations ADD COLUMN lapsed boolean NOT NULL DEFAULT false;
