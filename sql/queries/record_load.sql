-- Notes that table $1, or each of its partitions, takes rows whose columns are masked as $2 says.
-- $3: they replace all its rows.
-- $4: they join rows, which count as raw where no earlier load vouches for them.
WITH member AS (
    SELECT c.oid, c.relkind, n.nspname::text COLLATE "default" AS schema_name, c.relname::text COLLATE "default" AS table_name
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.oid = ANY ($1::oid || ARRAY(SELECT relid::oid FROM pg_partition_tree($1::oid)))
      AND c.relkind <> 'p' AND c.relpersistence <> 't'
      -- Most loads are like the one before, and write nothing. Only at this level is that seen for sure.
      AND NOT coalesce(current_setting('transaction_isolation') = 'read committed' AND (
          SELECT bool_and(l.columns = $2::jsonb AND l.table_number = c.oid::int8)
          FROM dsgate.table_loads l
          WHERE (l.schema_name, l.table_name) = (n.nspname::text COLLATE "default", c.relname::text COLLATE "default")), false)
), superseded AS (
    -- At a stricter level this could fail on a row that another load has deleted, so it is left.
    DELETE FROM dsgate.table_loads l USING member m
    WHERE (l.schema_name, l.table_name) = (m.schema_name, m.table_name) AND ($3::bool OR l.columns = $2::jsonb)
      AND current_setting('transaction_isolation') = 'read committed'
)
INSERT INTO dsgate.table_loads (schema_name, table_name, replaces, columns, installation, table_number)
SELECT m.schema_name, m.table_name, $3::bool, state.columns, 'dsgate.table_loads'::regclass::int8, m.oid::int8
FROM member m
CROSS JOIN LATERAL (
    SELECT $2::jsonb
    UNION ALL
    SELECT (SELECT jsonb_object_agg(attname, NULL::text) FROM pg_attribute WHERE attrelid = m.oid AND attnum > 0)
    WHERE $4::bool AND (m.relkind <> 'r' OR pg_relation_size(m.oid) > 0) AND NOT EXISTS (
        SELECT FROM dsgate.table_loads l
        WHERE (l.schema_name, l.table_name) = (m.schema_name, m.table_name)
          AND (l.table_number = m.oid::int8 OR l.installation <> 'dsgate.table_loads'::regclass::int8))
) AS state(columns)
