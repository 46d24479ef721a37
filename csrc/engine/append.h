/* The two ways into the log: from a spool, and from the intake table. */
#pragma once

#include "engine/spool.h"

/* What one spool's reader carries from one batch to the next. It starts zeroed. */
typedef struct {
  bool adopted;    /* not ours, so its mark may be stale: look every id up */
  int64_t head;    /* after our last append; while the log ends there, nobody else has stored any */
  int64_t events;  /* stored so far */
  int64_t damaged; /* bytes passed over so far */
} ob_drain;

/* Stores the spool's next batch, together with the mark that keeps it from being stored twice. */
bool ob_append_spool(ob_store *store, ob_spool *spool, ob_drain *drain, ob_durability durability,
                     ob_error *error);

/* Deletes a spool that is ours and empty, and then its mark. */
void ob_retire_spool(ob_store *store, ob_spool *spool);

/* The offset from which the spool is not in the store, as this transaction sees it. */
int64_t ob_spool_mark_of(ob_store *store, const ob_spool *spool);

/* Moves the next batch of intake rows to the log. */
bool ob_append_intake(ob_store *store, ob_setup *setup, ob_error *error);

/* Moves them all, but gives up on keeping pace with a host that goes on adding more. */
bool ob_take_in_all(ob_store *store, ob_setup *setup, ob_error *error);

/* Gives intake rows their ids, and makes them fit to store. One that is not fit to deliver gets a
 * `defect`, so that it fails where an operator sees it. */
void ob_admit(ob_store *store, ob_events *events, int64_t now);

/* Removes events whose id is in the log, or earlier in the list. */
void ob_drop_repeats(ob_store *store, ob_events *events);
