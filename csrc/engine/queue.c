/* Queue rows: the ledger's changes to them, and reading many lanes' at once. */
#include "engine/ledger.h"

ob_map ob_read_short_queues(ob_store *store, ob_integers lanes) {
  ob_queue_rows rows;
  ob_map by_lane = {0};
  if (lanes.count < 2) return by_lane;
  ob_integers_order(&lanes);
  ob_select(store, &rows, OB_QUEUE_OF_LANES, OB_UNLIMITED, OB_AMONG(lanes), OB_ANY);
  ob_queue_rows *own = NULL;
  OB_EACH(row, rows) {
    if (!own || own->items->lane != row->lane) {
      own = ob_alloc(&store->arena, sizeof *own);
      if (!own) break;
      *own = (ob_queue_rows){.items = row};
      ob_map_set_pointer(&store->arena, &by_lane, row->lane, own);
    }
    own->count++;
  }
  return by_lane;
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
  int64_t index = dead->lane % OB_MOST_LANES % definition->row.lanes;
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
static void write_enqueued(ob_ledger *ledger) {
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

void ob_ledger_dequeue(ob_ledger *ledger, int64_t key, ob_positions positions) {
  ob_dequeued taken = {key, positions, ob_map_keys(&ledger->arena, &positions)};
  if (!taken.blocks.count) return;
  ob_lane *lane = ob_ledger_change_lane(ledger, key);
  OB_EACH(block, taken.blocks) lane->queued -= ob_count_bits(ob_positions_in(&positions, *block));
  ob_push(&ledger->arena, &ledger->dequeued, taken);
}

/* Removes the rows that this leaves empty, and adds the others that it changes to `thinned`. */
static void thin(ob_ledger *ledger, const ob_dequeued *taken, const ob_map *short_queues,
                 ob_queue_rows *thinned) {
  const ob_queue_rows *known = ob_map_get(short_queues, taken->lane).pointer;
  ob_queue_rows stored = known ? *known : (ob_queue_rows){0};
  ob_integers emptied = {0};
  if (!known)
    ob_select(ledger->store, &stored, OB_QUEUE_OF_LANE_AT, OB_UNLIMITED, OB_IS(taken->lane),
              OB_AMONG(taken->blocks));
  OB_EACH(row, stored) {
    int64_t mask = ob_positions_in(&taken->positions, row->block);
    row->mask &= ~mask;
    if (!row->mask) ob_push(&ledger->arena, &emptied, row->block);
    else if (mask) ob_push(&ledger->arena, thinned, *row);
  }
  ob_integers_order(&emptied);
  ob_remove(ledger->store, OB_QUEUE_OF_LANE_AT, OB_IS(taken->lane), OB_AMONG(emptied));
}

/* Lanes that are left empty share one statement, and short ones share their read. */
static void write_dequeued(ob_ledger *ledger) {
  ob_integers drained = {0}, short_lanes = {0};
  ob_match blocks = OB_BETWEEN(INT64_MAX, 0);
  OB_EACH(taken, ledger->dequeued) {
    int64_t left = ob_ledger_lane(ledger, taken->lane)->queued;
    if (left > OB_SHORT_QUEUE) continue;
    ob_push(&ledger->arena, left ? &short_lanes : &drained, taken->lane);
    blocks.low = ob_min(blocks.low, taken->blocks.items[0]);
    blocks.high = ob_max(blocks.high, taken->blocks.items[taken->blocks.count - 1]);
  }
  ob_integers_order(&drained);
  ob_remove(ledger->store, OB_QUEUE_OF_LANES, OB_AMONG(drained), blocks);

  ob_map short_queues = ob_read_short_queues(ledger->store, short_lanes);
  ob_queue_rows thinned = {0};
  OB_EACH(taken, ledger->dequeued) {
    if (ob_ledger_lane(ledger, taken->lane)->queued) thin(ledger, taken, &short_queues, &thinned);
  }
  ob_put_all(ledger->store, OB_QUEUE, thinned);
  ledger->dequeued.count = 0;
}

void ob_ledger_write_queue(ob_ledger *ledger) {
  write_dequeued(ledger);
  write_enqueued(ledger);
}
