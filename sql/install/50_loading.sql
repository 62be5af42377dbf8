CREATE FUNCTION dsgate.next_batch() RETURNS SETOF bigint
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'dsgate_next_batch';
COMMENT ON FUNCTION dsgate.next_batch IS 'Internal: feeds rows to the INSERT of a load.';
GRANT EXECUTE ON FUNCTION dsgate.next_batch TO dsgate_operator;

-- A replacing load checks foreign keys over the whole table. For a deferrable key, a row that
-- passes through here queues that check, so that SET CONSTRAINTS ALL and COMMIT govern it.
CREATE UNLOGGED TABLE dsgate.key_checks (key oid NOT NULL, initially_deferred boolean NOT NULL);
COMMENT ON TABLE dsgate.key_checks IS 'Internal: queues the checks of deferrable foreign keys. It is always empty.';

CREATE FUNCTION dsgate.check_key(key oid) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'dsgate_check_key';
COMMENT ON FUNCTION dsgate.check_key IS 'Internal: checks a foreign key over its whole table.';

CREATE FUNCTION dsgate.check_queued_key() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM dsgate.check_key(NEW.key);
    RETURN NULL;
END
$$;
COMMENT ON FUNCTION dsgate.check_queued_key IS 'Internal: runs a queued check.';

CREATE CONSTRAINT TRIGGER check_deferred AFTER INSERT ON dsgate.key_checks DEFERRABLE INITIALLY DEFERRED
    FOR EACH ROW WHEN (NEW.initially_deferred) EXECUTE FUNCTION dsgate.check_queued_key();
CREATE CONSTRAINT TRIGGER check_immediate AFTER INSERT ON dsgate.key_checks DEFERRABLE INITIALLY IMMEDIATE
    FOR EACH ROW WHEN (NOT NEW.initially_deferred) EXECUTE FUNCTION dsgate.check_queued_key();
