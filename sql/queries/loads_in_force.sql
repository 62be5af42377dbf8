-- How the rows that relation $1 or its partitions hold were masked: a row for each way.
WITH member_loads AS (
    SELECT c.oid, l.loaded_at, l.replaces, l.columns
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN dsgate.table_loads l
      ON (l.schema_name, l.table_name) = (n.nspname::text COLLATE "default", c.relname::text COLLATE "default")
    WHERE c.oid = ANY ($1::oid || ARRAY(SELECT relid::oid FROM pg_partition_tree($1::oid)))
      AND (l.table_number = c.oid::int8 OR l.installation <> 'dsgate.table_loads'::regclass::int8)
)
SELECT DISTINCT columns AS value
FROM (SELECT *, max(loaded_at) FILTER (WHERE replaces) OVER (PARTITION BY oid) AS emptied_at FROM member_loads) l
WHERE loaded_at >= coalesce(emptied_at, '-infinity')
