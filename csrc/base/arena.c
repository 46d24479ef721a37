#include "base/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"

/* AddressSanitizer is told which bytes of a chunk are given out, and gets a gap after each run. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
enum { GAP = 8 };
#define FORBID(start, size) ASAN_POISON_MEMORY_REGION(start, size)
#define ALLOW(start, size) ASAN_UNPOISON_MEMORY_REGION(start, size)
#else
enum { GAP = 0 };
#define FORBID(start, size) (void)0
#define ALLOW(start, size) (void)0
#endif

enum { FIRST_CHUNK = 8 << 10, LARGEST_ORDINARY_CHUNK = 512 << 10, SPARE_BYTES = 4 << 20 };

struct ob_chunk {
  ob_chunk *next;
  size_t size, offset;
  alignas(max_align_t) char bytes[];
};

static void empty_from(ob_chunk *chunk, size_t offset) {
  chunk->offset = offset;
  FORBID(chunk->bytes + offset, chunk->size - offset);
}

static ob_chunk *find_chunk(ob_arena *arena, size_t size) {
  for (ob_chunk **link = &arena->spare; *link; link = &(*link)->next) {
    ob_chunk *chunk = *link;
    if (chunk->size < size) continue;
    *link = chunk->next;
    return chunk;
  }
  size_t ordinary = arena->used ? arena->used->size * 2 : FIRST_CHUNK;
  if (ordinary > LARGEST_ORDINARY_CHUNK) ordinary = LARGEST_ORDINARY_CHUNK;
  if (size < ordinary) size = ordinary;
  ob_chunk *chunk = malloc(sizeof *chunk + size);
  if (!chunk) return NULL;
  chunk->size = size;
  empty_from(chunk, 0);
  return chunk;
}

void *ob_alloc(ob_arena *arena, size_t size) {
  size_t room = (size + GAP + alignof(int64_t) - 1) & ~(alignof(int64_t) - 1);
  ob_chunk *chunk = arena->used;
  if (!chunk || chunk->size - chunk->offset < room) {
    chunk = find_chunk(arena, room);
    if (!chunk) {
      ob_fail_memory(arena->error);
      return NULL;
    }
    chunk->next = arena->used;
    arena->used = chunk;
  }
  char *start = chunk->bytes + chunk->offset;
  chunk->offset += room;
  ALLOW(start, size);
  return start;
}

ob_text ob_copy(ob_arena *arena, ob_text text) {
  char *cursor = text.size ? ob_alloc(arena, text.size + 1) : NULL;
  if (!cursor) return OB_TEXT("");
  cursor[text.size] = '\0';
  return ob_text_place(&cursor, text);
}

ob_arena_mark ob_arena_here(const ob_arena *arena) {
  return (ob_arena_mark){arena->used, arena->used ? arena->used->offset : 0};
}

void ob_arena_rewind(ob_arena *arena, ob_arena_mark mark) {
  while (arena->used != mark.chunk) {
    ob_chunk *chunk = arena->used;
    arena->used = chunk->next;
    chunk->next = arena->spare;
    arena->spare = chunk;
    empty_from(chunk, 0);
  }
  if (mark.chunk) empty_from(mark.chunk, mark.offset);
}

static void free_all_but(ob_arena *arena, size_t room) {
  ob_arena_rewind(arena, (ob_arena_mark){0});
  for (ob_chunk **link = &arena->spare; *link;) {
    ob_chunk *chunk = *link;
    if (chunk->size <= room) {
      room -= chunk->size;
      link = &chunk->next;
    } else {
      *link = chunk->next;
      free(chunk);
    }
  }
}

void ob_arena_reset(ob_arena *arena) { free_all_but(arena, SPARE_BYTES); }

void ob_arena_free(ob_arena *arena) { free_all_but(arena, 0); }

void ob_arena_move(ob_arena *to, ob_arena *from) {
  ob_chunk **last = &to->used;
  while (*last) last = &(*last)->next;
  *last = from->used;
  from->used = NULL;
}

bool ob_grow(ob_arena *arena, void *items_field, size_t *capacity, size_t count, size_t extra,
             size_t item_size) {
  size_t wanted = *capacity ? *capacity * 2 : 8;
  if (wanted < count + extra) wanted = count + extra;
  void *old, *grown = ob_alloc(arena, wanted * item_size);
  if (!grown) return false;
  memcpy(&old, items_field, sizeof old);
  if (count) memcpy(grown, old, count * item_size);
  memcpy(items_field, &grown, sizeof grown);
  *capacity = wanted;
  return true;
}

__attribute__((format(printf, 3, 0))) static void
append_formatted(ob_arena *arena, ob_bytes *bytes, const char *format, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  size_t size = (size_t)vsnprintf(NULL, 0, format, arguments);
  if (ob_reserve(arena, bytes, size + 1)) {
    vsnprintf(bytes->items + bytes->count, size + 1, format, again);
    bytes->count += size;
  }
  va_end(again);
}

void ob_append_format(ob_arena *arena, ob_bytes *bytes, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  append_formatted(arena, bytes, format, arguments);
  va_end(arguments);
}

ob_text ob_format(ob_arena *arena, const char *format, ...) {
  ob_bytes bytes = {0};
  va_list arguments;
  va_start(arguments, format);
  append_formatted(arena, &bytes, format, arguments);
  va_end(arguments);
  return bytes.items ? ob_bytes_text(&bytes) : OB_TEXT("");
}

static int compare_integers(const void *a, const void *b) {
  return ob_compare(*(const int64_t *)a, *(const int64_t *)b);
}

void ob_integers_order(ob_integers *integers) {
  int64_t *items = integers->items;
  size_t sorted = 1, kept = 1;
  if (integers->count < 2) return;
  while (sorted < integers->count && items[sorted - 1] <= items[sorted]) sorted++;
  if (sorted < integers->count) qsort(items, integers->count, sizeof *items, compare_integers);
  for (size_t i = 1; i < integers->count; i++)
    if (items[i] != items[kept - 1]) items[kept++] = items[i];
  integers->count = kept;
}
