-- The filled materialised views that read the relations $1 at any distance, each after those it reads.
WITH RECURSIVE reached(oid, depth) AS (
    SELECT unnest($1::oid[]), 0
    UNION
    SELECT r.ev_class, depth + 1
    FROM reached
    JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = reached.oid AND d.classid = 'pg_rewrite'::regclass
    JOIN pg_rewrite r ON r.oid = d.objid AND r.ev_type = '1' AND r.ev_class <> reached.oid
    -- Views can be made to read each other.
    WHERE depth < 200
)
SELECT c.oid, json_build_object('schema', n.nspname, 'name', c.relname) AS name, c.relowner AS owner
FROM reached JOIN pg_class c ON c.oid = reached.oid JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind = 'm' AND c.relispopulated
GROUP BY c.oid, n.nspname, c.relname, c.relowner
ORDER BY max(depth), c.oid
