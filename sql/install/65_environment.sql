CREATE FUNCTION dsgate.copy_table(source text, target text, anonymize boolean DEFAULT NULL, on_mismatch text DEFAULT 'error')
    RETURNS jsonb LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_copy_table';
COMMENT ON FUNCTION dsgate.copy_table IS 'Makes one table a copy of production''s, within the caller''s transaction.';

CREATE FUNCTION dsgate.plan_environment(
    source text, schemas text[] DEFAULT NULL, include text[] DEFAULT NULL, exclude text[] DEFAULT NULL,
    anonymize boolean DEFAULT NULL, on_mismatch text DEFAULT 'error', create_missing boolean DEFAULT false,
    resume boolean DEFAULT false, snapshot text DEFAULT 'group', jobs integer DEFAULT NULL, target text DEFAULT NULL)
    RETURNS TABLE (target text, action text, reason text, detail text, key_group integer, estimated_rows bigint,
                   estimated_bytes bigint, anonymized_columns text[], filter text, fix_sql text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_plan_environment';
COMMENT ON FUNCTION dsgate.plan_environment IS 'Says what copy_environment would do with each table, and why. It changes nothing.';

CREATE PROCEDURE dsgate.copy_environment(
    source text, schemas text[] DEFAULT NULL, include text[] DEFAULT NULL, exclude text[] DEFAULT NULL,
    anonymize boolean DEFAULT NULL, on_mismatch text DEFAULT 'error', create_missing boolean DEFAULT false,
    resume boolean DEFAULT false, snapshot text DEFAULT 'group', jobs integer DEFAULT NULL, target text DEFAULT NULL)
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_copy_environment';
COMMENT ON PROCEDURE dsgate.copy_environment IS
    'Makes the selected tables copies of production''s. It commits each table, or each group joined by foreign keys.';

CREATE FUNCTION dsgate.verify(
    source text, schemas text[] DEFAULT NULL, include text[] DEFAULT NULL, exclude text[] DEFAULT NULL,
    anonymize boolean DEFAULT NULL, on_mismatch text DEFAULT 'error')
    RETURNS TABLE (target text, matches boolean, source_rows bigint, target_rows bigint,
                   source_checksum text, target_checksum text, detail text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_verify';
COMMENT ON FUNCTION dsgate.verify IS 'Compares each selected table with what a copy of production''s would hold now.';

CREATE TABLE dsgate.copy_filters (
    schema_name text NOT NULL,
    table_name text NOT NULL,
    condition text NOT NULL,
    PRIMARY KEY (schema_name, table_name)
);
COMMENT ON TABLE dsgate.copy_filters IS 'The conditions that were given to dsgate.set_copy_filter.';
SELECT pg_extension_config_dump('dsgate.copy_filters', '');

CREATE FUNCTION dsgate.set_copy_filter(target text, condition text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_set_copy_filter';
COMMENT ON FUNCTION dsgate.set_copy_filter IS
    'Copies only the rows that meet the condition, and none that reference the others. NULL removes the filter.';

CREATE SEQUENCE dsgate.refresh_ids;
COMMENT ON SEQUENCE dsgate.refresh_ids IS 'Numbers the calls of copy_environment.';

CREATE TABLE dsgate.refresh_tables (
    target text PRIMARY KEY,
    refresh_id bigint NOT NULL,
    recipe text NOT NULL,
    done boolean NOT NULL
);
COMMENT ON TABLE dsgate.refresh_tables IS 'The tables of refreshes that are running or did not succeed. A resumed refresh reads it.';

CREATE FUNCTION dsgate.check_setup(source text DEFAULT NULL, schemas text[] DEFAULT NULL)
    RETURNS TABLE ("check" text, ok boolean, detail text, fix_sql text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_check_setup';
COMMENT ON FUNCTION dsgate.check_setup IS 'Checks sign-in, grants, rules, transport and worker slots for the calling role.';

GRANT SELECT ON dsgate.copy_filters, dsgate.refresh_tables TO dsgate_auditor, dsgate_operator;
GRANT EXECUTE ON ROUTINE dsgate.copy_table, dsgate.copy_environment TO dsgate_operator;
GRANT EXECUTE ON FUNCTION dsgate.plan_environment, dsgate.verify, dsgate.check_setup TO dsgate_operator, dsgate_auditor;
GRANT EXECUTE ON FUNCTION dsgate.set_copy_filter TO dsgate_admin;
