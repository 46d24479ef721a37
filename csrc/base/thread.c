#include "base/thread.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/numbers.h"

int ob_bell_open(ob_error *error) {
  int bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (bell < 0) ob_fail_errno(error, "create", "an eventfd");
  return bell;
}

void ob_bell_ring(int bell) { eventfd_write(bell, 1); }

void ob_bell_clear(int bell) {
  eventfd_t rings;
  eventfd_read(bell, &rings);
}

void ob_wait_readable(int first, int second, int64_t timeout_ms) {
  struct pollfd watched[] = {{.fd = first, .events = POLLIN}, {.fd = second, .events = POLLIN}};
  poll(watched, OB_COUNT(watched), (int)ob_clamp(timeout_ms, 0, INT32_MAX));
}

ob_muffle ob_muffle_begin(bool needed) {
  ob_muffle muffle = {.active = needed};
  if (!needed) return muffle;
  sigemptyset(&muffle.sigpipe);
  sigaddset(&muffle.sigpipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &muffle.sigpipe, &muffle.saved);
  return muffle;
}

void ob_muffle_end(const ob_muffle *muffle) {
  if (!muffle->active || sigismember(&muffle->saved, SIGPIPE)) return;
  sigtimedwait(&muffle->sigpipe, NULL, &(struct timespec){0});
  pthread_sigmask(SIG_SETMASK, &muffle->saved, NULL);
}

bool ob_thread_init(ob_thread *thread, void (*run)(void *owner), void *owner, ob_error *error) {
  int bell = ob_bell_open(error);
  if (bell >= 0) *thread = (ob_thread){.run = run, .owner = owner, .bell = bell};
  return bell >= 0;
}

static void *enter(void *argument) {
  ob_thread *thread = argument;
  thread->run(thread->owner);
  return NULL;
}

bool ob_thread_start(ob_thread *thread, ob_error *error) {
  if (thread->running) return true;
  sigset_t all, saved;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &saved);
  int failure = pthread_create(&thread->handle, NULL, enter, thread);
  pthread_sigmask(SIG_SETMASK, &saved, NULL);
  thread->running = !failure;
  errno = failure;
  return thread->running || ob_fail_errno(error, "start", "a thread");
}

void ob_thread_stop(ob_thread *thread) {
  if (!thread->running) return;
  thread->stopping = true;
  ob_bell_ring(thread->bell);
  pthread_join(thread->handle, NULL);
  thread->running = false;
  thread->stopping = false;
}

void ob_thread_park(ob_thread *thread) {
  thread->parked = thread->running;
  ob_thread_stop(thread);
}

/* A failure here has nobody to go to. The owner's next start tries again, and reports it. */
void ob_thread_unpark(ob_thread *thread) {
  if (thread->parked) ob_thread_start(thread, &(ob_error){0});
  thread->parked = false;
}

void ob_thread_destroy(ob_thread *thread) {
  if (!thread->run) return;
  ob_thread_stop(thread);
  close(thread->bell);
  *thread = (ob_thread){0};
}
