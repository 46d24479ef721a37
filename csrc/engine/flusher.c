#include "engine/flusher.h"

#include <inttypes.h>

enum {
  THREAD_PATIENCE_MS = 50, /* short, since the emitter may want the connection */
  FIRST_PAUSE_MS = 5,
  LONGEST_PAUSE_MS = 1000,
  TIDY_MS = 1000,
  ROOM_POLL_US = 200,
  GAP_US = 100,
};

void ob_flusher_init(ob_flusher *flusher, ob_setup *setup, ob_store *store) {
  *flusher = (ob_flusher){
      .setup = setup, .store = store, .lock = PTHREAD_MUTEX_INITIALIZER, .ring_at = OB_NEVER};
}

ob_store *ob_flusher_borrow(ob_flusher *flusher) {
  flusher->wanting++;
  pthread_mutex_lock(&flusher->lock);
  flusher->wanting--;
  flusher->store->patience_ms = flusher->setup->wait_ms;
  flusher->store->polite = false;
  return flusher->store;
}

void ob_flusher_give_back(ob_flusher *flusher) {
  if (flusher->store->shares_file) flusher->threadless = true;
  pthread_mutex_unlock(&flusher->lock);
}

/* Under the lock. */
static bool store_batch(ob_flusher *flusher) {
  int64_t emitted = flusher->emitted, written = ob_spool_written(&flusher->spool);
  flusher->trouble.code = OB_OK;
  if (!ob_spool_is_empty(&flusher->spool) &&
      !ob_append_spool(flusher->store, &flusher->spool, &flusher->drain, flusher->setup->durability,
                       &flusher->trouble))
    return false;
  if (ob_spool_released(&flusher->spool) >= written) flusher->flushed = emitted;
  if (flusher->drain.damaged)
    ob_say(&flusher->setup->log, OB_ERROR, OB_NO_TOPIC, "%" PRId64 " bytes of %s were overwritten",
           flusher->drain.damaged, flusher->spool.path);
  flusher->drain.damaged = 0;
  return true;
}

/* The host may create its tables in the file at any time. */
static bool file_is_shared(ob_flusher *flusher) {
  ob_store *store = flusher->store;
  if (store->driver->embedded) {
    ob_store_begin(store, OB_SNAPSHOT, OB_REDOABLE);
    ob_store_end(store, false, &(ob_error){0});
  }
  return store->shares_file;
}

typedef struct {
  int64_t failures, since;
  bool reported, untidy;
} progress;

static void report(ob_flusher *flusher, progress *state, bool stored) {
  ob_log *log = &flusher->setup->log;
  if (stored) {
    if (state->reported) ob_say(log, OB_INFO, OB_NO_TOPIC, "events are being stored again");
    *state = (progress){.untidy = true};
    return;
  }
  if (!state->failures) state->since = ob_steady_ms();
  /* Waiting for a lock is pause enough. A longer one would leave the lock idle. */
  state->failures = flusher->trouble.code == OB_BUSY ? 1 : state->failures + 1;
  bool brief =
      flusher->trouble.code == OB_BUSY && ob_steady_ms() - state->since < flusher->setup->wait_ms;
  if (state->reported || brief) return;
  ob_say(log, OB_WARN, OB_NO_TOPIC, "events wait in the spool: %s", flusher->trouble.message);
  state->reported = true;
}

static void work(ob_flusher *flusher, progress *state, bool only_tidy) {
  while (flusher->wanting && !flusher->thread.stopping) ob_sleep_us(ROOM_POLL_US);
  pthread_mutex_lock(&flusher->lock);
  flusher->store->patience_ms = THREAD_PATIENCE_MS;
  if (file_is_shared(flusher)) flusher->threadless = true;
  else if (only_tidy) state->untidy = ob_store_tidy(flusher->store);
  else report(flusher, state, store_batch(flusher));
  if (ob_spool_is_unlinked(&flusher->spool)) flusher->spool_is_lost = true;
  pthread_mutex_unlock(&flusher->lock);
  /* An embedded store has one lock and no queue for it. A worker gets in only between flushes. */
  if (flusher->setup->driver->embedded) ob_sleep_us(GAP_US);
}

/* Sleeps until `count` events were emitted in all, or the deadline. Returns whether they were. */
static bool await_events(ob_flusher *flusher, int64_t count, int64_t deadline) {
  flusher->ring_at = count;
  for (int64_t now; flusher->emitted < count && !flusher->thread.stopping &&
                    (now = ob_steady_ms()) < deadline;) {
    ob_wait_readable(flusher->thread.bell, -1, deadline - now);
    ob_bell_clear(flusher->thread.bell);
    if (flusher->ring_at != count) break; /* the emitter needs room */
  }
  flusher->ring_at = OB_NEVER;
  return flusher->emitted >= count;
}

static void run(void *owner) {
  ob_flusher *flusher = owner;
  const ob_setup *setup = flusher->setup;
  progress state = {0};
  int64_t oldest = ob_steady_ms(); /* no buffered event came before this */
  while (!flusher->thread.stopping && !flusher->threadless) {
    if (state.failures) {
      await_events(flusher, OB_NEVER,
                   ob_steady_ms() +
                       ob_doubling_ms(state.failures, FIRST_PAUSE_MS, LONGEST_PAUSE_MS));
    } else {
      if (flusher->emitted == flusher->flushed) {
        int64_t tidy_at = state.untidy ? ob_steady_ms() + TIDY_MS : OB_NEVER;
        if (!await_events(flusher, flusher->flushed + 1, tidy_at)) {
          if (!flusher->thread.stopping) work(flusher, &state, true);
          continue;
        }
        oldest = ob_steady_ms();
      }
      await_events(flusher, flusher->flushed + setup->flush_events, oldest + setup->flush_ms);
    }
    if (flusher->thread.stopping) break;
    int64_t started = ob_steady_ms(), emitted = flusher->emitted;
    if (emitted > flusher->flushed || state.failures) work(flusher, &state, false);
    if (flusher->flushed >= emitted) oldest = started;
  }
}

/* A lost connection gets a second try: the spool's mark says whether its commit happened. */
static bool store_all(ob_flusher *flusher, ob_error *error) {
  for (bool retried = false; flusher->flushed < flusher->emitted;) {
    if (store_batch(flusher)) continue;
    if (retried || flusher->trouble.code != OB_UNAVAILABLE)
      return ob_fail_with(error, &flusher->trouble);
    retried = true;
  }
  return true;
}

bool ob_flusher_flush(ob_flusher *flusher, ob_error *error) {
  if (flusher->flushed == flusher->emitted) return true;
  ob_flusher_borrow(flusher);
  bool stored = store_all(flusher, error);
  ob_flusher_give_back(flusher);
  return stored;
}

static void flush_without_waiting(ob_flusher *flusher) {
  ob_store *store = ob_flusher_borrow(flusher);
  store->patience_ms = 0;
  store->polite = true;
  store_all(flusher, &(ob_error){0});
  ob_flusher_give_back(flusher);
}

/* A spool whose file was deleted is replaced as soon as it is empty. */
static bool open_spool(ob_flusher *flusher, ob_error *error) {
  ob_store *store = ob_flusher_borrow(flusher);
  bool opened = !flusher->spool.header || store_all(flusher, error);
  if (opened) {
    ob_spool fresh;
    opened = ob_spool_create(&fresh, flusher->setup, error);
    if (opened && flusher->spool.header) ob_retire_spool(store, &flusher->spool);
    if (opened) {
      ob_spool_close(&flusher->spool);
      flusher->spool = fresh;
      flusher->drain = (ob_drain){0};
      flusher->spool_is_lost = false;
    }
  }
  ob_flusher_give_back(flusher);
  return opened;
}

static bool start_thread(ob_flusher *flusher, ob_error *error) {
  return (flusher->thread.run || ob_thread_init(&flusher->thread, run, flusher, error)) &&
         ob_thread_start(&flusher->thread, error);
}

static void ring_thread(ob_flusher *flusher) {
  flusher->ring_at = OB_NEVER - 1;
  ob_bell_ring(flusher->thread.bell);
}

static bool await_room(ob_flusher *flusher, int64_t *deadline, ob_error *error) {
  if (!*deadline) *deadline = ob_steady_ms() + flusher->setup->wait_ms;
  ob_error cause = {0};
  if (flusher->threadless) {
    if (ob_flusher_flush(flusher, &cause)) return true;
  } else if (ob_steady_ms() < *deadline) {
    if (flusher->ring_at < OB_NEVER - 1) ring_thread(flusher);
    ob_sleep_us(ROOM_POLL_US);
    return true;
  } else {
    ob_flusher_borrow(flusher);
    cause = flusher->trouble;
    ob_flusher_give_back(flusher);
  }
  return ob_fail(error, OB_FULL, "the spool is full, and its events cannot be stored: %s",
                 cause.code ? cause.message : "the store is too slow");
}

bool ob_flusher_emit(ob_flusher *flusher, const ob_event *event, bool may_repeat, ob_error *error) {
  if ((!flusher->spool.header || flusher->spool_is_lost) && !open_spool(flusher, error))
    return false;
  if (!flusher->threadless && !flusher->thread.running && !start_thread(flusher, error))
    return false;
  for (int64_t deadline = 0;;) {
    ob_spool_status status = ob_spool_write(&flusher->spool, event, may_repeat, error);
    if (status == OB_SPOOL_WRITTEN) break;
    if (status == OB_SPOOL_FAILED || !await_room(flusher, &deadline, error)) return false;
  }

  int64_t emitted = ++flusher->emitted;
  if (!flusher->threadless) {
    if (emitted == flusher->ring_at) ob_bell_ring(flusher->thread.bell);
    return true;
  }
  int64_t now = ob_steady_ms(), waiting = emitted - flusher->flushed;
  if (waiting == 1) flusher->waiting_since = now;
  if (waiting % flusher->setup->flush_events == 0 ||
      now - flusher->waiting_since >= flusher->setup->flush_ms) {
    flush_without_waiting(flusher);
    flusher->waiting_since = now;
  }
  return true;
}

void ob_flusher_disown(ob_flusher *flusher) {
  ob_thread_destroy(&flusher->thread);
  ob_spool_close(&flusher->spool);
  ob_store_disconnect(flusher->store, true);
  flusher->flushed = flusher->emitted;
}

bool ob_flusher_close(ob_flusher *flusher, ob_error *error) {
  ob_thread_destroy(&flusher->thread);
  ob_store *store = ob_flusher_borrow(flusher);
  ob_error cause = {0};
  bool stored = store_all(flusher, &cause);
  store->patience_ms = store->shares_file ? 0 : THREAD_PATIENCE_MS;
  store->polite = true;
  if (!stored)
    ob_fail(error, cause.code, "%" PRId64 " events stay in %s until the next open or worker: %s",
            flusher->emitted - flusher->flushed, flusher->spool.path, cause.message);
  else if (flusher->spool.header) ob_retire_spool(store, &flusher->spool);
  ob_flusher_give_back(flusher);
  ob_spool_close(&flusher->spool);
  ob_store_free(store);
  pthread_mutex_destroy(&flusher->lock);
  return stored;
}
