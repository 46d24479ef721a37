/* Finding, opening and closing hosts' files.
 *
 * While we hold a host's file open, its last connection cannot fold the write-ahead log into it,
 * and a backup that is copied from or over it would be wrong. So we hold it only while rows flow.
 */
#include "store/sqlite/sources.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"

enum { HOST_PATIENCE_MS = 100, LINGER_MS = 100, BRIEF_TROUBLE_MS = 5000 };

static void close_source(ob_sqlite_source *source) {
  if (source->host) ob_sqlite_close(source->db);
  source->db = NULL;
  source->rows_after = source->mark_at = source->bounds = NULL;
}

static void drop_unlisted(ob_sqlite *self) {
  for (ob_sqlite_source **link = &self->sources, *source; (source = *link);) {
    if (source->listed) {
      link = &source->next;
      continue;
    }
    *link = source->next;
    close_source(source);
    free(source);
  }
}

static void unlist_all(ob_sqlite *self) {
  for (ob_sqlite_source *source = self->sources; source; source = source->next)
    source->listed = false;
}

void ob_sqlite_close_sources(ob_sqlite *self) {
  unlist_all(self);
  drop_unlisted(self);
}

/* With its last slash. */
static ob_text own_directory(const ob_sqlite *self) {
  return (ob_text){self->path, (size_t)(strrchr(self->path, '/') - self->path) + 1};
}

/* Relative under the store's directory, so that a copy of that never reads the original's hosts. */
ob_text ob_sqlite_host_name(const ob_sqlite *self, ob_text path) {
  ob_text directory = own_directory(self);
  if (!ob_text_starts(path, directory)) return path;
  return (ob_text){path.data + directory.size, path.size - directory.size};
}

static void list_source(ob_sqlite *self, int64_t host, ob_text name) {
  ob_sqlite_source **link = &self->sources;
  while (*link && (*link)->host != host) link = &(*link)->next;
  if (!*link) {
    ob_text directory = ob_text_starts(name, OB_TEXT("/")) ? OB_TEXT("") : own_directory(self);
    *link = calloc(1, sizeof **link + directory.size + name.size + 1);
    if (!*link) {
      ob_fail_memory(&self->base.error);
      return;
    }
    char *path = (*link)->path;
    ob_text_place(&path, directory);
    ob_text_place(&path, name);
    (*link)->host = host;
    (*link)->db = host ? NULL : self->db;
  }
  (*link)->listed = true;
}

void ob_sqlite_list_sources(ob_sqlite *self) {
  unlist_all(self);
  list_source(self, 0, ob_text_of(self->path));
  sqlite3_stmt *hosts =
      ob_sqlite_fixed(self, OB_SQLITE_HOSTS, "SELECT id, path FROM svelty_outbox_hosts");
  while (ob_sqlite_step(self, hosts))
    list_source(self, sqlite3_column_int64(hosts, 0), ob_sqlite_text(self, hosts, 1));
  if (ob_store_ok(&self->base)) drop_unlisted(self);
}

void ob_sqlite_each_source(ob_sqlite *self, void (*visit)(ob_sqlite *self, const char *path)) {
  for (ob_sqlite_source *source = self->sources; source; source = source->next)
    visit(self, source->path);
}

/* Zeroed if there is none. */
static struct stat status_of_log(const ob_sqlite_source *source) {
  char path[PATH_MAX + sizeof "-wal"];
  struct stat status;
  snprintf(path, sizeof path, "%s-wal", source->path);
  return stat(path, &status) == 0 ? status : (struct stat){0};
}

static bool open_host(ob_sqlite *self, ob_sqlite_source *source) {
  struct stat file;
  if (stat(source->path, &file) != 0) return ob_fail_errno(&self->base.error, "find", source->path);
  /* A restored backup is another file under the same name, or at least has another log. */
  if (file.st_ino != source->file.st_ino || status_of_log(source).st_ino != source->log.st_ino)
    close_source(source);
  if (source->db) return true;
  source->file = file;
  self->writes_watched = false;
  int result = ob_sqlite_connect(source->path, SQLITE_OPEN_READONLY, &source->db);
  if (!ob_sqlite_check(self, source->db, result)) return false;
  sqlite3_busy_timeout(source->db, (int)ob_min(self->base.patience_ms, HOST_PATIENCE_MS));
  return true;
}

bool ob_sqlite_enter_source(ob_sqlite *self, ob_sqlite_source *source) {
  source->entered = source->host && ob_store_ok(&self->base);
  return source->entered ? open_host(self, source) : ob_store_ok(&self->base);
}

/* Trouble is said once, and a lock that is held for a moment is no news. */
static void report(ob_sqlite *self, ob_sqlite_source *source, int64_t now) {
  if (!source->failing_since) source->failing_since = now;
  bool brief = source->problem.code == OB_BUSY && now - source->failing_since < BRIEF_TROUBLE_MS;
  if (brief || source->reported || self->base.warning.code) return;
  source->reported = true;
  ob_fail(&self->base.warning, source->problem.code, "a host's events cannot be taken in: %s",
          source->problem.message);
}

/* Reading a host also reads what the store remembers of it. */
static bool is_stores_own_failure(const ob_sqlite *self) {
  int result = sqlite3_errcode(self->db);
  return self->base.error.code == OB_MEMORY ||
         (result != SQLITE_OK && result != SQLITE_ROW && result != SQLITE_DONE);
}

void ob_sqlite_leave_source(ob_sqlite *self, ob_sqlite_source *source) {
  ob_error *error = &self->base.error;
  sqlite3_reset(source->rows_after);
  sqlite3_reset(source->bounds);
  if (!source->entered) return;
  int64_t now = ob_steady_ms();
  source->problem = *error;
  if (error->code && !is_stores_own_failure(self)) {
    error->code = OB_OK;
    report(self, source, now);
  } else {
    source->failing_since = 0;
    source->reported = false;
  }
  bool is_watching = self->inotify >= 0; /* and so sure to look again, and close it then */
  if (source->problem.code || !is_watching || now - source->active_at >= LINGER_MS)
    close_source(source);
  else source->log = status_of_log(source);
}
