BEGIN;

CREATE TABLE users (
    name TEXT PRIMARY KEY,
    password_hash TEXT NOT NULL,
    is_operator INTEGER NOT NULL
) STRICT;

CREATE TABLE keys (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    user TEXT NOT NULL REFERENCES users,
    label TEXT NOT NULL,
    hash BLOB NOT NULL UNIQUE,
    created INTEGER NOT NULL DEFAULT (unixepoch())
) STRICT;
CREATE INDEX keys_of_user ON keys (user);

CREATE TABLE orgs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL
) STRICT;

CREATE TABLE members (
    org INTEGER NOT NULL REFERENCES orgs,
    user TEXT NOT NULL REFERENCES users,
    role INTEGER NOT NULL,
    PRIMARY KEY (org, user)
) STRICT;
CREATE INDEX orgs_of_user ON members (user);

CREATE TABLE notes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    org INTEGER NOT NULL REFERENCES orgs,
    author TEXT NOT NULL REFERENCES users,
    title TEXT NOT NULL,
    body TEXT NOT NULL,
    created INTEGER NOT NULL DEFAULT (unixepoch())
) STRICT;
CREATE INDEX notes_of_org ON notes (org);

CREATE TABLE files (
    id TEXT PRIMARY KEY,
    note INTEGER NOT NULL REFERENCES notes,
    name TEXT NOT NULL,
    size INTEGER NOT NULL
) STRICT;
CREATE INDEX files_of_note ON files (note);

-- The full-text index that answers are drawn from.
CREATE VIRTUAL TABLE search USING fts5(title, body, content = notes, content_rowid = id, tokenize = 'porter unicode61');
CREATE TRIGGER index_note AFTER INSERT ON notes BEGIN
    INSERT INTO search (rowid, title, body) VALUES (new.id, new.title, new.body);
END;
CREATE TRIGGER forget_note AFTER DELETE ON notes BEGIN
    INSERT INTO search (search, rowid, title, body) VALUES ('delete', old.id, old.title, old.body);
END;

PRAGMA user_version = 1;
COMMIT;
