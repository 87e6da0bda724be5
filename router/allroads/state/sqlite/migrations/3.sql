CREATE TABLE documents (
    owner TEXT, name TEXT, time REAL NOT NULL, data BLOB NOT NULL, PRIMARY KEY (owner, name)
);
