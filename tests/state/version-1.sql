-- A database as schema version 1 wrote it.
PRAGMA user_version = 1;
PRAGMA application_id = 1634497124;
BEGIN TRANSACTION;
CREATE TABLE audits (id TEXT NOT NULL UNIQUE, time REAL NOT NULL, record TEXT NOT NULL);
INSERT INTO "audits" VALUES('a',1767225601.5,'{"id":"a","time":1767225601.5,"route":"auto","agrees":true,"cost_usd":1.0,"large_cost_usd":1.0,"recording":null}');
CREATE TABLE decisions (
    id TEXT NOT NULL UNIQUE, time REAL NOT NULL, route TEXT NOT NULL, client TEXT, action TEXT NOT NULL,
    record TEXT NOT NULL
);
INSERT INTO "decisions" VALUES('a',1767225600.5,'auto',NULL,'accept','{"id":"a","time":1767225600.5,"route":"auto","client":null,"action":"accept","reason":"unanimous","confidence":0.9,"samples":2,"votes":[2],"served_by":"small","degraded":false,"shadow":false,"prompt_tokens":40,"completion_tokens":200,"cost_usd":0.1,"large_cost_usd":1.0,"latency_ms":12.5,"text":null}');
CREATE TABLE feedback (id TEXT NOT NULL UNIQUE, time REAL NOT NULL, answer TEXT NOT NULL, correct INTEGER);
INSERT INTO "feedback" VALUES('a',1767225600.5,'4',NULL);
CREATE TABLE spend (
    start INTEGER, end INTEGER, scope TEXT, usd REAL NOT NULL, PRIMARY KEY (start, end, scope)
) WITHOUT ROWID;
CREATE TABLE tallies (
    seconds INTEGER, start INTEGER, route TEXT, name TEXT, amount REAL NOT NULL,
    PRIMARY KEY (seconds, start, route, name)
) WITHOUT ROWID;
INSERT INTO "tallies" VALUES(60,1767225600,'auto','action:accept',1.0);
INSERT INTO "tallies" VALUES(60,1767225600,'auto','agreed',1.0);
INSERT INTO "tallies" VALUES(60,1767225600,'auto','audit_cost',1.0);
INSERT INTO "tallies" VALUES(60,1767225600,'auto','audit_large_cost',1.0);
INSERT INTO "tallies" VALUES(60,1767225600,'auto','audits',1.0);
INSERT INTO "tallies" VALUES(60,1767225600,'auto','audits_large_priced',1.0);
INSERT INTO "tallies" VALUES(60,1767225600,'auto','compared',1.0);
INSERT INTO "tallies" VALUES(60,1767225600,'auto','confidence:18:accept',1.0);
INSERT INTO "tallies" VALUES(60,1767225600,'auto','correct',0.0);
INSERT INTO "tallies" VALUES(60,1767225600,'auto','cost',0.1);
INSERT INTO "tallies" VALUES(60,1767225600,'auto','graded',0.0);
INSERT INTO "tallies" VALUES(60,1767225600,'auto','latency_ms',12.5);
INSERT INTO "tallies" VALUES(60,1767225600,'auto','priced',1.0);
INSERT INTO "tallies" VALUES(60,1767225600,'auto','priced_cost',0.1);
INSERT INTO "tallies" VALUES(60,1767225600,'auto','priced_large_cost',1.0);
INSERT INTO "tallies" VALUES(60,1767225600,'auto','samples',2.0);
INSERT INTO "tallies" VALUES(3600,1767225600,'auto','action:accept',1.0);
INSERT INTO "tallies" VALUES(3600,1767225600,'auto','agreed',1.0);
INSERT INTO "tallies" VALUES(3600,1767225600,'auto','audit_cost',1.0);
INSERT INTO "tallies" VALUES(3600,1767225600,'auto','audit_large_cost',1.0);
INSERT INTO "tallies" VALUES(3600,1767225600,'auto','audits',1.0);
INSERT INTO "tallies" VALUES(3600,1767225600,'auto','audits_large_priced',1.0);
INSERT INTO "tallies" VALUES(3600,1767225600,'auto','compared',1.0);
INSERT INTO "tallies" VALUES(3600,1767225600,'auto','confidence:18:accept',1.0);
INSERT INTO "tallies" VALUES(3600,1767225600,'auto','correct',0.0);
INSERT INTO "tallies" VALUES(3600,1767225600,'auto','cost',0.1);
INSERT INTO "tallies" VALUES(3600,1767225600,'auto','graded',0.0);
INSERT INTO "tallies" VALUES(3600,1767225600,'auto','latency_ms',12.5);
INSERT INTO "tallies" VALUES(3600,1767225600,'auto','priced',1.0);
INSERT INTO "tallies" VALUES(3600,1767225600,'auto','priced_cost',0.1);
INSERT INTO "tallies" VALUES(3600,1767225600,'auto','priced_large_cost',1.0);
INSERT INTO "tallies" VALUES(3600,1767225600,'auto','samples',2.0);
INSERT INTO "tallies" VALUES(21600,1767225600,'auto','action:accept',1.0);
INSERT INTO "tallies" VALUES(21600,1767225600,'auto','agreed',1.0);
INSERT INTO "tallies" VALUES(21600,1767225600,'auto','audit_cost',1.0);
INSERT INTO "tallies" VALUES(21600,1767225600,'auto','audit_large_cost',1.0);
INSERT INTO "tallies" VALUES(21600,1767225600,'auto','audits',1.0);
INSERT INTO "tallies" VALUES(21600,1767225600,'auto','audits_large_priced',1.0);
INSERT INTO "tallies" VALUES(21600,1767225600,'auto','compared',1.0);
INSERT INTO "tallies" VALUES(21600,1767225600,'auto','confidence:18:accept',1.0);
INSERT INTO "tallies" VALUES(21600,1767225600,'auto','correct',0.0);
INSERT INTO "tallies" VALUES(21600,1767225600,'auto','cost',0.1);
INSERT INTO "tallies" VALUES(21600,1767225600,'auto','graded',0.0);
INSERT INTO "tallies" VALUES(21600,1767225600,'auto','latency_ms',12.5);
INSERT INTO "tallies" VALUES(21600,1767225600,'auto','priced',1.0);
INSERT INTO "tallies" VALUES(21600,1767225600,'auto','priced_cost',0.1);
INSERT INTO "tallies" VALUES(21600,1767225600,'auto','priced_large_cost',1.0);
INSERT INTO "tallies" VALUES(21600,1767225600,'auto','samples',2.0);
CREATE TABLE windows (key TEXT PRIMARY KEY, version INTEGER NOT NULL, packed BLOB NOT NULL);
INSERT INTO "windows" VALUES('auto	confidence',1,X'000000000000E03F');
CREATE TABLE writers (id TEXT PRIMARY KEY, batch INTEGER NOT NULL, time REAL NOT NULL) WITHOUT ROWID;
CREATE INDEX decisions_by_time ON decisions (time, id, route, client, action);
CREATE INDEX audits_by_time ON audits (time, id);
CREATE INDEX feedback_by_time ON feedback (time);
COMMIT;
