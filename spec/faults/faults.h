/* One countdown for all threads, which picks the operation that fails. */
#pragma once

#include <stdatomic.h>

#include "base/arena.h"

typedef enum {
  NO_FAULT,
  OUR_ALLOCATION,
  OUR_SYSTEM_CALL,
  SQLITE_ALLOCATION,
  SQLITE_FILE_WRITE,
  SQLITE_FILE_READ,
  POWER,
} fault_kind;

/* Counts one operation, and says whether it fails. */
bool fault_strikes(fault_kind kind);

/* calls.c */
extern atomic_long live_blocks;
void *real_ob_alloc(ob_arena *arena, size_t size);

/* sqlite.c: to be called before SQLite is first used. */
bool hook_sqlite(void);
/* From now on, what a power cut would leave of each file is kept in FILE.disk: all that was synced,
 * and with a seed other than 0, a random half of the sectors that were not. */
void keep_disk_images(unsigned seed);
