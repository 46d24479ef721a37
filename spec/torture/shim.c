/* Preloaded into the tortured processes. They share a wall clock that the driver can step, by the
 * seconds in the file that OUTBOX_CLOCK_FILE names, and they never outlive the driver. */
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static const volatile int64_t *offset;
static int (*real_clock_gettime)(clockid_t, struct timespec *);

__attribute__((constructor)) static void join_run(void) {
  if (offset) return;
  *(void **)&real_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
  const char *path = getenv("OUTBOX_CLOCK_FILE");
  int fd = path ? open(path, O_RDONLY) : -1;
  offset = mmap(NULL, sizeof *offset, PROT_READ, MAP_SHARED, fd, 0);
  if (offset == MAP_FAILED) abort();
  close(fd);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  setpgid(0, 0); /* so that one signal reaches its forked children too */
}

int clock_gettime(clockid_t clock, struct timespec *now) {
  join_run(); /* another library's constructor may be first */
  int result = real_clock_gettime(clock, now);
  if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE) now->tv_sec += *offset;
  return result;
}

int gettimeofday(struct timeval *now, void *zone) {
  (void)zone;
  struct timespec exact;
  int result = clock_gettime(CLOCK_REALTIME, &exact);
  *now = (struct timeval){exact.tv_sec, exact.tv_nsec / 1000};
  return result;
}

time_t time(time_t *copy) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  if (copy) *copy = now.tv_sec;
  return now.tv_sec;
}
