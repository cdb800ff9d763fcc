-- Text columns hold JSON, as the types in fairing-messages write it.

-- One row.
CREATE TABLE progress (
    founded INTEGER NOT NULL,
    last_id INTEGER NOT NULL,
    commits INTEGER NOT NULL
) STRICT;
INSERT INTO progress VALUES (CAST(unixepoch('subsec') * 1000 AS INTEGER), 0, 0);

-- Ids that a restore has passed over: from the first, up to but without the next.
CREATE TABLE gaps (
    first INTEGER PRIMARY KEY,
    next  INTEGER NOT NULL
) STRICT;

-- The JSON leaves out the id, the time and the name, so jobs that are alike have the same.
CREATE TABLE jobs (
    id        INTEGER PRIMARY KEY,
    submitted INTEGER NOT NULL,
    uid       INTEGER NOT NULL,
    key       BLOB NOT NULL,
    user      TEXT NOT NULL,
    name      TEXT NOT NULL,
    record    TEXT NOT NULL
) STRICT;
CREATE INDEX jobs_by_user ON jobs (user);
CREATE INDEX jobs_by_name ON jobs (name);

-- Each distinct script and environment once. They are private, and are kept only until their jobs end.
CREATE TABLE texts (
    id     INTEGER PRIMARY KEY,
    digest BLOB NOT NULL UNIQUE,
    bytes  BLOB NOT NULL
) STRICT;

-- The JSON leaves out the two texts.
CREATE TABLE programs (
    job         INTEGER PRIMARY KEY,
    environment INTEGER NOT NULL,
    script      INTEGER,
    program     TEXT NOT NULL
) STRICT;
CREATE INDEX environment_users ON programs (environment);
CREATE INDEX script_users ON programs (script) WHERE script IS NOT NULL;

-- The part of a job that changes, apart so that a change rewrites little.
CREATE TABLE standings (
    job      INTEGER PRIMARY KEY,
    ended    INTEGER,
    standing TEXT NOT NULL
) STRICT;
CREATE INDEX live_jobs ON standings (job) WHERE ended IS NULL;
CREATE INDEX ended_jobs ON standings (ended) WHERE ended IS NOT NULL;

-- Jobs that ended without success. These outlast history, since a new job may name any of them.
CREATE TABLE failures (
    job   INTEGER PRIMARY KEY,
    tasks TEXT NOT NULL
) STRICT;

-- Jobs that have left history, until their tasks have too and their clients can no longer repeat them.
CREATE TABLE pruned (
    id        INTEGER PRIMARY KEY,
    submitted INTEGER NOT NULL,
    uid       INTEGER NOT NULL,
    key       BLOB NOT NULL,
    has_tasks INTEGER NOT NULL
) STRICT;
CREATE INDEX pruned_by_age ON pruned (has_tasks, submitted);

CREATE TABLE tasks (
    job    INTEGER NOT NULL,
    task   INTEGER NOT NULL,
    ended  INTEGER,
    record TEXT NOT NULL,
    PRIMARY KEY (job, task)
) STRICT, WITHOUT ROWID;
CREATE INDEX live_tasks ON tasks (job, task) WHERE ended IS NULL;

-- Those after which their task was queued again.
CREATE TABLE earlier_attempts (
    job     INTEGER NOT NULL,
    task    INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    ended   INTEGER NOT NULL,
    record  TEXT NOT NULL,
    PRIMARY KEY (job, task, attempt)
) STRICT, WITHOUT ROWID;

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
