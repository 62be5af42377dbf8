-- Production's relation $1: its kind, and its size if page ranges can split it.
SELECT json_build_object(
    'kind', c.relkind,
    'has_children', c.relhassubclass,
    'size', CASE c.relkind
        WHEN 'r' THEN json_build_object(
            'rows', greatest(c.reltuples::int8, 0),
            'bytes', pg_table_size(c.oid),
            'pages', pg_relation_size(c.oid) / current_setting('block_size')::int)
        WHEN 'p' THEN (
            SELECT json_build_object(
                'rows', sum((SELECT greatest(reltuples::int8, 0) FROM pg_class WHERE oid = relid)),
                'bytes', sum(pg_table_size(relid)),
                'pages', max(pg_relation_size(relid)) / current_setting('block_size')::int)
            FROM pg_partition_tree(c.oid) WHERE isleaf
            -- A foreign partition has no file, and no page numbers.
            HAVING bool_and(pg_relation_filenode(relid) IS NOT NULL))
        END)
FROM pg_class c
WHERE c.oid = $1::oid
