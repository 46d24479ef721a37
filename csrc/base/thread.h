/* Background threads, and the bells that wake them. */
#pragma once

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>

#include "base/error.h"

/* A descriptor that is readable from when it is rung until it is cleared. -1 on failure. */
int ob_bell_open(ob_error *error);
void ob_bell_ring(int bell);
void ob_bell_clear(int bell);

/* Waits until either descriptor is readable, a signal arrives, or the time is up. -1 is ignored. */
void ob_wait_readable(int first, int second, int64_t timeout_ms);

/* Keeps a library that writes through OpenSSL from raising SIGPIPE on one of the host's threads. */
typedef struct {
  sigset_t sigpipe, saved;
  bool active;
} ob_muffle;

/* Does nothing unless `needed`. Ending it swallows a signal that came meanwhile. */
ob_muffle ob_muffle_begin(bool needed);
void ob_muffle_end(const ob_muffle *muffle);

/* A thread that can be stopped and started again, as a fork requires. Its function keeps all state
 * in the owner, sleeps on `bell`, and returns soon after `stopping` is set. */
typedef struct {
  void (*run)(void *owner);
  void *owner;
  int bell;
  atomic_bool stopping;
  bool running, parked;
  pthread_t handle;
} ob_thread;

bool ob_thread_init(ob_thread *thread, void (*run)(void *owner), void *owner, ob_error *error);
/* Does nothing if it runs. The thread blocks every signal, so the host's stay the host's. */
bool ob_thread_start(ob_thread *thread, ob_error *error);
void ob_thread_stop(ob_thread *thread);
/* Stops it for the length of a fork. Unparking starts it only if it ran. */
void ob_thread_park(ob_thread *thread);
void ob_thread_unpark(ob_thread *thread);
void ob_thread_destroy(ob_thread *thread);
