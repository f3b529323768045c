-- Format 1. The steps to later ones are in schema.rs.
CREATE TABLE lessons (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    scope    TEXT NOT NULL,
    "when"   TEXT NOT NULL,
    advice   TEXT NOT NULL,
    evidence TEXT NOT NULL,
    keywords TEXT NOT NULL, -- a JSON array
    run      TEXT,
    outcome  TEXT NOT NULL,
    created  INTEGER NOT NULL,
    seen     INTEGER NOT NULL,
    helped   INTEGER NOT NULL,
    failed   INTEGER NOT NULL,
    gist     TEXT NOT NULL -- equal for lessons that differ only in grammar
) STRICT;
CREATE INDEX lessons_by_scope ON lessons (scope, gist);

-- The stems of each lesson, under its id. Each begins with the number of its scope, so scopes share no lists.
CREATE VIRTUAL TABLE stems USING fts5 (words, content = '', contentless_delete = 1, detail = none, tokenize = ascii);
CREATE TABLE scopes (number INTEGER PRIMARY KEY, scope TEXT NOT NULL UNIQUE, lessons INTEGER NOT NULL) STRICT;

-- The names that a repository goes by, such as the address of its origin.
CREATE TABLE aliases (alias TEXT PRIMARY KEY, scope TEXT NOT NULL) STRICT, WITHOUT ROWID;

-- What each run last counted for, so that one which is resumed counts once.
CREATE TABLE uses (lesson INTEGER, run TEXT, helped INTEGER NOT NULL, PRIMARY KEY (lesson, run)) STRICT, WITHOUT ROWID;
