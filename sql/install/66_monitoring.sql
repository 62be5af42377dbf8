CREATE FUNCTION dsgate.purge_runs(older_than interval DEFAULT '90 days') RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    purged bigint;
BEGIN
    IF older_than IS NULL OR older_than < interval '0' THEN
        RAISE EXCEPTION 'older_than must be an age of zero or more'
            USING ERRCODE = 'invalid_parameter_value', HINT = 'For example: dsgate.purge_runs(''30 days'').';
    END IF;
    DELETE FROM dsgate.runs WHERE started_at < clock_timestamp() - older_than;
    GET DIAGNOSTICS purged = ROW_COUNT;
    RETURN purged;
END
$$;
COMMENT ON FUNCTION dsgate.purge_runs IS 'Deletes the older rows of dsgate.runs, and returns their number.';
GRANT EXECUTE ON FUNCTION dsgate.purge_runs TO dsgate_admin;

CREATE VIEW dsgate.table_status AS
SELECT t.target,
       last.status AS last_status,
       good.started_at AS last_success,
       clock_timestamp() - good.started_at AS age,
       good.route AS last_route,
       good.rows_processed AS last_rows,
       bad.started_at AS last_failure,
       bad.message AS last_error,
       t.runs, t.failures, t.source_spared, t.source_used
FROM (
    SELECT target,
           max(run_id) AS last_id,
           max(run_id) FILTER (WHERE status = 'ok') AS good_id,
           max(run_id) FILTER (WHERE status = 'failed') AS bad_id,
           count(*) AS runs,
           count(*) FILTER (WHERE status = 'failed') AS failures,
           count(*) FILTER (WHERE status = 'ok' AND route IN ('stage', 'clone', 'copy')) AS source_spared,
           count(*) FILTER (WHERE status = 'ok' AND route = 'original') AS source_used
    FROM dsgate.runs WHERE target IS NOT NULL GROUP BY target
) t
JOIN dsgate.runs last ON last.run_id = t.last_id
LEFT JOIN dsgate.runs good ON good.run_id = t.good_id
LEFT JOIN dsgate.runs bad ON bad.run_id = t.bad_id;
COMMENT ON VIEW dsgate.table_status IS 'For each table in dsgate.runs: its last success and failure, and how often its source was spared.';

-- PostgreSQL shows a command's progress only to its own role. src/pg/progress.rs fills the slots.
CREATE FUNCTION dsgate.running_loads()
    RETURNS TABLE (pid integer, target text, phase text, rows bigint, bytes bigint, estimated_rows bigint,
                   estimated_bytes bigint, started_at timestamptz)
    LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_stat_clear_snapshot();
    SELECT pid, relid::regclass::text, (ARRAY['rows', 'indexes', 'keys'])[param19 + 1], param3, param1,
           nullif(param15, 0), nullif(param2, 0), to_timestamp(param18 / 1e6)
    FROM pg_stat_get_progress_info('COPY')
    WHERE param14 = x'647367617465'::int8 AND datid = (SELECT oid FROM pg_database WHERE datname = current_database());
$$;
COMMENT ON FUNCTION dsgate.running_loads IS 'Internal: the counters behind dsgate.progress.';

CREATE VIEW dsgate.progress AS
SELECT l.pid, l.target, l.phase, l.rows, l.estimated_rows, l.bytes, l.estimated_bytes,
       round(l.rows / t.seconds)::bigint AS rows_per_second,
       round(l.bytes / t.seconds)::bigint AS bytes_per_second,
       p.percent,
       '[' || rpad(repeat('#', floor(p.percent / 5)::int), 20, '.') || ']' AS bar,
       l.started_at, r.tables_done, r.tables_total
FROM dsgate.running_loads() l
CROSS JOIN LATERAL (SELECT greatest(extract(epoch FROM clock_timestamp() - l.started_at), 0.001) AS seconds) t
CROSS JOIN LATERAL (
    -- An estimate may be too low, so only the last row makes it 100.
    SELECT CASE WHEN l.phase <> 'rows' THEN 100
                WHEN l.estimated_rows > 0 THEN least(round(100.0 * l.rows / l.estimated_rows, 1), 99)
                WHEN l.estimated_bytes > 0 THEN least(round(100.0 * l.bytes / l.estimated_bytes, 1), 99) END AS percent) p
LEFT JOIN LATERAL (
    SELECT count(*) FILTER (WHERE other.done) AS tables_done, count(*) AS tables_total
    FROM dsgate.refresh_tables own JOIN dsgate.refresh_tables other USING (refresh_id)
    WHERE own.target = l.target AND NOT own.done GROUP BY refresh_id) r ON true;
COMMENT ON VIEW dsgate.progress IS 'A row for each table that is being loaded in this database just now.';

GRANT SELECT ON dsgate.table_status, dsgate.progress TO dsgate_auditor, dsgate_operator;
GRANT EXECUTE ON FUNCTION dsgate.running_loads TO dsgate_auditor, dsgate_operator;
