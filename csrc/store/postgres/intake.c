/* Reading intake rows. They commit in any order, so each transaction starts from the oldest, and
 * deletes by key exactly those that it read. */
#include "store/postgres/connection.h"

/* The columns of the log, then the key. A long payload's length is known without reading it. */
static const char read_page[] =
    "SELECT 0::bigint, coalesce(tenantId, 'default'), eventType, aggregateType, aggregateId,"
    " coalesce(createdAt, 0), coalesce(delayMs, 0), 0::bigint,"
    " coalesce(_id, gen_random_uuid()::text), '', payload, seq, writer"
    " FROM (SELECT *, sum(octet_length(payload)) OVER (ORDER BY seq, writer"
    "   ROWS UNBOUNDED PRECEDING) - octet_length(payload) AS bytes_before"
    "  FROM svelty_outbox_intake WHERE (seq, writer) > ($1::bigint, $2::bigint)"
    "  ORDER BY seq, writer LIMIT $3::bigint) AS page"
    " WHERE bytes_before < $4::bigint";

static const char delete_read[] =
    "DELETE FROM svelty_outbox_intake WHERE ctid = ANY(ARRAY("
    " SELECT (SELECT ctid FROM svelty_outbox_intake WHERE seq = key.seq AND writer = key.writer)"
    " FROM unnest($1::bigint[], $2::bigint[]) AS key (seq, writer)))";

void ob_pg_rewind_intake(ob_pg *self) {
  self->last_seq = self->last_writer = INT64_MIN;
  self->seqs = self->writers = (ob_integers){0};
}

void ob_pg_read_intake(ob_store *store, int64_t limit, int64_t bytes, ob_events *events) {
  ob_pg *self = (ob_pg *)store;
  const ob_table *log = &ob_tables[OB_EVENTS];
  const int64_t parameters[] = {self->last_seq, self->last_writer, limit, bytes};
  for (size_t i = 0; i < OB_COUNT(parameters); i++) ob_pg_bind_integer(self, parameters[i]);
  ob_pg_send(self, OB_PG_READ_INTAKE, read_page);
  for (int row = 0, count = ob_pg_await(self); row < count; row++) {
    ob_event event;
    ob_pg_read_record(self, row, log, log->column_count, &event);
    ob_push(&store->arena, events, event);
    self->last_seq = ob_pg_integer(self, row, (int)log->column_count);
    self->last_writer = ob_pg_integer(self, row, (int)log->column_count + 1);
    if (store->access != OB_APPEND) continue; /* one that only counts rewinds the arena */
    ob_push(&store->arena, &self->seqs, self->last_seq);
    ob_push(&store->arena, &self->writers, self->last_writer);
  }
}

void ob_pg_clear_intake(ob_store *store) {
  ob_pg *self = (ob_pg *)store;
  if (!self->seqs.count) return;
  ob_pg_bind_integers(self, self->seqs.items, self->seqs.count);
  ob_pg_bind_integers(self, self->writers.items, self->writers.count);
  ob_pg_send(self, OB_PG_CLEAR_INTAKE, delete_read);
  self->churn += (int64_t)self->seqs.count;
}
