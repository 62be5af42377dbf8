-- The foreign keys that lead from or to the tables $1, once for each table that stores
-- referencing rows. Triggers find them, because pg_constraint has no index on confrelid.
WITH RECURSIVE touched(oid) AS (
    SELECT tgconstraint FROM pg_trigger WHERE tgrelid = ANY ($1::oid[]) AND tgconstraint <> 0
    UNION
    -- A key to a partitioned table has a copy for each partition; the original covers them all.
    SELECT parent.oid
    FROM touched
    JOIN pg_constraint k ON k.oid = touched.oid
    JOIN pg_constraint parent ON parent.oid = k.conparentid AND parent.conrelid = k.conrelid
), inherited(oid) AS (
    SELECT oid FROM touched
    UNION
    SELECT k.oid FROM inherited JOIN pg_constraint k ON k.conparentid = inherited.oid
)
SELECT k.oid, k.conname AS name, k.conrelid AS "table", k.confrelid AS referenced, k.conindid AS index,
       to_jsonb(k) @> '{"conperiod": true}' AS temporal,  -- a column from version 18
       k.conkey AS columns, k.confkey AS referenced_columns, k.convalidated AS validated,
       k.condeferrable AS deferrable, k.condeferred AS deferred, k.confdeltype IN ('c', 'n', 'd') AS cascades,
       EXISTS (SELECT FROM pg_trigger t WHERE t.tgconstraint = k.oid AND t.tgrelid = k.conrelid
               AND t.tgtype & 4 = 4 AND t.tgenabled = 'D') AS disabled
FROM pg_constraint k
JOIN pg_class c ON c.oid = k.conrelid AND c.relkind = 'r'
WHERE k.oid = ANY (ARRAY(SELECT oid FROM inherited)) AND k.contype = 'f'
  AND NOT EXISTS (SELECT FROM pg_constraint parent WHERE parent.oid = k.conparentid AND parent.conrelid = k.conrelid)
ORDER BY k.oid
