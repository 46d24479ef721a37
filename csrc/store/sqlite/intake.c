/* Reading intake rows, from the store's own file and from hosts' files beside it.
 *
 * Our own rows are deleted as they are taken in. A host's file is only ever read, so the store
 * remembers the `seq` and `mark` of each row it has copied, until that row is gone. Rows commit in
 * `seq` order, so all up to the newest remembered row that the host still has are copied. That
 * holds after the host trims its table, and after it is restored from a backup. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "store/sqlite/connection.h"

enum { HOST_PATIENCE_MS = 20 };

typedef struct {
  int64_t seq, mark;
} row_key;

struct ob_sqlite_source {
  ob_sqlite_source *next;
  int64_t host; /* 0 for the store's own file */
  sqlite3 *db;  /* NULL while a host's file cannot be opened */
  struct stat file;
  sqlite3_stmt *rows_after, *mark_at, *bounds;

  /* Of this transaction. */
  bool started;
  int64_t first;  /* the oldest row that the source has */
  int64_t copied; /* the newest that was copied before */
  int64_t cursor; /* the newest that was read */
  OB_LIST(row_key) read;

  char path[];
};

static void close_source(ob_sqlite_source *source) {
  if (source->host) ob_sqlite_close(source->db);
  source->db = NULL;
  source->rows_after = source->mark_at = source->bounds = NULL;
}

void ob_sqlite_close_sources(ob_sqlite *self) {
  while (self->sources) {
    ob_sqlite_source *source = self->sources;
    self->sources = source->next;
    close_source(source);
    free(source);
  }
}

static void add_source(ob_sqlite *self, int64_t host, ob_text path) {
  ob_sqlite_source **link = &self->sources;
  for (; *link; link = &(*link)->next)
    if ((*link)->host == host) return;
  *link = calloc(1, sizeof **link + path.size + 1);
  if (!*link) {
    ob_fail_memory(&self->base.error);
    return;
  }
  (*link)->host = host;
  (*link)->db = host ? NULL : self->db;
  memcpy((*link)->path, path.data, path.size);
}

static void list_sources(ob_sqlite *self) {
  add_source(self, 0, ob_text_of(self->path));
  sqlite3_stmt *hosts =
      ob_sqlite_fixed(self, OB_SQLITE_HOSTS, "SELECT id, path FROM svelty_outbox_hosts");
  while (ob_sqlite_step(self, hosts))
    add_source(self, sqlite3_column_int64(hosts, 0), ob_sqlite_text(self, hosts, 1));
}

/* Whether the host's file is open. A restored backup may be another file under the same name. */
static bool open_host(ob_sqlite *self, ob_sqlite_source *source) {
  struct stat file;
  bool exists = stat(source->path, &file) == 0;
  if (exists && source->db && file.st_ino == source->file.st_ino) return true;
  close_source(source);
  if (!exists) return false;
  source->file = file;
  int result =
      sqlite3_open_v2(source->path, &source->db, SQLITE_OPEN_READONLY | SQLITE_OPEN_NOMUTEX, NULL);
  if (!ob_sqlite_check(self, source->db, result)) return false;
  sqlite3_busy_timeout(source->db, HOST_PATIENCE_MS);
  self->writes_watched = false;
  return true;
}

/* The newest remembered row of a host before `seq`; its `seq` is 0 if there is none. */
static row_key copied_before(ob_sqlite *self, int64_t host, int64_t seq) {
  sqlite3_stmt *row = ob_sqlite_fixed(self, OB_SQLITE_COPIED_BEFORE,
                                      "SELECT seq, mark FROM svelty_outbox_copied"
                                      " WHERE host = ? AND seq < ? ORDER BY seq DESC LIMIT 1");
  row_key key = {0};
  if (!row) return key;
  sqlite3_bind_int64(row, 1, host);
  sqlite3_bind_int64(row, 2, seq);
  while (ob_sqlite_step(self, row))
    key = (row_key){sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1)};
  return key;
}

static bool still_has(ob_sqlite *self, ob_sqlite_source *source, row_key key) {
  sqlite3_stmt *row = ob_sqlite_prepare(self, source->db, &source->mark_at,
                                        "SELECT mark FROM svelty_outbox_intake_rows WHERE seq = ?");
  bool same = false;
  if (row) sqlite3_bind_int64(row, 1, key.seq);
  while (ob_sqlite_step(self, row)) same = sqlite3_column_int64(row, 0) == key.mark;
  return same;
}

/* Finds where to go on, and returns whether rows lie beyond. It leaves `bounds` stepped, which
 * keeps one snapshot of the source until `finish`. */
static bool find_place(ob_sqlite *self, ob_sqlite_source *source) {
  if (source->host && !open_host(self, source)) return false;
  sqlite3_stmt *bounds =
      ob_sqlite_prepare(self, source->db, &source->bounds,
                        "SELECT (SELECT min(seq) FROM svelty_outbox_intake_rows),"
                        " (SELECT max(seq) FROM svelty_outbox_intake_rows)");
  if (!ob_sqlite_step(self, bounds)) return false;
  int64_t last = sqlite3_column_int64(bounds, 1);
  if (!source->started) {
    source->first = sqlite3_column_int64(bounds, 0);
    row_key key = source->host ? copied_before(self, source->host, last + 1) : (row_key){0};
    while (key.seq && !still_has(self, source, key))
      key = key.seq > source->first ? copied_before(self, source->host, key.seq) : (row_key){0};
    source->cursor = source->copied = key.seq;
    source->started = true;
  }
  return last > source->cursor;
}

/* A host's file that cannot be read must not stop the store. Its rows stay where they are. */
static void finish(ob_sqlite *self, ob_sqlite_source *source) {
  sqlite3_reset(source->rows_after);
  sqlite3_reset(source->bounds);
  ob_error *error = &self->base.error;
  if (!source->host || !error->code ||
      !ob_text_starts(ob_text_of(error->message), ob_text_of(source->path)))
    return;
  error->code = OB_OK;
  close_source(source);
}

bool ob_sqlite_has_intake(ob_sqlite *self) {
  bool found = false;
  list_sources(self);
  for (ob_sqlite_source *source = self->sources; source && !found; source = source->next) {
    found = find_place(self, source);
    finish(self, source);
  }
  ob_sqlite_rewind_intake(self);
  return found;
}

static ob_event read_event(ob_sqlite *self, sqlite3_stmt *row) {
  return (ob_event){
      .id = ob_sqlite_text(self, row, 2),
      .tenant = ob_sqlite_text(self, row, 3),
      .type = ob_sqlite_text(self, row, 4),
      .aggregate_type = ob_sqlite_text(self, row, 5),
      .aggregate_id = ob_sqlite_text(self, row, 6),
      .payload = ob_sqlite_text(self, row, 7),
      .created_at = sqlite3_column_int64(row, 8),
      .delay_ms = sqlite3_column_int64(row, 9),
  };
}

static void read_source(ob_sqlite *self, ob_sqlite_source *source, int64_t limit, int64_t bytes,
                        ob_events *events) {
  ob_arena *arena = &self->base.arena;
  sqlite3_stmt *row =
      ob_sqlite_prepare(self, source->db, &source->rows_after,
                        "SELECT * FROM svelty_outbox_intake_rows WHERE seq > ? ORDER BY seq");
  if (row) sqlite3_bind_int64(row, 1, source->cursor);
  for (; limit > 0 && bytes > 0 && ob_sqlite_step(self, row); limit--) {
    ob_event event = read_event(self, row);
    source->cursor = sqlite3_column_int64(row, 0);
    if (source->host && self->base.access == OB_APPEND)
      ob_push(arena, &source->read, (row_key){source->cursor, sqlite3_column_int64(row, 1)});
    ob_push(arena, events, event);
    bytes -= (int64_t)event.payload.size;
  }
}

/* Each source gets an equal share, so that a busy one cannot starve another. */
void ob_sqlite_read_intake(ob_store *store, int64_t limit, int64_t bytes, ob_events *events) {
  ob_sqlite *self = (ob_sqlite *)store;
  int64_t shares = 0;
  list_sources(self);
  for (ob_sqlite_source *source = self->sources; source; source = source->next) shares++;
  for (ob_sqlite_source *source = self->sources; source; source = source->next) {
    if (find_place(self, source))
      read_source(self, source, limit / shares + 1, bytes / shares + 1, events);
    finish(self, source);
  }
}

static void run_with(ob_sqlite *self, sqlite3_stmt *statement, int64_t a, int64_t b, int64_t c) {
  if (!statement) return;
  const int64_t values[] = {a, b, c};
  for (int i = 0; i < (int)OB_COUNT(values) && i < sqlite3_bind_parameter_count(statement); i++)
    sqlite3_bind_int64(statement, i + 1, values[i]);
  ob_sqlite_step(self, statement);
}

static void remember_copies(ob_sqlite *self, const ob_sqlite_source *source) {
  sqlite3_stmt *forget =
      ob_sqlite_fixed(self, OB_SQLITE_FORGET,
                      "DELETE FROM svelty_outbox_copied WHERE host = ? AND seq BETWEEN ? AND ?");
  sqlite3_stmt *remember = ob_sqlite_fixed(self, OB_SQLITE_REMEMBER,
                                           "INSERT INTO svelty_outbox_copied VALUES (?, ?, ?)");
  run_with(self, forget, source->host, 0, source->first - 1);
  run_with(self, forget, source->host, source->copied + 1, INT64_MAX);
  OB_EACH(key, source->read) run_with(self, remember, source->host, key->seq, key->mark);
}

void ob_sqlite_clear_intake(ob_store *store) {
  ob_sqlite *self = (ob_sqlite *)store;
  for (ob_sqlite_source *source = self->sources; source; source = source->next) {
    if (!source->started || source->cursor == source->copied) continue;
    if (source->host) remember_copies(self, source);
    else
      run_with(self,
               ob_sqlite_fixed(self, OB_SQLITE_DELETE_INTAKE,
                               "DELETE FROM svelty_outbox_intake_rows WHERE seq <= ?"),
               source->cursor, 0, 0);
  }
}

void ob_sqlite_rewind_intake(ob_sqlite *self) {
  for (ob_sqlite_source *source = self->sources; source; source = source->next) {
    source->started = false;
    memset(&source->read, 0, sizeof source->read);
  }
}

void ob_sqlite_each_source(ob_sqlite *self, void (*visit)(ob_sqlite *self, const char *path)) {
  for (ob_sqlite_source *source = self->sources; source; source = source->next)
    visit(self, source->path);
}

/* Requests:
 *   "intake_schema"  the statements that give a host's file its intake table */
ob_text ob_sqlite_serve_host(ob_store *store, const char *request, const ob_text *arguments,
                             size_t count) {
  (void)arguments, (void)count;
  if (strcmp(request, "intake_schema") == 0) return ob_text_of(ob_sqlite_intake_schema);
  ob_fail(&store->error, OB_INVALID, "the SQLite store has no request %s", request);
  return OB_TEXT("");
}
