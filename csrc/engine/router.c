#include "engine/router.h"

enum { STRETCH = 8192, MOST_ROWS = 16384 };

bool ob_resize_lanes(ob_ledger *ledger, ob_definition *definition) {
  ob_subscription *row = &definition->row;
  if (row->lanes == definition->wanted_lanes) return false;
  for (int64_t index = 0; index < row->lanes; index++) {
    const ob_lane *lane = ob_ledger_lane(ledger, ob_lane_key(row->id, index));
    if (lane->queued || lane->waiting) return false;
  }
  row->lanes = definition->wanted_lanes;
  ob_ledger_put_subscription(ledger, row);
  return true;
}

void ob_route(ob_ledger *ledger, ob_catalog *catalog) {
  if (!ob_has_unrouted(&ledger->store->overview, catalog)) return;
  OB_EACH(definition, catalog->all) ob_resize_lanes(ledger, *definition);

  int64_t last = ob_min(ledger->head, ledger->state.routed + STRETCH);
  ob_events events;
  ob_select(ledger->store, &events, OB_LABELS_FORWARD, STRETCH,
            OB_BETWEEN(ledger->state.routed + 1, last));
  OB_EACH(event, events) {
    ob_definitions takers = ob_catalog_match(catalog, event);
    OB_EACH(taker, takers) ob_ledger_enqueue(ledger, *taker, event);
    if (!takers.count)
      ob_ledger_receipt(ledger, 0, ob_block_of(event->position), ob_bit_of(event->position), false);
    if (ledger->enqueued.count + ledger->delayed.count >= MOST_ROWS) {
      last = event->position;
      break;
    }
  }
  ledger->state.routed = last;
  ob_ledger_write_queue(ledger);
}
