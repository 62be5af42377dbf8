CREATE FUNCTION dsgate.plan(action jsonb) RETURNS jsonb
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_plan';
COMMENT ON FUNCTION dsgate.plan IS 'Says whether an import would come from production, and why. It changes nothing.';

CREATE FUNCTION dsgate.run(action jsonb) RETURNS jsonb
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_run';
COMMENT ON FUNCTION dsgate.run IS
    'Loads the target from production if it can, and otherwise runs the original import. The action needs moduleClass, sources and targets.';

CREATE FUNCTION dsgate.try_stage(source text, target text, do_anonymize boolean DEFAULT false, caller_masks boolean DEFAULT false)
    RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_try_stage';
COMMENT ON FUNCTION dsgate.try_stage IS
    'Loads the target from production and returns true, or returns false so that the caller imports it.';

GRANT EXECUTE ON FUNCTION dsgate.plan, dsgate.run, dsgate.try_stage TO dsgate_operator;
GRANT EXECUTE ON FUNCTION dsgate.plan TO dsgate_auditor;
