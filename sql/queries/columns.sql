-- The columns of relation $1, as one JSON array. It runs here and on production alike.
SELECT coalesce(json_agg(json_build_object(
    'name', a.attname,
    'number', a.attnum,
    'type_name', format_type(a.atttypid, a.atttypmod),
    'data_type', json_build_object('oid', a.atttypid::int8, 'modifier', a.atttypmod),
    'base_type', coalesce(
        (SELECT json_build_object('oid', t.typbasetype::int8, 'modifier', t.typtypmod)
         FROM pg_type t WHERE a.atttypid >= 10000 AND t.oid = a.atttypid AND t.typtype = 'd'),
        json_build_object('oid', a.atttypid::int8, 'modifier', a.atttypmod)),
    -- pg_depend files these differently from version to version; the expression itself does not.
    'generated_from', CASE WHEN a.attgenerated <> '' THEN ARRAY(
        SELECT (regexp_matches(d.adbin::text, ':varattno ([0-9]+)', 'g'))[1]::int2
        FROM pg_attrdef d WHERE d.adrelid = a.attrelid AND d.adnum = a.attnum) END,
    'readable', has_column_privilege(a.attrelid, a.attnum, 'SELECT')
) ORDER BY a.attnum), '[]') AS value
FROM pg_attribute a
WHERE a.attrelid = $1::oid AND a.attnum > 0 AND NOT a.attisdropped
