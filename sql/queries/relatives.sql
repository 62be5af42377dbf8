-- The relations that hold or show rows of the relations $1: their parents and children at any
-- distance, and the views over all of those.
WITH RECURSIVE ancestors(oid) AS (
    SELECT unnest($1::oid[])
    UNION
    SELECT i.inhparent FROM ancestors a JOIN pg_inherits i ON i.inhrelid = a.oid
), descendants(oid) AS (
    SELECT unnest($1::oid[])
    UNION
    SELECT i.inhrelid FROM descendants d JOIN pg_inherits i ON i.inhparent = d.oid
), reached(oid) AS (
    (SELECT oid FROM ancestors UNION SELECT oid FROM descendants)
    UNION
    SELECT r.ev_class
    FROM reached
    JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = reached.oid AND d.classid = 'pg_rewrite'::regclass
    JOIN pg_rewrite r ON r.oid = d.objid
    JOIN pg_class v ON v.oid = r.ev_class AND v.relkind = 'v'
)
SELECT c.oid, json_build_object('schema', n.nspname, 'name', c.relname) AS name
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = ANY (ARRAY(SELECT oid FROM reached))
