/* libmongoc's own bulk insert, as a yardstick for the outbox's append.
 *
 *   mongodb_baseline URL COUNT PAYLOAD
 *
 * It inserts the outbox's documents into the outbox's collection, in batches of the same size and
 * at the same write concern, but in no transaction. It prints {"per_s": N}. */
#include <inttypes.h>
#include <mongoc/mongoc.h>

enum { BATCH = 4096 };

static void write_event(bson_t *document, int64_t position, const char *payload) {
  char aggregate[24], id[48];
  snprintf(aggregate, sizeof aggregate, "%" PRId64, position);
  snprintf(id, sizeof id, "01a2d3c4-0000-7000-8000-%012" PRIx64, position);
  bson_reinit(document);
  BSON_APPEND_INT64(document, "_id", position);
  BSON_APPEND_UTF8(document, "tenant", "default");
  BSON_APPEND_UTF8(document, "type", "order.created");
  BSON_APPEND_UTF8(document, "aggregate_type", "order");
  BSON_APPEND_UTF8(document, "aggregate_id", aggregate);
  BSON_APPEND_INT64(document, "created_at", 1798872000000 + position);
  BSON_APPEND_INT64(document, "delay_ms", 0);
  BSON_APPEND_INT64(document, "size", (int64_t)strlen(payload));
  BSON_APPEND_UTF8(document, "id", id);
  BSON_APPEND_UTF8(document, "defect", "");
  BSON_APPEND_UTF8(document, "payload", payload);
}

static bool insert_all(mongoc_collection_t *events, int64_t count, const char *payload,
                       bson_error_t *error) {
  bson_t *durable = BCON_NEW("writeConcern", "{", "w", "majority", "j", BCON_BOOL(true), "}");
  bson_t *unchecked = BCON_NEW("validate", BCON_BOOL(false)), *document = bson_new();
  bool inserted = true;
  for (int64_t position = 1; inserted && position <= count;) {
    mongoc_bulk_operation_t *bulk =
        mongoc_collection_create_bulk_operation_with_opts(events, durable);
    for (int i = 0; inserted && i < BATCH && position <= count; i++) {
      write_event(document, position++, payload);
      inserted = mongoc_bulk_operation_insert_with_opts(bulk, document, unchecked, error);
    }
    inserted = inserted && mongoc_bulk_operation_execute(bulk, NULL, error);
    mongoc_bulk_operation_destroy(bulk);
  }
  bson_destroy(document);
  bson_destroy(unchecked);
  bson_destroy(durable);
  return inserted;
}

int main(int argc, char **argv) {
  mongoc_init();
  mongoc_client_t *client = argc == 4 ? mongoc_client_new(argv[1]) : NULL;
  if (!client) {
    fprintf(stderr, "usage: mongodb_baseline URL COUNT PAYLOAD\n");
    return 2;
  }
  const char *database = mongoc_uri_get_database(mongoc_client_get_uri(client));
  mongoc_collection_t *events =
      mongoc_client_get_collection(client, database, "svelty_outbox_events");
  int64_t count = strtoll(argv[2], NULL, 10);
  bson_error_t error;
  /* Connecting is not timed. */
  bool done = mongoc_collection_estimated_document_count(events, NULL, NULL, NULL, &error) >= 0;
  int64_t began_us = bson_get_monotonic_time();
  done = done && insert_all(events, count, argv[3], &error);
  int64_t took_us = bson_get_monotonic_time() - began_us;
  if (done) printf("{\"per_s\": %" PRId64 "}\n", count * 1000000 / took_us);
  else fprintf(stderr, "mongodb_baseline: %s\n", error.message);
  mongoc_collection_destroy(events);
  mongoc_client_destroy(client);
  return !done;
}
