-- The DEV warehouse before dsgate is installed.
CREATE SCHEMA stage;
CREATE TABLE stage.customer (id int PRIMARY KEY, name text, email text);

CREATE SCHEMA dws_konfig;
CREATE TABLE dws_konfig.vv_anonymisierung
    (schema_name text, tabellen_name text, spalten_name text, ausdruck text);
INSERT INTO dws_konfig.vv_anonymisierung VALUES
    ('stage', 'customer', 'name', $$left(name, 1) || '***'$$),
    ('stage', 'customer', 'email', $$'user' || id || '@masked.invalid'$$);
