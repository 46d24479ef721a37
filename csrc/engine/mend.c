#include "engine/mend.h"

#include "engine/ledger.h"

enum { CLEANUP_RECEIPTS = 256, CLEANUP_BLOCKS = 64 };

/* Narrows a range of positions to the filter's one event, if it names one. */
static ob_match positions_for(ob_store *store, const ob_filter *filter, int64_t from, int64_t to) {
  if (!filter->id.size) return (ob_match)OB_BETWEEN(from, to);
  ob_events found;
  ob_select(store, &found, OB_HEADERS_BY_ID, 1, OB_AMONG_TEXTS(&filter->id, 1));
  int64_t position = found.count ? found.items[0].position : 0;
  return (ob_match)OB_BETWEEN(ob_max(from, position), ob_min(to, position));
}

static void advance(ob_progress *progress, ob_match rest) {
  progress->cursor = rest.low - 1;
  progress->done = rest.low > rest.high;
}

static void keep_matching(ob_store *store, const ob_filter *filter, ob_retry_rows *rows) {
  ob_integers positions = {0};
  ob_events headers;
  ob_positions matching = {0};
  OB_EACH(row, *rows) ob_push(&store->arena, &positions, row->position);
  ob_integers_order(&positions);
  ob_select(store, &headers, OB_HEADERS_AT, OB_UNLIMITED, OB_AMONG(positions));
  OB_EACH(header, headers) {
    if (ob_filter_matches(filter, header))
      ob_positions_add(&store->arena, &matching, header->position);
  }
  size_t kept = 0;
  OB_EACH(row, *rows) {
    if (ob_positions_has(&matching, row->position)) rows->items[kept++] = *row;
  }
  rows->count = kept;
}

/* Dead letters lie all over the log, so it is read only for a filter that needs it. */
ob_retry_rows ob_next_dead_letters(ob_session session, const ob_filter *filter,
                                   ob_progress *progress) {
  ob_store *store = session.store;
  const ob_definition *only = ob_session_definition(session, filter->subscription);
  ob_match matches[] = {positions_for(store, filter, progress->cursor + 1, OB_NEVER),
                        ob_lanes_of(only ? only->row.id : 0), OB_IS(OB_DEAD)};
  ob_retry_rows rows;
  (void)ob_select_page(store, &rows, OB_RETRIES_BY_POSITION, matches);
  advance(progress, matches[0]);
  if (!ob_filter_matches_all(filter)) keep_matching(store, filter, &rows);
  return rows;
}

static int compare_letters(const void *a, const void *b) {
  const ob_retry *left = a, *right = b;
  int by_subscription = ob_compare(ob_subscription_of(left->lane), ob_subscription_of(right->lane));
  return by_subscription ? by_subscription : ob_compare(left->position, right->position);
}

static void apply_remedy(ob_ledger *ledger, const ob_catalog *catalog, ob_remedy remedy,
                         ob_retry_rows letters) {
  ob_sort(&letters, compare_letters);
  ob_integers positions = {0};
  OB_EACH(letter, letters) {
    int64_t id = ob_subscription_of(letter->lane), position = letter->position;
    const ob_definition *definition = ob_catalog_get(catalog, id);
    if (remedy == OB_RETRY_DEAD && definition) {
      ob_ledger_requeue(ledger, definition, letter);
      ob_ledger_end_outage(ledger, letter->lane);
      ob_ledger_new_generation(ledger);
    } else {
      ob_ledger_receipt(ledger, id, ob_block_of(position), ob_bit_of(position), true);
    }
    ob_push(&ledger->arena, &positions, position);
    bool is_last = letter + 1 == letters.items + letters.count;
    if (!is_last && ob_subscription_of(letter[1].lane) == id) continue;
    ob_remove(ledger->store, OB_RETRIES_AT, OB_AMONG(positions), ob_lanes_of(id));
    positions.count = 0;
  }
}

/* A step changes deliveries under the ledger, or in a dry run only looks. */
static void begin_step(ob_session session, ob_ledger *ledger, const ob_progress *progress) {
  if (progress->dry_run) ob_session_look(session);
  else ob_ledger_begin(ledger, session.store, session.setup, OB_DURABLE);
}

static bool end_step(ob_session session, ob_ledger *ledger, ob_progress *progress, int64_t count,
                     ob_error *error) {
  bool ended = progress->dry_run ? ob_store_end(session.store, false, error)
                                 : ob_ledger_commit(ledger, error);
  if (ended) progress->count += count;
  return ended;
}

bool ob_mend_step(ob_session session, ob_remedy remedy, const ob_filter *filter,
                  ob_progress *progress, ob_error *error) {
  ob_ledger ledger;
  begin_step(session, &ledger, progress);
  ob_retry_rows letters = ob_next_dead_letters(session, filter, progress);
  if (!progress->dry_run) apply_remedy(&ledger, session.catalog, remedy, letters);
  return end_step(session, &ledger, progress, (int64_t)letters.count, error);
}

bool ob_replay_step(ob_session session, const ob_filter *filter, ob_progress *progress,
                    ob_error *error) {
  ob_store *store = session.store;
  ob_ledger ledger;
  begin_step(session, &ledger, progress);
  const ob_definition *definition = ob_session_definition(session, filter->subscription);
  if (!progress->cursor) progress->end = store->overview.state.routed;
  ob_match range[] = {positions_for(store, filter, progress->cursor + 1, progress->end)};
  ob_events events;
  bool found = ob_select_page(store, &events, OB_HEADERS_FORWARD, range);
  advance(progress, range[0]);
  if (!found || !definition) return end_step(session, &ledger, progress, 0, error);

  ob_match blocks = OB_BETWEEN(ob_block_of(events.items[0].position),
                               ob_block_of(events.items[events.count - 1].position));
  ob_backlog backlog = ob_read_backlog(store, session.arena, definition->row.id, blocks);
  ob_integers revived = {0};
  int64_t count = 0;
  OB_EACH(event, events) {
    if (!ob_definition_matches(definition, event) || !ob_filter_matches(filter, event) ||
        ob_positions_has(&backlog.pending, event->position))
      continue;
    count++;
    if (progress->dry_run) continue;
    if (ob_positions_has(&backlog.dead, event->position))
      ob_push(session.arena, &revived, event->position);
    ob_ledger_enqueue(&ledger, definition, event);
    ob_ledger_new_generation(&ledger);
  }
  ob_remove(store, OB_RETRIES_AT, OB_AMONG(revived), ob_lanes_of(definition->row.id));
  return end_step(session, &ledger, progress, count, error);
}

/* The next blocks that have an old receipt. Found without a lock, since it may be a long search. */
static ob_integers find_old_blocks(ob_session session, int64_t older_than, ob_progress *progress) {
  ob_receipt_rows receipts;
  ob_integers blocks = {0};
  ob_store_begin(session.store, OB_GLANCE, OB_REDOABLE);
  ob_select(session.store, &receipts, OB_RECEIPTS_BY_BLOCK, CLEANUP_RECEIPTS,
            OB_FROM(progress->cursor), OB_BETWEEN(INT64_MIN, older_than - 1));
  OB_EACH(receipt, receipts) ob_push(session.arena, &blocks, receipt->block);
  ob_integers_order(&blocks);
  progress->done = receipts.count < CLEANUP_RECEIPTS && blocks.count <= CLEANUP_BLOCKS;
  if (blocks.count > CLEANUP_BLOCKS) blocks.count = CLEANUP_BLOCKS;
  if (blocks.count) progress->cursor = blocks.items[blocks.count - 1] + 1;
  return blocks;
}

/* Those that have only old receipts, and no delivery row. */
static ob_integers find_prunable(ob_session session, ob_integers blocks, ob_receipt_rows receipts,
                                 int64_t older_than, ob_positions *prunable) {
  ob_arena *arena = session.arena;
  ob_match range = OB_BETWEEN(blocks.items[0], blocks.items[blocks.count - 1]);
  ob_backlog kept = ob_read_backlog(session.store, arena, 0, range);
  ob_positions old = {0};
  OB_EACH(receipt, receipts) {
    ob_positions_merge(arena, receipt->settled_at < older_than ? &old : &kept.pending,
                       receipt->block, receipt->mask);
  }
  ob_integers positions = {0};
  OB_EACH(block, blocks) {
    int64_t mask = ob_positions_in(&old, *block) & ~ob_positions_in(&kept.pending, *block) &
                   ~ob_positions_in(&kept.dead, *block);
    ob_positions_merge(arena, prunable, *block, mask);
    OB_EACH_POSITION(position, *block, mask) ob_push(arena, &positions, position);
  }
  return positions;
}

bool ob_cleanup_step(ob_session session, int64_t older_than, ob_progress *progress,
                     ob_error *error) {
  ob_store *store = session.store;
  ob_integers blocks = find_old_blocks(session, older_than, progress);
  if (!ob_store_end(store, false, error) || !blocks.count) return !error->code;

  ob_ledger ledger;
  ob_receipt_rows receipts, remaining = {0};
  ob_positions prunable = {0};
  if (progress->dry_run) ob_session_look(session);
  else ob_ledger_begin(&ledger, store, session.setup, OB_SETTLED);
  ob_select(store, &receipts, OB_RECEIPTS_AT, OB_UNLIMITED, OB_AMONG(blocks));
  ob_integers positions = find_prunable(session, blocks, receipts, older_than, &prunable);
  if (positions.count && !progress->dry_run) {
    OB_EACH(receipt, receipts) {
      receipt->mask &= ~ob_positions_in(&prunable, receipt->block);
      if (receipt->mask) ob_push(session.arena, &remaining, *receipt);
    }
    ob_remove(store, OB_EVENTS_AT, OB_AMONG(positions));
    ob_remove(store, OB_ATTEMPTS_AT, OB_AMONG(positions));
    ob_remove(store, OB_RECEIPTS_AT, OB_AMONG(blocks));
    ob_put_all(store, OB_RECEIPTS, remaining);
    ledger.state.pruned += (int64_t)positions.count;
  }
  return end_step(session, &ledger, progress, (int64_t)positions.count, error);
}
