/* The schema, as the steps that build it. A released step never changes: add another.
 * The file may be a host's, so its version is in a table of ours, not in user_version. */
#include <assert.h>

#include "store/sqlite/connection.h"

/* Rows go in a table without rowids, or come through a trigger, so the host's last insert id stays.
 * `mark` tells a row from one that gets the same `seq` after a backup is restored. */
const char ob_sqlite_intake_schema[] =
    "CREATE TABLE IF NOT EXISTS svelty_outbox_intake_rows (seq INTEGER PRIMARY KEY, mark INTEGER,"
    " _id TEXT, tenantId TEXT, eventType TEXT NOT NULL, aggregateType TEXT NOT NULL,"
    " aggregateId TEXT NOT NULL, payload TEXT NOT NULL, createdAt INTEGER, delayMs INTEGER)"
    " WITHOUT ROWID;\n\n"

    "CREATE VIEW IF NOT EXISTS svelty_outbox_intake AS SELECT _id, tenantId, eventType,"
    " aggregateType, aggregateId, payload, createdAt, delayMs FROM svelty_outbox_intake_rows;\n\n"

    "CREATE TRIGGER IF NOT EXISTS svelty_outbox_intake_insert"
    " INSTEAD OF INSERT ON svelty_outbox_intake BEGIN"
    " INSERT INTO svelty_outbox_intake_rows VALUES ("
    "  (SELECT ifnull(max(seq), 0) + 1 FROM svelty_outbox_intake_rows), random(),"
    "  ifnull(NEW._id, lower(printf('%08x-%04x-4%03x-%04x-%012x', random() & 0xffffffff,"
    "   random() & 0xffff, random() & 0xfff, random() & 0x3fff | 0x8000,"
    "   random() & 0xffffffffffff))),"
    "  ifnull(NEW.tenantId, 'default'), NEW.eventType, NEW.aggregateType, NEW.aggregateId,"
    "  NEW.payload,"
    "  ifnull(NEW.createdAt, CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)),"
    "  ifnull(NEW.delayMs, 0));"
    " END;\n\n";

static const char tables_1[] =
    "CREATE TABLE svelty_outbox_format (version INTEGER);"
    "INSERT INTO svelty_outbox_format VALUES (0);"

    "CREATE TABLE svelty_outbox_head (id INTEGER PRIMARY KEY, position INTEGER);"
    "INSERT INTO svelty_outbox_head VALUES (1, 0);"

    "CREATE TABLE svelty_outbox_state (id INTEGER PRIMARY KEY, identity INTEGER, serial INTEGER,"
    " generation INTEGER, routed INTEGER, pruned INTEGER, clock INTEGER, skew INTEGER);"
    "INSERT INTO svelty_outbox_state VALUES (1, random(), 0, 0, 0, 0, 0, 0);"

    "CREATE TABLE svelty_outbox_events (position INTEGER PRIMARY KEY, tenant TEXT, type TEXT,"
    " aggregate_type TEXT, aggregate_id TEXT, created_at INTEGER, delay_ms INTEGER, size INTEGER,"
    " id TEXT, defect TEXT, payload TEXT);"
    "CREATE INDEX svelty_outbox_events_by_id ON svelty_outbox_events (id);"

    "CREATE TABLE svelty_outbox_subscriptions (id INTEGER PRIMARY KEY, name TEXT, lanes INTEGER,"
    " paused INTEGER, created_at INTEGER, definition TEXT);"
    "CREATE UNIQUE INDEX svelty_outbox_subscriptions_by_name ON svelty_outbox_subscriptions (name);"

    "CREATE TABLE svelty_outbox_lanes (lane INTEGER PRIMARY KEY, due_at INTEGER, queued INTEGER,"
    " waiting INTEGER, retry_at INTEGER, owner INTEGER, token INTEGER, expires_at INTEGER,"
    " careful INTEGER, running INTEGER, streak INTEGER, resume_at INTEGER, served_at INTEGER,"
    " delivered INTEGER, failed INTEGER, minute INTEGER, minute_delivered INTEGER,"
    " minute_failed INTEGER, note TEXT);"

    "CREATE TABLE svelty_outbox_queue (lane INTEGER, block INTEGER, mask INTEGER, largest INTEGER,"
    " PRIMARY KEY (lane, block)) WITHOUT ROWID;"
    "CREATE INDEX svelty_outbox_queue_by_block ON svelty_outbox_queue (block);"

    "CREATE TABLE svelty_outbox_retries (position INTEGER, lane INTEGER, state INTEGER,"
    " aggregate INTEGER, due_at INTEGER, attempts INTEGER, suspect INTEGER, size INTEGER,"
    " PRIMARY KEY (position, lane)) WITHOUT ROWID;"
    "CREATE INDEX svelty_outbox_retries_by_due"
    " ON svelty_outbox_retries (lane, state, due_at, position);"
    "CREATE INDEX svelty_outbox_retries_by_aggregate"
    " ON svelty_outbox_retries (lane, state, aggregate, position);"

    "CREATE TABLE svelty_outbox_receipts (block INTEGER, subscription INTEGER, serial INTEGER,"
    " discarded INTEGER, mask INTEGER, settled_at INTEGER,"
    " PRIMARY KEY (block, subscription, serial, discarded)) WITHOUT ROWID;"

    "CREATE TABLE svelty_outbox_attempts (position INTEGER, subscription INTEGER, serial INTEGER,"
    " number INTEGER, failed_at INTEGER, duration_ms INTEGER, http_status INTEGER, error TEXT,"
    " detail TEXT, PRIMARY KEY (position, subscription, serial)) WITHOUT ROWID;"

    "CREATE TABLE svelty_outbox_samples (minute INTEGER, lane INTEGER, delivered INTEGER,"
    " failed INTEGER, backlog INTEGER, PRIMARY KEY (minute, lane)) WITHOUT ROWID;"

    "CREATE TABLE svelty_outbox_spool_marks (id INTEGER PRIMARY KEY, stored INTEGER);"
    "CREATE TABLE svelty_outbox_spool_dirs (id INTEGER PRIMARY KEY, path TEXT);"

    "CREATE TABLE svelty_outbox_hosts (id INTEGER PRIMARY KEY, path TEXT);"
    "CREATE TABLE svelty_outbox_copied (host INTEGER, seq INTEGER, mark INTEGER,"
    " PRIMARY KEY (host, seq)) WITHOUT ROWID;";

static const char view_1[] =
    "CREATE VIEW svelty_outbox AS SELECT id AS _id, tenant AS tenantId, type AS eventType,"
    " aggregate_type AS aggregateType, aggregate_id AS aggregateId, payload, status,"
    " (SELECT ifnull(max(number), 0) FROM svelty_outbox_attempts WHERE position = e.position)"
    "  AS attempts,"
    " (SELECT error FROM svelty_outbox_attempts WHERE position = e.position"
    "  ORDER BY serial DESC, subscription DESC LIMIT 1) AS lastError,"
    " created_at AS createdAt,"
    " max(created_at, ifnull(settled_at, 0), (SELECT ifnull(max(failed_at), 0)"
    "  FROM svelty_outbox_attempts WHERE position = e.position)) AS updatedAt,"
    " CASE status WHEN 'delivered' THEN settled_at END AS deliveredAt"
    " FROM (SELECT *,"
    "  CASE WHEN position > (SELECT routed FROM svelty_outbox_state)"
    "    OR EXISTS (SELECT 1 FROM svelty_outbox_queue"
    "     WHERE block = l.position >> 6 AND mask >> (l.position & 63) & 1) THEN 'pending'"
    "   ELSE (SELECT CASE WHEN min(state) = 3 THEN 'failed' WHEN count(*) THEN 'pending'"
    "    ELSE 'delivered' END FROM svelty_outbox_retries WHERE position = l.position)"
    "  END AS status,"
    "  (SELECT max(settled_at) FROM svelty_outbox_receipts"
    "   WHERE block = l.position >> 6 AND mask >> (l.position & 63) & 1) AS settled_at"
    "  FROM svelty_outbox_events l) e;";

/* The scripts of entry N bring format N to N + 1. */
static const char *const steps[][4] = {{tables_1, view_1, ob_sqlite_intake_schema}};
static_assert(OB_COUNT(steps) == OB_FORMAT_VERSION, "each format has its step");

/* The store's format, or -1 if it is refused. */
static int64_t accepted_version(ob_sqlite *self) {
  enum { HAS_FORMAT = 1, HAS_NAME = 2 };
  int64_t found = ob_sqlite_number(self, "SELECT sum((name = 'svelty_outbox_format') + 2 *"
                                         " (type != 'trigger' AND lower(name) = 'svelty_outbox'))"
                                         " FROM sqlite_master");
  int64_t version =
      found & HAS_FORMAT ? ob_sqlite_number(self, "SELECT version FROM svelty_outbox_format") : 0;
  return ob_store_accepts(&self->base, self->path, version, found & HAS_NAME) ? version : -1;
}

void ob_sqlite_migrate(ob_sqlite *self) {
  int64_t version = accepted_version(self);
  if (version < 0) return;
  if (version == 0)
    ob_sqlite_run(self, "PRAGMA page_size = 8192"); /* only an empty file heeds it */
  ob_sqlite_use_wal(self, self->db, self->path);
  if (version < OB_FORMAT_VERSION) {
    if (!ob_sqlite_number(self, "SELECT encoding = 'UTF-8' FROM pragma_encoding"))
      ob_fail(&self->base.error, OB_FORMAT, "%s is not in UTF-8", self->path);
    ob_sqlite_run(self, "BEGIN IMMEDIATE");
    /* Another process may have been first. */
    for (version = accepted_version(self); version >= 0 && version < OB_FORMAT_VERSION; version++) {
      for (const char *const *script = steps[version]; *script; script++)
        ob_sqlite_run(self, *script);
      ob_sqlite_run(self, "UPDATE svelty_outbox_format SET version = version + 1");
    }
    ob_sqlite_run(self, "COMMIT");
  }
}

void ob_sqlite_notice_host_tables(ob_sqlite *self) {
  sqlite3_stmt *pragma = ob_sqlite_fixed(self, OB_SQLITE_SCHEMA_VERSION, "PRAGMA schema_version");
  int64_t version = self->schema_version;
  while (ob_sqlite_step(self, pragma)) version = sqlite3_column_int64(pragma, 0);
  if (version == self->schema_version) return;
  bool shared = ob_sqlite_number(self, "SELECT count(*) FROM sqlite_master WHERE type = 'table'"
                                       " AND name NOT GLOB 'svelty_outbox_*'"
                                       " AND name NOT GLOB 'sqlite_*'");
  if (!ob_store_ok(&self->base)) return;
  self->base.shares_file = shared;
  self->schema_version = version;
}
