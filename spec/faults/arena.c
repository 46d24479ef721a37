/* The real arenas, with an ob_alloc that calls.c replaces even for this file's own calls. */
#include "faults.h"

#pragma weak ob_alloc
#include "base/arena.c" /* NOLINT(bugprone-suspicious-include) */

void *real_ob_alloc(ob_arena *arena, size_t size) __attribute__((alias("ob_alloc")));
