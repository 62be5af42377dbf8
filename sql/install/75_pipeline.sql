-- One table for all kinds, so that a call finds out in one look that there are none.
CREATE TABLE dsgate.pipeline_rules (
    kind text NOT NULL CHECK (kind IN ('router', 'transform', 'load_filter', 'formula', 'load_template')),
    name text NOT NULL,
    table_pattern text NOT NULL,
    definition jsonb NOT NULL,
    run_order integer NOT NULL,
    added bigserial
);
CREATE UNIQUE INDEX pipeline_rules_name ON dsgate.pipeline_rules (kind, lower(name));
COMMENT ON TABLE dsgate.pipeline_rules IS
    'Internal: the rows of the views routers, transforms, load_filters, formulas and load_templates.';
SELECT pg_extension_config_dump('dsgate.pipeline_rules', '');
SELECT pg_extension_config_dump('dsgate.pipeline_rules_added_seq', '');

CREATE SEQUENCE dsgate.batch_ids;
COMMENT ON SEQUENCE dsgate.batch_ids IS 'The values of the transform variable batch_id.';
SELECT pg_extension_config_dump('dsgate.batch_ids', '');

CREATE VIEW dsgate.routers AS
SELECT name, table_pattern AS source_table, d.*, run_order
FROM dsgate.pipeline_rules, jsonb_to_record(definition)
    AS d (target_schema text, target_table text, target_connection text, source text, keep_source_names boolean)
WHERE kind = 'router' ORDER BY run_order, added;
COMMENT ON VIEW dsgate.routers IS 'The rules that dsgate.add_router has stored.';

CREATE VIEW dsgate.transforms AS
SELECT name, table_pattern AS table_name, definition -> 'columns' AS columns, definition ->> 'point' AS point,
       lower(definition ->> 'columnPolicy') AS column_policy, definition ->> 'targetTable' AS target_table, run_order
FROM dsgate.pipeline_rules WHERE kind = 'transform' ORDER BY run_order, added;
COMMENT ON VIEW dsgate.transforms IS 'The rules that dsgate.add_transform has stored.';

CREATE VIEW dsgate.load_filters AS
SELECT name, table_pattern AS table_name, d.*, run_order
FROM dsgate.pipeline_rules, jsonb_to_record(definition)
    AS d (event text, condition text, changes jsonb, redirect_to text, routine text, fail_on_error boolean)
WHERE kind = 'load_filter' ORDER BY run_order, added;
COMMENT ON VIEW dsgate.load_filters IS 'The rules that dsgate.add_load_filter has stored, in the order in which they run.';

CREATE VIEW dsgate.formulas AS
SELECT name, definition ->> 'template' AS template FROM dsgate.pipeline_rules WHERE kind = 'formula';
COMMENT ON VIEW dsgate.formulas IS 'The transformations that dsgate.add_formula has stored.';

CREATE VIEW dsgate.load_templates AS
SELECT name, definition ->> 'template' AS template FROM dsgate.pipeline_rules WHERE kind = 'load_template';
COMMENT ON VIEW dsgate.load_templates IS 'The templates that dsgate.add_load_template has stored.';

CREATE FUNCTION dsgate.add_router(
    name text, source_table text DEFAULT '*', target_schema text DEFAULT NULL, target_table text DEFAULT NULL,
    target_connection text DEFAULT NULL, source text DEFAULT NULL, keep_source_names boolean DEFAULT false,
    run_order integer DEFAULT 0
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_add_router';
COMMENT ON FUNCTION dsgate.add_router IS 'Adds or replaces a rule that chooses the target of the source tables that match.';

CREATE FUNCTION dsgate.add_transform(
    name text, table_name text, columns jsonb DEFAULT '[]', point text DEFAULT 'load',
    column_policy text DEFAULT 'implied', target_table text DEFAULT NULL, run_order integer DEFAULT 0
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_add_transform';
COMMENT ON FUNCTION dsgate.add_transform IS 'Adds or replaces a rule that changes the columns or the name of the tables that match.';

CREATE FUNCTION dsgate.add_load_filter(
    name text, table_name text, condition text DEFAULT NULL, changes jsonb DEFAULT NULL, redirect_to text DEFAULT NULL,
    routine regprocedure DEFAULT NULL, event text DEFAULT 'before_write', run_order integer DEFAULT 0,
    fail_on_error boolean DEFAULT true
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_add_load_filter';
COMMENT ON FUNCTION dsgate.add_load_filter IS
    'Adds or replaces a rule that acts before or after a row is written, on its error, or when the load completes or fails.';

CREATE FUNCTION dsgate.add_formula(name text, template text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_add_formula';
COMMENT ON FUNCTION dsgate.add_formula IS 'Adds or replaces a transformation for mappings: a template of one SQL expression.';

CREATE FUNCTION dsgate.add_load_template(name text, template text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_add_load_template';
COMMENT ON FUNCTION dsgate.add_load_template IS 'Adds or replaces a template of the SELECT that a load with mappings runs.';

CREATE FUNCTION dsgate.remove_router(name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_remove_router';
COMMENT ON FUNCTION dsgate.remove_router IS 'Removes the router of that name.';

CREATE FUNCTION dsgate.remove_transform(name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_remove_transform';
COMMENT ON FUNCTION dsgate.remove_transform IS 'Removes the transform of that name.';

CREATE FUNCTION dsgate.remove_load_filter(name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_remove_load_filter';
COMMENT ON FUNCTION dsgate.remove_load_filter IS 'Removes the load filter of that name.';

CREATE FUNCTION dsgate.remove_formula(name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_remove_formula';
COMMENT ON FUNCTION dsgate.remove_formula IS 'Removes the formula of that name.';

CREATE FUNCTION dsgate.remove_load_template(name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_remove_load_template';
COMMENT ON FUNCTION dsgate.remove_load_template IS 'Removes the load template of that name.';

CREATE FUNCTION dsgate.fixed_text(value anyelement) RETURNS text
    LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE
    SET bytea_output = hex SET DateStyle = 'ISO, YMD' SET extra_float_digits = 3
    SET IntervalStyle = postgres SET lc_monetary = 'C' SET TimeZone = 'UTC'
    AS 'BEGIN RETURN value::pg_catalog.text; END';
COMMENT ON FUNCTION dsgate.fixed_text IS 'A value''s text as every session would write it. Mappings make keys of it.';

GRANT SELECT ON dsgate.routers, dsgate.transforms, dsgate.load_filters, dsgate.formulas, dsgate.load_templates
    TO dsgate_auditor, dsgate_operator;
GRANT EXECUTE ON FUNCTION dsgate.fixed_text TO dsgate_operator, dsgate_auditor;
GRANT EXECUTE ON FUNCTION
    dsgate.add_router, dsgate.add_transform, dsgate.add_load_filter, dsgate.add_formula, dsgate.add_load_template,
    dsgate.remove_router, dsgate.remove_transform, dsgate.remove_load_filter, dsgate.remove_formula,
    dsgate.remove_load_template
    TO dsgate_admin;
