-- The operational system, which the warehouses should spare.
CREATE SCHEMA crm;
CREATE TABLE crm.customer (id int PRIMARY KEY, name text, email text, country char(2));
INSERT INTO crm.customer VALUES
    (1, 'Anna Berg', 'anna.berg@example.com', 'DE'),
    (2, 'Ben Okafor', 'ben.okafor@example.com', 'GB'),
    (3, 'Chloe Martin', 'chloe.martin@example.com', 'FR'),
    (4, 'Dario Conti', 'dario.conti@example.com', 'IT');

CREATE ROLE reader LOGIN PASSWORD 'demo' IN ROLE pg_read_all_data;
