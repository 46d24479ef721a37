/* Wake-ups, by a change stream. libmongoc can only wait for one by blocking, so a thread does,
 * with a link of its own. */
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/backoff.h"
#include "store/mongodb/connection.h"

enum {
  POLL_MS = 1000,
  POLL_WITHOUT_STREAM_MS = 100,
  AWAIT_MS = 1000, /* for which the server holds a request while there is no news */
  REPLY_TIMEOUT_MS = 5000,
  FIRST_PAUSE_MS = 50,
  LONGEST_PAUSE_MS = 5000,
};

/* What a stream over a whole database is known as. */
#define STREAM "$cmd.aggregate"

static const bson_t *open_stream(ob_link *link) {
  // clang-format off
  return ob_link_run(link, BCON_NEW(
    "aggregate", BCON_INT32(1), "cursor", "{", "batchSize", BCON_INT32(0), "}", "pipeline", "[",
      "{", "$changeStream", "{", "}", "}",
      "{", "$match", "{", "$or", "[",
        "{", "ns.coll", OB_INTAKE, "operationType", "insert", "}",
        "{", "ns.coll", "{", "$in", "[", BCON_UTF8(ob_tables[OB_HEAD].name),
                                         BCON_UTF8(ob_tables[OB_STATE].name), "]", "}",
             "updateDescription.updatedFields.news", "{", "$exists", BCON_BOOL(true), "}", "}",
      "]", "}", "}",
      "{", "$project", "{", "_id", BCON_BOOL(true), "}", "}", "]"));
  // clang-format on
}

/* Returns whether the stream opened. Whatever came before it did counts as news. */
static bool follow(ob_watcher *watcher, ob_link *link) {
  watcher->cursor = ob_bson_integer(open_stream(link), "cursor.id");
  if (!watcher->cursor) return false;
  ob_bell_ring(watcher->bell);
  while (watcher->cursor && !watcher->thread.stopping) {
    const bson_t *reply =
        ob_link_run(link, BCON_NEW("getMore", BCON_INT64(watcher->cursor), "collection", STREAM,
                                   "maxTimeMS", BCON_INT32(AWAIT_MS)));
    watcher->cursor = ob_bson_integer(reply, "cursor.id");
    if (!reply || ob_bson_find(reply, "cursor.nextBatch.0", &(bson_iter_t){0}))
      ob_bell_ring(watcher->bell);
  }
  watcher->cursor = 0;
  return true;
}

/* Failures are left to the worker, which meets them on its own link. */
static void run(void *owner) {
  ob_mongodb *self = owner;
  ob_watcher *watcher = &self->watcher;
  for (int64_t failures = 1; !watcher->thread.stopping; failures++) {
    ob_link link = {.error = &(ob_error){0}};
    if (ob_link_open(&link, self->base.options.url, "watcher", REPLY_TIMEOUT_MS) &&
        follow(watcher, &link))
      failures = 1;
    ob_link_close(&link, false);
    ob_wait_readable(watcher->thread.bell, -1,
                     ob_doubling_ms(failures, FIRST_PAUSE_MS, LONGEST_PAUSE_MS));
    ob_bell_clear(watcher->thread.bell);
  }
}

/* If the thread cannot start, the worker polls. */
int ob_mongodb_watch(ob_store *store) {
  ob_watcher *watcher = &((ob_mongodb *)store)->watcher;
  ob_error error = {0};
  if (!watcher->thread.run) {
    watcher->bell = ob_bell_open(&error);
    ob_thread_init(&watcher->thread, run, store, &error);
  }
  if (watcher->bell >= 0 && watcher->thread.bell >= 0) ob_thread_start(&watcher->thread, &error);
  store->poll_ms = watcher->cursor ? POLL_MS : POLL_WITHOUT_STREAM_MS;
  return watcher->bell;
}

bool ob_mongodb_take_news(ob_store *store) {
  const ob_watcher *watcher = &((ob_mongodb *)store)->watcher;
  return watcher->thread.run && eventfd_read(watcher->bell, &(eventfd_t){0}) == 0;
}

/* Ending the stream ends the thread's wait. A thread that has no stream yet will see `stopping`. */
void ob_mongodb_unwatch(ob_store *store) {
  ob_mongodb *self = (ob_mongodb *)store;
  ob_watcher *watcher = &self->watcher;
  if (!watcher->thread.running) return;
  watcher->thread.stopping = true;
  int64_t cursor = watcher->cursor;
  if (cursor && !self->link.is_broken) {
    self->link.error = &(ob_error){0};
    ob_link_run(&self->link,
                BCON_NEW("killCursors", STREAM, "cursors", "[", BCON_INT64(cursor), "]"));
    self->link.error = &store->error;
  }
  ob_thread_stop(&watcher->thread);
}

void ob_mongodb_close_watcher(ob_mongodb *self) {
  ob_watcher *watcher = &self->watcher;
  ob_mongodb_unwatch(&self->base);
  if (watcher->thread.run && watcher->bell >= 0) close(watcher->bell);
  ob_thread_destroy(&watcher->thread);
}
