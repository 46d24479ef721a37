/* Makes a box's deliveries.
 *
 * A thread of its own takes turns at the store: it settles, routes, leases and loads, and keeps
 * leases alive. Lua and the courier only take loaded deliveries and finish them, in memory.
 *
 * A worker is "attended" during a batch, which reports the store's errors to its caller, and in a
 * file shared with the host, where a write at the wrong moment would fail one of the host's. Lua's
 * thread then takes the turns itself, and the other steps in only while a handler keeps it away. */
#pragma once

#include "engine/definition.h"
#include "engine/setup.h"

typedef struct ob_worker ob_worker;

typedef struct {
  int64_t delivered, failed;
} ob_tally;

/* `bell` is borrowed. It is rung when Lua has something to do, and cleared when it has not. */
ob_worker *ob_worker_new(ob_setup *setup, int bell, ob_error *error);
/* Stops, settles what it can, and frees. A handler that has not returned has failed. */
void ob_worker_free(ob_worker *worker);

/* Around a fork. In the child, `disown` frees it without a word to the store. */
void ob_worker_park(ob_worker *worker);
void ob_worker_unpark(ob_worker *worker);
void ob_worker_disown(ob_worker *worker);

/* Says that this Lua state has, or no longer has, the function for a subscription of that kind. */
bool ob_worker_offer(ob_worker *worker, ob_text name, ob_kind kind, bool offered, ob_error *error);
/* After this box changed a subscription: nothing starts until the change has been read. */
void ob_worker_reconsider(ob_worker *worker);

/* Serves until stopped. `poll_ms` bounds the time between two looks at the store, or is 0. */
bool ob_worker_serve(ob_worker *worker, int64_t poll_ms, ob_error *error);
bool ob_worker_is_serving(ob_worker *worker);
/* Starts nothing more. Leases are released as soon as what runs has finished. */
void ob_worker_stop(ob_worker *worker);

/* A batch starts at most `limit` deliveries that are due by now. */
bool ob_worker_begin_batch(ob_worker *worker, int64_t limit, ob_error *error);
ob_tally ob_worker_end_batch(ob_worker *worker);

/* For a batch, or after a stop: takes a turn, and waits at most so long for Lua's next work or
 * the next turn. `done` is set once no lease is held and no more work will come. */
bool ob_worker_advance(ob_worker *worker, int64_t longest_wait_ms, bool *done, ob_error *error);

/* While serving: takes a turn if the worker is attended and one is due. Without `may_wait`, it
 * waits for no lock. Returns for how long there has been nothing to do, or -1 if there is work. */
int64_t ob_worker_attend(ob_worker *worker, bool may_wait);

/* The next delivery for a Lua function, or NULL. `kind` says whether it is a handler or a map. */
const ob_delivery *ob_worker_take(ob_worker *worker, ob_kind *kind);
/* A ticket that has lapsed is ignored, here and below. */
void ob_worker_finish(ob_worker *worker, int64_t ticket, const ob_outcome *outcome);
/* Passes a delivery on to the courier, with the JSON that its map returned. */
void ob_worker_forward(ob_worker *worker, int64_t ticket, ob_text data);
