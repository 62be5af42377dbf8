-- The users' relations that this transaction has locked, as parsing a query does. It runs here and on a source alike.
SELECT coalesce(json_agg(json_build_object(
    'name', json_build_object('schema', n.nspname, 'name', c.relname),
    'is_table', c.relkind IN ('r', 'p'),
    'is_on_path', n.nspname = ANY ($1::name[]),
    'is_rewritten', c.relfilenode <> 0 AND c.relfilenode <> pg_relation_filenode(c.oid)
) ORDER BY n.nspname, c.relname), '[]') AS value
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = ANY (ARRAY(SELECT relation FROM pg_locks WHERE pid = pg_backend_pid()))
  AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname <> 'pg_catalog'
