/* Transactions and housekeeping, and the driver that names all the parts.
 *
 * The head's and the state's locks are advisory: the server grants those in order of arrival, and
 * writes nothing for them. */
#include "base/clock.h"
#include "store/postgres/connection.h"

enum {
  POLL_MS = 1000,
  VACUUM_ROWS = 20000,
  VACUUM_REST = 50, /* times as long as it took */
};

#define LOCK(table) "SELECT pg_advisory_xact_lock(" OB_PG_LOCKS ", '" table "'::regclass::int)"

/* A statement of its own, so that its snapshot and its clock follow the wait for the lock. */
static const char overview[] =
    "SELECT state.*, head.position, " OB_PG_NOW_MS ", CASE WHEN $1::bigint = 0 THEN 0"
    "  ELSE (SELECT count(*) FROM (SELECT FROM svelty_outbox_intake ORDER BY seq LIMIT 1) AS one)"
    " END"
    " FROM svelty_outbox_state state, svelty_outbox_head head WHERE state.id = 1 AND head.id = 1";

/* The server times out a client that stops between statements, but not one that stops in the middle
 * of a message. Whoever waits for its lock ends that session. */
static const char evict_stalled[] =
    "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)"
    " WHERE locktype = 'advisory' AND granted AND datname = current_database()"
    " AND classid = " OB_PG_LOCKS
    " AND objid IN ('svelty_outbox_head'::regclass, 'svelty_outbox_state'::regclass)"
    " AND wait_event_type = 'Client' AND query_start < now() - $1::bigint * interval '1 ms'";

static void connect_store(ob_store *store) {
  ob_pg *self = (ob_pg *)store;
  store->database = self->database;
  store->poll_ms = POLL_MS;
  ob_pg_open(self);
  if (ob_store_ok(store)) ob_pg_migrate(self);
}

static void disconnect_store(ob_store *store, bool inherited) {
  ob_pg_close((ob_pg *)store, inherited);
}

static void read_overview(ob_pg *self) {
  ob_store *store = &self->base;
  const ob_table *state = &ob_tables[OB_STATE];
  ob_pg_bind_integer(self, store->access == OB_GLANCE);
  ob_pg_send(self, OB_PG_OVERVIEW, overview);
  if (!ob_pg_await(self)) {
    ob_fail(&store->error, OB_FORMAT, "the database %s has lost its state row", self->database);
    return;
  }
  int column = (int)state->column_count;
  ob_pg_read_record(self, 0, state, state->column_count, &store->overview.state);
  store->overview.head = ob_pg_integer(self, 0, column++);
  store->overview.now = ob_pg_integer(self, 0, column++);
  store->overview.has_intake = ob_pg_integer(self, 0, column);
}

static void begin(ob_store *store) {
  ob_pg *self = (ob_pg *)store;
  ob_pg_apply_patience(self);
  if (store->access == OB_SNAPSHOT) {
    ob_pg_send(self, OB_PG_BEGIN_READ, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
  } else if (store->access != OB_GLANCE) {
    ob_pg_send(self, OB_PG_BEGIN_WRITE, "BEGIN");
    if (store->access == OB_APPEND) ob_pg_send(self, OB_PG_LOCK_HEAD, LOCK("svelty_outbox_head"));
    else ob_pg_send(self, OB_PG_LOCK_STATE, LOCK("svelty_outbox_state"));
  }
  ob_pg_rewind_intake(self);
  read_overview(self);
}

/* An append commits first and waits for the disk afterwards, when its locks are free and the
 * workers are awake. Until then its spool or the intake table still has the events, and whatever is
 * built on it follows it in the write-ahead log. The wait is a second commit, of a shared row lock:
 * the least that the server will sync for. */
static void commit(ob_store *store, bool announce) {
  ob_pg *self = (ob_pg *)store;
  bool syncs = store->durability != OB_REDOABLE, syncs_later = syncs && store->access == OB_APPEND;
  if (!syncs || syncs_later)
    ob_pg_send(self, OB_PG_SKIP_SYNC, "SET LOCAL synchronous_commit = off");
  if (announce) ob_pg_announce(self);
  ob_pg_send(self, OB_PG_COMMIT, "COMMIT");
  if (syncs_later) ob_pg_send(self, OB_PG_SYNC, "SELECT FROM svelty_outbox_format FOR KEY SHARE");
  ob_pg_await(self);
}

static void rollback(ob_store *store) {
  ob_pg *self = (ob_pg *)store;
  ob_error cause = store->error;
  store->error.code = OB_OK;
  ob_pg_run(self, "ROLLBACK");
  bool rolled_back = ob_store_ok(store);
  if (cause.code == OB_BUSY) {
    ob_pg_bind_integer(self, 2 * self->silence_ms);
    ob_pg_run(self, evict_stalled);
  }
  /* Closing is the one rollback that cannot fail. */
  if (!rolled_back || store->error.code == OB_UNAVAILABLE) ob_store_disconnect(store, false);
  store->error = cause;
}

/* Autovacuum comes once a minute at best, and until then each look steps over the dead rows at the
 * front of these tables. A vacuum that would hold up the worker is left to it. */
static bool tidy(ob_store *store) {
  ob_pg *self = (ob_pg *)store;
  int64_t began_at = ob_steady_ms();
  if (self->churn < VACUUM_ROWS || began_at < self->vacuum_at) return false;
  ob_pg_run(self, "SET statement_timeout = '250ms'");
  ob_pg_run(self, "VACUUM (SKIP_LOCKED, INDEX_CLEANUP) svelty_outbox_intake, svelty_outbox_queue");
  if (store->error.code != OB_UNAVAILABLE) store->error.code = OB_OK;
  ob_pg_run(self, "RESET statement_timeout");
  if (!ob_store_ok(store)) store->error.code = OB_UNAVAILABLE; /* or the timeout would stay */
  self->churn = 0;
  self->vacuum_at = began_at + VACUUM_REST * (ob_steady_ms() - began_at);
  return false;
}

const ob_driver ob_postgres_driver = {
    .abi = OB_STORE_ABI,
    .name = "postgres",
    .size = sizeof(ob_pg),
    .connect = connect_store,
    .disconnect = disconnect_store,
    .begin = begin,
    .commit = commit,
    .rollback = rollback,
    .select = ob_pg_select,
    .remove = ob_pg_remove,
    .put = ob_pg_put,
    .read_intake = ob_pg_read_intake,
    .clear_intake = ob_pg_clear_intake,
    .watch = ob_pg_watch,
    .take_news = ob_pg_take_news,
    .tidy = tidy,
};
