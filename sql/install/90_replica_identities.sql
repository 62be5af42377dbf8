-- These have no primary key. Under a publication of all tables, PostgreSQL would refuse to change their rows.
ALTER TABLE dsgate.mask_keys REPLICA IDENTITY FULL;
ALTER TABLE dsgate.modules REPLICA IDENTITY FULL;
ALTER TABLE dsgate.parameter_values REPLICA IDENTITY FULL;
ALTER TABLE dsgate.pipeline_rules REPLICA IDENTITY FULL;
ALTER TABLE dsgate.stale_views REPLICA IDENTITY FULL;
ALTER TABLE dsgate.table_loads REPLICA IDENTITY FULL;
