-- Deletes the sampled values of table $1, its partitions and their indexes, and those of the
-- columns $2 of its parents.
WITH RECURSIVE ancestors(oid) AS (
    SELECT inhparent FROM pg_inherits WHERE inhrelid = $1::oid
    UNION
    SELECT i.inhparent FROM ancestors a JOIN pg_inherits i ON i.inhrelid = a.oid
), members(oid) AS (
    SELECT $1::oid UNION SELECT relid FROM pg_partition_tree($1::oid)
), sampled(relation, number) AS (
    SELECT attrelid, attnum FROM pg_attribute
    WHERE attrelid = ANY (ARRAY(SELECT oid FROM members UNION SELECT indexrelid FROM pg_index JOIN members ON indrelid = members.oid))
    UNION
    SELECT attrelid, attnum FROM pg_attribute
    WHERE attrelid = ANY (ARRAY(SELECT oid FROM ancestors)) AND attname = ANY ($2::name[])
), extended AS (
    -- The load of a sibling partition may be deleting the parent's rows too.
    DELETE FROM pg_statistic_ext_data WHERE ctid = ANY (ARRAY(
        SELECT d.ctid FROM pg_statistic_ext_data d JOIN pg_statistic_ext e ON e.oid = d.stxoid
        WHERE e.stxrelid = ANY (ARRAY(SELECT oid FROM members UNION SELECT oid FROM ancestors))
        FOR UPDATE OF d SKIP LOCKED))
)
DELETE FROM pg_statistic WHERE ctid = ANY (ARRAY(
    SELECT s.ctid FROM sampled JOIN pg_statistic s ON (s.starelid, s.staattnum) = (relation, number)
    FOR UPDATE OF s SKIP LOCKED))
