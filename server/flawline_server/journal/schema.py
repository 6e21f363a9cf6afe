"""The journal's tables, and the one migration that leads to them. docs/journal.md says what each column means."""

import sqlite3

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"Flaw")

# A server of release 0.1.0 may go on writing to a journal that has been upgraded under it. It inserts into `scans` and
# `masks` by position, so those can gain no column. It knows no newer table, so triggers keep those in step.
_FORMAT_1 = (
    """CREATE TABLE results (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        time TEXT NOT NULL,
        part_id TEXT NOT NULL,
        line TEXT NOT NULL,
        verdict TEXT NOT NULL,
        score REAL,
        threshold REAL,
        model TEXT NOT NULL,
        model_sha256 TEXT NOT NULL,
        backend TEXT NOT NULL,
        latency_ms REAL,
        cause TEXT,
        error TEXT,
        defect_count INTEGER NOT NULL,
        defects TEXT NOT NULL
    )""",
    "CREATE TABLE scans (id INTEGER PRIMARY KEY REFERENCES results, bytes INTEGER NOT NULL)",
    "CREATE TABLE masks (id INTEGER PRIMARY KEY REFERENCES scans, mask BLOB NOT NULL)",
    "CREATE INDEX results_by_part ON results (part_id)",
    "CREATE INDEX results_by_verdict ON results (verdict)",
    "CREATE INDEX results_by_time ON results (time)",
)

_ADDED_COLUMNS = ("bin", "recipe", "trigger_id", "view_name", "expected")
"""Of `results`. They are text and may be NULL, so SQLite adds them without touching a row."""

# Random keys let the rows of two databases be put together with none lost and none doubled.
_RANDOM_KEY = "TEXT NOT NULL PRIMARY KEY DEFAULT (lower(hex(randomblob(16))))"
_ADDED_TABLES = {
    # A journal of format 1 may have these two already.
    "tickets": "id INTEGER PRIMARY KEY REFERENCES results, ticket TEXT NOT NULL UNIQUE",
    "deleted": "highest_id INTEGER NOT NULL",
    "defect_kinds": "result_id INTEGER NOT NULL REFERENCES results, kind TEXT NOT NULL, PRIMARY KEY (result_id, kind)",
    "scan_reasons": "result_id INTEGER NOT NULL REFERENCES scans, reason TEXT NOT NULL, UNIQUE (result_id, reason)",
    "reviews": f"""
        result_id INTEGER NOT NULL REFERENCES results,
        key {_RANDOM_KEY},
        time TEXT NOT NULL,
        author TEXT NOT NULL,
        mark TEXT NOT NULL,
        undoes TEXT REFERENCES reviews,
        kind TEXT,
        x INTEGER,
        y INTEGER,
        width INTEGER,
        height INTEGER,
        note TEXT
    """,
    "shadows": """
        result_id INTEGER NOT NULL REFERENCES results,
        model TEXT NOT NULL,
        model_sha256 TEXT NOT NULL,
        verdict TEXT NOT NULL,
        bin TEXT,
        score REAL,
        threshold REAL,
        latency_ms REAL,
        cause TEXT,
        error TEXT,
        defect_count INTEGER NOT NULL,
        defects TEXT NOT NULL,
        PRIMARY KEY (result_id, model_sha256)
    """,
    "events": f"""
        key {_RANDOM_KEY},
        time TEXT NOT NULL,
        action TEXT NOT NULL,
        model TEXT NOT NULL,
        path TEXT,
        model_sha256 TEXT,
        previous_sha256 TEXT,
        author TEXT,
        reason TEXT,
        details TEXT
    """,
}

_STANDING_REVIEWS = """standing_reviews AS
    SELECT * FROM reviews
    WHERE undoes IS NULL AND key NOT IN (SELECT undoes FROM reviews WHERE undoes IS NOT NULL)"""

# An index ends in the row's id, so each of these also gives its records in order, a page at a time.
_ADDED_INDEXES = (
    "results_by_line ON results (line)",
    "results_by_model ON results (model)",
    # For a part id that is typed with other spaces, case or leading zeros.
    "results_by_loose_part ON results (ltrim(upper(replace(part_id, ' ', '')), '0'))",
    "results_by_bin ON results (bin) WHERE bin IS NOT NULL",
    "results_by_trigger ON results (trigger_id) WHERE trigger_id IS NOT NULL",
    "results_by_expected ON results (expected) WHERE expected IS NOT NULL",
    "defect_kinds_by_kind ON defect_kinds (kind, result_id)",
    "reviews_by_result ON reviews (result_id)",
    "shadows_by_model ON shadows (model_sha256, result_id)",
    "events_by_time ON events (time)",
)

# Python writes NaN where JSON has none. SQLite's error for that must not keep a record out of the journal.
_SELECT_KINDS = """
    SELECT DISTINCT results.id AS result_id, json_extract(defect.value, '$.kind') AS kind
    FROM results, json_each(CASE WHEN json_valid(defects) THEN defects END) AS defect
    WHERE defect_count > 0 AND json_extract(defect.value, '$.kind') IS NOT NULL"""
_LIST_KINDS = f"INSERT INTO defect_kinds {_SELECT_KINDS}"

_TRIGGERS = (
    f"""result_added AFTER INSERT ON results WHEN new.defect_count > 0 BEGIN
        {_LIST_KINDS} AND results.id = new.id;
    END""",
    f"""result_corrected AFTER UPDATE OF defects ON results BEGIN
        DELETE FROM defect_kinds WHERE result_id = old.id;
        {_LIST_KINDS} AND results.id = new.id;
    END""",
    """result_deleted AFTER DELETE ON results BEGIN
        DELETE FROM tickets WHERE id = old.id;
        DELETE FROM defect_kinds WHERE result_id = old.id;
        DELETE FROM reviews WHERE result_id = old.id;
        DELETE FROM shadows WHERE result_id = old.id;
    END""",
    """scan_deleted AFTER DELETE ON scans BEGIN
        DELETE FROM masks WHERE id = old.id;
        DELETE FROM scan_reasons WHERE result_id = old.id;
    END""",
)


def format_version(database: sqlite3.Connection) -> int:
    """Zero for an empty database."""
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def migrate(database: sqlite3.Connection) -> None:
    """Bring an empty database, or one of format 1, to the present format. All or nothing."""
    with database:
        database.execute("BEGIN IMMEDIATE")
        # Another process may have done it while this one waited for the lock.
        version = format_version(database)
        if version >= FORMAT_VERSION:
            return
        if version == 0:
            for statement in _FORMAT_1:
                database.execute(statement)
        for column in _ADDED_COLUMNS:
            database.execute(f"ALTER TABLE results ADD COLUMN {column} TEXT")
        _add_missing_tables(database, "main")
        for index in _ADDED_INDEXES:
            database.execute(f"CREATE INDEX {index}")
        for trigger in _TRIGGERS:
            database.execute(f"CREATE TRIGGER {trigger}")
        database.execute(_LIST_KINDS)
        database.execute("INSERT INTO deleted SELECT 0 WHERE NOT EXISTS (SELECT * FROM deleted)")
        database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def present_as_migrated(database: sqlite3.Connection) -> None:
    """Let this connection read format 1 as the present format, and leave the file as it is."""
    nulls = ", ".join(f"NULL AS {column}" for column in _ADDED_COLUMNS)
    # SQLite looks for a name among the temporary tables and views first.
    database.execute(f"CREATE VIEW temp.results AS SELECT *, {nulls} FROM main.results")
    database.execute(f"CREATE VIEW temp.defect_kinds AS {_SELECT_KINDS}")
    _add_missing_tables(database, "temp")


def _add_missing_tables(database: sqlite3.Connection, where: str) -> None:
    listing = database.execute("SELECT name FROM main.sqlite_schema UNION SELECT name FROM temp.sqlite_schema")
    present = {name for (name,) in listing}
    for name, columns in _ADDED_TABLES.items():
        if name not in present:
            database.execute(f"CREATE TABLE {where}.{name} ({columns})")
    database.execute(f"CREATE VIEW {where}.{_STANDING_REVIEWS}")
