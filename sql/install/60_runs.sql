CREATE TABLE dsgate.runs (
    run_id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    started_at timestamptz NOT NULL,
    duration_ms bigint NOT NULL,
    run_by text NOT NULL,
    target text,
    route text,
    reason text,
    status text NOT NULL CHECK (status IN ('ok', 'failed')),
    sqlstate text,
    rows_processed bigint,
    anonymized_columns text[] NOT NULL DEFAULT '{}',
    message text NOT NULL,
    refresh_id bigint
);
COMMENT ON TABLE dsgate.runs IS 'A row for each run. A failed run stays, although its transaction rolled back.';
COMMENT ON COLUMN dsgate.runs.target IS 'NULL for an action that could not be read, and for a refresh that failed as a whole.';
COMMENT ON COLUMN dsgate.runs.route IS 'stage, clone or original for an import; copy for an environment copy; in_place for mask_table.';
COMMENT ON COLUMN dsgate.runs.reason IS 'Why that route was taken, as a code of the gate or of plan_environment.';
COMMENT ON COLUMN dsgate.runs.message IS 'The answer''s message, or the error''s without its detail.';
COMMENT ON COLUMN dsgate.runs.refresh_id IS 'The same for all rows of one call of copy_environment.';
GRANT SELECT ON dsgate.runs TO dsgate_auditor, dsgate_operator;
