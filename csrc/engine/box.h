/* One open outbox: its buffer, its connection, and its worker if it delivers.
 *
 * Every use of a box lies between ob_box_enter and ob_box_leave. A fork on any thread waits for
 * that, parks the box's threads and closes its SQLite connections: a child's new connection would
 * share their lock records, and lose commits. The child then has a box of its own, with nothing of
 * the parent's in it, and both sides connect again when they next need to. */
#pragma once

#include <sys/queue.h>

#include "base/ids.h"
#include "engine/flusher.h"
#include "engine/session.h"
#include "engine/worker.h"

typedef struct {
  const ob_driver *driver;
  ob_store_options store;
  ob_courier courier;
  const char *spool_dir; /* or NULL */
  ob_text retry;         /* JSON */
  int64_t flush_ms, flush_events, lease_ms, wait_ms, spool_bytes;
  bool sync, collects_log;
} ob_box_options;

typedef struct ob_box {
  ob_setup setup;
  ob_flusher flusher;
  ob_worker *worker; /* made when it is first needed */
  int bell;          /* readable when Lua has something to do; -1 until it is first needed */
  int64_t forks;     /* that this copy of the box came out of as the child */

  ob_id_source ids;
  ob_catalog catalog;
  ob_arena results; /* the session's */
  ob_error error;   /* of `kept` */
  ob_arena kept;    /* what `setup` points to */

  pthread_mutex_t guard;
  LIST_ENTRY(ob_box) link;
} ob_box;

/* Connects, and takes over the spools of boxes that are gone. The options are copied. */
ob_box *ob_box_open(const ob_box_options *options, ob_error *error);

/* Ends all work and flushes. The log can still be read afterwards, and nothing else. */
bool ob_box_close(ob_box *box, ob_error *error);
void ob_box_free(ob_box *box);

static inline void ob_box_enter(ob_box *box) { pthread_mutex_lock(&box->guard); }
static inline void ob_box_leave(ob_box *box) { pthread_mutex_unlock(&box->guard); }

/* Gives the event its time and its id: a new one, or the one that `dedupe_key` names if not empty.
 */
void ob_box_stamp(ob_box *box, ob_event *event, ob_text dedupe_key, ob_id *id);

/* Enters the box too, and ending it leaves. Ending hands over the memory that the results are in,
 * the store's rows included, for the caller to free. */
ob_session ob_box_begin_session(ob_box *box);
ob_arena ob_box_end_session(ob_box *box);

/* NULL on failure. */
ob_worker *ob_box_worker(ob_box *box, ob_error *error);
