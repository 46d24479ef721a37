/* Connections and transactions, and the driver that names all the parts. */
#include "store/sqlite/sqlite.h"

#include <unistd.h>

#include "base/clock.h"
#include "store/sqlite/connection.h"

enum { POLL_MS = 1000, SYNCHRONOUS_NORMAL = 1, SYNCHRONOUS_FULL = 2 };

static void connect_store(ob_store *store) {
  ob_sqlite *self = (ob_sqlite *)store;
  self->inotify = -1;
  self->schema_version = -1;
  store->file = self->path;
  store->poll_ms = POLL_MS;
  ob_sqlite_open(self);
  /* Debian's build would overwrite every deleted page with zeros. */
  ob_sqlite_run(self, "PRAGMA secure_delete = FAST; PRAGMA temp_store = MEMORY");
  if (store->options.for_worker) ob_sqlite_run(self, "PRAGMA cache_size = -8000");
  ob_sqlite_migrate(self);
  ob_sqlite_take_over_checkpoints(self);
}

static void disconnect_store(ob_store *store, bool inherited) {
  (void)inherited; /* never: an embedded store is closed before a fork */
  ob_sqlite *self = (ob_sqlite *)store;
  ob_sqlite_close_sources(self);
  ob_sqlite_close(self->guard);
  ob_sqlite_close(self->db);
  if (self->inotify >= 0) close(self->inotify);
  ob_sqlite closed = {.base = *store};
  memcpy(closed.path, self->path, sizeof closed.path);
  *self = closed;
}

static void set_durability(ob_sqlite *self) {
  int wanted = self->base.durability == OB_DURABLE ? SYNCHRONOUS_FULL : SYNCHRONOUS_NORMAL;
  const char *pragma =
      wanted == SYNCHRONOUS_FULL ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL";
  if (wanted != self->synchronous && ob_sqlite_run(self, pragma)) self->synchronous = wanted;
}

static void read_overview(ob_sqlite *self) {
  sqlite3_stmt *row = ob_sqlite_fixed(self, OB_SQLITE_OVERVIEW,
                                      "SELECT state.*, head.position"
                                      " FROM svelty_outbox_state state, svelty_outbox_head head");
  const ob_table *state = &ob_tables[OB_STATE];
  ob_overview *overview = &self->base.overview;
  if (!ob_sqlite_step(self, row)) {
    ob_fail(&self->base.error, OB_FORMAT, "%s has lost its state row", self->path);
    return;
  }
  for (size_t i = 0; i < state->column_count; i++)
    ob_set_integer(&overview->state, &state->columns[i], sqlite3_column_int64(row, (int)i));
  overview->head = sqlite3_column_int64(row, (int)state->column_count);
  overview->now = ob_system_ms();
  ob_access access = self->base.access;
  if (access == OB_GLANCE || access == OB_SNAPSHOT) ob_sqlite_notice_host_tables(self);
  if (access == OB_GLANCE) overview->has_intake = ob_sqlite_has_intake(self);
  sqlite3_reset(row);
}

/* SQLite would go on committing to a file that nobody can open any more. */
static void check_in_place(ob_sqlite *self) {
  int moved = false;
  sqlite3_file_control(self->db, "main", SQLITE_FCNTL_HAS_MOVED, &moved);
  if (moved) ob_fail(&self->base.error, OB_IO, "%s was deleted, moved or replaced", self->path);
}

static void begin(ob_store *store) {
  ob_sqlite *self = (ob_sqlite *)store;
  if (store->access == OB_SNAPSHOT) {
    ob_sqlite_step(self, ob_sqlite_fixed(self, OB_SQLITE_BEGIN_READ, "BEGIN"));
  } else if (store->access != OB_GLANCE) {
    check_in_place(self);
    set_durability(self);
    ob_sqlite_begin_write(self);
  }
  ob_sqlite_rewind_intake(self);
  read_overview(self);
}

static void commit(ob_store *store, bool announce) {
  ob_sqlite *self = (ob_sqlite *)store;
  ob_sqlite_step(self, ob_sqlite_fixed(self, OB_SQLITE_COMMIT, "COMMIT"));
  if (!ob_store_ok(store)) return;
  if (announce) ob_sqlite_announce(self);
  ob_sqlite_end_write(self);
}

static void rollback(ob_store *store) {
  ob_sqlite *self = (ob_sqlite *)store;
  if (!sqlite3_get_autocommit(self->db)) sqlite3_exec(self->db, "ROLLBACK", NULL, NULL, NULL);
  ob_sqlite_end_write(self);
  /* Closing is the one rollback that cannot fail. */
  if (!sqlite3_get_autocommit(self->db)) ob_store_disconnect(store, false);
}

const ob_driver ob_sqlite_driver = {
    .abi = OB_STORE_ABI,
    .name = "sqlite",
    .size = sizeof(ob_sqlite),
    .embedded = true,
    .connect = connect_store,
    .disconnect = disconnect_store,
    .begin = begin,
    .commit = commit,
    .rollback = rollback,
    .select = ob_sqlite_select,
    .remove = ob_sqlite_remove,
    .put = ob_sqlite_put,
    .read_intake = ob_sqlite_read_intake,
    .clear_intake = ob_sqlite_clear_intake,
    .watch = ob_sqlite_watch,
    .take_news = ob_sqlite_take_news,
    .tidy = ob_sqlite_tidy,
    .serve_host = ob_sqlite_serve_host,
};
