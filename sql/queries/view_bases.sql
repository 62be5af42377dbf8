-- Relation $1, and every relation that it reads if it is a view.
WITH RECURSIVE reached(oid) AS (
    SELECT $1::oid
    UNION
    SELECT d.refobjid
    FROM reached
    JOIN pg_class v ON v.oid = reached.oid AND v.relkind = 'v'
    JOIN pg_rewrite r ON r.ev_class = v.oid
    JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid AND d.refclassid = 'pg_class'::regclass
)
SELECT c.oid,
       c.relhasrules AND EXISTS (SELECT FROM pg_rewrite r WHERE r.ev_class = c.oid AND r.ev_type = '3') AS has_insert_rules
FROM pg_class c
WHERE c.oid = ANY (ARRAY(SELECT oid FROM reached))
