-- +goose Up
-- Who made a key that is not personal. There is no foreign key: the name is a record, and outlasts its account.
ALTER TABLE api_keys
    ADD COLUMN creator_id uuid,
    ADD COLUMN creator    text NOT NULL DEFAULT '';

-- Whose call it is: a personal key's owner, or else the key's creator.
ALTER TABLE approvals
    ADD COLUMN person_id    uuid,
    ADD COLUMN person       text NOT NULL DEFAULT '',
    ADD COLUMN personal_key boolean NOT NULL DEFAULT false;

UPDATE approvals a SET person_id = k.account_id, person = k.owner, personal_key = true
FROM api_keys k WHERE k.tenant_id = a.tenant_id AND k.id = a.key_id AND k.account_id IS NOT NULL;
