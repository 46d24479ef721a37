#include "base/json_write.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

static bool is_plain(unsigned char byte) {
  return byte >= 0x20 && byte < 0x80 && byte != '"' && byte != '\\';
}

/* is_plain, for eight bytes at once. */
static bool all_plain(uint64_t word) {
  uint64_t quotes = word ^ OB_EACH_BYTE('"'), backslashes = word ^ OB_EACH_BYTE('\\');
  uint64_t borrows =
      (word - OB_EACH_BYTE(0x20)) | (quotes - OB_EACH_BYTE(1)) | (backslashes - OB_EACH_BYTE(1));
  return !((word | borrows) & OB_EACH_BYTE(0x80));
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

/* Copies text that needs no escape, in a few overlapping words. False if it does need one. */
static inline bool copy_plain(char *out, ob_text text) {
  uint64_t word;
  if (text.size >= 8) {
    for (size_t at = 0;; at = at + 16 <= text.size ? at + 8 : text.size - 8) {
      memcpy(&word, text.data + at, 8);
      memcpy(out + at, &word, 8);
      if (!all_plain(word)) return false;
      if (at == text.size - 8) return true;
    }
  }
  if (text.size >= 4) {
    uint32_t head, tail;
    memcpy(&head, text.data, 4);
    memcpy(&tail, text.data + text.size - 4, 4);
    memcpy(out, &head, 4);
    memcpy(out + text.size - 4, &tail, 4);
    return all_plain((uint64_t)head << 32 | tail);
  }
  for (size_t at = 0; at < text.size; at++)
    if (!is_plain((unsigned char)(out[at] = text.data[at]))) return false;
  return true;
}

/* In slices, so that the room reserved for the worst case, six bytes for one, stays small. */
__attribute__((noinline)) static bool write_escaped(ob_arena *arena, ob_bytes *out, ob_text text) {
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

bool ob_json_write_string(ob_arena *arena, ob_bytes *out, ob_text text) {
  if (out->capacity - out->count < text.size + 2) return write_escaped(arena, out, text);
  char *start = out->items + out->count;
  if (!copy_plain(start + 1, text)) return write_escaped(arena, out, text);
  start[0] = start[text.size + 1] = '"';
  out->count += text.size + 2;
  return true;
}

/* Writes `magnitude` with a point before its last `decimals` digits. */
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

/* Two digits for each division, and one copy of fixed size. */
void ob_json_write_integer(ob_arena *arena, ob_bytes *out, int64_t integer) {
  enum { LONGEST = 24 };
  if (!ob_reserve(arena, out, LONGEST)) return;
  char digits[2 * LONGEST] = "", *end = digits + LONGEST, *at = end;
  uint64_t magnitude = integer < 0 ? -(uint64_t)integer : (uint64_t)integer;
  do {
    unsigned pair = (unsigned)(magnitude % 100);
    *--at = (char)('0' + pair % 10);
    *--at = (char)('0' + pair / 10);
    magnitude /= 100;
  } while (magnitude);
  at += *at == '0';
  if (integer < 0) *--at = '-';
  memcpy(out->items + out->count, at, LONGEST);
  out->count += (size_t)(end - at);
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

/* Seventeen digits tell any two doubles apart. At everyday sizes, 128 bits give them exactly. */
static bool write_long_decimal(ob_arena *arena, ob_bytes *out, double number) {
  const uint64_t seventeen_digits = UINT64_C(10000000000000000);
  if (fabs(number) < 1e-5 || fabs(number) >= 1e15) return false;
  int exponent, decimals = 0;
  __uint128_t scaled = (uint64_t)(frexp(fabs(number), &exponent) * 0x1p53);
  int shift = 53 - exponent;
  for (__uint128_t enough = (__uint128_t)seventeen_digits << shift; scaled < enough; decimals++)
    scaled *= 10;
  write_scaled(arena, out, signbit(number), (uint64_t)((scaled >> (shift - 1)) + 1) >> 1, decimals);
  return true;
}

void ob_json_write_float(ob_arena *arena, ob_bytes *out, double number) {
  if (write_short_decimal(arena, out, number) || write_long_decimal(arena, out, number)) return;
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
