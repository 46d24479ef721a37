/* Small arithmetic that every layer needs. */
#pragma once

#include <stdint.h>

#define OB_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* An instant after all others. It survives arithmetic, and a trip through a double. */
#define OB_NEVER (INT64_C(1) << 52)

static inline int64_t ob_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t ob_max(int64_t a, int64_t b) { return a > b ? a : b; }

static inline int64_t ob_clamp(int64_t value, int64_t low, int64_t high) {
  return ob_min(ob_max(value, low), high);
}

static inline int ob_compare(int64_t a, int64_t b) { return (a > b) - (a < b); }
