CREATE TABLE dsgate.staging_definitions (
    target_schema text NOT NULL,
    target_name text NOT NULL,
    source text NOT NULL,
    source_table text,
    columns jsonb NOT NULL,
    general_subset text,
    delta_clause text,
    source_query text,
    batch_size integer,
    -- As text, so that a number keeps its digits on the way through.
    parameters text,
    options jsonb NOT NULL,
    created_table boolean NOT NULL,
    PRIMARY KEY (target_schema, target_name)
);
COMMENT ON TABLE dsgate.staging_definitions IS 'Internal: what dsgate.add_staging_table has defined. See dsgate.staging_tables.';
SELECT pg_extension_config_dump('dsgate.staging_definitions', '');

CREATE TABLE dsgate.staging_loads (
    target_schema text NOT NULL,
    target_name text NOT NULL,
    finished_at timestamptz NOT NULL,
    duration_ms bigint NOT NULL,
    rows_processed bigint,
    route text NOT NULL,
    is_delta boolean NOT NULL,
    general_subset text,
    delta_clause text,
    PRIMARY KEY (target_schema, target_name)
);
COMMENT ON TABLE dsgate.staging_loads IS 'Internal: the load that each staging table holds, with the clauses of that time.';
SELECT pg_extension_config_dump('dsgate.staging_loads', '');
-- Another environment must not take a delta for the whole table.
GRANT SELECT (target_schema, target_name, is_delta) ON dsgate.staging_loads TO dsgate_reader;

CREATE VIEW dsgate.staging_tables AS
SELECT format('%I.%I', d.target_schema, d.target_name) AS target,
       d.source,
       d.source_table,
       l.finished_at AS last_success,
       l.duration_ms * interval '1 ms' AS last_duration,
       l.rows_processed AS last_rows,
       CASE l.is_delta WHEN true THEN 'delta' WHEN false THEN 'full' END AS last_load_type,
       l.route AS last_route,
       (SELECT status FROM unnest('{changed,removed,current,pending,none}'::text[]) WITH ORDINALITY AS s(status, rank)
        WHERE status IN (general.status, delta.status) ORDER BY rank LIMIT 1) AS subset_status,
       general.status AS general_subset_status,
       delta.status AS delta_clause_status,
       d.general_subset,
       d.delta_clause,
       d.source_query,
       d.columns,
       d.batch_size,
       d.parameters::jsonb,
       d.options,
       (SELECT obj_description(c.oid, 'pg_class') FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE n.nspname = d.target_schema::name AND c.relname = d.target_name::name) AS comment
FROM dsgate.staging_definitions d
LEFT JOIN dsgate.staging_loads l USING (target_schema, target_name),
LATERAL (SELECT CASE WHEN coalesce(d.general_subset, l.general_subset) IS NULL THEN 'none'
                     WHEN l.finished_at IS NULL THEN 'pending'
                     WHEN d.general_subset IS NULL THEN 'removed'
                     WHEN d.general_subset = l.general_subset THEN 'current'
                     ELSE 'changed' END) AS general(status),
LATERAL (SELECT CASE WHEN coalesce(d.delta_clause, l.delta_clause) IS NULL THEN 'none'
                     WHEN l.delta_clause IS NULL THEN 'pending'
                     WHEN d.delta_clause IS NULL THEN 'removed'
                     WHEN d.delta_clause = l.delta_clause THEN 'current'
                     ELSE 'changed' END) AS delta(status);
COMMENT ON VIEW dsgate.staging_tables IS 'Each staging table: its definition, its last successful load, and whether its subset has changed since.';

CREATE FUNCTION dsgate.test_connection(source text) RETURNS jsonb
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_test_connection';
COMMENT ON FUNCTION dsgate.test_connection IS 'Says whether the caller can reach a connection, and if not, why.';

CREATE FUNCTION dsgate.source_schemas(source text) RETURNS TABLE (schema_name text, table_count integer)
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_source_schemas';
COMMENT ON FUNCTION dsgate.source_schemas IS 'The schemas of a source that the caller can use.';

CREATE FUNCTION dsgate.source_tables(source text, source_schema text DEFAULT NULL)
    RETURNS TABLE (schema_name text, table_name text, kind text, source_table text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_source_tables';
COMMENT ON FUNCTION dsgate.source_tables IS 'The tables, views or files of a source that the caller can read.';

CREATE FUNCTION dsgate.source_columns(source text, source_table text DEFAULT NULL, source_query text DEFAULT NULL, options jsonb DEFAULT NULL)
    RETURNS TABLE (ordinal integer, column_name text, source_type text, staging_type text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_source_columns';
COMMENT ON FUNCTION dsgate.source_columns IS 'The columns of a source''s table or of a query, and the types that a staging table would give them.';

CREATE FUNCTION dsgate.source_preview(source text, source_table text DEFAULT NULL, row_limit integer DEFAULT 20,
                                      source_query text DEFAULT NULL, options jsonb DEFAULT NULL)
    RETURNS TABLE (ordinal integer, data json)
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_source_preview';
COMMENT ON FUNCTION dsgate.source_preview IS 'The first rows of a source''s table or of a query. They are not masked.';

CREATE FUNCTION dsgate.add_staging_table(
    source text, source_table text DEFAULT NULL, target text DEFAULT NULL,
    columns text[] DEFAULT NULL, general_subset text DEFAULT NULL, delta_clause text DEFAULT NULL, source_query text DEFAULT NULL,
    renames jsonb DEFAULT NULL, types jsonb DEFAULT NULL, prototypes jsonb DEFAULT NULL,
    comment text DEFAULT NULL, column_comments jsonb DEFAULT NULL,
    batch_size integer DEFAULT NULL, parameters jsonb DEFAULT NULL, options jsonb DEFAULT NULL)
    RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_add_staging_table';
COMMENT ON FUNCTION dsgate.add_staging_table IS 'Defines a staging table, creates it unless it exists, and returns its name.';

CREATE FUNCTION dsgate.alter_staging_table(
    target text, source text DEFAULT NULL, source_table text DEFAULT NULL,
    columns text[] DEFAULT NULL, general_subset text DEFAULT NULL, delta_clause text DEFAULT NULL, source_query text DEFAULT NULL,
    renames jsonb DEFAULT NULL, types jsonb DEFAULT NULL, prototypes jsonb DEFAULT NULL,
    comment text DEFAULT NULL, column_comments jsonb DEFAULT NULL,
    batch_size integer DEFAULT NULL, parameters jsonb DEFAULT NULL, options jsonb DEFAULT NULL, new_name text DEFAULT NULL)
    RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_alter_staging_table';
COMMENT ON FUNCTION dsgate.alter_staging_table IS 'Changes a staging table. NULL keeps a setting, and an empty text removes it.';

CREATE FUNCTION dsgate.remove_staging_table(target text, keep_table boolean DEFAULT false)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_remove_staging_table';
COMMENT ON FUNCTION dsgate.remove_staging_table IS 'Removes a definition, and the table too if dsgate.add_staging_table created it.';

CREATE FUNCTION dsgate.missing_columns(target text DEFAULT NULL)
    RETURNS TABLE (staging_table text, column_name text, source_column text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_missing_columns';
COMMENT ON FUNCTION dsgate.missing_columns IS 'The columns of one or all staging tables that their source no longer has.';

CREATE FUNCTION dsgate.staging_action(target text, delta boolean DEFAULT false, parameters jsonb DEFAULT NULL, value_files jsonb DEFAULT NULL)
    RETURNS jsonb LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_staging_action';
COMMENT ON FUNCTION dsgate.staging_action IS 'The action that dsgate.load would run, for dsgate.plan.';

CREATE FUNCTION dsgate.load(target text, delta boolean DEFAULT false, parameters jsonb DEFAULT NULL, value_files jsonb DEFAULT NULL)
    RETURNS jsonb LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_load';
COMMENT ON FUNCTION dsgate.load IS 'Replaces the rows of a staging table through dsgate.run, and returns its answer.';

CREATE PROCEDURE dsgate.load_system(source text, delta boolean DEFAULT false, parameters jsonb DEFAULT NULL, value_files jsonb DEFAULT NULL,
                                    jobs integer DEFAULT 2)
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_load_system';
COMMENT ON PROCEDURE dsgate.load_system IS 'Loads all staging tables of a source side by side, and commits each by itself.';

-- A dependency in pg_depend would not survive pg_dump, and CASCADE would drop the tables.
CREATE FUNCTION dsgate.keep_staging_sources() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    gone record;
BEGIN
    SELECT d.source, string_agg(format('%I.%I', d.target_schema, d.target_name), ', ' ORDER BY d.target_schema, d.target_name) AS tables
    INTO gone
    FROM dsgate.staging_definitions d
    WHERE d.source !~ '[#{]' AND NOT EXISTS (SELECT FROM pg_foreign_server WHERE srvname = d.source)
    GROUP BY d.source;
    IF FOUND THEN
        RAISE EXCEPTION 'server % is the source of staging tables', gone.source
            USING ERRCODE = 'dependent_objects_still_exist', DETAIL = format('They are %s.', gone.tables),
                  HINT = 'Call dsgate.remove_staging_table, or give them another source with dsgate.alter_staging_table.';
    END IF;
END
$$;
COMMENT ON FUNCTION dsgate.keep_staging_sources IS 'Internal: refuses to drop or rename the source of a staging table.';

CREATE EVENT TRIGGER dsgate_keep_staging_sources ON ddl_command_end
    WHEN TAG IN ('ALTER SERVER', 'DROP SERVER', 'DROP FOREIGN DATA WRAPPER', 'DROP EXTENSION', 'DROP OWNED')
    EXECUTE FUNCTION dsgate.keep_staging_sources();
COMMENT ON EVENT TRIGGER dsgate_keep_staging_sources IS 'Keeps the sources of dsgate''s staging tables.';

GRANT SELECT ON dsgate.staging_tables TO dsgate_auditor, dsgate_operator;
GRANT EXECUTE ON FUNCTION dsgate.staging_action TO dsgate_auditor, dsgate_operator;
GRANT EXECUTE ON ROUTINE dsgate.test_connection, dsgate.source_schemas, dsgate.source_tables, dsgate.source_columns,
    dsgate.missing_columns, dsgate.load, dsgate.load_system TO dsgate_operator;
GRANT EXECUTE ON FUNCTION dsgate.source_preview, dsgate.add_staging_table, dsgate.alter_staging_table, dsgate.remove_staging_table
    TO dsgate_admin;
