-- Notes the materialised views that read the relations $1, directly or through others, as stale.
WITH RECURSIVE reached(oid) AS (
    SELECT unnest($1::oid[])
    UNION
    SELECT r.ev_class
    FROM reached
    JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = reached.oid AND d.classid = 'pg_rewrite'::regclass
    JOIN pg_rewrite r ON r.oid = d.objid
)
INSERT INTO dsgate.stale_views
SELECT oid FROM pg_class WHERE oid = ANY (ARRAY(SELECT oid FROM reached)) AND relkind = 'm'
  -- A row that a refresh is deleting just now does not count.
  AND NOT EXISTS (SELECT FROM dsgate.stale_views WHERE view_number = oid::int8 FOR KEY SHARE SKIP LOCKED)
