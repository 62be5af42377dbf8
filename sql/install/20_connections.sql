CREATE FUNCTION dsgate.validate_options(options text[], catalog oid) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_validate_options';
COMMENT ON FUNCTION dsgate.validate_options IS 'Checks the options of a dsgate server or user mapping.';

CREATE FOREIGN DATA WRAPPER dsgate VALIDATOR dsgate.validate_options;
COMMENT ON FOREIGN DATA WRAPPER dsgate IS 'Connections of dsgate. It has no foreign tables.';
GRANT USAGE ON FOREIGN DATA WRAPPER dsgate TO dsgate_admin;

CREATE FUNCTION dsgate.export_tuples_v1(query text, types bigint[], accepts_lz4 boolean) RETURNS SETOF bytea
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_export_tuples_v1';
COMMENT ON FUNCTION dsgate.export_tuples_v1 IS
    'Serves the native transport: runs a SELECT with the caller''s privileges, and returns its rows in packets.';
GRANT EXECUTE ON FUNCTION dsgate.export_tuples_v1 TO dsgate_reader, dsgate_operator;
