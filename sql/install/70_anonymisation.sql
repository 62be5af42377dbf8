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
    -- The OID of this very table. A restore changes it, and table_number is then void.
    installation bigint NOT NULL,
    -- Tells the table from a later one of the same name.
    table_number bigint NOT NULL
);
CREATE INDEX ON dsgate.table_loads (table_name, schema_name);
COMMENT ON TABLE dsgate.table_loads IS 'Internal: how the rows that each table holds were masked. dsgate.audit reads it.';
SELECT pg_extension_config_dump('dsgate.table_loads', '');

-- It has no key, so that loads of two tables beneath one view do not wait for each other. It is
-- not dumped, since a restore refreshes every view.
CREATE TABLE dsgate.stale_views (view_number bigint NOT NULL);
CREATE INDEX ON dsgate.stale_views (view_number);
COMMENT ON TABLE dsgate.stale_views IS
    'Internal: the OIDs of materialised views that are older than a masked load beneath them. dsgate.audit reads it.';

-- The catalog cannot tell afterwards whether a view was refreshed: VACUUM FULL gives it a new file too.
CREATE FUNCTION dsgate.note_refresh() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    filled oid := (SELECT objid FROM pg_event_trigger_ddl_commands() WHERE object_type = 'materialized view' LIMIT 1);
BEGIN
    IF filled IS NULL OR NOT EXISTS (SELECT FROM dsgate.stale_views) THEN
        RETURN;
    END IF;
    IF EXISTS (
        WITH RECURSIVE read(oid) AS (
            SELECT filled
            UNION
            SELECT d.refobjid
            FROM read
            JOIN pg_class c ON c.oid = read.oid AND (c.relkind = 'v' OR c.oid = filled)
            JOIN pg_rewrite r ON r.ev_class = c.oid
            JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid AND d.refclassid = 'pg_class'::regclass
        )
        SELECT FROM read JOIN dsgate.stale_views ON view_number = read.oid::int8 WHERE read.oid <> filled
    ) THEN
        INSERT INTO dsgate.stale_views SELECT filled EXCEPT SELECT view_number FROM dsgate.stale_views;
    -- CONCURRENTLY takes a weaker lock, and leaves the former rows in the file.
    ELSIF EXISTS (SELECT FROM pg_locks WHERE pid = pg_backend_pid() AND relation = filled AND mode = 'AccessExclusiveLock') THEN
        DELETE FROM dsgate.stale_views WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM dsgate.stale_views
            WHERE view_number = filled::int8 OR NOT EXISTS (SELECT FROM pg_class WHERE oid = view_number::oid)
            FOR UPDATE SKIP LOCKED));
    END IF;
EXCEPTION WHEN serialization_failure THEN
    -- The user's statement must not fail for this. The view stays as the audit knew it.
END
$$;
COMMENT ON FUNCTION dsgate.note_refresh IS 'Internal: keeps dsgate.stale_views current when a materialised view is filled.';
CREATE EVENT TRIGGER dsgate_note_refresh ON ddl_command_end
    WHEN TAG IN ('CREATE MATERIALIZED VIEW', 'REFRESH MATERIALIZED VIEW') EXECUTE FUNCTION dsgate.note_refresh();
ALTER EVENT TRIGGER dsgate_note_refresh ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER dsgate_note_refresh IS 'Tells dsgate.audit that a materialised view has been filled.';

CREATE FUNCTION dsgate.add_rule(target text, column_name text, mask text) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_add_rule';
COMMENT ON FUNCTION dsgate.add_rule IS
    'Checks and sets the anonymisation rule of a column. The mask is an SQL expression or the name of a ready mask: '
    'hash, email, first_name, last_name, company, street, city, postcode, phone, iban, digits, date_shift, noise, partial or null.';

CREATE FUNCTION dsgate.approve_columns(target text, columns text[] DEFAULT '{*}', note text DEFAULT NULL) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_approve_columns';
COMMENT ON FUNCTION dsgate.approve_columns IS
    'Records that columns were reviewed and are not personal: by default all that the table has now without a rule.';

CREATE FUNCTION dsgate.suggest_rules(schemas text[] DEFAULT NULL, source text DEFAULT NULL)
    RETURNS TABLE (target text, column_name text, mask text, reason text, add_rule text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_suggest_rules';
COMMENT ON FUNCTION dsgate.suggest_rules IS
    'Finds columns that probably need a rule, by their names, their keys, and their values here or on the connection source.';

CREATE FUNCTION dsgate.check_rules() RETURNS TABLE (target text, column_name text, problem text, detail text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_check_rules';
COMMENT ON FUNCTION dsgate.check_rules IS 'Lists what is wrong with the anonymisation rules. It reads no table''s rows.';

CREATE FUNCTION dsgate.audit(schemas text[] DEFAULT NULL)
    RETURNS TABLE (target text, column_name text, status text, rule text, detail text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_audit';
COMMENT ON FUNCTION dsgate.audit IS 'Says of each column whether it is masked, approved, or may hold raw personal data.';

CREATE FUNCTION dsgate.preview(action jsonb, max_rows integer DEFAULT 10) RETURNS SETOF jsonb
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_preview';
COMMENT ON FUNCTION dsgate.preview IS 'Shows the first rows that dsgate.run would store. It changes nothing.';

CREATE FUNCTION dsgate.mask_table(target text) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_mask_table';
COMMENT ON FUNCTION dsgate.mask_table(text) IS
    'Applies the rules to the rows that a table holds, refreshes the materialised views above, and returns the number of rows.';

CREATE FUNCTION dsgate.mask_table(targets text[]) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_mask_tables';
COMMENT ON FUNCTION dsgate.mask_table(text[]) IS 'Masks several tables at once, so that foreign keys between them hold.';

GRANT EXECUTE ON FUNCTION dsgate.add_rule, dsgate.approve_columns TO dsgate_admin;
GRANT EXECUTE ON FUNCTION dsgate.suggest_rules, dsgate.check_rules, dsgate.audit TO dsgate_auditor, dsgate_operator;
GRANT EXECUTE ON FUNCTION dsgate.preview, dsgate.mask_table(text), dsgate.mask_table(text[]) TO dsgate_operator;
GRANT SELECT ON dsgate.approved_columns TO dsgate_auditor, dsgate_operator;
GRANT DELETE ON dsgate.approved_columns TO dsgate_admin;
GRANT EXECUTE ON FUNCTION dsgate.set_mask_secret TO dsgate_admin;
