#include "base/json_write.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

#define EACH_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))

static bool is_plain(unsigned char byte) {
  return byte >= 0x20 && byte < 0x80 && byte != '"' && byte != '\\';
}

/* is_plain, for eight bytes at once. */
static bool all_plain(uint64_t word) {
  uint64_t quotes = word ^ EACH_BYTE('"'), backslashes = word ^ EACH_BYTE('\\');
  uint64_t borrows =
      (word - EACH_BYTE(0x20)) | (quotes - EACH_BYTE(1)) | (backslashes - EACH_BYTE(1));
  return !((word | borrows) & EACH_BYTE(0x80));
}

static char *write_escape(char *out, unsigned char byte) {
  static const char letters[] = {['\b'] = 'b', ['\f'] = 'f', ['\n'] = 'n', ['\r'] = 'r',
                                 ['\t'] = 't', ['"'] = '"',  ['\\'] = '\\'};
  *out++ = '\\';
  if (letters[byte]) {
    *out++ = letters[byte];
    return out;
  }
  ob_text_place(&out, OB_TEXT("u00"));
  *out++ = (char)('0' + (byte >> 4));
  *out++ = "0123456789abcdef"[byte & 0xF];
  return out;
}

/* Writes the characters that start before `stop`, and returns where it got to: NULL at bad UTF-8.
 */
static const char *write_characters(char **cursor, const char *at, const char *stop,
                                    const char *end) {
  char *out = *cursor;
  while (at < stop) {
    uint64_t word;
    while (stop - at >= 8 && (memcpy(&word, at, 8), all_plain(word))) {
      memcpy(out, &word, 8);
      out += 8;
      at += 8;
    }
    while (at < stop && is_plain((unsigned char)*at)) *out++ = *at++;
    while (at < stop && *at & 0x80) {
      size_t length = ob_utf8_character((ob_text){at, (size_t)(end - at)});
      if (!length) return NULL;
      while (length--) *out++ = *at++;
    }
    if (at < stop && !is_plain((unsigned char)*at)) out = write_escape(out, (unsigned char)*at++);
  }
  *cursor = out;
  return at;
}

/* In slices, so that the room reserved for the worst case, six bytes for one, stays small. */
bool ob_json_write_string(ob_arena *arena, ob_bytes *out, ob_text text) {
  enum { SLICE = 4096 };
  const char *start = text.size ? text.data : "", *at = start, *end = start + text.size;
  do {
    size_t size = end - at < SLICE ? (size_t)(end - at) : SLICE;
    if (!ob_reserve(arena, out, size * 6 + 8)) return true;
    char *cursor = out->items + out->count;
    if (at == start) *cursor++ = '"';
    at = write_characters(&cursor, at, at + size, end);
    if (!at) return false;
    if (at == end) *cursor++ = '"';
    out->count = (size_t)(cursor - out->items);
  } while (at < end);
  return true;
}

/* Writes `magnitude` with a point before its last `decimals` digits, if any. */
static void write_scaled(ob_arena *arena, ob_bytes *out, bool negative, uint64_t magnitude,
                         int decimals) {
  char digits[32], *end = digits + sizeof digits, *at = end;
  do {
    *--at = (char)('0' + magnitude % 10);
    magnitude /= 10;
    if (--decimals == 0) *--at = '.';
  } while (magnitude || decimals >= 0);
  if (negative) *--at = '-';
  ob_append(arena, out, (ob_text){at, (size_t)(end - at)});
}

void ob_json_write_integer(ob_arena *arena, ob_bytes *out, int64_t integer) {
  write_scaled(arena, out, integer < 0, integer < 0 ? -(uint64_t)integer : (uint64_t)integer, 0);
}

/* Most floats are short decimals, like 19.99. Digits below 2^53 and a power of ten up to 10^22 are
 * both exact, so their quotient is the very double that a reader makes of them. */
static bool write_short_decimal(ob_arena *arena, ob_bytes *out, double number) {
  double magnitude = fabs(number), power = 10;
  for (int decimals = 1; decimals <= 22 && magnitude * power < 0x1p53; decimals++) {
    uint64_t digits = (uint64_t)(magnitude * power + 0.5);
    if ((double)digits / power == magnitude) {
      write_scaled(arena, out, signbit(number), digits, decimals);
      return true;
    }
    power *= 10;
  }
  return false;
}

void ob_json_write_float(ob_arena *arena, ob_bytes *out, double number) {
  if (write_short_decimal(arena, out, number)) return;
  char text[48];
  snprintf(text, sizeof text, "%.17g", number);
  size_t whole = strspn(text, "-0123456789");
  const char *rest = text + whole;
  ob_append(arena, out, (ob_text){text, whole});
  if (*rest != 'e') { /* the locale's decimal point, of any length, or none at all */
    while (*rest && !isdigit((unsigned char)*rest)) rest++;
    ob_append(arena, out, *rest ? OB_TEXT(".") : OB_TEXT(".0"));
  }
  ob_append(arena, out, ob_text_of(rest));
}
