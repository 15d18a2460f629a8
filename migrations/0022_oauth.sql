-- +goose Up
-- What a person let an MCP client do is a personal key, whose token nobody has seen.
-- The client's code and refresh tokens are MACs of the key's ID and a generation.
CREATE TABLE oauth_connections (
    key_id       uuid PRIMARY KEY REFERENCES api_keys ON DELETE CASCADE,
    client_id    text NOT NULL,
    redirect_uri text NOT NULL,
    challenge    text NOT NULL,
    resource     text NOT NULL,
    server       text NOT NULL, -- '' for the tenant's URL
    generation   bigint NOT NULL, -- 0 until the code is used
    rotated_at   timestamptz NOT NULL
);
