/* Taking in the rows that hosts have committed.
 *
 * Rows of open transactions lie among them, and neither side may wait for the other. So reads take
 * no locks, and a delete names each of its rows by key: a range would wait for the next row. */
#include <inttypes.h>

#include "store/mariadb/connection.h"

#define ROWS_AFTER " FROM svelty_outbox_intake FORCE INDEX (PRIMARY) WHERE seq > %" PRId64

/* The last row to read, judged by sizes alone. It is the cursor if there is none. */
static int64_t find_end(ob_mariadb *self, int64_t limit, int64_t bytes) {
  int64_t end = self->intake_cursor;
  ob_mariadb_add(self, "SELECT seq, size" ROWS_AFTER " ORDER BY seq LIMIT %" PRId64 ";", end,
                 limit);
  ob_mariadb_send(self);
  for (MYSQL_ROW row; bytes > 0 && (row = ob_mariadb_next_row(self));) {
    end = ob_mariadb_integer(row, 0);
    bytes -= ob_mariadb_integer(row, 1);
  }
  return end;
}

static ob_event read_event(ob_mariadb *self, MYSQL_ROW row) {
  return (ob_event){
      .id = ob_mariadb_text(self, row, 1),
      .tenant = ob_mariadb_text(self, row, 2),
      .type = ob_mariadb_text(self, row, 3),
      .aggregate_type = ob_mariadb_text(self, row, 4),
      .aggregate_id = ob_mariadb_text(self, row, 5),
      .payload = ob_mariadb_text(self, row, 6),
      .created_at = ob_mariadb_integer(row, 7),
      .delay_ms = ob_mariadb_integer(row, 8),
  };
}

/* The rows come from one statement, and so from one moment: none is seen without those that were
 * committed before it was inserted. */
void ob_mariadb_read_intake(ob_store *store, int64_t limit, int64_t bytes, ob_events *events) {
  ob_mariadb *self = (ob_mariadb *)store;
  int64_t end = find_end(self, limit, bytes);
  if (end == self->intake_cursor) return;
  ob_mariadb_add(self,
                 "SELECT seq, IFNULL(_id, UUID()), IFNULL(tenantId, 'default'), eventType,"
                 " aggregateType, aggregateId, payload, createdAt, delayMs" ROWS_AFTER
                 " AND seq <= %" PRId64 " ORDER BY seq LIMIT %" PRId64 ";",
                 self->intake_cursor, end, limit);
  ob_mariadb_send(self);
  for (MYSQL_ROW row; bytes > 0 && (row = ob_mariadb_next_row(self));) {
    ob_event event = read_event(self, row);
    ob_push(&store->arena, events, event);
    bytes -= (int64_t)event.payload.size;
    self->intake_cursor = ob_mariadb_integer(row, 0);
    if (store->access == OB_APPEND)
      ob_push(&self->intake_arena, &self->intake_read, self->intake_cursor);
  }
}

void ob_mariadb_clear_intake(ob_store *store) {
  ob_mariadb *self = (ob_mariadb *)store;
  ob_integers read = self->intake_read;
  for (size_t done = 0, count; done < read.count; done += count) {
    count = (size_t)ob_min((int64_t)(read.count - done), OB_MARIADB_LONGEST_LIST);
    ob_mariadb_add(self, "DELETE svelty_outbox_intake FROM svelty_outbox_intake"
                         " FORCE INDEX (PRIMARY) WHERE seq");
    ob_mariadb_write_list(&self->script, read.items + done, count);
    ob_mariadb_hold(self);
  }
}

void ob_mariadb_rewind_intake(ob_mariadb *self) {
  ob_arena_reset(&self->intake_arena);
  self->intake_read = (ob_integers){0};
  self->intake_cursor = INT64_MIN;
}
