#include "base/backoff.h"

#include "base/numbers.h"

int64_t ob_doubling_ms(int64_t failures, int64_t base_ms, int64_t cap_ms) {
  if (failures < 1) return 0;
  int64_t doublings = ob_min(failures - 1, 62);
  return base_ms > cap_ms >> doublings ? cap_ms : base_ms << doublings;
}

int64_t ob_backoff_ms(const ob_retry_policy *policy, int64_t failures, uint64_t chance) {
  int64_t wait = policy->schedule_size && failures > 0
                     ? policy->schedule_ms[ob_min(failures, (int64_t)policy->schedule_size) - 1]
                     : ob_doubling_ms(failures, policy->base_ms, policy->cap_ms);
  double fraction = (double)(chance >> 11) * 0x1p-53;
  return wait - (int64_t)((double)wait * policy->jitter * fraction);
}
