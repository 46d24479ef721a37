#include "engine/ledger.h"

enum { MINUTE_MS = 60000, SAMPLE_MINUTES = 24 * 60 };

static int64_t unstepped_now(const ob_store *store, const ob_setup *setup) {
  return store->overview.now + setup->clock.offset_ms + store->overview.state.skew;
}

int64_t ob_steady_now(const ob_store *store, const ob_setup *setup) {
  return ob_max(unstepped_now(store, setup), store->overview.state.clock);
}

bool ob_clock_stepped_back(const ob_store *store, const ob_setup *setup) {
  return unstepped_now(store, setup) < store->overview.state.clock;
}

void ob_ledger_begin(ob_ledger *ledger, ob_store *store, ob_setup *setup,
                     ob_durability durability) {
  ob_store_begin(store, OB_DELIVER, durability);
  *ledger = (ob_ledger){
      .store = store,
      .setup = setup,
      .arena.error = &store->error,
      .state = store->overview.state,
      .head = store->overview.head,
      .now = ob_steady_now(store, setup),
      .wall = ob_clock_now(&setup->clock),
  };
  ledger->state.skew += ob_max(ledger->now - unstepped_now(store, setup), 0);
  ledger->state.clock = ledger->now;
  ledger->state.serial++;
}

/* For a change that other workers build on without the lock. Were a server's crash to undo it, they
 * would never know. */
static void make_lasting(ob_ledger *ledger) {
  if (ledger->store->durability == OB_REDOABLE) ledger->store->durability = OB_SETTLED;
}

void ob_ledger_new_generation(ob_ledger *ledger) {
  make_lasting(ledger);
  ledger->state.generation = ledger->state.serial;
  ledger->announce = true;
}

void ob_ledger_put_subscription(ob_ledger *ledger, const ob_subscription *row) {
  ob_store_put(ledger->store, OB_SUBSCRIPTIONS, row, 1);
  ob_ledger_new_generation(ledger);
}

static ob_lane *keep_lane(ob_ledger *ledger, const ob_lane *row) {
  ob_lane *lane = ob_map_get(&ledger->lanes, row->lane).pointer;
  if (lane) return lane;
  lane = ob_alloc(&ledger->arena, sizeof *lane);
  if (!lane) return &ledger->spare_lane;
  *lane = *row;
  lane->note = ob_copy(&ledger->arena, row->note);
  ob_map_set_pointer(&ledger->arena, &ledger->lanes, row->lane, lane);
  return lane;
}

void ob_ledger_know_lanes(ob_ledger *ledger, ob_lane_rows rows) {
  OB_EACH(row, rows) keep_lane(ledger, row);
}

void ob_ledger_fetch_lanes(ob_ledger *ledger, ob_integers keys) {
  ob_integers missing = {0};
  OB_EACH(key, keys) {
    if (!ob_map_get(&ledger->lanes, *key).pointer) ob_push(&ledger->arena, &missing, *key);
  }
  ob_integers_order(&missing);
  ob_lane_rows rows;
  ob_select(ledger->store, &rows, OB_LANES_AT, OB_UNLIMITED, OB_AMONG(missing));
  ob_ledger_know_lanes(ledger, rows);
  OB_EACH(key, missing) {
    keep_lane(ledger, &(ob_lane){.lane = *key, .due_at = OB_NEVER, .retry_at = OB_NEVER});
  }
}

static ob_lane *find_lane(ob_ledger *ledger, int64_t key) {
  ob_ledger_fetch_lanes(ledger, (ob_integers){&key, 1, 1});
  ob_lane *lane = ob_map_get(&ledger->lanes, key).pointer;
  return lane ? lane : &ledger->spare_lane;
}

const ob_lane *ob_ledger_lane(ob_ledger *ledger, int64_t key) { return find_lane(ledger, key); }

/* A lane's first change in a minute turns what it holds into the sample of the minute before. */
ob_lane *ob_ledger_change_lane(ob_ledger *ledger, int64_t key) {
  ob_lane *lane = find_lane(ledger, key);
  ob_map_set_pointer(&ledger->arena, &ledger->changed_lanes, key, lane);
  if (lane->owner && lane->token != ledger->state.serial) make_lasting(ledger);
  int64_t minute = ledger->wall / MINUTE_MS;
  if (minute == lane->minute || minute == lane->minute - 1) return lane; /* clocks differ */
  ob_sample sample = ob_lane_sample(lane);
  if (sample.delivered || sample.failed || sample.backlog)
    ob_push(&ledger->arena, &ledger->samples, sample);
  lane->minute = minute;
  lane->minute_delivered = lane->minute_failed = 0;
  return lane;
}

void ob_ledger_end_outage(ob_ledger *ledger, int64_t key) {
  ob_lane *lane = ob_ledger_change_lane(ledger, key);
  lane->streak = lane->resume_at = 0;
  lane->note = (ob_text){0};
}

ob_sample ob_lane_sample(const ob_lane *lane) {
  return (ob_sample){lane->minute, lane->lane, lane->minute_delivered, lane->minute_failed,
                     lane->queued + lane->waiting};
}

int64_t ob_lane_due(const ob_lane *lane) {
  return ob_max(lane->queued ? 0 : lane->retry_at, lane->resume_at);
}

/* What is left of an event's delay. A producer's clock may be off, but cannot lengthen it. */
static int64_t delay_left(const ob_ledger *ledger, const ob_event *event) {
  return ob_clamp(event->created_at + event->delay_ms - ledger->wall, 0, event->delay_ms);
}

static void add_to_queue(ob_ledger *ledger, int64_t lane, int64_t position, int64_t size) {
  int64_t block = ob_block_of(position), last = ob_map_get(&ledger->last_enqueued, lane).number;
  if (!last || ledger->enqueued.items[last - 1].block != block) {
    if (!ob_reserve(&ledger->arena, &ledger->enqueued, 1)) return;
    ob_push(&ledger->arena, &ledger->enqueued, (ob_queued){.lane = lane, .block = block});
    last = (int64_t)ledger->enqueued.count;
    ob_map_set_number(&ledger->arena, &ledger->last_enqueued, lane, last);
  }
  ob_queued *row = &ledger->enqueued.items[last - 1];
  row->mask |= ob_bit_of(position);
  row->largest = ob_max(row->largest, size);
}

void ob_ledger_enqueue(ob_ledger *ledger, const ob_definition *definition, const ob_event *event) {
  int64_t lanes = definition->row.lanes, delay = delay_left(ledger, event);
  int64_t lane = ob_lane_key(definition->row.id, lanes > 1 ? ob_aggregate_of(event) % lanes : 0);
  if (!delay) add_to_queue(ledger, lane, event->position, event->size);
  else
    ob_push(&ledger->arena, &ledger->delayed,
            (ob_retry){.position = event->position,
                       .lane = lane,
                       .state = OB_WAITING,
                       .due_at = ledger->now + delay,
                       .size = event->size});
}

void ob_ledger_requeue(ob_ledger *ledger, const ob_definition *definition, const ob_retry *dead) {
  int64_t index = (dead->aggregate ? dead->aggregate : dead->position) % definition->row.lanes;
  add_to_queue(ledger, ob_lane_key(definition->row.id, index), dead->position, dead->size);
}

static int compare_queued(const void *a, const void *b) {
  const ob_queued *left = a, *right = b;
  int by_lane = ob_compare(left->lane, right->lane);
  return by_lane ? by_lane : ob_compare(left->block, right->block);
}

/* Folds in the stored rows that the new ones replace. */
static void merge_stored_queue(ob_ledger *ledger, ob_queue_rows *rows) {
  ob_integers blocks = {0};
  int64_t last_block = ob_block_of(ledger->store->overview.state.routed);
  OB_EACH(row, *rows) {
    if (row->block <= last_block && ob_ledger_lane(ledger, row->lane)->queued)
      ob_push(&ledger->arena, &blocks, row->block);
  }
  ob_integers_order(&blocks);
  ob_queue_rows stored;
  ob_select(ledger->store, &stored, OB_QUEUE_AT, OB_UNLIMITED, OB_AMONG(blocks));
  OB_EACH(old, stored) {
    ob_queued *row = bsearch(old, rows->items, rows->count, sizeof *old, compare_queued);
    if (!row) continue;
    row->mask |= old->mask;
    row->largest = ob_max(row->largest, old->largest);
    ob_ledger_change_lane(ledger, old->lane)->queued -= ob_count_bits(old->mask);
  }
}

/* Events are enqueued in ascending order, so each lane has one row for each block. */
void ob_ledger_write_queue(ob_ledger *ledger) {
  ob_integers lanes = ob_map_keys(&ledger->arena, &ledger->last_enqueued);
  OB_EACH(row, ledger->delayed) ob_push(&ledger->arena, &lanes, row->lane);
  ob_ledger_fetch_lanes(ledger, lanes);

  ob_sort(&ledger->enqueued, compare_queued);
  merge_stored_queue(ledger, &ledger->enqueued);
  OB_EACH(row, ledger->enqueued) {
    ob_ledger_change_lane(ledger, row->lane)->queued += ob_count_bits(row->mask);
  }
  OB_EACH(row, ledger->delayed) {
    ob_lane *lane = ob_ledger_change_lane(ledger, row->lane);
    lane->waiting++;
    lane->retry_at = ob_min(lane->retry_at, row->due_at);
  }
  ob_put_all(ledger->store, OB_QUEUE, ledger->enqueued);
  ob_put_all(ledger->store, OB_RETRIES, ledger->delayed);
  ledger->enqueued.count = ledger->delayed.count = 0;
  ledger->last_enqueued = (ob_map){0};
}

void ob_ledger_dequeue(ob_ledger *ledger, int64_t key, const ob_positions *positions) {
  ob_integers blocks = ob_map_keys(&ledger->arena, positions), emptied = {0};
  ob_lane *lane = ob_ledger_change_lane(ledger, key);
  OB_EACH(block, blocks) lane->queued -= ob_count_bits(ob_positions_in(positions, *block));
  if (!lane->queued) {
    ob_remove(ledger->store, OB_QUEUE_OF_LANE_AT, OB_IS(key), OB_AMONG(blocks));
    return;
  }
  ob_queue_rows stored, thinned = {0};
  ob_select(ledger->store, &stored, OB_QUEUE_OF_LANE_AT, OB_UNLIMITED, OB_IS(key),
            OB_AMONG(blocks));
  OB_EACH(row, stored) {
    row->mask &= ~ob_positions_in(positions, row->block);
    if (row->mask) ob_push(&ledger->arena, &thinned, *row);
    else ob_push(&ledger->arena, &emptied, row->block);
  }
  ob_integers_order(&emptied);
  ob_remove(ledger->store, OB_QUEUE_OF_LANE_AT, OB_IS(key), OB_AMONG(emptied));
  ob_put_all(ledger->store, OB_QUEUE, thinned);
}

static int compare_receipts(const void *a, const void *b) {
  const ob_receipt *left = a, *right = b;
  int order = ob_compare(left->block, right->block);
  if (!order) order = ob_compare(left->subscription, right->subscription);
  return order ? order : ob_compare(left->discarded, right->discarded);
}

/* Adds `receipt` to the list's last one if they have the same key. */
static bool merge_receipt(ob_receipt_rows *list, const ob_receipt *receipt) {
  if (!list->count || compare_receipts(&list->items[list->count - 1], receipt)) return false;
  list->items[list->count - 1].mask |= receipt->mask;
  return true;
}

void ob_ledger_receipt(ob_ledger *ledger, int64_t subscription, int64_t block, int64_t mask,
                       bool discarded) {
  ob_receipt receipt = {block, subscription, ledger->state.serial, discarded, mask, ledger->wall};
  if (!merge_receipt(&ledger->receipts, &receipt))
    ob_push(&ledger->arena, &ledger->receipts, receipt);
}

static void write_receipts(ob_ledger *ledger) {
  ob_sort(&ledger->receipts, compare_receipts);
  ob_receipt_rows merged = {.items = ledger->receipts.items};
  OB_EACH(receipt, ledger->receipts) {
    if (!merge_receipt(&merged, receipt)) merged.items[merged.count++] = *receipt;
  }
  ob_put_all(ledger->store, OB_RECEIPTS, merged);
}

static void write_lanes(ob_ledger *ledger) {
  ob_integers keys = ob_map_keys(&ledger->arena, &ledger->changed_lanes);
  ob_lane_rows rows = {0};
  OB_EACH(key, keys) {
    ob_lane *lane = ob_map_get(&ledger->changed_lanes, *key).pointer;
    lane->due_at = ob_lane_due(lane);
    ob_push(&ledger->arena, &rows, *lane);
    ledger->announce |= !lane->owner && lane->due_at < OB_NEVER; /* another worker may take it */
  }
  ob_put_all(ledger->store, OB_LANES, rows);
  ob_put_all(ledger->store, OB_SAMPLES, ledger->samples);
  if (ledger->samples.count)
    ob_remove(ledger->store, OB_SAMPLES_BY_MINUTE,
              OB_BETWEEN(0, ledger->wall / MINUTE_MS - SAMPLE_MINUTES));
}

bool ob_ledger_commit(ob_ledger *ledger, ob_error *error) {
  ob_ledger_write_queue(ledger);
  write_receipts(ledger);
  write_lanes(ledger);
  ob_store_put(ledger->store, OB_STATE, &ledger->state, 1);
  bool committed = ob_store_end(ledger->store, ledger->announce, error);
  ob_arena_free(&ledger->arena);
  return committed;
}
