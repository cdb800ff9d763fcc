-- Text columns hold JSON, as the types in fairing-messages write it.

-- AUTOINCREMENT remembers the highest id even when its row is gone.
CREATE TABLE jobs (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    submitted INTEGER NOT NULL,
    uid       INTEGER NOT NULL,
    key       BLOB NOT NULL,
    record    TEXT NOT NULL
) STRICT;

-- Scripts and environments are large and private, and are kept only until the job ends.
CREATE TABLE programs (
    job     INTEGER PRIMARY KEY,
    program TEXT NOT NULL
) STRICT;

-- The part of a job that changes, apart so that a change rewrites little.
CREATE TABLE standings (
    job      INTEGER PRIMARY KEY,
    ended    INTEGER,
    failed   INTEGER NOT NULL,
    standing TEXT NOT NULL
) STRICT;
CREATE INDEX live_jobs ON standings (job) WHERE ended IS NULL;
CREATE INDEX failed_jobs ON standings (job) WHERE failed AND ended IS NOT NULL;

CREATE TABLE tasks (
    job    INTEGER NOT NULL,
    task   INTEGER NOT NULL,
    ended  INTEGER,
    record TEXT NOT NULL,
    PRIMARY KEY (job, task)
) STRICT, WITHOUT ROWID;
CREATE INDEX live_tasks ON tasks (job, task) WHERE ended IS NULL;

CREATE TABLE hosts (
    name   TEXT PRIMARY KEY,
    record TEXT NOT NULL
) STRICT;

CREATE TABLE tokens (
    digest BLOB PRIMARY KEY,
    record TEXT NOT NULL
) STRICT;

CREATE TABLE revocations (
    public_key BLOB PRIMARY KEY,
    record     TEXT NOT NULL
) STRICT;
