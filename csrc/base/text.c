#include "base/text.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

/* The seed is spread first: XXH3 lets seeds that differ little cancel a difference in short text.
 */
uint64_t ob_hash(ob_text text, uint64_t seed) {
  return XXH3_64bits_withSeed(text.data, text.size, seed * UINT64_C(0x9E3779B97F4A7C15));
}

size_t ob_utf8_character(ob_text text) {
  const unsigned char *bytes = (const unsigned char *)text.data;
  unsigned lead = bytes[0];
  if (lead < 0x80) return 1;
  size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if (lead < 0xC2 || lead > 0xF4 || text.size < length) return 0;
  /* The second byte's range rules out overlong forms, surrogates and what is past U+10FFFF. */
  unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  if (bytes[1] < low || bytes[1] > high) return 0;
  for (size_t i = 2; i < length; i++)
    if ((bytes[i] & 0xC0) != 0x80) return 0;
  return length;
}

/* Whether the next eight bytes are all ASCII, and none is NUL. */
static bool is_ascii_word(const char *bytes) {
  uint64_t word;
  memcpy(&word, bytes, sizeof word);
  return !((word | (word - OB_EACH_BYTE(1))) & OB_EACH_BYTE(0x80));
}

size_t ob_utf8_span(ob_text text) {
  size_t at = 0;
  while (at < text.size && text.data[at]) {
    size_t left = text.size - at, length = 1;
    if (text.data[at] & 0x80) length = ob_utf8_character((ob_text){text.data + at, left});
    else if (left >= 8 && is_ascii_word(text.data + at)) length = 8;
    if (!length) break;
    at += length;
  }
  return at;
}

ob_text ob_utf8_repair(ob_text text, char *out, size_t room) {
  char *cursor = out;
  while (text.size) {
    size_t length = text.data[0] ? ob_utf8_character(text) : 0;
    ob_text character = length ? (ob_text){text.data, length} : OB_TEXT("\xEF\xBF\xBD");
    if ((size_t)(cursor - out) + character.size > room) break;
    ob_text_place(&cursor, character);
    if (!length) length = 1;
    text = (ob_text){text.data + length, text.size - length};
  }
  return (ob_text){out, (size_t)(cursor - out)};
}
