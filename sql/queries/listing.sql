-- The users' relations whose schema.name fits an ILIKE pattern of $1, and their partitions, each
-- as JSON. With $2 it measures those that have no statistics. It runs here and on production alike.
-- OFFSET 0 has each step look up its few rows, where a join would read the whole catalog again.
WITH RECURSIVE listed(oid, relkind) AS (
    SELECT oid, relkind
    FROM (SELECT c.oid, c.relkind
          FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
          WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^(pg_|information_schema$|dsgate$)'
            AND n.nspname || '.' || c.relname ILIKE ANY ($1::text[]) OFFSET 0) AS named
    WHERE NOT EXISTS (SELECT FROM pg_depend
                      WHERE classid = 'pg_class'::regclass AND objid = named.oid AND deptype = 'e' OFFSET 0)
    UNION
    SELECT inhrelid, (SELECT relkind FROM pg_class WHERE oid = inhrelid)
    FROM listed, LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = listed.oid OFFSET 0) AS below
    WHERE listed.relkind = 'p'
)
SELECT json_build_array(c.oid::int8, $columns, json_build_object(
    'oid', c.oid::int8,
    'name', json_build_object('schema', n.nspname, 'name', c.relname),
    'kind', c.relkind,
    'parent', CASE WHEN c.relispartition THEN (SELECT inhparent::int8 FROM pg_inherits WHERE inhrelid = c.oid) END,
    'root', (CASE WHEN c.relispartition THEN pg_partition_root(c.oid)::oid ELSE c.oid END)::int8,
    'is_logged', c.relpersistence = 'p',
    'schema_usable', has_schema_privilege(n.oid, 'USAGE'),
    'replaceable', has_table_privilege(c.oid, 'INSERT') AND has_table_privilege(c.oid, 'TRUNCATE'),
    'has_policies', c.relrowsecurity AND row_security_active(c.oid),
    'rows', CASE WHEN c.relkind = 'p' THEN 0 WHEN c.reltuples > 0 THEN c.reltuples::int8
                 ELSE greatest(pg_stat_get_live_tuples(c.oid), 0) END,
    'bytes', CASE WHEN c.relkind <> 'r' OR NOT $2::bool THEN 0
                  WHEN c.relpages > 0 THEN current_setting('block_size')::int8
                      * (c.relpages::int8 + coalesce((SELECT relpages FROM pg_class WHERE oid = c.reltoastrelid), 0))
                  -- Measuring would wait for such a lock.
                  WHEN c.oid = ANY (ARRAY(SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock')) THEN 0
                  ELSE coalesce(pg_relation_size(c.oid), 0) END
))::text AS value
FROM listed, LATERAL (SELECT * FROM pg_class WHERE oid = listed.oid OFFSET 0) AS c
JOIN pg_namespace n ON n.oid = c.relnamespace
