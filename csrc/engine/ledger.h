/* One change to deliveries: a transaction under the state row's lock, which gathers its writes, and
 * keeps each lane's totals true to its rows. */
#pragma once

#include "engine/definition.h"
#include "engine/positions.h"
#include "engine/setup.h"

/* Positions that leave a lane's queue. */
typedef struct {
  int64_t lane;
  ob_positions positions;
  ob_integers blocks;
} ob_dequeued;

typedef struct {
  ob_store *store;
  ob_setup *setup;
  ob_arena arena; /* lasts the whole change, while the store's may be rewound */
  ob_state state; /* as it will be stored */
  int64_t head;
  int64_t now;  /* the store's steady clock */
  int64_t wall; /* this machine's */
  bool announce;

  ob_map lanes; /* ob_lane by key: all that were read */
  ob_map changed_lanes;
  ob_lane spare_lane; /* stands in when memory runs out */
  ob_sample_rows samples;
  ob_queue_rows enqueued;
  ob_map last_enqueued; /* by lane: one more than its last index in `enqueued` */
  OB_LIST(ob_dequeued) dequeued;
  ob_retry_rows delayed;
  ob_receipt_rows receipts;
} ob_ledger;

/* The store's steady clock, by its last overview: its own clock, less every step back. */
int64_t ob_steady_now(const ob_store *store, const ob_setup *setup);
/* Whether it has stepped back since the last change, which only another change can record. */
bool ob_clock_stepped_back(const ob_store *store, const ob_setup *setup);

/* It must be committed even if the store has failed. */
void ob_ledger_begin(ob_ledger *ledger, ob_store *store, ob_setup *setup, ob_durability durability);
bool ob_ledger_commit(ob_ledger *ledger, ob_error *error);

/* Makes workers read the subscriptions again, and give up the work that they have not started. */
void ob_ledger_new_generation(ob_ledger *ledger);
void ob_ledger_put_subscription(ob_ledger *ledger, const ob_subscription *row);

/* Spares later calls a read of these lanes, one by one. */
void ob_ledger_know_lanes(ob_ledger *ledger, ob_lane_rows rows);
void ob_ledger_fetch_lanes(ob_ledger *ledger, ob_integers keys);
/* A lane with no row yet is an empty one. */
const ob_lane *ob_ledger_lane(ob_ledger *ledger, int64_t key);
ob_lane *ob_ledger_change_lane(ob_ledger *ledger, int64_t key);
/* Stops probing the lane, and lets its work start at once. */
void ob_ledger_end_outage(ob_ledger *ledger, int64_t key);
/* Its work in the minute of its last change. */
ob_sample ob_lane_sample(const ob_lane *lane);
/* When it next has work, by its totals. */
int64_t ob_lane_due(const ob_lane *lane);

void ob_ledger_receipt(ob_ledger *ledger, int64_t subscription, int64_t block, int64_t mask,
                       bool discarded);

/* queue.c */

/* Makes the event pending for the subscription, which has no retry row for it. */
void ob_ledger_enqueue(ob_ledger *ledger, const ob_definition *definition, const ob_event *event);
/* Likewise for a dead letter, whose row the caller removes. */
void ob_ledger_requeue(ob_ledger *ledger, const ob_definition *definition, const ob_retry *dead);
/* At most once for each lane. `positions` is in the ledger's arena. */
void ob_ledger_dequeue(ob_ledger *ledger, int64_t lane, ob_positions positions);
/* Writes what was enqueued and dequeued, so that lanes and reads show it. */
void ob_ledger_write_queue(ob_ledger *ledger);

/* To read all of a queue of so many events costs less than a round trip for a part of it. */
enum { OB_SHORT_QUEUE = 64 };

/* The ob_queue_rows of each of those lanes, in the store's arena. It leaves a lone one unread. */
ob_map ob_read_short_queues(ob_store *store, ob_integers lanes);
