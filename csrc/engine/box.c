#include "engine/box.h"

#include <fcntl.h>
#include <openssl/crypto.h>
#include <unistd.h>

#include "engine/sweep.h"

enum { OPENING_SWEEP_PATIENCE_MS = 250, EXIT_PATIENCE_MS = 1000 };

/* For the handlers of forks and exits. The module is never unloaded, so those stay valid. */
static LIST_HEAD(, ob_box) open_boxes = LIST_HEAD_INITIALIZER(open_boxes);
static pthread_mutex_t open_boxes_lock = PTHREAD_MUTEX_INITIALIZER;

static void before_fork(void) {
  pthread_mutex_lock(&open_boxes_lock);
  ob_box *box;
  LIST_FOREACH(box, &open_boxes, link) {
    ob_box_enter(box);
    if (box->worker) ob_worker_park(box->worker);
    ob_thread_park(&box->flusher.thread);
    if (box->flusher.store) ob_store_park(box->flusher.store);
    pthread_mutex_lock(&box->setup.log.lock);
  }
}

static void in_parent(void) {
  ob_box *box;
  LIST_FOREACH(box, &open_boxes, link) {
    pthread_mutex_unlock(&box->setup.log.lock);
    ob_thread_unpark(&box->flusher.thread);
    if (box->worker) ob_worker_unpark(box->worker);
    ob_box_leave(box);
  }
  pthread_mutex_unlock(&open_boxes_lock);
}

/* The host's loop may be watching the bell, so its number stays. It starts rung, which brings the
 * child's Lua to a step. */
static void replace_bell(int bell) {
  int fresh = ob_bell_open(&(ob_error){0});
  if (fresh < 0) return;
  dup3(fresh, bell, O_CLOEXEC);
  close(fresh);
  ob_bell_ring(bell);
}

static void in_child(void) {
  ob_box *box;
  LIST_FOREACH(box, &open_boxes, link) {
    pthread_mutex_unlock(&box->setup.log.lock);
    if (box->worker) ob_worker_disown(box->worker);
    if (box->flusher.store) ob_flusher_disown(&box->flusher);
    if (box->bell >= 0) replace_bell(box->bell);
    while (box->setup.log.waiting) ob_log_drop(&box->setup.log);
    box->worker = NULL;
    box->ids = (ob_id_source){0};
    box->forks++;
    ob_box_leave(box);
  }
  pthread_mutex_unlock(&open_boxes_lock);
}

/* An exit may come from a signal handler, on the very thread that holds the lock. */
static bool lock_at_exit(pthread_mutex_t *lock) {
  for (int64_t deadline = ob_steady_ms() + EXIT_PATIENCE_MS; pthread_mutex_trylock(lock) != 0;) {
    if (ob_steady_ms() >= deadline) return false;
    ob_sleep_us(1000);
  }
  return true;
}

/* Servers' client libraries, and OpenSSL, free their state at exit even under a thread using it. */
static void before_exit(void) {
  if (!lock_at_exit(&open_boxes_lock)) return;
  ob_box *box;
  LIST_FOREACH(box, &open_boxes, link) {
    if (box->setup.driver->embedded || !lock_at_exit(&box->guard)) continue;
    if (box->worker) ob_worker_park(box->worker);
    ob_thread_park(&box->flusher.thread);
    ob_box_leave(box);
  }
  pthread_mutex_unlock(&open_boxes_lock);
}

/* OpenSSL registers its handler as it starts. Ours comes after that, and so runs before it. */
static void watch_for_exit(void) {
  OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CRYPTO_STRINGS, NULL);
  atexit(before_exit);
}

static void watch_for_forks(void) { pthread_atfork(before_fork, in_parent, in_child); }

static void configure(ob_box *box, const ob_box_options *options) {
  ob_setup *setup = &box->setup;
  box->bell = -1;
  box->kept.error = &box->error;
  pthread_mutex_init(&box->guard, NULL);
  ob_log_init(&setup->log, options->collects_log);
  setup->driver = options->driver;
  setup->store = options->store;
  setup->store.url = ob_copy(&box->kept, ob_text_of(options->store.url)).data;
  setup->courier = options->courier;
  setup->durability = options->sync ? OB_DURABLE : OB_REDOABLE;
  setup->flush_ms = options->flush_ms;
  setup->flush_events = options->flush_events;
  setup->lease_ms = options->lease_ms;
  setup->wait_ms = options->wait_ms;
  setup->spool_bytes = ob_max(options->spool_bytes, OB_SMALLEST_SPOOL);
  setup->retry = ob_read_retry(ob_json_parse(&box->kept, options->retry), &box->kept);
}

static bool connect_box(ob_box *box, const char *spool_dir, ob_error *error) {
  ob_setup *setup = &box->setup;
  if (box->error.code) return ob_fail_with(error, &box->error);
  ob_store *store = ob_store_new(setup->driver, setup->store);
  if (!store) return ob_fail_memory(error);
  ob_flusher_init(&box->flusher, setup, store);
  box->results.error = &store->error;

  store->patience_ms = setup->wait_ms;
  if (!ob_store_begin(store, OB_GLANCE, OB_REDOABLE)) return ob_store_end(store, false, error);
  if (!ob_place_spools(setup, store, spool_dir, error)) return false;
  /* Later connections must find this very store, and never make another. */
  if (store->file) setup->store.url = ob_copy(&box->kept, ob_text_of(store->file)).data;
  setup->store.create = store->options.create = false;
  box->flusher.threadless = store->shares_file;

  ob_sweeper sweeper = {0};
  store->patience_ms = OPENING_SWEEP_PATIENCE_MS;
  store->polite = true;
  ob_sweep(&sweeper, store, setup, true);
  ob_sweeper_free(&sweeper);
  return !box->error.code || ob_fail_with(error, &box->error);
}

ob_box *ob_box_open(const ob_box_options *options, ob_error *error) {
  static pthread_once_t forks = PTHREAD_ONCE_INIT, exits = PTHREAD_ONCE_INIT;
  pthread_once(&forks, watch_for_forks);
  if (!options->driver->embedded) pthread_once(&exits, watch_for_exit);
  ob_box *box = calloc(1, sizeof *box);
  if (!box) {
    ob_fail_memory(error);
    return NULL;
  }
  configure(box, options);
  pthread_mutex_lock(&open_boxes_lock);
  LIST_INSERT_HEAD(&open_boxes, box, link);
  pthread_mutex_unlock(&open_boxes_lock);

  ob_box_enter(box);
  bool connected = connect_box(box, options->spool_dir, error);
  ob_box_leave(box);
  if (connected) return box;
  ob_box_free(box);
  return NULL;
}

bool ob_box_close(ob_box *box, ob_error *error) {
  ob_box_enter(box);
  ob_worker_free(box->worker);
  box->worker = NULL;
  bool stored = !box->flusher.store || ob_flusher_close(&box->flusher, error);
  box->flusher.store = NULL;
  ob_box_leave(box);
  return stored;
}

void ob_box_free(ob_box *box) {
  ob_box_close(box, &(ob_error){0});
  pthread_mutex_lock(&open_boxes_lock);
  LIST_REMOVE(box, link);
  pthread_mutex_unlock(&open_boxes_lock);
  if (box->bell >= 0) close(box->bell);
  ob_log_destroy(&box->setup.log);
  ob_catalog_free(&box->catalog);
  ob_arena_free(&box->kept);
  pthread_mutex_destroy(&box->guard);
  free(box);
}

void ob_box_stamp(ob_box *box, ob_event *event, ob_text dedupe_key, ob_id *id) {
  event->created_at = ob_clock_now(&box->setup.clock);
  *id = dedupe_key.size ? ob_id_named(event->tenant, dedupe_key)
                        : ob_id_next(&box->ids, event->created_at);
  event->id = ob_id_text(id);
}

ob_session ob_box_begin_session(ob_box *box) {
  ob_box_enter(box);
  return (ob_session){ob_flusher_borrow(&box->flusher), &box->setup, &box->catalog, &box->results};
}

ob_arena ob_box_end_session(ob_box *box) {
  ob_arena results = {0};
  ob_arena_move(&results, &box->results);
  ob_arena_move(&results, &box->flusher.store->arena);
  ob_flusher_give_back(&box->flusher);
  ob_box_leave(box);
  return results;
}

ob_worker *ob_box_worker(ob_box *box, ob_error *error) {
  if (box->bell < 0) {
    pthread_mutex_lock(&box->setup.log.lock);
    box->bell = box->setup.log.bell = ob_bell_open(error);
    pthread_mutex_unlock(&box->setup.log.lock);
  }
  if (!box->worker && box->bell >= 0) box->worker = ob_worker_new(&box->setup, box->bell, error);
  return box->worker;
}
