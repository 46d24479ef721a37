/* Other boxes' spools: finding them, and storing what their owners have not. */
#pragma once

#include "base/map.h"
#include "engine/spool.h"

/* Works out where the box keeps spools and who may read them, from `directory` (or NULL) and the
 * connected store. A place that other boxes could not guess is recorded in the store. */
bool ob_place_spools(ob_setup *setup, ob_store *store, const char *directory, ob_error *error);

typedef struct {
  const char *path;
  bool foreign; /* it names another store */
} ob_spool_file;

typedef OB_LIST(ob_spool_file) ob_spool_files;

/* All spools on this machine that may belong to the store, in `arena`. */
ob_spool_files ob_find_spools(ob_store *store, const ob_setup *setup, ob_arena *arena);

/* What one sweep remembers for the next. It starts zeroed. */
typedef struct {
  ob_error error;
  ob_arena arena;
  ob_map seen; /* by a hash of its path: a spool's written offset, or that it was reported */
} ob_sweeper;

/* Stores orphaned spools and deletes them. Stores what a live owner has left lying since the last
 * sweep too. Without `may_write` it only returns whether there is any such work. */
bool ob_sweep(ob_sweeper *sweeper, ob_store *store, ob_setup *setup, bool may_write);
void ob_sweeper_free(ob_sweeper *sweeper);
