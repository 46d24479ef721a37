/* Wake-ups, by LISTEN and NOTIFY. */
#include "store/postgres/connection.h"

void ob_pg_announce(ob_pg *self) {
  ob_pg_bind_text(self, ob_text_of(self->schema));
  ob_pg_send(self, OB_PG_NOTIFY, "SELECT pg_notify('" OB_PG_CHANNEL "', $1::text)");
}

/* What this connection announced is no news to it. */
static void note_notifications(ob_pg *self) {
  for (PGnotify *note; (note = PQnotifies(self->link)); PQfreemem(note))
    self->has_news |=
        note->be_pid != PQbackendPID(self->link) && strcmp(note->extra, self->schema) == 0;
}

/* News that came among results has left the socket, so the bell stands in for it. */
int ob_pg_watch(ob_store *store) {
  ob_pg *self = (ob_pg *)store;
  if (!self->listening) {
    ob_pg_run(self, "LISTEN " OB_PG_CHANNEL);
    if (!ob_store_ok(store)) return -1;
    self->listening = self->has_news = true; /* some may have come just before */
  }
  note_notifications(self);
  return self->has_news ? self->bell : PQsocket(self->link);
}

bool ob_pg_take_news(ob_store *store) {
  ob_pg *self = (ob_pg *)store;
  if (!self->listening) return false;
  if (!PQconsumeInput(self->link)) return ob_pg_fail_link(self);
  note_notifications(self);
  bool had_news = self->has_news;
  self->has_news = false;
  return had_news;
}
