\echo Use "CREATE EXTENSION dsgate" to load this file. \quit

DO $$
DECLARE
    role_name text;
BEGIN
    -- PostgreSQL accepts a schema that is already there, whose owner could then replace any object.
    IF NOT (SELECT r.rolsuper FROM pg_namespace n JOIN pg_roles r ON r.oid = n.nspowner WHERE n.nspname = 'dsgate') THEN
        RAISE EXCEPTION 'the schema "dsgate" exists, and is not owned by a superuser'
            USING ERRCODE = 'insufficient_privilege', HINT = 'Rename or drop that schema first.';
    END IF;

    -- Roles belong to the cluster, so another database may have made them, even just now.
    FOREACH role_name IN ARRAY ARRAY['dsgate_reader', 'dsgate_auditor', 'dsgate_operator', 'dsgate_admin'] LOOP
        BEGIN
            EXECUTE format('CREATE ROLE %I NOLOGIN', role_name);
            IF role_name = 'dsgate_admin' THEN
                GRANT dsgate_operator, dsgate_auditor TO dsgate_admin;
            END IF;
        EXCEPTION WHEN duplicate_object OR unique_violation THEN
            NULL;
        END;
    END LOOP;
END
$$;

GRANT USAGE ON SCHEMA dsgate TO dsgate_reader, dsgate_auditor, dsgate_operator, dsgate_admin;
