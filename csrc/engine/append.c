#include "engine/append.h"

#include <unistd.h>

#include "base/ids.h"
#include "base/json_read.h"
#include "base/map.h"

/* Adds `id` to a set that is keyed by hash. Returns false if it was there. */
static bool note_id(ob_arena *arena, ob_map *seen, ob_text *id) {
  for (uint64_t seed = 0;; seed++) {
    int64_t key = (int64_t)ob_hash(*id, seed);
    const ob_text *holder = ob_map_get(seen, key).pointer;
    if (!holder) ob_map_set_pointer(arena, seen, key, id);
    if (!holder || ob_text_equal(*holder, *id)) return !holder;
  }
}

void ob_drop_repeats(ob_store *store, ob_events *events) {
  ob_arena *arena = &store->arena;
  ob_texts ids = {0};
  ob_events stored;
  ob_map seen = {0};
  OB_EACH(event, *events) ob_push(arena, &ids, event->id);
  ob_select(store, &stored, OB_HEADERS_BY_ID, OB_UNLIMITED, OB_AMONG_TEXTS(ids.items, ids.count));
  OB_EACH(event, stored) note_id(arena, &seen, &event->id);

  events->count = 0;
  for (size_t i = 0; i < ids.count; i++)
    if (note_id(arena, &seen, &ids.items[i])) events->items[events->count++] = events->items[i];
}

/* Returns the new head. */
static int64_t append(ob_store *store, ob_events events) {
  ob_head head = {.id = 1, .position = store->overview.head};
  OB_EACH(event, events) {
    event->position = ++head.position;
    event->size = (int64_t)event->payload.size;
  }
  ob_put_all(store, OB_EVENTS, events);
  if (events.count) ob_store_put(store, OB_HEAD, &head, 1);
  return head.position;
}

int64_t ob_spool_mark_of(ob_store *store, const ob_spool *spool) {
  OB_LIST(ob_spool_mark) marks;
  ob_select(store, &marks, OB_SPOOL_MARK, 1, OB_IS(spool->id));
  return marks.count ? marks.items[0].stored : ob_spool_released(spool);
}

bool ob_append_spool(ob_store *store, ob_spool *spool, ob_drain *drain, ob_durability durability,
                     ob_error *error) {
  ob_store_begin(store, OB_APPEND, durability);
  int64_t offset = ob_spool_released(spool);
  if (!drain->head || drain->head != store->overview.head)
    offset = ob_max(offset, ob_spool_mark_of(store, spool));

  ob_spool_batch batch = {0};
  if (ob_store_ok(store)) batch = ob_spool_read(spool, offset, &store->arena);
  if (batch.may_repeat || drain->adopted) ob_drop_repeats(store, &batch.events);
  int64_t head = append(store, batch.events);
  if (batch.end > offset)
    ob_store_put(store, OB_SPOOL_MARKS, &(ob_spool_mark){spool->id, batch.end}, 1);
  if (!ob_store_end(store, batch.events.count > 0, error)) {
    drain->head = 0;
    return false;
  }
  ob_spool_release(spool, batch.end);
  drain->head = head;
  drain->events += (int64_t)batch.events.count;
  drain->damaged += batch.damaged;
  return true;
}

/* In this order, a crash in between leaves only a row that nobody reads. */
void ob_retire_spool(ob_store *store, ob_spool *spool) {
  if ((unlink(spool->path) != 0 && !ob_spool_is_unlinked(spool)) || !ob_spool_written(spool))
    return;
  ob_store_begin(store, OB_APPEND, OB_REDOABLE);
  ob_remove(store, OB_SPOOL_MARK, OB_IS(spool->id));
  ob_store_end(store, false, &(ob_error){0});
}

static void repair(ob_arena *arena, ob_text *text, size_t room) {
  char *repaired = ob_alloc(arena, room);
  if (repaired) *text = ob_utf8_repair(*text, repaired, room);
}

static void admit_name(ob_arena *arena, ob_event *event, ob_text *name, const char *column) {
  if (name->size && name->size <= OB_LONGEST_NAME && ob_utf8_span(*name) == name->size) return;
  event->defect = ob_format(arena, "%s is not 1 to %d bytes of UTF-8", column, OB_LONGEST_NAME);
  repair(arena, name, OB_LONGEST_NAME);
}

static void admit_payload(ob_arena *arena, ob_arena *scratch, ob_event *event) {
  if (ob_json_check(scratch, event->payload) >= 0) return;
  if (scratch->error->code == OB_MEMORY) ob_fail_memory(arena->error);
  event->defect = ob_format(arena, "the payload is not valid JSON: %s", scratch->error->message);
  scratch->error->code = OB_OK;
  if (ob_utf8_span(event->payload) < event->payload.size)
    repair(arena, &event->payload, event->payload.size * 3);
}

void ob_admit(ob_store *store, ob_events *events, int64_t now) {
  ob_arena *arena = &store->arena, scratch = {.error = &(ob_error){0}};
  OB_EACH(event, *events) {
    ob_id id; /* any other text than a UUID serves as a dedupe key */
    if (!ob_id_parse(event->id, &id)) id = ob_id_named(event->tenant, event->id);
    event->id = ob_copy(arena, ob_id_text(&id));
    if (event->created_at <= 0 || event->created_at >= OB_NEVER) event->created_at = now;
    event->delay_ms = ob_clamp(event->delay_ms, 0, OB_NEVER / 2);
    admit_name(arena, event, &event->tenant, "tenantId");
    admit_name(arena, event, &event->type, "eventType");
    admit_name(arena, event, &event->aggregate_type, "aggregateType");
    admit_name(arena, event, &event->aggregate_id, "aggregateId");
    admit_payload(arena, &scratch, event);
  }
  ob_arena_free(&scratch);
}

/* Always durable: once a row is taken in, its host may drop it. */
bool ob_append_intake(ob_store *store, ob_setup *setup, ob_error *error) {
  ob_store_begin(store, OB_APPEND, OB_DURABLE);
  ob_events events = ob_store_read_intake(store);
  ob_admit(store, &events, ob_clock_now(&setup->clock));
  ob_drop_repeats(store, &events);
  append(store, events);
  ob_store_clear_intake(store);
  if (!ob_store_end(store, events.count > 0, error)) return false;
  OB_EACH(event, events) {
    if (event->defect.size)
      ob_say(&setup->log, OB_WARN, (ob_topic){.event_id = event->id},
             "event %.*s from the intake table cannot be delivered: %.*s", OB_SHOW(event->id),
             OB_SHOW(event->defect));
  }
  return true;
}

bool ob_take_in_all(ob_store *store, ob_setup *setup, ob_error *error) {
  int64_t deadline = ob_steady_ms() + setup->wait_ms;
  while (ob_store_begin(store, OB_GLANCE, OB_REDOABLE) && store->overview.has_intake &&
         ob_steady_ms() < deadline)
    if (!ob_append_intake(store, setup, error)) return false;
  return ob_store_end(store, false, error);
}
