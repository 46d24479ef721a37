/* Noticing that the write lock we wait for is held by the host that called us.
 *
 * SQLite settles conflicts between one process's connections in memory, and asks the system only
 * about other processes: so errno tells the two apart. Our own writers also hold the checkpoint
 * lock (wal.c), and a host's do not. */
#include <errno.h>

#include "base/clock.h"
#include "store/sqlite/connection.h"

enum { WRITE_LOCK = 0, CHECKPOINT_LOCK = 1 };

/* Long enough for another thread's ordinary transaction, which looks the same. */
enum { SURE_AFTER_MS = 100 };

static bool is_held_in_this_process(ob_sqlite *self, int lock) {
  sqlite3_file *file;
  sqlite3_file_control(self->db, "main", SQLITE_FCNTL_FILE_POINTER, (void *)&file);
  errno = 0;
  int result = file->pMethods->xShmLock(file, lock, 1, SQLITE_SHM_LOCK | SQLITE_SHM_EXCLUSIVE);
  if (result == SQLITE_OK)
    file->pMethods->xShmLock(file, lock, 1, SQLITE_SHM_UNLOCK | SQLITE_SHM_EXCLUSIVE);
  return result == SQLITE_BUSY && errno == 0;
}

bool ob_sqlite_waits_for_itself(ob_sqlite *self, int tries) {
  if (!self->base.shares_file || !self->page_size) return false; /* no log is mapped yet */
  int64_t now = ob_steady_ms();
  if (!tries || !is_held_in_this_process(self, WRITE_LOCK) ||
      is_held_in_this_process(self, CHECKPOINT_LOCK))
    self->held_by_host_since = now;
  return now - self->held_by_host_since >= SURE_AFTER_MS;
}
