/* Positions as bits of blocks, and lanes as parts of subscriptions. */
#pragma once

#include "base/map.h"
#include "store/store.h"

static inline int64_t ob_block_of(int64_t position) { return position >> OB_BLOCK_SHIFT; }

static inline int64_t ob_bit_of(int64_t position) {
  return (int64_t)(UINT64_C(1) << (position & (OB_BLOCK_SIZE - 1)));
}

static inline int64_t ob_count_bits(int64_t mask) { return __builtin_popcountll((uint64_t)mask); }

/* The lowest position in a mask that is not empty. */
static inline int64_t ob_first_in(int64_t block, int64_t mask) {
  return block * OB_BLOCK_SIZE + __builtin_ctzll((uint64_t)mask);
}

/* A loop over the positions in a mask, ascending. */
#define OB_EACH_POSITION(position, block, mask)                                                    \
  for (int64_t rest = (mask), position; rest && ((position) = ob_first_in(block, rest), true);     \
       rest &= ~ob_bit_of(position))

/* A set of positions: masks by block. */
typedef ob_map ob_positions;

static inline int64_t ob_positions_in(const ob_positions *set, int64_t block) {
  return ob_map_get(set, block).number;
}

static inline bool ob_positions_has(const ob_positions *set, int64_t position) {
  return ob_positions_in(set, ob_block_of(position)) & ob_bit_of(position);
}

static inline void ob_positions_merge(ob_arena *arena, ob_positions *set, int64_t block,
                                      int64_t mask) {
  ob_map_set_number(arena, set, block, ob_positions_in(set, block) | mask);
}

static inline void ob_positions_add(ob_arena *arena, ob_positions *set, int64_t position) {
  ob_positions_merge(arena, set, ob_block_of(position), ob_bit_of(position));
}

static inline void ob_positions_drop(ob_arena *arena, ob_positions *set, int64_t position) {
  int64_t block = ob_block_of(position);
  ob_map_set_number(arena, set, block, ob_positions_in(set, block) & ~ob_bit_of(position));
}

static inline int64_t ob_lane_key(int64_t subscription, int64_t index) {
  return subscription * OB_MOST_LANES + index;
}

static inline int64_t ob_subscription_of(int64_t lane) { return lane >> OB_LANE_SHIFT; }

/* Matches every lane of a subscription, or for 0 of all. */
static inline ob_match ob_lanes_of(int64_t subscription) {
  if (!subscription) return (ob_match)OB_ANY;
  return (ob_match)OB_BETWEEN(ob_lane_key(subscription, 0), ob_lane_key(subscription + 1, 0) - 1);
}

/* Positive. Two aggregates that collide are merely kept in one order. */
static inline int64_t ob_aggregate_of(const ob_event *event) {
  uint64_t hash =
      ob_hash(event->aggregate_id, ob_hash(event->aggregate_type, ob_hash(event->tenant, 0)));
  return (int64_t)(hash >> 2) + 1;
}

typedef OB_LIST(ob_lane) ob_lane_rows;
typedef OB_LIST(ob_queued) ob_queue_rows;
typedef OB_LIST(ob_retry) ob_retry_rows;
typedef OB_LIST(ob_receipt) ob_receipt_rows;
typedef OB_LIST(ob_attempt) ob_attempt_rows;
typedef OB_LIST(ob_sample) ob_sample_rows;
typedef OB_LIST(ob_subscription) ob_subscription_rows;
