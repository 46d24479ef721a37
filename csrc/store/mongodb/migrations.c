/* The schema, as the steps that build it. A released step never changes: add another.
 *
 * Views cannot be made in a transaction, so each command may be repeated, by this process or by one
 * beside it. The format's document comes first, which claims the names, and gets its version last.
 */
#include <assert.h>

#include "base/ids.h"
#include "store/mongodb/connection.h"
#include "store/mongodb/json.h"

#define FORMAT "svelty_outbox_format"
#define JSON(...) #__VA_ARGS__

// clang-format off
static const char *const format_1[] = {
  JSON({"create": "svelty_outbox_lanes"}),
  JSON({"create": "svelty_outbox_spool_marks"}),
  JSON({"create": "svelty_outbox_spool_dirs"}),
  JSON({"createIndexes": "svelty_outbox_events", "indexes": [
    {"name": "svelty_outbox_events_by_id", "key": {"id": 1}}]}),
  JSON({"createIndexes": "svelty_outbox_subscriptions", "indexes": [
    {"name": "svelty_outbox_subscriptions_by_name", "key": {"name": 1}, "unique": true}]}),
  JSON({"createIndexes": "svelty_outbox_queue", "indexes": [
    {"name": "svelty_outbox_queue_by_key", "key": {"_id.lane": 1, "_id.block": 1}},
    {"name": "svelty_outbox_queue_by_block", "key": {"_id.block": 1, "_id.lane": 1}}]}),
  JSON({"createIndexes": "svelty_outbox_retries", "indexes": [
    {"name": "svelty_outbox_retries_by_key", "key": {"_id.position": 1, "_id.lane": 1}},
    {"name": "svelty_outbox_retries_by_due",
     "key": {"_id.lane": 1, "state": 1, "due_at": 1, "_id.position": 1}},
    {"name": "svelty_outbox_retries_by_aggregate",
     "key": {"_id.lane": 1, "state": 1, "aggregate": 1, "_id.position": 1}}]}),
  JSON({"createIndexes": "svelty_outbox_receipts", "indexes": [
    {"name": "svelty_outbox_receipts_by_key",
     "key": {"_id.block": 1, "_id.subscription": 1, "_id.serial": 1}}]}),
  JSON({"createIndexes": "svelty_outbox_attempts", "indexes": [
    {"name": "svelty_outbox_attempts_by_key",
     "key": {"_id.position": 1, "_id.subscription": 1, "_id.serial": 1}}]}),
  JSON({"createIndexes": "svelty_outbox_samples", "indexes": [
    {"name": "svelty_outbox_samples_by_key", "key": {"_id.minute": 1, "_id.lane": 1}}]}),

  JSON({"create": "svelty_outbox_intake", "validator": {"$jsonSchema":
    {"required": ["eventType", "aggregateType", "aggregateId", "payload"]}}}),
  JSON({"createIndexes": "svelty_outbox_intake", "indexes": [
    {"name": "svelty_outbox_intake_by_seq", "key": {"seq": 1}}]}),

  JSON({"create": "svelty_outbox", "viewOn": "svelty_outbox_events", "pipeline": [
    {"$project": {
      "_id": "$id", "tenantId": "$tenant", "eventType": "$type",
      "aggregateType": "$aggregate_type", "aggregateId": "$aggregate_id", "payload": true,
      "createdAt": "$created_at", "position": "$_id",
      "block": {"$toLong": {"$floor": {"$divide": ["$_id", 64]}}},
      "bit": {"$cond": [{"$eq": [{"$mod": ["$_id", 64]}, 63]},
        {"$numberLong": "-9223372036854775808"}, {"$pow": [2, {"$mod": ["$_id", 64]}]}]}}},
    {"$lookup": {"from": "svelty_outbox_state", "as": "state", "pipeline": []}},
    {"$lookup": {"from": "svelty_outbox_queue", "as": "queued",
      "localField": "block", "foreignField": "_id.block", "let": {"bit": "$bit"},
      "pipeline": [{"$match": {"$expr": {"$bitAnd": ["$mask", "$$bit"]}}}, {"$limit": 1}]}},
    {"$lookup": {"from": "svelty_outbox_receipts", "as": "receipts",
      "localField": "block", "foreignField": "_id.block", "let": {"bit": "$bit"},
      "pipeline": [{"$match": {"$expr": {"$bitAnd": ["$mask", "$$bit"]}}}]}},
    {"$lookup": {"from": "svelty_outbox_retries", "as": "retries",
      "localField": "position", "foreignField": "_id.position"}},
    {"$lookup": {"from": "svelty_outbox_attempts", "as": "failures",
      "localField": "position", "foreignField": "_id.position",
      "pipeline": [{"$sort": {"_id.serial": 1, "_id.subscription": 1}},
        {"$group": {"_id": null, "number": {"$max": "$number"}, "at": {"$max": "$failed_at"},
          "error": {"$last": "$error"}}}]}},
    {"$set": {"status": {"$switch": {"default": "pending", "branches": [
      {"case": {"$gt": ["$position", {"$first": "$state.routed"}]}, "then": "pending"},
      {"case": {"$size": "$queued"}, "then": "pending"},
      {"case": {"$eq": ["$retries", []]}, "then": "delivered"},
      {"case": {"$eq": [{"$min": "$retries.state"}, 3]}, "then": "failed"}]}}}},
    {"$project": {
      "tenantId": true, "eventType": true, "aggregateType": true, "aggregateId": true,
      "payload": true, "status": true, "createdAt": true,
      "attempts": {"$max": [0, {"$max": "$failures.number"}]},
      "lastError": {"$max": "$failures.error"},
      "updatedAt": {"$max": ["$createdAt", {"$max": "$receipts.settled_at"},
        {"$max": "$failures.at"}]},
      "deliveredAt": {"$cond": [{"$eq": ["$status", "delivered"]},
        {"$max": "$receipts.settled_at"}, null]}}}]}),
  NULL,
};
// clang-format on

/* The commands of entry N bring format N to N + 1. */
static const char *const *const steps[] = {format_1};
static_assert(OB_COUNT(steps) == OB_FORMAT_VERSION, "each format has its step");

/* The store's format, or -1 if it is refused. Our view is made after the format's document, so it
 * is looked for first. */
static int64_t accepted_version(ob_mongodb *self) {
  ob_link *link = &self->link;
  const bson_t *reply = ob_link_run(link, BCON_NEW("listCollections", BCON_INT32(1), "filter", "{",
                                                   "name", "svelty_outbox", "}"));
  const char *type = ob_bson_string(reply, "cursor.firstBatch.0.type");
  bool exists = type, is_view = type && !strcmp(type, "view");

  reply = ob_link_run(link, BCON_NEW("find", FORMAT));
  bool is_claimed = ob_bson_find(reply, "cursor.firstBatch.0", &(bson_iter_t){0});
  int64_t version = ob_bson_integer(reply, "cursor.firstBatch.0.version");
  bool is_foreign = exists && !(is_view && is_claimed);
  return reply && ob_store_accepts(&self->base, link->database, version, is_foreign) ? version : -1;
}

/* Takes over `command`. What another process did first counts as done. */
static void run_step(ob_mongodb *self, bson_t *command, bool is_last) {
  enum { NAMESPACE_EXISTS = 48, DUPLICATE_KEY = 11000 };
  if (!command) return;
  if (!is_last) BCON_APPEND(command, "writeConcern", "{", "w", BCON_INT32(1), "}");
  else BCON_APPEND(command, "writeConcern", "{", "w", "majority", "}");
  bool was_ok = ob_store_ok(&self->base);
  if (ob_link_run(&self->link, command) || !was_ok) return;
  if (self->link.code == NAMESPACE_EXISTS || self->link.code == DUPLICATE_KEY)
    self->base.error.code = OB_OK;
}

/* Fields that are left out read as 0. */
static void insert_first_document(ob_mongodb *self, const char *collection, const char *field,
                                  int64_t value) {
  run_step(self,
           BCON_NEW("insert", BCON_UTF8(collection), "documents", "[", "{", "_id", BCON_INT64(1),
                    field, BCON_INT64(value), "}", "]"),
           false);
}

void ob_mongodb_migrate(ob_mongodb *self) {
  int64_t version = accepted_version(self);
  if (version == 0) {
    insert_first_document(self, FORMAT, "version", 0);
    insert_first_document(self, ob_tables[OB_HEAD].name, "position", 0);
    insert_first_document(self, ob_tables[OB_STATE].name, "identity", ob_random());
  }
  for (; version >= 0 && version < OB_FORMAT_VERSION; version++) {
    for (const char *const *command = steps[version]; *command; command++)
      run_step(self, ob_bson_from_json(ob_text_of(*command), &self->base.error), false);
    run_step(self,
             BCON_NEW("update", FORMAT, "updates", "[", "{", "q", "{", "}", "u", "{", "$max", "{",
                      "version", BCON_INT64(version + 1), "}", "}", "}", "]"),
             true);
  }
}
