CREATE TABLE dsgate.settings (
    name text PRIMARY KEY,
    value text NOT NULL,
    CHECK (CASE WHEN name IN ('anonymize', 'production') THEN value IN ('on', 'off')
                WHEN name = 'unruled_columns' THEN value IN ('allow', 'error')
                WHEN name = 'multisource_mode'
                    THEN value ~ '^(SINGLE|MULTI_COMBINE_TRANSFORMATION_(ON_MATCH|WITH_FIRST|FAIL_ON_MISMATCH))$'
                ELSE false END)
);
COMMENT ON TABLE dsgate.settings IS 'The settings that were given to dsgate.configure. The others have their defaults.';
SELECT pg_extension_config_dump('dsgate.settings', '');

CREATE FUNCTION dsgate.configure(name text, value text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_configure';
COMMENT ON FUNCTION dsgate.configure IS
    'Sets anonymize, production, unruled_columns or multisource_mode for this database. NULL restores the default.';

CREATE TABLE dsgate.ignored_columns (
    table_pattern text NOT NULL,
    column_pattern text NOT NULL,
    PRIMARY KEY (table_pattern, column_pattern)
);
COMMENT ON TABLE dsgate.ignored_columns IS
    'Columns that staging neither compares nor copies. In both patterns, * stands for any text.';
INSERT INTO dsgate.ignored_columns VALUES ('*', 'SQDV_*'), ('SAP_CE10058', 'ZEITSTEMPEL');
SELECT pg_extension_config_dump('dsgate.ignored_columns',
    $$WHERE (table_pattern, column_pattern) NOT IN (('*', 'SQDV_*'), ('SAP_CE10058', 'ZEITSTEMPEL'))$$);

-- The routine is named as text, because a regprocedure column would block pg_upgrade.
CREATE TABLE dsgate.modules (
    class text NOT NULL,
    routine_schema text NOT NULL,
    routine_name text NOT NULL,
    source_object_type_id integer
);
CREATE UNIQUE INDEX modules_class ON dsgate.modules (lower(class));
COMMENT ON TABLE dsgate.modules IS 'The routines that dsgate.register_module has made modules. Delete a row to remove one.';
SELECT pg_extension_config_dump('dsgate.modules', '');

CREATE FUNCTION dsgate.register_module(class text, routine regprocedure, source_object_type_id integer DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_register_module';
COMMENT ON FUNCTION dsgate.register_module IS
    'Makes a function or procedure with one jsonb argument the module of that class.';

GRANT SELECT ON dsgate.settings, dsgate.ignored_columns, dsgate.modules TO dsgate_auditor, dsgate_operator;
GRANT INSERT, UPDATE, DELETE ON dsgate.ignored_columns TO dsgate_admin;
GRANT DELETE ON dsgate.modules TO dsgate_admin;
GRANT EXECUTE ON FUNCTION dsgate.configure, dsgate.register_module TO dsgate_admin;
