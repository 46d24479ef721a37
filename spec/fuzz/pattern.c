/* Patterns, against fnmatch. The input is a pattern, a space, and an event type. */
#include <fnmatch.h>

#include "engine/definition.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const uint8_t *space = memchr(data, ' ', size);
  if (!space) return 0;
  ob_text pattern = text_of(data, (size_t)(space - data));
  ob_text type = text_of(space + 1, size - pattern.size - 1);
  bool matches = ob_pattern_matches(pattern, type);
  if (memchr(data, '\0', size)) return 0;

  ob_arena arena = {.error = &(ob_error){0}};
  ob_bytes glob = {0};
  for (size_t i = 0; i < pattern.size; i++) {
    if (pattern.data[i] != '*' || i + 1 < pattern.size) ob_push(&arena, &glob, '\\');
    ob_push(&arena, &glob, pattern.data[i]);
  }
  ob_push(&arena, &glob, '\0');
  assert(matches == (fnmatch(glob.items, ob_copy(&arena, type).data, 0) == 0));
  ob_arena_free(&arena);
  return 0;
}
