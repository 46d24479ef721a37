/* Turns new stretches of the log into delivery rows. */
#pragma once

#include "engine/catalog.h"
#include "engine/ledger.h"

/* While a store has no subscription at all, its events wait for the first. */
static inline bool ob_has_unrouted(const ob_overview *overview, const ob_catalog *catalog) {
  return overview->head > overview->state.routed && catalog->all.count;
}

/* Routes the next stretch, by a catalog that was refreshed in this transaction. */
void ob_route(ob_ledger *ledger, ob_catalog *catalog);

/* Gives `definition` the number of lanes it wants, if it has drained: an aggregate's pending events
 * must all be in one lane. Returns whether it stored the subscription's row. */
bool ob_resize_lanes(ob_ledger *ledger, ob_definition *definition);
