/* Memory that is freed all at once, and the lists that grow in it.
 *
 * Running out of memory sets the arena's error and drops the write. Code therefore runs straight
 * through, and its owner checks the error once, before anything is made to last. */
#pragma once

#include <stdlib.h>

#include "base/error.h"
#include "base/text.h"

typedef struct ob_chunk ob_chunk;

/* Starts as `{.error = ...}`. */
typedef struct {
  ob_error *error;
  ob_chunk *used, *spare;
} ob_arena;

typedef struct {
  ob_chunk *chunk;
  size_t offset;
} ob_arena_mark;

/* Not zeroed. NULL when memory runs out. */
void *ob_alloc(ob_arena *arena, size_t size);
/* The copy is NUL-terminated. */
ob_text ob_copy(ob_arena *arena, ob_text text);
ob_text ob_format(ob_arena *arena, const char *format, ...) OB_PRINTF(2);

ob_arena_mark ob_arena_here(const ob_arena *arena);
/* Frees what was allocated since `mark`: no older list may have grown meanwhile. */
void ob_arena_rewind(ob_arena *arena, ob_arena_mark mark);
/* Frees everything, but keeps some memory for the next round. */
void ob_arena_reset(ob_arena *arena);
void ob_arena_free(ob_arena *arena);
/* Makes all that was allocated in `from` belong to `to`. */
void ob_arena_move(ob_arena *to, ob_arena *from);

/* A zeroed list is empty. Growing moves its items. */
#define OB_LIST(type)                                                                              \
  struct {                                                                                         \
    type *items;                                                                                   \
    size_t count, capacity;                                                                        \
  }

typedef OB_LIST(int64_t) ob_integers;
typedef OB_LIST(ob_text) ob_texts;
typedef OB_LIST(char) ob_bytes;

/* Whether `list` now has room for `extra` more items. */
#define ob_reserve(arena, list, extra)                                                             \
  ((list)->capacity - (list)->count >= (extra) ||                                                  \
   ob_grow(arena, &(list)->items, &(list)->capacity, (list)->count, extra,                         \
           sizeof(__typeof__(*(list)->items))))

#define ob_push(arena, list, ...)                                                                  \
  (ob_reserve(arena, list, 1) ? (void)((list)->items[(list)->count++] = (__VA_ARGS__)) : (void)0)

/* A loop in which `item` points at each item in turn. */
#define OB_EACH(item, list)                                                                        \
  for (__typeof__(&*(list).items) item = (list).items; item && item < (list).items + (list).count; \
       item++)

bool ob_grow(ob_arena *arena, void *items_field, size_t *capacity, size_t count, size_t extra,
             size_t item_size);

static inline void ob_append(ob_arena *arena, ob_bytes *bytes, ob_text text) {
  if (!text.size || !ob_reserve(arena, bytes, text.size)) return;
  memcpy(bytes->items + bytes->count, text.data, text.size);
  bytes->count += text.size;
}

/* Leaves a NUL after the last byte. */
void ob_append_format(ob_arena *arena, ob_bytes *bytes, const char *format, ...) OB_PRINTF(3);

static inline ob_text ob_bytes_text(const ob_bytes *bytes) {
  return (ob_text){bytes->items, bytes->count};
}

#define ob_sort(list, compare)                                                                     \
  ((list)->count > 1 ? qsort((list)->items, (list)->count, sizeof *(list)->items, compare)         \
                     : (void)0)

/* Sorts ascending and drops repeats. */
void ob_integers_order(ob_integers *integers);
