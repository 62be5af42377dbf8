-- Every foreign key as it was declared, without its copies on partitions.
WITH side AS NOT MATERIALIZED (
    SELECT c.oid, json_build_object(
        'name', json_build_object('schema', n.nspname, 'name', c.relname),
        'root', coalesce(pg_partition_root(c.oid)::oid, c.oid)::int8,
        'is_partition', c.relispartition,
        'is_partitioned', c.relkind = 'p') AS facts
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
)
SELECT (SELECT facts FROM side WHERE oid = k.conrelid) AS "from",
       (SELECT facts FROM side WHERE oid = k.confrelid) AS "to",
       ARRAY(SELECT json_build_array(f.attname, t.attname)
             FROM unnest(k.conkey, k.confkey) AS pair(f, t)
             JOIN pg_attribute f ON f.attrelid = k.conrelid AND f.attnum = pair.f
             JOIN pg_attribute t ON t.attrelid = k.confrelid AND t.attnum = pair.t) AS columns
FROM pg_constraint k
WHERE k.contype = 'f' AND k.conparentid = 0
ORDER BY k.oid
