-- The materialised views that read the relations $1, directly or through others.
WITH RECURSIVE reached(oid) AS (
    SELECT unnest($1::oid[])
    UNION
    SELECT r.ev_class
    FROM reached
    JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = reached.oid AND d.classid = 'pg_rewrite'::regclass
    JOIN pg_rewrite r ON r.oid = d.objid
)
SELECT oid AS value FROM pg_class WHERE oid = ANY (ARRAY(SELECT oid FROM reached)) AND relkind = 'm'
