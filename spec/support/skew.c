/* Preloaded, it gives a process a wall clock that is CLOCK_SKEW_SECONDS off the machine's. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
  int result = (int)syscall(SYS_clock_gettime, clock, time);
  if (result != 0 || (clock != CLOCK_REALTIME && clock != CLOCK_REALTIME_COARSE)) return result;
  const char *skew = getenv("CLOCK_SKEW_SECONDS");
  if (skew) time->tv_sec += strtol(skew, NULL, 10);
  return result;
}
