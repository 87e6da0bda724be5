CREATE TABLE decisions (
    id TEXT NOT NULL UNIQUE, time REAL NOT NULL, route TEXT NOT NULL, client TEXT, action TEXT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX decisions_by_time ON decisions (time, id, route, client, action);

CREATE TABLE audits (id TEXT NOT NULL UNIQUE, time REAL NOT NULL, record TEXT NOT NULL);
CREATE INDEX audits_by_time ON audits (time, id);

CREATE TABLE feedback (id TEXT NOT NULL UNIQUE, time REAL NOT NULL, answer TEXT NOT NULL, correct INTEGER);
CREATE INDEX feedback_by_time ON feedback (time);

CREATE TABLE tallies (
    seconds INTEGER, start INTEGER, route TEXT, name TEXT, amount REAL NOT NULL,
    PRIMARY KEY (seconds, start, route, name)
) WITHOUT ROWID;

CREATE TABLE windows (key TEXT PRIMARY KEY, version INTEGER NOT NULL, packed BLOB NOT NULL);

CREATE TABLE spend (
    start INTEGER, end INTEGER, scope TEXT, usd REAL NOT NULL, PRIMARY KEY (start, end, scope)
) WITHOUT ROWID;

CREATE TABLE writers (id TEXT PRIMARY KEY, batch INTEGER NOT NULL, time REAL NOT NULL) WITHOUT ROWID;
