-- Notes the materialised views that read the relations $1, directly or through others, as stale.
WITH RECURSIVE reached(oid) AS (
    SELECT unnest($1::oid[])
    UNION
    SELECT r.ev_class
    FROM reached
    -- OFFSET keeps the planner from starting at all the views of the database.
    CROSS JOIN LATERAL (
        SELECT ev_class FROM pg_depend JOIN pg_rewrite ON oid = objid
        WHERE refclassid = 'pg_class'::regclass AND refobjid = reached.oid AND classid = 'pg_rewrite'::regclass
        OFFSET 0) r
)
INSERT INTO dsgate.stale_views
SELECT oid FROM pg_class WHERE oid = ANY (ARRAY(SELECT oid FROM reached)) AND relkind = 'm'
  -- A row that a refresh is deleting just now does not count.
  AND NOT EXISTS (SELECT FROM dsgate.stale_views WHERE view_number = oid::int8 FOR KEY SHARE SKIP LOCKED)
