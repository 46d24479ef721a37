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
