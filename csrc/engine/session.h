/* A box's own connection, for the length of one call that looks at or mends the store. */
#pragma once

#include "engine/catalog.h"
#include "engine/positions.h"
#include "engine/setup.h"

typedef struct {
  ob_store *store;
  ob_setup *setup;
  ob_catalog *catalog;
  ob_arena *arena; /* for results and whatever outlives a page; it shares the store's error */
} ob_session;

typedef enum {
  OB_ANY_STATUS,
  OB_PENDING,
  OB_FAILED_STATUS,
  OB_DELIVERED_STATUS,
  /* These two are about any one of the event's deliveries, whatever became of the others. */
  OB_RETRYING_STATUS,
  OB_DEAD_STATUS,
} ob_status;

/* Which events. Empty text matches all. */
typedef struct {
  ob_text id, subscription, tenant, aggregate_type, aggregate_id;
  ob_text type;         /* a pattern */
  int64_t since, until; /* of creation; `until` is not included */
  ob_status status;
} ob_filter;

/* These two go by all but `subscription` and `status`. */
bool ob_filter_matches(const ob_filter *filter, const ob_event *event);
bool ob_filter_matches_all(const ob_filter *filter);

/* Begins a snapshot, with the catalog as it shows it. */
void ob_session_look(ob_session session);

/* In a transaction: the subscription's row, or with OB_NOT_FOUND set, a zeroed one. */
ob_subscription ob_session_subscription(ob_session session, ob_text name);

/* In a transaction: that subscription from a refreshed catalog. NULL for an empty name, or with
 * OB_NOT_FOUND set. */
ob_definition *ob_session_definition(ob_session session, ob_text name);

/* The deliveries that are not finished, or ended dead. */
typedef struct {
  ob_positions pending, dead;
} ob_backlog;

/* Called for each delivery row. */
typedef void ob_row_visitor(void *context, int64_t lane, int64_t block, int64_t mask, bool dead);

/* Visits the queue and retry rows of a subscription, or for 0 of all, in a range of blocks. */
void ob_visit_backlog(ob_store *store, int64_t subscription, ob_match blocks, ob_row_visitor *visit,
                      void *context);

/* Gathers them in `arena`, which is not the store's. Unrouted events are not among them. */
ob_backlog ob_read_backlog(ob_store *store, ob_arena *arena, int64_t subscription, ob_match blocks);

/* The next page of headers of the positions in `set`. `blocks` starts as its keys, and is used up.
 */
ob_events ob_next_headers(ob_store *store, const ob_positions *set, ob_integers *blocks);
