/* Opening the file, running statements, and naming what went wrong. */
#include "store/sqlite/connection.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"

static ob_code code_of(sqlite3 *db, int result) {
  switch (result & 0xFF) {
  case SQLITE_BUSY:
  case SQLITE_LOCKED:
  case SQLITE_PROTOCOL: return OB_BUSY;
  case SQLITE_FULL: return OB_FULL;
  case SQLITE_NOMEM: return OB_MEMORY;
  case SQLITE_NOTADB:
  case SQLITE_CORRUPT: return OB_FORMAT;
  case SQLITE_IOERR: {
    int cause = sqlite3_system_errno(db);
    return cause == ENOSPC || cause == EDQUOT || cause == EFBIG ? OB_FULL : OB_IO;
  }
  default: return OB_IO;
  }
}

bool ob_sqlite_check(ob_sqlite *self, sqlite3 *db, int result) {
  if (result == SQLITE_OK || result == SQLITE_ROW || result == SQLITE_DONE) return true;
  const char *file = db && db != self->db ? sqlite3_db_filename(db, "main") : NULL;
  bool is_latest = db && (sqlite3_errcode(db) & 0xFF) == (result & 0xFF);
  return ob_fail(&self->base.error, code_of(db, result), "%s: %s", file ? file : self->path,
                 is_latest ? sqlite3_errmsg(db) : sqlite3_errstr(result));
}

bool ob_sqlite_run(ob_sqlite *self, const char *sql) {
  return ob_store_ok(&self->base) &&
         ob_sqlite_check(self, self->db, sqlite3_exec(self->db, sql, NULL, NULL, NULL));
}

sqlite3_stmt *ob_sqlite_prepare(ob_sqlite *self, sqlite3 *db, sqlite3_stmt **cache,
                                const char *sql) {
  if (!*cache && ob_store_ok(&self->base))
    ob_sqlite_check(self, db, sqlite3_prepare_v2(db, sql, -1, cache, NULL));
  return ob_store_ok(&self->base) ? *cache : NULL;
}

sqlite3_stmt *ob_sqlite_fixed(ob_sqlite *self, ob_sqlite_statement which, const char *sql) {
  return ob_sqlite_prepare(self, self->db, &self->fixed[which], sql);
}

bool ob_sqlite_step(ob_sqlite *self, sqlite3_stmt *statement) {
  if (!statement) return false;
  int result = ob_store_ok(&self->base) ? sqlite3_step(statement) : SQLITE_DONE;
  if (result == SQLITE_ROW) return true;
  ob_sqlite_check(self, sqlite3_db_handle(statement), result);
  sqlite3_reset(statement);
  return false;
}

int64_t ob_sqlite_number(ob_sqlite *self, const char *sql) {
  sqlite3_stmt *statement = NULL;
  bool found = ob_sqlite_step(self, ob_sqlite_prepare(self, self->db, &statement, sql));
  int64_t number = found ? sqlite3_column_int64(statement, 0) : 0;
  sqlite3_finalize(statement);
  return number;
}

/* Read as a blob, which spares SQLite a copy to add a NUL. The connection is this thread's alone,
 * so its values need no protection. */
ob_text ob_sqlite_text(ob_sqlite *self, sqlite3_stmt *statement, int column) {
  sqlite3_value *value = sqlite3_column_value(statement, column);
  const char *bytes = sqlite3_value_blob(value);
  size_t size = (size_t)sqlite3_value_bytes(value);
  if (bytes || !size) return ob_copy(&self->base.arena, (ob_text){bytes, size});
  ob_fail_memory(&self->base.error);
  return OB_TEXT("");
}

ob_text ob_sqlite_utf8(ob_sqlite *self, sqlite3_stmt *row, int column) {
  /* This converts the value in place. */
  if (sqlite3_column_type(row, column) == SQLITE_TEXT && !sqlite3_column_text(row, column))
    ob_fail_memory(&self->base.error);
  return ob_sqlite_text(self, row, column);
}

/* SQLite's own handler sleeps up to 100 ms at a time, and so starves beside a busy writer. */
bool ob_sqlite_wait(ob_sqlite *self, int tries) {
  int64_t now = ob_steady_ms();
  if (!tries) self->waiting_since = now;
  int64_t waited = now - self->waiting_since;
  if (waited >= self->base.patience_ms) return false;
  /* Producers back off, and bring larger batches for it. A worker must catch the gaps between. */
  bool is_eager = self->base.options.for_worker && waited < 200;
  ob_sleep_us(is_eager ? 50 : ob_clamp(waited * 250, 50, 4000));
  return true;
}

static int on_busy(void *self, int tries) {
  return !ob_sqlite_waits_for_itself(self, tries) && ob_sqlite_wait(self, tries);
}

/* SQLite would create the file for all to read. mknod opens no descriptor, whose closing would drop
 * the locks that this process's other connections hold. */
static bool find_file(ob_sqlite *self) {
  ob_store *store = &self->base;
  const char *given = self->path[0] ? self->path : store->options.url;
  struct stat status;
  if (stat(given, &status) != 0) {
    if (errno == ENOENT && (!store->options.create || self->path[0]))
      return ob_fail(&store->error, OB_NOT_FOUND, "there is no outbox at %s", given);
    if (mknod(given, S_IFREG | 0600, 0) != 0 && errno != EEXIST)
      return ob_fail_errno(&store->error, "create", given);
  } else if (!S_ISREG(status.st_mode)) {
    return ob_fail(&store->error, OB_INVALID, "%s is not a file", given);
  }
  /* Resolved once: the host may change directory before we connect again. */
  if (self->path[0] || realpath(given, self->path)) return true;
  self->path[0] = '\0';
  return ob_fail_errno(&store->error, "find", given);
}

/* The host may have turned the shared cache on, under which our connections would be as one. */
int ob_sqlite_connect(const char *path, int mode, sqlite3 **db) {
  return sqlite3_open_v2(path, db, mode | SQLITE_OPEN_NOMUTEX | SQLITE_OPEN_PRIVATECACHE, NULL);
}

void ob_sqlite_open(ob_sqlite *self) {
  if (!sqlite3_threadsafe())
    ob_fail(&self->base.error, OB_INVALID, "this SQLite was built without support for threads");
  if (!ob_store_ok(&self->base) || !find_file(self)) return;
  int result = ob_sqlite_connect(self->path, SQLITE_OPEN_READWRITE, &self->db);
  if (ob_sqlite_check(self, self->db, result)) sqlite3_busy_handler(self->db, on_busy, self);
}

void ob_sqlite_close(sqlite3 *db) {
  if (!db) return;
  for (sqlite3_stmt *statement; (statement = sqlite3_next_stmt(db, NULL));)
    sqlite3_finalize(statement);
  sqlite3_close(db);
}
