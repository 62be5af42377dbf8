-- The production warehouse after last night's import: stock PostgreSQL, without dsgate.
CREATE SCHEMA stage;
CREATE TABLE stage.customer (id int PRIMARY KEY, name text, email text);
INSERT INTO stage.customer VALUES
    (1, 'Anna Berg', 'anna.berg@example.com'),
    (2, 'Ben Okafor', 'ben.okafor@example.com'),
    (3, 'Chloe Martin', 'chloe.martin@example.com');

CREATE ROLE reader LOGIN PASSWORD 'demo' IN ROLE pg_read_all_data;
