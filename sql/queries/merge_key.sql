-- What a merge into table $1 needs to know. $2 are the target and its partitions.
SELECT ARRAY(SELECT attname
             FROM pg_attribute JOIN pg_constraint ON conrelid = attrelid AND attnum = ANY (conkey)
             WHERE attrelid = $1::oid AND contype = 'p') AS primary_key,
       ARRAY(SELECT attname FROM pg_attribute
             WHERE attrelid = $1::oid AND attidentity = 'a') AS always_identity,
       cardinality($2::oid[]) = (
           SELECT count(*)
           FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am a ON a.oid = c.relam
           WHERE indrelid = ANY ($2::oid[]) AND indisprimary AND indisvalid AND indimmediate
             AND a.amname = 'btree' AND (indrelid = $1::oid OR c.relispartition)) AS has_plain_indexes
