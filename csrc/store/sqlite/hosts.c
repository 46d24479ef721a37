/* What `attach` and its operators ask of a SQLite store. */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "store/sqlite/sources.h"

enum { PATIENCE_IN_TRANSACTION_MS = 100 };

/* One host's file, on a connection of ours: the host's own may be inside a transaction. */
typedef struct {
  ob_sqlite *self;
  const char *path;
  sqlite3 *db;
  int64_t identity; /* the store's */
} adoption;

/* The first column of the first row. It is empty if there is none, or after a failure. */
static ob_text ask(adoption *host, const char *sql) {
  ob_sqlite *self = host->self;
  sqlite3_stmt *row = NULL;
  ob_text answer = OB_TEXT("");
  if (ob_sqlite_prepare(self, host->db, &row, sql)) {
    int count = sqlite3_bind_parameter_count(row);
    if (count > 0) sqlite3_bind_int64(row, 1, host->identity);
    if (count > 1) sqlite3_bind_text(row, 2, self->path, -1, SQLITE_STATIC);
  }
  while (ob_sqlite_step(self, row)) answer = ob_sqlite_utf8(self, row, 0);
  sqlite3_finalize(row);
  return answer;
}

/* Whether it feeds this store already. It fails if it feeds another that still exists, since each
 * would trim rows that the other has not copied. */
static bool is_ours(adoption *host) {
  ob_error *error = &host->self->base.error;
  ob_text marker =
      ask(host, "SELECT min(name) FROM sqlite_master"
                " WHERE name IN ('svelty_outbox_format', 'svelty_outbox_intake_owner')");
  if (ob_text_equal(marker, OB_TEXT("svelty_outbox_format")))
    return ob_fail(error, OB_CONFLICT, "%s holds an outbox of its own", host->path);
  if (!marker.size) return false;
  if (ask(host, "SELECT 1 FROM svelty_outbox_intake_owner WHERE identity = ?").size) return true;
  const char *owner = ask(host, "SELECT path FROM svelty_outbox_intake_owner").data;
  if (strcmp(owner, host->self->path) != 0 && access(owner, F_OK) == 0)
    ob_fail(error, OB_CONFLICT, "%s feeds the outbox at %s, and a database can feed only one",
            host->path, owner);
  return false;
}

static void install_intake(adoption *host) {
  ob_sqlite *self = host->self;
  ask(host, "BEGIN IMMEDIATE");
  if (!is_ours(host) && ob_store_ok(&self->base)) { /* another process may have been first */
    ob_sqlite_check(self, host->db,
                    sqlite3_exec(host->db, ob_sqlite_intake_schema, NULL, NULL, NULL));
    ask(host,
        "CREATE TABLE IF NOT EXISTS svelty_outbox_intake_owner (identity INTEGER, path TEXT)");
    ask(host, "DELETE FROM svelty_outbox_intake_owner");
    ask(host, "INSERT INTO svelty_outbox_intake_owner VALUES (?, ?)");
  }
  ask(host, "COMMIT");
}

static void prepare_file(ob_sqlite *self, const char *path) {
  ob_store *store = &self->base;
  adoption host = {self, path,
                   .identity = ob_sqlite_number(self, "SELECT identity"
                                                      " FROM svelty_outbox_state")};
  int result = ob_sqlite_connect(path, SQLITE_OPEN_READWRITE, &host.db);
  if (ob_sqlite_check(self, host.db, result))
    sqlite3_busy_timeout(host.db, (int)store->patience_ms);
  bool is_prepared = is_ours(&host);
  ob_sqlite_use_wal(self, host.db, path); /* or a worker's reading would fail the host's commits */
  if (!is_prepared) install_intake(&host);
  ob_sqlite_close(host.db);
  if (store->error.code != OB_BUSY) return;
  store->error.code = OB_OK;
  ob_fail(&store->error, OB_BUSY,
          "%s is locked, and needs an intake table: commit or roll back before the first attach",
          path);
}

static int64_t host_id(ob_text name) { return (int64_t)(ob_hash(name, 0) >> 1 | 1); }

static bool is_registered(ob_sqlite *self, int64_t host) {
  ob_sqlite_list_sources(self);
  ob_sqlite_source *source = self->sources;
  while (source && source->host != host) source = source->next;
  return source != NULL;
}

/* `sql` is from sqlite3_mprintf. It outlives the arena, which the transaction empties. */
static void change_hosts(ob_sqlite *self, char *sql) {
  ob_store *store = &self->base;
  if (!sql) ob_fail_memory(&store->error);
  if (ob_store_ok(store)) {
    ob_store_begin(store, OB_APPEND, OB_DURABLE);
    ob_sqlite_run(self, sql);
    ob_store_end(store, true, &(ob_error){0});
  }
  sqlite3_free(sql);
}

static ob_text adopt(ob_sqlite *self, const char *given, int64_t patience_ms) {
  ob_store *store = &self->base;
  char path[PATH_MAX];
  struct stat file, own;
  if (!realpath(given, path) || stat(path, &file) != 0 || stat(self->path, &own) != 0) {
    ob_fail_errno(&store->error, "find", given);
    return OB_TEXT("");
  }
  if (file.st_dev == own.st_dev && file.st_ino == own.st_ino) return OB_TEXT("");

  int64_t usual_patience_ms = store->patience_ms;
  store->patience_ms = patience_ms;
  prepare_file(self, path);
  store->patience_ms = usual_patience_ms;

  ob_text name = ob_sqlite_host_name(self, ob_text_of(path));
  int64_t host = host_id(name);
  if (!is_registered(self, host))
    change_hosts(self,
                 sqlite3_mprintf("INSERT OR IGNORE INTO svelty_outbox_hosts VALUES (%lld, %Q)",
                                 (long long)host, name.data));
  return ob_format(&store->arena, "%" PRId64, host);
}

static ob_text newest_copy(ob_sqlite *self, const char *host) {
  ob_row_key key = ob_sqlite_copied_before(self, strtoll(host, NULL, 10), INT64_MAX);
  if (!key.seq) return OB_TEXT("");
  return ob_format(&self->base.arena, "%" PRId64 " %" PRId64, key.seq, key.mark);
}

static ob_text list_hosts(ob_sqlite *self) {
  ob_bytes fields = {0};
  ob_sqlite_has_intake(self);
  for (ob_sqlite_source *source = self->sources; source; source = source->next) {
    if (!source->host) continue;
    ob_append_format(&self->base.arena, &fields, "%s%c%s%c", source->path, '\0',
                     source->problem.code ? source->problem.message : "", '\0');
  }
  return ob_bytes_text(&fields);
}

static void forget(ob_sqlite *self, const char *path) {
  long long host = host_id(ob_sqlite_host_name(self, ob_text_of(path)));
  if (!is_registered(self, host))
    ob_fail(&self->base.error, OB_NOT_FOUND, "%s is not one of this outbox's hosts", path);
  else if (access(path, F_OK) == 0)
    ob_fail(&self->base.error, OB_CONFLICT, "%s still exists, and may hold events", path);
  change_hosts(self, sqlite3_mprintf("DELETE FROM svelty_outbox_hosts WHERE id = %lld;"
                                     "DELETE FROM svelty_outbox_copied WHERE host = %lld",
                                     host, host));
}

/* Requests, with their argument:
 *   adopt PATH      makes that file feed this store; gives its host id, or nothing for our own file
 *   adopt_now PATH  the same, for a caller whose own transaction may hold the file's lock
 *   copied HOST     the seq and mark of its newest row that is safely in the store, if any
 *   hosts           each host's path and problem, with a NUL after either
 *   forget PATH     stops looking at a file that is gone */
ob_text ob_sqlite_serve_host(ob_store *store, const char *request, const ob_text *arguments,
                             size_t count) {
  ob_sqlite *self = (ob_sqlite *)store;
  const char *argument = count ? arguments[0].data : ""; /* Lua's strings end with a NUL */
  if (strcmp(request, "adopt") == 0) return adopt(self, argument, store->patience_ms);
  if (strcmp(request, "adopt_now") == 0) return adopt(self, argument, PATIENCE_IN_TRANSACTION_MS);
  if (strcmp(request, "copied") == 0) return newest_copy(self, argument);
  if (strcmp(request, "hosts") == 0) return list_hosts(self);
  if (strcmp(request, "forget") == 0) forget(self, argument);
  else ob_fail(&store->error, OB_INVALID, "the SQLite store has no request %s", request);
  return OB_TEXT("");
}
