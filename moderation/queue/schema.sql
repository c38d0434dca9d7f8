-- Times are epoch seconds. Raise FORMAT in store.py after any change: the store is then rebuilt.

-- Each post that was held, labelled or drawn for a spot check, as its standing verdict leaves it.
CREATE TABLE posts (
  id INTEGER PRIMARY KEY,
  post_id TEXT NOT NULL UNIQUE,
  rank TEXT NOT NULL,        -- of that verdict, as JSON
  content_hash TEXT NOT NULL,
  source TEXT,               -- partition:offset
  kind TEXT,                 -- flag, review or sample. Null if only a moderator has held it
  gone TEXT,                 -- released or deleted, and then its words are erased
  state TEXT,                -- open, decided or closed
  harm REAL,
  grp INTEGER,               -- shared by the posts of one fact-check, and by copies
  cause TEXT,                -- fact-check, copy or model
  lang TEXT,
  author TEXT,
  weight REAL,               -- how many allowed posts a sample stands for
  held_at REAL,
  changed_at REAL,
  label_row INTEGER,         -- the last label of this version, which may be a withdrawal
  label TEXT,
  labelled_at REAL
);
CREATE INDEX by_group ON posts (state, grp, harm, held_at, kind, cause, lang);
CREATE INDEX by_kind ON posts (state, kind);
CREATE INDEX by_label_time ON posts (state, labelled_at);
CREATE INDEX by_author ON posts (author);
CREATE INDEX by_age ON posts (changed_at);

CREATE TABLE records (id INTEGER PRIMARY KEY, record BLOB NOT NULL);
CREATE VIRTUAL TABLE words USING fts5 (text, tokenize = "unicode61 remove_diacritics 2 categories 'L* N* M*'");

CREATE TABLE verdicts (post_id TEXT, verdict_id TEXT, source TEXT, verdict BLOB, UNIQUE (post_id, verdict_id, source));

CREATE TABLE labels (
  id INTEGER PRIMARY KEY,
  post_id TEXT,
  feedback_id TEXT,
  at REAL,
  label TEXT,
  moderator TEXT,
  note TEXT,
  content_hash TEXT,         -- either of these two names the version
  source TEXT,
  position TEXT,             -- on the feedback topic
  UNIQUE (post_id, feedback_id, at)
);
CREATE INDEX by_feedback ON labels (feedback_id);
CREATE INDEX by_position ON labels (position);
CREATE TABLE refusals (position TEXT PRIMARY KEY, at REAL);  -- feedback that became a dead letter

-- Where the judgement of a labelled post is, to show it beside its copies.
CREATE TABLE originals (post_id TEXT PRIMARY KEY, partition INTEGER, offset INTEGER);
CREATE TABLE forgotten (kind TEXT, id TEXT, at REAL, PRIMARY KEY (kind, id));
CREATE TABLE days (day INTEGER PRIMARY KEY, allowed INTEGER);
CREATE TABLE offsets (topic TEXT, partition INTEGER, next INTEGER, PRIMARY KEY (topic, partition));
