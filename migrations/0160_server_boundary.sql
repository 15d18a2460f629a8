-- +goose Up
-- The weakest boundary that a server accepts. Empty accepts any.
ALTER TABLE servers ADD COLUMN boundary text NOT NULL DEFAULT '';
