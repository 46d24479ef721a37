/* Time, in milliseconds. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

/* The wall clock as one box sees it. Only tests move it. */
typedef struct {
  _Atomic int64_t offset_ms;
} ob_clock;

/* Since the epoch. It may step. */
int64_t ob_system_ms(void);

static inline int64_t ob_clock_now(const ob_clock *clock) {
  return ob_system_ms() + clock->offset_ms;
}

/* Since some point in the past. It never steps, and it counts the time a machine is suspended. */
int64_t ob_steady_ms(void);

void ob_sleep_us(int64_t microseconds);
