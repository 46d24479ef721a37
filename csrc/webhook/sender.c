#include "webhook/sender.h"

#include <stdlib.h>
#include <sys/resource.h>

#include "base/numbers.h"

enum {
  BURST = 32, /* requests started between two looks at the replies */
  FEWEST_REQUESTS = 8,
  MOST_REQUESTS = 4096,
};

/* OpenSSL frees its state when the process exits, even under a thread that uses it. So senders hold
 * this lock while they work, and an exit first waits for them and turns them away. */
static pthread_rwlock_t openssl_in_use = PTHREAD_RWLOCK_INITIALIZER;
static atomic_bool exiting;

static void before_exit(void) {
  exiting = true;
  pthread_rwlock_wrlock(&openssl_in_use);
  pthread_rwlock_unlock(&openssl_in_use);
}

static void watch_for_exit(void) { atexit(before_exit); }

/* Returns whether more may be waiting. */
static bool work(ob_sender *self) {
  ob_transport_advance(self->transport);
  int sent = 0;
  for (const ob_delivery *next; sent < BURST && (next = self->feed.take(self->feed.source)); sent++)
    ob_transport_send(self->transport, next);
  return sent == BURST;
}

/* For a box that is closed later in the exit, and would wait for these. */
static void give_all_back(ob_sender *self) {
  const ob_outcome outcome = {OB_UNREACHABLE, OB_TEXT("its worker exited")};
  ob_transport_give_back(self->transport, &outcome);
  for (const ob_delivery *next; (next = self->feed.take(self->feed.source));)
    self->feed.finish(self->feed.source, next->ticket, &outcome);
  ob_wait_readable(self->thread.bell, self->feed.bell, OB_NEVER);
}

static void run(void *owner) {
  ob_sender *self = owner;
  ob_bell_clear(self->thread.bell);
  while (!self->thread.stopping) {
    pthread_rwlock_rdlock(&openssl_in_use);
    bool works = !exiting, has_more = works && work(self);
    pthread_rwlock_unlock(&openssl_in_use);
    if (works) ob_transport_wait(self->transport, has_more ? 0 : OB_NEVER);
    else give_all_back(self);
  }
}

static void stop(void *sender, bool inherited) {
  ob_sender *self = sender;
  ob_thread_destroy(&self->thread);
  if (self->transport)
    (inherited || exiting ? ob_transport_abandon : ob_transport_free)(self->transport);
  self->transport = NULL;
}

static bool prepare(ob_sender *self, ob_feed feed, ob_error *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  self->feed = feed;
  self->transport = ob_transport_new(&self->reach, feed, error);
  if (!self->transport) return false;
  pthread_once(&once, watch_for_exit); /* after OpenSSL's own handler, so it runs before that */
  return ob_thread_init(&self->thread, run, self, error) &&
         ob_transport_watch(self->transport, self->thread.bell, error) &&
         ob_transport_watch(self->transport, feed.bell, error);
}

static bool start(void *sender, ob_feed feed, ob_error *error) {
  ob_sender *self = sender;
  if (self->transport || prepare(self, feed, error)) return ob_thread_start(&self->thread, error);
  stop(self, false);
  return false;
}

static void park(void *sender) { ob_thread_park(&((ob_sender *)sender)->thread); }

static void unpark(void *sender) { ob_thread_unpark(&((ob_sender *)sender)->thread); }

/* Half of the process's descriptors stay the host's. */
static int64_t count_connections(void) {
  struct rlimit files = {0};
  getrlimit(RLIMIT_NOFILE, &files);
  int64_t half = files.rlim_cur > INT32_MAX ? INT32_MAX : (int64_t)files.rlim_cur / 2;
  return ob_clamp(half, 2 * FEWEST_REQUESTS, 2 * MOST_REQUESTS);
}

ob_courier ob_sender_init(ob_sender *sender, ob_guard guard, const char *ca_file) {
  int64_t connections = count_connections();
  *sender = (ob_sender){.reach = {guard, ca_file, connections}};
  return (ob_courier){sender, connections / 2, start, park, unpark, stop};
}
