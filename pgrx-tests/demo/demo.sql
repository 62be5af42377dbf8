-- This session is on the DEV warehouse. Two more servers are running: a CRM system with four
-- customers, and the production warehouse, which imported three of them last night.
--
-- 1. Define both connections. stageFromDB sends imports from 7 (the CRM) to 9 (production).
--
CREATE EXTENSION dsgate;
CREATE SERVER sqts_db_9 FOREIGN DATA WRAPPER dsgate
    OPTIONS (host '127.0.0.1', port :'production_port', dbname 'dwh');
CREATE SERVER sqts_db_7 FOREIGN DATA WRAPPER dsgate
    OPTIONS (host '127.0.0.1', port :'source_port', dbname 'crm', stageFromDB '9');
CREATE USER MAPPING FOR CURRENT_USER SERVER sqts_db_9 OPTIONS (user 'reader', password 'demo');
CREATE USER MAPPING FOR CURRENT_USER SERVER sqts_db_7 OPTIONS (user 'reader', password 'demo');
--
-- 2. An import from the CRM, and the rules that mask it.
--
SELECT '{
    "moduleClass": "DsModRemote",
    "doAnonymize": "Y",
    "sources": [{"connection": 7, "schema": "crm", "name": "customer"}],
    "targets": [{"schema": "stage", "name": "customer"}]
}' AS action \gset
TABLE dws_konfig.vv_anonymisierung;
-- 3. plan says what would happen, and changes nothing.
--
SELECT plan ->> 'route' AS route, plan ->> 'message' AS message,
       plan -> 'action' ->> 'code' AS "runs on production"
FROM dsgate.plan(:'action') plan \gx
-- 4. run takes the three rows from production, masked. The CRM is not asked.
--
SELECT run ->> 'route' AS route, run ->> 'reason' AS reason,
       run -> 'rows_processed' AS rows, run -> 'anonymized_columns' AS masked
FROM dsgate.run(:'action') run;
TABLE stage.customer;
-- 5. DEV gets a column that production lacks, so the same action falls back to the original
--    import. All four rows come from the CRM, and are masked as well.
--
ALTER TABLE stage.customer ADD COLUMN country char(2);
SELECT run ->> 'route' AS route, run ->> 'reason' AS reason,
       run -> 'rows_processed' AS rows, run -> 'differences' AS differences
FROM dsgate.run(:'action') run \gx
TABLE stage.customer;
-- 6. Refresh a whole environment. DEV lacks the schema shop, so its tables are created with their
--    keys. The filter keeps one product out, and the sales of that product with it.
--
ALTER TABLE stage.customer DROP COLUMN country;
SELECT target, action, key_group, estimated_rows, anonymized_columns
FROM dsgate.plan_environment(source => '9', schemas => '{stage,shop}', create_missing => true);
CALL dsgate.copy_environment(source => '9', schemas => '{stage,shop}', create_missing => true);
SELECT dsgate.set_copy_filter('shop.product', $$name <> 'Anvil'$$);
CALL dsgate.copy_environment(source => '9', schemas => '{shop}');
SELECT target, matches, source_rows, target_rows FROM dsgate.verify(source => '9');
SELECT target, last_status, last_rows, source_spared, source_used FROM dsgate.table_status ORDER BY 1;
