-- The oldest row counts. So a key that is restored from a dump wins over the one that
-- CREATE EXTENSION has just made.
CREATE TABLE dsgate.mask_keys (key text NOT NULL, made_at timestamptz NOT NULL DEFAULT clock_timestamp());
COMMENT ON TABLE dsgate.mask_keys IS 'Internal: the key of the ready masks. Only its owner may read it.';
SELECT pg_extension_config_dump('dsgate.mask_keys', '');

CREATE FUNCTION dsgate.set_mask_secret(secret text DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_set_mask_secret';
COMMENT ON FUNCTION dsgate.set_mask_secret IS
    'Replaces the secret of the ready masks, by default with a random one. Every masked value changes with it.';
SELECT dsgate.set_mask_secret();

CREATE TABLE dsgate.approved_columns (
    schema_name text NOT NULL,
    table_name text NOT NULL,
    column_name text NOT NULL,
    approved_by text NOT NULL,
    approved_at timestamptz NOT NULL DEFAULT now(),
    note text,
    PRIMARY KEY (schema_name, table_name, column_name)
);
COMMENT ON TABLE dsgate.approved_columns IS
    'Columns that were reviewed and are not personal. Delete a row to withdraw its approval.';
SELECT pg_extension_config_dump('dsgate.approved_columns', '');

CREATE TABLE dsgate.table_loads (
    schema_name text NOT NULL,
    table_name text NOT NULL,
    loaded_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- Whether no row of an earlier load is left.
    replaces boolean NOT NULL,
    -- For each loaded column, the fingerprint of its mask, or null if it had none.
    columns jsonb NOT NULL,
    -- The OID of this very table. A restore changes it, and the other two numbers are then void.
    installation bigint NOT NULL,
    -- Tells the table from a later one of the same name.
    table_number bigint NOT NULL,
    -- The files that the materialised views over the table had at the time of a masked load.
    older_view_files bigint[] NOT NULL
);
CREATE INDEX ON dsgate.table_loads (table_name, schema_name);
COMMENT ON TABLE dsgate.table_loads IS 'Internal: how the rows that each table holds were masked. dsgate.audit reads it.';
SELECT pg_extension_config_dump('dsgate.table_loads', '');

GRANT SELECT ON dsgate.approved_columns TO dsgate_auditor, dsgate_operator;
GRANT DELETE ON dsgate.approved_columns TO dsgate_admin;
GRANT EXECUTE ON FUNCTION dsgate.set_mask_secret TO dsgate_admin;
