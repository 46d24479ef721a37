/* Reading the documents that hosts insert, in the order in which they did.
 *
 * A primary keeps them in that order, but one that was a secondary may not. So ours carry a stamp,
 * `seq`, which the server sets. Where a scan meets a stamped document, the one with the next stamp
 * takes its place. Other programs' documents need none. */
#include <inttypes.h>
#include <math.h>
#include <uuid/uuid.h>

#include "store/mongodb/connection.h"
#include "store/mongodb/json.h"

/* A payload far past the limit becomes a dead letter, whose document must still fit in 16 MiB.
 * Mending text that is not UTF-8 may triple it. */
enum { LONGEST_KEPT = 15 << 20, LONGEST_MENDED = LONGEST_KEPT / 3 };

static ob_text read_string(const bson_iter_t *value, ob_arena *arena) {
  uint32_t size;
  const char *text = bson_iter_utf8(value, &size);
  return ob_copy(arena, (ob_text){text, size});
}

static ob_text read_name(const bson_iter_t *value, ob_arena *arena) {
  char hex[25];
  switch (bson_iter_type(value)) {
  case BSON_TYPE_UTF8: return read_string(value, arena);
  case BSON_TYPE_OID:
    bson_oid_to_string(bson_iter_oid(value), hex);
    return ob_format(arena, "%s", hex);
  case BSON_TYPE_BINARY: {
    bson_subtype_t kind;
    uint32_t size;
    const uint8_t *bytes;
    bson_iter_binary(value, &kind, &size, &bytes);
    if (kind != BSON_SUBTYPE_UUID || size != sizeof(uuid_t)) break;
    char text[UUID_STR_LEN];
    uuid_unparse_lower(bytes, text);
    return ob_format(arena, "%s", text);
  }
  case BSON_TYPE_DOUBLE: { /* as JavaScript's drivers write any large integer */
    double number = bson_iter_double(value);
    if (fabs(number) <= 0x1p53 && number == (double)(int64_t)number)
      return ob_format(arena, "%" PRId64, (int64_t)number);
    break;
  }
  default: break;
  }
  return ob_bson_to_json(value, arena);
}

/* A string is JSON text. Any other value is the payload itself. */
static ob_text read_payload(const bson_iter_t *value, ob_arena *arena) {
  ob_text payload =
      BSON_ITER_HOLDS_UTF8(value) ? read_string(value, arena) : ob_bson_to_json(value, arena);
  if (payload.size <= LONGEST_MENDED) return payload;
  size_t sound = (size_t)ob_min((int64_t)ob_utf8_span(payload), LONGEST_KEPT);
  return (ob_text){payload.data, sound > LONGEST_MENDED ? sound : LONGEST_MENDED};
}

static int64_t read_milliseconds(const bson_iter_t *value) {
  return BSON_ITER_HOLDS_DATE_TIME(value) ? bson_iter_date_time(value) : bson_iter_as_int64(value);
}

/* `_id` comes first, so `eventId` overrides it. */
static ob_event read_event(const bson_t *document, ob_arena *arena) {
  ob_event event = {.tenant = OB_TEXT("default")};
  bson_iter_t field;
  for (bson_iter_init(&field, document); bson_iter_next(&field);) {
    const char *key = bson_iter_key(&field);
    if (!strcmp(key, "payload")) event.payload = read_payload(&field, arena);
    else if (BSON_ITER_HOLDS_NULL(&field) && strcmp(key, "_id") != 0) continue;
    else if (!strcmp(key, "_id") || !strcmp(key, "eventId")) event.id = read_name(&field, arena);
    else if (!strcmp(key, "tenantId")) event.tenant = read_name(&field, arena);
    else if (!strcmp(key, "eventType")) event.type = read_name(&field, arena);
    else if (!strcmp(key, "aggregateType")) event.aggregate_type = read_name(&field, arena);
    else if (!strcmp(key, "aggregateId")) event.aggregate_id = read_name(&field, arena);
    else if (!strcmp(key, "createdAt")) event.created_at = read_milliseconds(&field);
    else if (!strcmp(key, "delayMs")) event.delay_ms = read_milliseconds(&field);
  }
  return event;
}

/* Neither cursor asks the server anything until it is read. */
static void open_cursors(ob_mongodb *self, int64_t limit) {
  ob_intake *intake = &self->intake;
  OB_BSON filter = BSON_INITIALIZER;
  OB_BSON options = BSON_INITIALIZER;
  BSON_APPEND_INT64(&options, "batchSize", limit);
  ob_link_add_session(&self->link, &options);
  intake->by_arrival =
      mongoc_collection_find_with_opts(intake->collection, &filter, &options, NULL);
  BCON_APPEND(&filter, "seq", "{", "$gte", BCON_TIMESTAMP(0, 0), "$not", "{", "$type", "array", "}",
              "}");
  BCON_APPEND(&options, "sort", "{", "seq", BCON_INT32(1), "}", "hint", OB_INTAKE "_by_seq");
  intake->by_stamp = mongoc_collection_find_with_opts(intake->collection, &filter, &options, NULL);
  intake->ids = bson_new();
}

static const bson_t *next_document(ob_mongodb *self) {
  ob_intake *intake = &self->intake;
  if (intake->is_exhausted) return NULL;
  const bson_t *document = ob_mongodb_next(self, intake->by_arrival);
  bson_iter_t stamp;
  if (ob_bson_find(document, "seq", &stamp) && BSON_ITER_HOLDS_TIMESTAMP(&stamp))
    document = ob_mongodb_next(self, intake->by_stamp);
  intake->is_exhausted = !document;
  return document;
}

static void remember(ob_intake *intake, const bson_t *document) {
  bson_iter_t id;
  char digits[16];
  const char *key;
  bson_uint32_to_string(intake->count++, &key, digits, sizeof digits);
  if (ob_bson_find(document, "_id", &id)) bson_append_iter(intake->ids, key, -1, &id);
}

void ob_mongodb_read_intake(ob_store *store, int64_t limit, int64_t bytes, ob_events *events) {
  ob_mongodb *self = (ob_mongodb *)store;
  if (!self->intake.by_arrival) open_cursors(self, limit);
  for (const bson_t *document; limit > 0 && bytes > 0 && (document = next_document(self));
       limit--) {
    ob_event event = read_event(document, &store->arena);
    ob_push(&store->arena, events, event);
    if (store->access == OB_APPEND) remember(&self->intake, document);
    bytes -= document->len;
  }
}

void ob_mongodb_clear_intake(ob_store *store) {
  ob_mongodb *self = (ob_mongodb *)store;
  if (!self->intake.count) return;
  ob_link_run(&self->link,
              BCON_NEW("delete", OB_INTAKE, "deletes", "[", "{", "q", "{", "_id", "{", "$in",
                       BCON_ARRAY(self->intake.ids), "}", "}", "limit", BCON_INT32(0), "}", "]"));
}

void ob_mongodb_rewind_intake(ob_mongodb *self) {
  ob_intake *intake = &self->intake;
  mongoc_cursor_destroy(intake->by_arrival);
  mongoc_cursor_destroy(intake->by_stamp);
  bson_destroy(intake->ids);
  *intake = (ob_intake){.collection = intake->collection};
}
