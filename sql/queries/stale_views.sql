-- The materialised views that have not been refreshed since a masked load of a table that they
-- read, or that were last refreshed from a view that had not been yet.
WITH RECURSIVE reads(reader, source) AS NOT MATERIALIZED (
    SELECT r.ev_class, d.refobjid
    FROM pg_rewrite r
    JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid AND d.refclassid = 'pg_class'::regclass
    WHERE r.ev_class <> d.refobjid
), above(reader, source) AS (
    SELECT oid, oid FROM pg_class WHERE relkind = 'm'
    UNION
    SELECT reads.reader, above.source FROM above JOIN reads ON reads.source = above.reader
)
SELECT DISTINCT v.oid AS value
FROM above
JOIN pg_class v ON v.oid = above.reader AND v.relkind = 'm' AND v.relispopulated
JOIN pg_class source ON source.oid = above.source
JOIN dsgate.table_loads l ON l.installation = 'dsgate.table_loads'::regclass::int8 AND cardinality(l.older_view_files) > 0
WHERE source.relfilenode::int8 = ANY (l.older_view_files)
   -- File numbers rise, so this one was refreshed before its source.
   OR v.relfilenode < source.relfilenode AND v.oid::int8 = ANY (l.older_views) AND source.oid::int8 = ANY (l.older_views)
