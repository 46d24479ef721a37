/* What the module's allocations and system calls go to. The linker's --wrap dictates the names. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <sys/mman.h>

#include "faults.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#define WRAP(type, name, ...)                                                                      \
  type __real_##name(__VA_ARGS__);                                                                 \
  type __wrap_##name(__VA_ARGS__);                                                                 \
  type __wrap_##name(__VA_ARGS__)

atomic_long live_blocks;

/* Any allocation in an arena may be the one that needs a new chunk. */
void *ob_alloc(ob_arena *arena, size_t size) {
  if (!fault_strikes(OUR_ALLOCATION)) return real_ob_alloc(arena, size);
  ob_fail_memory(arena->error);
  return NULL;
}

static void *counted(void *block) {
  live_blocks += block != NULL;
  return block;
}

WRAP(void *, malloc, size_t size) {
  return fault_strikes(OUR_ALLOCATION) ? NULL : counted(__real_malloc(size));
}

WRAP(void *, calloc, size_t count, size_t size) {
  return fault_strikes(OUR_ALLOCATION) ? NULL : counted(__real_calloc(count, size));
}

WRAP(void *, realloc, void *old, size_t size) {
  if (fault_strikes(OUR_ALLOCATION)) return NULL;
  return old ? __real_realloc(old, size) : counted(__real_realloc(NULL, size));
}

WRAP(void, free, void *block) {
  live_blocks -= block != NULL;
  __real_free(block);
}

static bool fails_with(int cause) {
  if (!fault_strikes(OUR_SYSTEM_CALL)) return false;
  errno = cause;
  return true;
}

WRAP(int, open, const char *path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return fails_with(EMFILE) ? -1 : __real_open(path, flags, mode);
}

WRAP(void *, mmap, void *start, size_t size, int access, int flags, int fd, off_t offset) {
  return fails_with(ENOMEM) ? MAP_FAILED : __real_mmap(start, size, access, flags, fd, offset);
}

WRAP(int, flock, int fd, int action) { return fails_with(ENOLCK) ? -1 : __real_flock(fd, action); }

WRAP(int, posix_fallocate, int fd, off_t offset, off_t size) {
  return fails_with(ENOSPC) ? ENOSPC : __real_posix_fallocate(fd, offset, size);
}

WRAP(int, eventfd, unsigned count, int flags) {
  return fails_with(EMFILE) ? -1 : __real_eventfd(count, flags);
}

WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
     void *argument) {
  return fails_with(EAGAIN) ? EAGAIN : __real_pthread_create(thread, attributes, run, argument);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
