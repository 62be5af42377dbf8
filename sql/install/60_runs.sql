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
GRANT SELECT ON dsgate.runs TO dsgate_auditor, dsgate_operator;
