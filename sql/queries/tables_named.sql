-- Relations whose name fits the ILIKE pattern $1. It runs here and on production alike.
SELECT coalesce(json_agg(json_build_object(
    'oid', c.oid::int8,
    'name', json_build_object('schema', n.nspname, 'name', c.relname)
)), '[]') AS value
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relname ILIKE $1 AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT pg_is_other_temp_schema(n.oid)
