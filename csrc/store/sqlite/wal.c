/* Keeping the write-ahead log short, and checkpoints apart from commits.
 *
 * Before 3.51.3, SQLite can lose a commit that restarts the log while another connection has begun
 * a checkpoint. So our checkpoints run while a second connection holds the write lock, and our
 * commits hold the checkpoint lock, which keeps other programs' checkpoints out as well. */
#include <stdio.h>
#include <sys/stat.h>

#include "store/sqlite/connection.h"

enum {
  CHECKPOINT_BYTES = 8 << 20,
  LONGEST_IDLE_LOG = 16 << 20,
};

/* Locks in the wal-index, by sqlite.org/walformat.html. */
enum { CHECKPOINT_LOCK = 1, FIRST_READ_LOCK = 3, READ_LOCKS = 5 };

/* The change does not always wait for locks by itself. */
void ob_sqlite_use_wal(ob_sqlite *self, sqlite3 *db, const char *path) {
  ob_error *error = &self->base.error;
  for (int tries = 0; !error->code; tries++) {
    int64_t since = self->waiting_since;
    sqlite3_stmt *pragma = NULL;
    ob_sqlite_prepare(self, db, &pragma, "PRAGMA journal_mode = WAL");
    bool is_wal = false;
    while (ob_sqlite_step(self, pragma))
      is_wal = ob_text_equal(ob_sqlite_utf8(self, pragma, 0), OB_TEXT("wal"));
    sqlite3_finalize(pragma);
    if (is_wal && !error->code) return;
    ob_fail(error, OB_IO, "%s cannot have a write-ahead log", path);
    self->waiting_since = since;
    if (error->code == OB_BUSY && ob_sqlite_wait(self, tries)) error->code = OB_OK;
  }
}

static int count_frames(void *context, sqlite3 *db, const char *schema, int frames) {
  (void)db, (void)schema;
  ob_sqlite *self = context;
  if (frames < self->wal_frames) self->checkpoint_at = CHECKPOINT_BYTES / self->page_size;
  self->wal_frames = frames;
  return SQLITE_OK;
}

void ob_sqlite_take_over_checkpoints(ob_sqlite *self) {
  char pragma[64];
  snprintf(pragma, sizeof pragma, "PRAGMA journal_size_limit = %d", LONGEST_IDLE_LOG);
  self->page_size = (int)ob_sqlite_number(self, "PRAGMA page_size");
  if (!ob_sqlite_run(self, pragma)) return;
  self->checkpoint_at = CHECKPOINT_BYTES / self->page_size;
  sqlite3_wal_hook(self->db, count_frames, self); /* replaces automatic checkpoints */
}

static int set_locks(ob_sqlite *self, int first, int count, int action) {
  sqlite3_file *file;
  sqlite3_file_control(self->db, "main", SQLITE_FCNTL_FILE_POINTER, (void *)&file);
  return file->pMethods->xShmLock(file, first, count, action | SQLITE_SHM_EXCLUSIVE);
}

/* A host in the middle of a read could not go on to write after a commit of ours. */
static void yield_to_readers(ob_sqlite *self) {
  if (ob_sqlite_check(self, NULL, set_locks(self, FIRST_READ_LOCK, READ_LOCKS, SQLITE_SHM_LOCK)))
    set_locks(self, FIRST_READ_LOCK, READ_LOCKS, SQLITE_SHM_UNLOCK);
}

void ob_sqlite_begin_write(ob_sqlite *self) {
  if (self->base.polite && self->base.shares_file) yield_to_readers(self);
  for (int tries = 0;; tries++) {
    int64_t since = self->waiting_since;
    ob_sqlite_step(self, ob_sqlite_fixed(self, OB_SQLITE_BEGIN_WRITE, "BEGIN IMMEDIATE"));
    if (!ob_store_ok(&self->base)) return;
    int result = set_locks(self, CHECKPOINT_LOCK, 1, SQLITE_SHM_LOCK);
    self->blocks_checkpoints = result == SQLITE_OK;
    if (self->blocks_checkpoints) return;
    ob_sqlite_run(self, "ROLLBACK"); /* that checkpoint may be waiting for the write lock */
    self->waiting_since = since;
    if (result != SQLITE_BUSY || !ob_sqlite_wait(self, tries)) ob_sqlite_check(self, NULL, result);
  }
}

/* Whether the whole log is in the database now. A failure only leaves it for the next time. */
static bool checkpoint(ob_sqlite *self) {
  if (!self->guard &&
      ob_sqlite_connect(self->path, SQLITE_OPEN_READWRITE, &self->guard) != SQLITE_OK) {
    sqlite3_close(self->guard);
    self->guard = NULL;
    return false;
  }
  if (sqlite3_exec(self->guard, "BEGIN IMMEDIATE", NULL, NULL, NULL) != SQLITE_OK) return false;
  int frames = 0, copied = -1;
  int result =
      sqlite3_wal_checkpoint_v2(self->db, "main", SQLITE_CHECKPOINT_PASSIVE, &frames, &copied);
  if (sqlite3_exec(self->guard, "ROLLBACK", NULL, NULL, NULL) != SQLITE_OK) {
    sqlite3_close(self->guard);
    self->guard = NULL;
  }
  /* A reader is in the way. Each try syncs both files, so let the log grow before the next. */
  self->checkpoint_at = self->wal_frames + CHECKPOINT_BYTES / self->page_size / 8;
  return result == SQLITE_OK && copied == frames;
}

void ob_sqlite_end_write(ob_sqlite *self) {
  if (!self->blocks_checkpoints) return;
  set_locks(self, CHECKPOINT_LOCK, 1, SQLITE_SHM_UNLOCK);
  self->blocks_checkpoints = false;
  /* On a full disk, a checkpoint lets the log's own space be used again. */
  if (self->wal_frames >= self->checkpoint_at || self->base.error.code == OB_FULL) checkpoint(self);
}

static bool log_is_oversized(const ob_sqlite *self) {
  struct stat status;
  return stat(sqlite3_filename_wal(sqlite3_db_filename(self->db, "main")), &status) == 0 &&
         status.st_size > LONGEST_IDLE_LOG;
}

/* A log that grew behind a reader is cut back by the first commit after a full checkpoint. */
bool ob_sqlite_tidy(ob_store *store) {
  ob_sqlite *self = (ob_sqlite *)store;
  if (!log_is_oversized(self)) return false;
  if (!checkpoint(self)) return true;
  ob_store_begin(store, OB_DELIVER, OB_REDOABLE);
  ob_sqlite_run(self, "PRAGMA journal_size_limit = 0;"
                      "UPDATE svelty_outbox_state SET serial = serial + 1");
  ob_store_end(store, false, &(ob_error){0});
  if (!ob_store_ready(store)) return true;
  ob_sqlite_take_over_checkpoints(self);
  return log_is_oversized(self);
}
