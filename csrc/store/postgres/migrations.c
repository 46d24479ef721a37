/* The schema, as the steps that build it. A released step never changes: add another. */
#include <assert.h>
#include <stdio.h>

#include "store/postgres/connection.h"

#define NUMBER " bigint NOT NULL"
#define TEXT " text COLLATE \"C\" NOT NULL"
/* Rows die here all the time. They are vacuumed by their number, whatever the table's size, and the
 * table is never locked to shorten it. */
#define CHURNING                                                                                   \
  "autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = off"
/* With room to spare, a row's next version goes in the same page and needs no index entry. */
#define REWRITTEN " WITH (fillfactor = 50, " CHURNING ");"

/* Every table has a primary key, or a publication of all tables would forbid changing it. */
static const char tables_1[] =
    "CREATE TABLE svelty_outbox_format (version bigint PRIMARY KEY);"
    "INSERT INTO svelty_outbox_format VALUES (0);"

    "CREATE TABLE svelty_outbox_head (id bigint PRIMARY KEY, position" NUMBER ")" REWRITTEN
    "INSERT INTO svelty_outbox_head VALUES (1, 0);"

    "CREATE TABLE svelty_outbox_state (id bigint PRIMARY KEY, identity" NUMBER ", serial" NUMBER
    ", generation" NUMBER ", routed" NUMBER ", pruned" NUMBER ", clock" NUMBER ", skew" NUMBER
    ")" REWRITTEN "INSERT INTO svelty_outbox_state"
    " VALUES (1, hashtextextended(gen_random_uuid()::text, 0), 0, 0, 0, 0, 0, 0);"

    "CREATE TABLE svelty_outbox_events (position bigint PRIMARY KEY, created_at" NUMBER
    ", delay_ms" NUMBER ", size" NUMBER ", tenant" TEXT ", type" TEXT ", aggregate_type" TEXT
    ", aggregate_id" TEXT ", id" TEXT ", defect" TEXT ", payload" TEXT ");"
    "CREATE INDEX svelty_outbox_events_by_id ON svelty_outbox_events (id);"

    "CREATE TABLE svelty_outbox_subscriptions (id bigint PRIMARY KEY, name" TEXT ", lanes" NUMBER
    ", paused" NUMBER ", created_at" NUMBER ", definition" TEXT ");"
    "CREATE UNIQUE INDEX svelty_outbox_subscriptions_by_name ON svelty_outbox_subscriptions (name);"

    "CREATE TABLE svelty_outbox_spool_marks (id bigint PRIMARY KEY, stored" NUMBER ")" REWRITTEN
    "CREATE TABLE svelty_outbox_spool_dirs (id bigint PRIMARY KEY, path" TEXT ");";

static const char deliveries_1[] =
    "CREATE TABLE svelty_outbox_lanes (lane bigint PRIMARY KEY, due_at" NUMBER ", queued" NUMBER
    ", waiting" NUMBER ", retry_at" NUMBER ", owner" NUMBER ", token" NUMBER ", expires_at" NUMBER
    ", careful" NUMBER ", running" NUMBER ", streak" NUMBER ", resume_at" NUMBER
    ", served_at" NUMBER ", delivered" NUMBER ", failed" NUMBER ", minute" NUMBER
    ", minute_delivered" NUMBER ", minute_failed" NUMBER ", note" TEXT ")" REWRITTEN

    "CREATE TABLE svelty_outbox_queue (lane bigint, block bigint, mask" NUMBER ", largest" NUMBER
    ", PRIMARY KEY (lane, block))" REWRITTEN
    "CREATE INDEX svelty_outbox_queue_by_block ON svelty_outbox_queue (block)"
    " WHERE " OB_PG_BY_INDEX ";"

    "CREATE TABLE svelty_outbox_retries (position bigint, lane bigint, state" NUMBER
    ", aggregate" NUMBER ", due_at" NUMBER ", attempts" NUMBER ", suspect" NUMBER ", size" NUMBER
    ", PRIMARY KEY (position, lane)) WITH (" CHURNING ");"
    "CREATE INDEX svelty_outbox_retries_by_due"
    " ON svelty_outbox_retries (lane, state, due_at, position) WHERE " OB_PG_BY_INDEX ";"
    "CREATE INDEX svelty_outbox_retries_by_aggregate"
    " ON svelty_outbox_retries (lane, state, aggregate, position) WHERE " OB_PG_BY_INDEX ";"

    "CREATE TABLE svelty_outbox_receipts (block bigint, subscription bigint, serial bigint,"
    " discarded bigint, mask" NUMBER ", settled_at" NUMBER
    ", PRIMARY KEY (block, subscription, serial, discarded));"

    "CREATE TABLE svelty_outbox_attempts (position bigint, subscription bigint, serial bigint,"
    " number" NUMBER ", failed_at" NUMBER ", duration_ms" NUMBER ", http_status" NUMBER
    ", error" TEXT ", detail" TEXT ", PRIMARY KEY (position, subscription, serial));"

    "CREATE TABLE svelty_outbox_samples (minute bigint, lane bigint, delivered" NUMBER
    ", failed" NUMBER ", backlog" NUMBER ", PRIMARY KEY (minute, lane));";

/* Rows are ordered by the end of the write-ahead log, which each insert moves on. A sequence would
 * change the host's lastval(), and a clock can step back.
 *
 * Transactions that notify commit one at a time, in the whole server. So the trigger runs once, at
 * commit, and stays silent while another is committing: that one wakes the workers, which go on
 * looking for a while. A transaction that notifies could not be prepared for a two-phase commit. */
static const char intake_1[] =
    "CREATE TABLE svelty_outbox_intake (_id text DEFAULT gen_random_uuid(),"
    " tenantId text DEFAULT 'default', eventType text NOT NULL, aggregateType text NOT NULL,"
    " aggregateId text NOT NULL, payload text NOT NULL,"
    " createdAt bigint DEFAULT " OB_PG_NOW_MS ", delayMs bigint DEFAULT 0,"
    " seq bigint DEFAULT pg_current_wal_insert_lsn() - '0/0', writer bigint DEFAULT "
    "pg_backend_pid(),"
    " PRIMARY KEY (seq, writer)) WITH (" CHURNING ");"

    "CREATE FUNCTION svelty_outbox_announce() RETURNS trigger LANGUAGE plpgsql AS $$"
    " DECLARE ignored text; BEGIN" /* an assignment is much cheaper than PERFORM */
    " IF current_setting('svelty_outbox.announced', true) = TG_TABLE_SCHEMA"
    " THEN RETURN NULL; END IF;"
    " ignored := set_config('svelty_outbox.announced', TG_TABLE_SCHEMA, true);"
    " IF (current_setting('max_prepared_transactions') = '0'"
    "   OR current_query() !~* 'prepare[[:space:]]+transaction')"
    "  AND pg_try_advisory_xact_lock(" OB_PG_LOCKS ", TG_RELID::int)"
    " THEN ignored := pg_notify('" OB_PG_CHANNEL "', TG_TABLE_SCHEMA); END IF;"
    " RETURN NULL; END $$;"
    "CREATE CONSTRAINT TRIGGER svelty_outbox_announce AFTER INSERT ON svelty_outbox_intake"
    " INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION svelty_outbox_announce();";

#define HOLDS_EVENT "block = l.position >> 6 AND mask >> (l.position & 63)::int & 1 = 1"

static const char view_1[] =
    "CREATE VIEW svelty_outbox AS SELECT id AS _id, tenant AS tenantId, type AS eventType,"
    " aggregate_type AS aggregateType, aggregate_id AS aggregateId, payload, status,"
    " (SELECT coalesce(max(number), 0) FROM svelty_outbox_attempts WHERE position = e.position)"
    "  AS attempts,"
    " (SELECT error FROM svelty_outbox_attempts WHERE position = e.position"
    "  ORDER BY serial DESC, subscription DESC LIMIT 1) AS lastError,"
    " created_at AS createdAt,"
    " greatest(created_at, settled_at,"
    "  (SELECT max(failed_at) FROM svelty_outbox_attempts WHERE position = e.position))"
    "  AS updatedAt,"
    " CASE status WHEN 'delivered' THEN settled_at END AS deliveredAt"
    " FROM (SELECT *,"
    "  CASE WHEN position > (SELECT routed FROM svelty_outbox_state)"
    "    OR EXISTS (SELECT FROM svelty_outbox_queue WHERE " HOLDS_EVENT " AND " OB_PG_BY_INDEX ")"
    "   THEN 'pending'"
    "   ELSE (SELECT CASE WHEN min(state) = 3 THEN 'failed' WHEN count(*) > 0 THEN 'pending'"
    "    ELSE 'delivered' END FROM svelty_outbox_retries WHERE position = l.position)"
    "  END AS status,"
    "  (SELECT max(settled_at) FROM svelty_outbox_receipts WHERE " HOLDS_EVENT ") AS settled_at"
    "  FROM svelty_outbox_events l) e;";

/* The scripts of entry N bring format N to N + 1. */
static const char *const steps[][5] = {{tables_1, deliveries_1, intake_1, view_1}};
static_assert(OB_COUNT(steps) == OB_FORMAT_VERSION, "each format has its step");

/* Finds the schema in which the search path has an outbox, or else would create one, and makes it
 * the session's only one. It reads the catalog itself, as the server's cache may lag behind. */
static const char enter_schema[] =
    "SELECT current_database()::text, schema::text, formats, names,"
    " set_config('search_path', quote_ident(schema), false)"
    " FROM (SELECT * FROM unnest(current_schemas(false)) WITH ORDINALITY AS path (schema, place),"
    "  LATERAL (SELECT count(*) FILTER (WHERE relname = 'svelty_outbox_format') AS formats,"
    "    count(*) FILTER (WHERE relname = 'svelty_outbox') AS names"
    "   FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace"
    "   WHERE nspname = schema AND relname IN ('svelty_outbox_format', 'svelty_outbox')) AS found"
    "  ORDER BY formats + names = 0, place LIMIT 1) AS chosen";

/* The store's format, or -1 if it is refused. */
static int64_t accepted_version(ob_pg *self) {
  enum { DATABASE, SCHEMA, FORMATS, NAMES };
  ob_store *store = &self->base;
  if (!ob_pg_run(self, enter_schema)) {
    ob_fail(&store->error, OB_NOT_FOUND,
            "the database %s has no schema of the search_path that this role may use",
            PQdb(self->link));
    return -1;
  }
  snprintf(self->database, sizeof self->database, "%s", ob_pg_text(self, 0, DATABASE).data);
  snprintf(self->schema, sizeof self->schema, "%s", ob_pg_text(self, 0, SCHEMA).data);
  bool name_taken = ob_pg_integer(self, 0, NAMES);
  int64_t version = 0;
  if (ob_pg_integer(self, 0, FORMATS) &&
      ob_pg_run(self, "SELECT version::bigint FROM svelty_outbox_format"))
    version = ob_pg_integer(self, 0, 0);
  ob_text where =
      ob_format(&store->arena, "the schema %s of the database %s", self->schema, self->database);
  return ob_store_accepts(store, where.data, version, name_taken) ? version : -1;
}

/* After a failure the connection is closed, which rolls all of it back. */
void ob_pg_migrate(ob_pg *self) {
  int64_t version = accepted_version(self);
  if (version < 0 || version == OB_FORMAT_VERSION) return;
  ob_pg_send_once(self, "BEGIN");
  ob_pg_send_once(self, "SELECT pg_advisory_xact_lock(" OB_PG_LOCKS ", 0)");
  /* Another process may have been first. */
  for (version = accepted_version(self); version >= 0 && version < OB_FORMAT_VERSION; version++) {
    for (const char *const *script = steps[version]; *script; script++)
      ob_pg_run(self, ob_format(&self->scratch, "DO $step$ BEGIN %s END $step$", *script).data);
    ob_pg_send_once(self, "UPDATE svelty_outbox_format SET version = version + 1");
  }
  ob_pg_run(self, "COMMIT");
}
