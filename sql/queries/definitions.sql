-- The statements that create production's tables $1 and their partitions, in order, each as JSON.
WITH RECURSIVE tables(oid, wanted, depth) AS (
    SELECT oid, oid, 0 FROM unnest($1::oid[]) AS oid
    UNION ALL
    SELECT c.oid, wanted, depth + 1
    FROM tables t JOIN pg_inherits i ON i.inhparent = t.oid
    JOIN pg_class c ON c.oid = i.inhrelid AND c.relispartition AND c.relkind <> 'f'
), own AS (
    SELECT t.wanted, t.depth, c.oid, c.oid::regclass AS name, c.relnamespace, c.relkind, c.relispartition, c.relpartbound,
           c.relpersistence, c.reloptions
    FROM tables t JOIN pg_class c ON c.oid = t.oid
), columns AS (
    SELECT own.wanted, own.name, a.attrelid, a.attnum, a.attname, a.atttypid, a.atttypmod, a.attcollation, a.attnotnull,
           a.attidentity, a.attgenerated, d.oid AS default_oid, pg_get_expr(d.adbin, d.adrelid) AS expression
    FROM own JOIN pg_attribute a ON a.attrelid = own.oid AND a.attnum > 0 AND NOT a.attisdropped
    LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
    WHERE NOT own.relispartition
), types(wanted, oid, depth) AS (
    SELECT wanted, atttypid, 0 FROM columns WHERE atttypid >= 16384
    UNION
    SELECT wanted, greatest(t.typelem, t.typbasetype), depth + 1 FROM types JOIN pg_type t ON t.oid = types.oid
), sequences AS (
    SELECT c.wanted, c.name, c.attrelid, c.attnum, c.attname, c.attidentity, s.seqrelid, s.seqtypid,
           EXISTS (SELECT FROM pg_depend o WHERE o.classid = 'pg_class'::regclass AND o.objid = s.seqrelid
                   AND o.refobjid = c.attrelid AND o.refobjsubid = c.attnum) AS is_owned,
           format('INCREMENT %s MINVALUE %s MAXVALUE %s START %s CACHE %s %s CYCLE', seqincrement, seqmin, seqmax, seqstart,
                  seqcache, CASE WHEN NOT seqcycle THEN 'NO' END) AS options
    FROM columns c
    CROSS JOIN LATERAL (
        SELECT refobjid FROM pg_depend WHERE classid = 'pg_attrdef'::regclass AND objid = c.default_oid AND refclassid = 'pg_class'::regclass
        UNION
        SELECT objid FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = c.attrelid AND refobjsubid = c.attnum
                                      AND classid = 'pg_class'::regclass AND deptype = 'i') AS used(oid)
    JOIN pg_sequence s ON s.seqrelid = used.oid
), statements(wanted, step, depth, unless, sql) AS (
    SELECT wanted, 1, 0, json_build_object('schema', schema::text), 'CREATE SCHEMA ' || schema
    FROM (SELECT wanted, relnamespace::regnamespace FROM own
          UNION SELECT wanted, typnamespace::regnamespace FROM types JOIN pg_type USING (oid)
          UNION SELECT wanted, relnamespace::regnamespace FROM sequences JOIN pg_class ON oid = seqrelid) AS used(wanted, schema)
    UNION ALL
    SELECT wanted, 2, -depth, json_build_object('type', t.oid::regtype::text), CASE t.typtype
        WHEN 'e' THEN format('CREATE TYPE %s AS ENUM (%s)', t.oid::regtype,
            (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid))
        ELSE concat_ws(' ', 'CREATE DOMAIN', t.oid::regtype, format_type(t.typbasetype, t.typtypmod),
            'DEFAULT ' || pg_get_expr(t.typdefaultbin, 0), CASE WHEN t.typnotnull THEN 'NOT NULL' END,
            (SELECT string_agg(format('CONSTRAINT %I %s', conname, pg_get_constraintdef(oid)), ' ')
             FROM pg_constraint WHERE contypid = t.oid AND contype = 'c' AND convalidated)) END
    FROM types JOIN pg_type t ON t.oid = types.oid AND t.oid >= 16384 AND t.typtype IN ('e', 'd')
    UNION ALL
    SELECT wanted, 3, 0, json_build_object('relation', seqrelid::regclass::text),
           format('CREATE SEQUENCE %s AS %s %s', seqrelid::regclass, seqtypid::regtype, options)
    FROM sequences WHERE attidentity = ''
    UNION ALL
    SELECT wanted, 4, depth, NULL, concat_ws(' ', 'CREATE', CASE WHEN relpersistence = 'u' THEN 'UNLOGGED' END, 'TABLE', name,
        CASE WHEN relispartition THEN (
            SELECT format('PARTITION OF %s %s', inhparent::regclass, pg_get_expr(relpartbound, own.oid)) FROM pg_inherits WHERE inhrelid = own.oid)
        ELSE format('(%s)', (
            SELECT string_agg(concat_ws(' ', quote_ident(a.attname), format_type(atttypid, atttypmod),
                (SELECT format('COLLATE %s.%I', collnamespace::regnamespace, collname) FROM pg_collation
                 WHERE oid = attcollation AND oid <> (SELECT typcollation FROM pg_type WHERE oid = atttypid)),
                CASE WHEN attgenerated = '' THEN 'DEFAULT ' || expression
                     ELSE format('GENERATED ALWAYS AS (%s) %s', expression, CASE attgenerated WHEN 's' THEN 'STORED' END) END,
                CASE WHEN attnotnull THEN 'NOT NULL' END), ', ' ORDER BY attnum)
            FROM columns a WHERE attrelid = own.oid)) END,
        'PARTITION BY ' || pg_get_partkeydef(oid), 'WITH (' || array_to_string(reloptions, ', ') || ')')
    FROM own
    UNION ALL
    SELECT wanted, 5, 0, NULL, CASE attidentity
        WHEN '' THEN format('ALTER SEQUENCE %s OWNED BY %s.%I', seqrelid::regclass, name, attname)
        ELSE format('ALTER TABLE %s ALTER %I ADD GENERATED %s AS IDENTITY (%s)', name, attname,
                    CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END, options) END
    FROM sequences WHERE is_owned
    UNION ALL
    SELECT wanted, CASE contype WHEN 'f' THEN 8 ELSE 6 END, depth, NULL,
           format('ALTER TABLE %s ADD CONSTRAINT %I %s', name, conname, pg_get_constraintdef(k.oid))
    FROM own JOIN pg_constraint k ON conrelid = own.oid
    WHERE contype IN ('c', 'f', 'p', 'u', 'x') AND conparentid = 0 AND (coninhcount = 0 OR NOT relispartition)
    UNION ALL
    SELECT wanted, 7, depth, NULL, replace(pg_get_indexdef(indexrelid), ' ON ONLY ' || name || ' USING ', ' ON ' || name || ' USING ')
    FROM own JOIN pg_index ON indrelid = own.oid AND indisvalid JOIN pg_class i ON i.oid = indexrelid AND NOT i.relispartition
    WHERE NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = own.oid AND conindid = indexrelid AND contype IN ('p', 'u', 'x'))
    UNION ALL
    SELECT wanted, 8, inhseqno, NULL, format('ALTER TABLE %s INHERIT %s', name, inhparent::regclass)
    FROM own JOIN pg_inherits ON inhrelid = own.oid AND NOT relispartition
)
SELECT json_build_object('table', wanted::int8, 'joins_tables', step = 8, 'unless', unless, 'sql', sql)
FROM statements ORDER BY step, depth, sql
