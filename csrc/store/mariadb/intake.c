/* Taking in the rows that hosts have committed.
 *
 * Rows of open transactions lie among them, and neither side may wait for the other. So reads take
 * no locks, and a delete names each of its rows by key.
 *
 * That key, `seq`, counts up from a number made of the server's id and the time it started. Rows
 * from before a failover or a restore may therefore have higher ones than any new row. They are
 * known by just that, and are read first. */
#include <inttypes.h>

#include "store/mariadb/connection.h"

#define ROWS_BETWEEN                                                                               \
  " FROM svelty_outbox_intake FORCE INDEX (PRIMARY) WHERE seq > %" PRId64 " AND seq <= %" PRId64   \
  " ORDER BY seq LIMIT %" PRId64 ";"

/* More than the server will count to during this connection. */
static int64_t highest_new_seq(const ob_mariadb *self) {
  return self->seq_at_login + (INT64_C(1) << 36);
}

/* The last row to read, judged by sizes alone. It is the cursor if there is none. */
static int64_t find_end(ob_mariadb *self, int64_t limit, int64_t bytes) {
  int64_t end = self->intake_cursor;
  ob_mariadb_add(self, "SELECT seq, size" ROWS_BETWEEN, end, self->intake_stop, limit);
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
  if (end == self->intake_cursor && self->intake_stop == INT64_MAX) {
    self->intake_cursor = INT64_MIN;
    self->intake_stop = highest_new_seq(self);
    end = find_end(self, limit, bytes);
  }
  if (end == self->intake_cursor) return;
  ob_mariadb_add(self,
                 "SELECT seq, IFNULL(_id, UUID()), IFNULL(tenantId, 'default'), eventType,"
                 " aggregateType, aggregateId, payload, createdAt, delayMs" ROWS_BETWEEN,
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
    ob_mariadb_delete_listed(self, "svelty_outbox_intake", NULL, read.items + done, count);
    ob_mariadb_add(self, " WHERE seq = listed");
    ob_mariadb_hold(self);
  }
}

void ob_mariadb_rewind_intake(ob_mariadb *self) {
  ob_arena_reset(&self->intake_arena);
  self->intake_read = (ob_integers){0};
  self->intake_cursor = highest_new_seq(self);
  self->intake_stop = INT64_MAX;
}
