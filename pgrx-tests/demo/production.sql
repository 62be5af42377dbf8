-- The production warehouse after last night's import: stock PostgreSQL, without dsgate.
CREATE SCHEMA stage;
CREATE TABLE stage.customer (id int PRIMARY KEY, name text, email text);
INSERT INTO stage.customer VALUES
    (1, 'Anna Berg', 'anna.berg@example.com'),
    (2, 'Ben Okafor', 'ben.okafor@example.com'),
    (3, 'Chloe Martin', 'chloe.martin@example.com');

CREATE SCHEMA shop;
CREATE TABLE shop.product (id serial PRIMARY KEY, name text NOT NULL);
CREATE TABLE shop.sale (id serial PRIMARY KEY, product int NOT NULL REFERENCES shop.product);
INSERT INTO shop.product (name) VALUES ('Anvil'), ('Bolt'), ('Cog');
INSERT INTO shop.sale (product) SELECT n % 3 + 1 FROM generate_series(1, 3000) n;
ANALYZE;

CREATE ROLE reader LOGIN PASSWORD 'demo' IN ROLE pg_read_all_data;
