CREATE TABLE dsgate.parameter_values (
    set_name text NOT NULL,
    name text NOT NULL,
    value_file text,
    value text NOT NULL,
    secret boolean NOT NULL,
    by_superuser boolean NOT NULL
);
CREATE UNIQUE INDEX parameter_values_key
    ON dsgate.parameter_values (lower(set_name), lower(name), lower(coalesce(value_file, '')));
-- Statistics would be one more copy of the secrets.
ALTER TABLE dsgate.parameter_values ALTER value SET STATISTICS 0;
COMMENT ON TABLE dsgate.parameter_values IS 'Internal: the values of parameter sets, secret ones included. See dsgate.parameters.';
SELECT pg_extension_config_dump('dsgate.parameter_values', '');

CREATE TABLE dsgate.value_file_choices (
    set_name text PRIMARY KEY,
    value_file text NOT NULL
);
COMMENT ON TABLE dsgate.value_file_choices IS 'The value file that this database uses for a set, as given to dsgate.use_value_file.';
SELECT pg_extension_config_dump('dsgate.value_file_choices', '');

CREATE VIEW dsgate.parameters WITH (security_barrier) AS
SELECT v.set_name, v.name, v.value_file,
       CASE WHEN v.secret THEN '********' ELSE v.value END AS value,
       v.secret,
       coalesce(v.value_file, '') = coalesce(
           (SELECT o.value_file FROM dsgate.parameter_values o
            WHERE (o.set_name, o.name, o.value_file) = (v.set_name, v.name, c.value_file)), '') AS in_effect,
       v.by_superuser
FROM dsgate.parameter_values v LEFT JOIN dsgate.value_file_choices c USING (set_name);
COMMENT ON VIEW dsgate.parameters IS 'Every default (value_file is NULL) and every value in a value file. Secrets are hidden.';

CREATE FUNCTION dsgate.set_parameter(set_name text, name text, value text, value_file text DEFAULT NULL, secret boolean DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_set_parameter';
COMMENT ON FUNCTION dsgate.set_parameter IS 'Sets the default of #set_name.name#, or its value in a value file.';

CREATE FUNCTION dsgate.remove_parameters(set_name text, name text DEFAULT NULL, value_file text DEFAULT NULL)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_remove_parameters';
COMMENT ON FUNCTION dsgate.remove_parameters IS 'Removes a set, a parameter, a value file or one value, and returns how many values that were.';

CREATE FUNCTION dsgate.use_value_file(set_name text, value_file text)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_use_value_file';
COMMENT ON FUNCTION dsgate.use_value_file IS 'Chooses a set''s value file for this database. NULL chooses the defaults.';

CREATE FUNCTION dsgate.import_parameters(yaml text)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_import_parameters';
COMMENT ON FUNCTION dsgate.import_parameters IS
    'Reads the hashedFiles section of an S2PX configuration into the set SPXHashedFiles, and returns the number of parameters.';

CREATE FUNCTION dsgate.resolve(template text, action jsonb DEFAULT '{}', context text DEFAULT 'sql')
    RETURNS text LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'dsgate_resolve';
COMMENT ON FUNCTION dsgate.resolve IS 'Fills in a text''s parameters as the action would, but never a secret one.';

GRANT SELECT ON dsgate.parameters, dsgate.value_file_choices TO dsgate_auditor, dsgate_operator;
GRANT EXECUTE ON FUNCTION dsgate.resolve TO dsgate_auditor, dsgate_operator;
GRANT EXECUTE ON FUNCTION dsgate.set_parameter, dsgate.remove_parameters, dsgate.use_value_file, dsgate.import_parameters
    TO dsgate_admin;
