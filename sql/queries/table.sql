-- What a load needs to know of relation $1, without locking it.
SELECT c.oid,
       json_build_object('schema', n.nspname, 'name', c.relname) AS name,
       c.relkind AS kind,
       c.relowner AS owner,
       has_schema_privilege(n.oid, 'USAGE') AS schema_usable,
       c.relkind <> 'p' AND c.relhassubclass AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid) AS has_children,
       c.relkind = 'v' AND (
           EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgtype & 68 = 68)  -- INSTEAD OF INSERT
           OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '3' AND is_instead)) AS inserts_by_itself
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = $1::oid
