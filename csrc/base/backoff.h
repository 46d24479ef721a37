/* How long to wait after a failure. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { OB_DEFAULT_BASE_MS = 1000, OB_DEFAULT_CAP_MS = 300000 };

typedef struct {
  int64_t attempts; /* a delivery is dead after this many failures */
  int64_t base_ms, cap_ms;
  double jitter;              /* each wait is shortened by up to this fraction */
  const int64_t *schedule_ms; /* borrowed; replaces the doubling, and its last wait repeats */
  size_t schedule_size;
} ob_retry_policy;

/* 0, base, 2 base, 4 base, ... up to the cap. */
int64_t ob_doubling_ms(int64_t failures, int64_t base_ms, int64_t cap_ms);

/* The wait after that many failures. `chance` is any well-mixed number. */
int64_t ob_backoff_ms(const ob_retry_policy *policy, int64_t failures, uint64_t chance);
