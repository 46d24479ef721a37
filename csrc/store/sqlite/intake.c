/* Reading intake rows, from the store's own file and from hosts' files beside it.
 *
 * Our own rows are deleted as they are taken in. A host's file is only ever read, so the store
 * remembers the `seq` and `mark` of each row it has copied, until that row is gone. Rows commit in
 * `seq` order, so all up to the newest remembered row that the host still has are copied. That
 * holds after the host trims its table, and after it is restored from a backup. */
#include "base/clock.h"
#include "store/sqlite/sources.h"

ob_row_key ob_sqlite_copied_before(ob_sqlite *self, int64_t host, int64_t seq) {
  sqlite3_stmt *row = ob_sqlite_fixed(self, OB_SQLITE_COPIED_BEFORE,
                                      "SELECT seq, mark FROM svelty_outbox_copied"
                                      " WHERE host = ? AND seq < ? ORDER BY seq DESC LIMIT 1");
  ob_row_key key = {0};
  if (!row) return key;
  sqlite3_bind_int64(row, 1, host);
  sqlite3_bind_int64(row, 2, seq);
  while (ob_sqlite_step(self, row))
    key = (ob_row_key){sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1)};
  return key;
}

static bool still_has(ob_sqlite *self, ob_sqlite_source *source, ob_row_key key) {
  sqlite3_stmt *row = ob_sqlite_prepare(self, source->db, &source->mark_at,
                                        "SELECT mark FROM svelty_outbox_intake_rows WHERE seq = ?");
  bool same = false;
  if (row) sqlite3_bind_int64(row, 1, key.seq);
  while (ob_sqlite_step(self, row)) same = sqlite3_column_int64(row, 0) == key.mark;
  return same;
}

/* Finds where to go on, and returns whether rows lie beyond. It leaves `bounds` stepped, which
 * keeps one snapshot of the source until it is left. */
static bool find_place(ob_sqlite *self, ob_sqlite_source *source) {
  if (!ob_sqlite_enter_source(self, source)) return false;
  sqlite3_stmt *bounds =
      ob_sqlite_prepare(self, source->db, &source->bounds,
                        "SELECT (SELECT min(seq) FROM svelty_outbox_intake_rows),"
                        " (SELECT max(seq) FROM svelty_outbox_intake_rows)");
  if (!ob_sqlite_step(self, bounds)) return false;
  int64_t last = sqlite3_column_int64(bounds, 1);
  if (!source->started) {
    source->first = sqlite3_column_int64(bounds, 0);
    ob_row_key key =
        source->host ? ob_sqlite_copied_before(self, source->host, last + 1) : (ob_row_key){0};
    while (key.seq && !still_has(self, source, key))
      key = key.seq > source->first ? ob_sqlite_copied_before(self, source->host, key.seq)
                                    : (ob_row_key){0};
    source->cursor = source->copied = key.seq;
    source->started = true;
  }
  if (last > source->cursor) source->active_at = ob_steady_ms();
  return last > source->cursor;
}

bool ob_sqlite_has_intake(ob_sqlite *self) {
  bool found = false;
  ob_sqlite_list_sources(self);
  for (ob_sqlite_source *source = self->sources; source; source = source->next) {
    found |= find_place(self, source);
    ob_sqlite_leave_source(self, source);
  }
  ob_sqlite_rewind_intake(self);
  return found;
}

static ob_event read_event(ob_sqlite *self, sqlite3_stmt *row) {
  return (ob_event){
      .id = ob_sqlite_utf8(self, row, 2),
      .tenant = ob_sqlite_utf8(self, row, 3),
      .type = ob_sqlite_utf8(self, row, 4),
      .aggregate_type = ob_sqlite_utf8(self, row, 5),
      .aggregate_id = ob_sqlite_utf8(self, row, 6),
      .payload = ob_sqlite_utf8(self, row, 7),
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
      ob_push(arena, &source->read, (ob_row_key){source->cursor, sqlite3_column_int64(row, 1)});
    ob_push(arena, events, event);
    bytes -= (int64_t)event.payload.size;
  }
}

/* Each source gets an equal share, so that a busy one cannot starve another. */
void ob_sqlite_read_intake(ob_store *store, int64_t limit, int64_t bytes, ob_events *events) {
  ob_sqlite *self = (ob_sqlite *)store;
  int64_t shares = 0;
  ob_sqlite_list_sources(self);
  for (ob_sqlite_source *source = self->sources; source; source = source->next) shares++;
  for (ob_sqlite_source *source = self->sources; source; source = source->next) {
    if (find_place(self, source))
      read_source(self, source, limit / shares + 1, bytes / shares + 1, events);
    ob_sqlite_leave_source(self, source);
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
