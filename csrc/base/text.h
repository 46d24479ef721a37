/* Borrowed runs of bytes, and the UTF-8 rules for them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Not NUL-terminated unless its source says so. `data` may be NULL when `size` is 0. */
typedef struct {
  const char *data;
  size_t size;
} ob_text;

#define OB_TEXT(literal) ((ob_text){"" literal, sizeof(literal) - 1})
/* The two arguments of "%.*s". */
#define OB_SHOW(text) (int)(text).size, ((text).data ? (text).data : "")

/* For testing eight bytes at once. */
#define OB_EACH_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))

static inline ob_text ob_text_of(const char *string) { return (ob_text){string, strlen(string)}; }

static inline bool ob_text_starts(ob_text text, ob_text prefix) {
  return text.size >= prefix.size && (!prefix.size || !memcmp(text.data, prefix.data, prefix.size));
}

static inline bool ob_text_equal(ob_text a, ob_text b) {
  return a.size == b.size && ob_text_starts(a, b);
}

/* Copies `text` to `*cursor`, which it advances, and returns the copy. */
static inline ob_text ob_text_place(char **cursor, ob_text text) {
  char *copy = *cursor;
  if (text.size) memcpy(copy, text.data, text.size);
  *cursor += text.size;
  return (ob_text){copy, text.size};
}

/* Stable across releases and machines: spools and lanes depend on it. */
uint64_t ob_hash(ob_text text, uint64_t seed);

/* The length of the well-formed character that starts `text`, or 0. `text` is not empty. */
size_t ob_utf8_character(ob_text text);

/* How many leading bytes are UTF-8 without NUL, which every store can hold. */
size_t ob_utf8_span(ob_text text);

/* Writes as much of `text` as fits in `room`, with U+FFFD for what no store can hold. */
ob_text ob_utf8_repair(ob_text text, char *out, size_t room);
