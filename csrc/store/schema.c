#include "store/schema.h"

#include "base/numbers.h"

/* A column of the record that RECORD names, typed by its field. */
#define COLUMN(field)                                                                              \
  { #field, _Generic((RECORD){0}.field, ob_text : true, int64_t : false), offsetof(RECORD, field) }

#define RECORD ob_head
static const ob_column head[] = {COLUMN(id), COLUMN(position)};
#undef RECORD

#define RECORD ob_state
static const ob_column state[] = {COLUMN(id),         COLUMN(identity), COLUMN(serial),
                                  COLUMN(generation), COLUMN(routed),   COLUMN(pruned),
                                  COLUMN(clock),      COLUMN(skew)};
#undef RECORD

#define RECORD ob_event
static const ob_column events[] = {COLUMN(position),       COLUMN(tenant),       COLUMN(type),
                                   COLUMN(aggregate_type), COLUMN(aggregate_id), COLUMN(created_at),
                                   COLUMN(delay_ms),       COLUMN(size),         COLUMN(id),
                                   COLUMN(defect),         COLUMN(payload)};
#undef RECORD

#define RECORD ob_subscription
static const ob_column subscriptions[] = {COLUMN(id),     COLUMN(name),       COLUMN(lanes),
                                          COLUMN(paused), COLUMN(created_at), COLUMN(definition)};
#undef RECORD

#define RECORD ob_lane
static const ob_column lanes[] = {
    COLUMN(lane),      COLUMN(due_at),           COLUMN(queued),
    COLUMN(waiting),   COLUMN(retry_at),         COLUMN(owner),
    COLUMN(token),     COLUMN(expires_at),       COLUMN(careful),
    COLUMN(running),   COLUMN(streak),           COLUMN(resume_at),
    COLUMN(served_at), COLUMN(delivered),        COLUMN(failed),
    COLUMN(minute),    COLUMN(minute_delivered), COLUMN(minute_failed),
    COLUMN(note)};
#undef RECORD

#define RECORD ob_queued
static const ob_column queue[] = {COLUMN(lane), COLUMN(block), COLUMN(mask), COLUMN(largest)};
#undef RECORD

#define RECORD ob_retry
static const ob_column retries[] = {COLUMN(position),  COLUMN(lane),   COLUMN(state),
                                    COLUMN(aggregate), COLUMN(due_at), COLUMN(attempts),
                                    COLUMN(suspect),   COLUMN(size)};
#undef RECORD

#define RECORD ob_receipt
static const ob_column receipts[] = {COLUMN(block),     COLUMN(subscription), COLUMN(serial),
                                     COLUMN(discarded), COLUMN(mask),         COLUMN(settled_at)};
#undef RECORD

#define RECORD ob_attempt
static const ob_column attempts[] = {COLUMN(position),    COLUMN(subscription), COLUMN(serial),
                                     COLUMN(number),      COLUMN(failed_at),    COLUMN(duration_ms),
                                     COLUMN(http_status), COLUMN(error),        COLUMN(detail)};
#undef RECORD

#define RECORD ob_sample
static const ob_column samples[] = {COLUMN(minute), COLUMN(lane), COLUMN(delivered), COLUMN(failed),
                                    COLUMN(backlog)};
#undef RECORD

#define RECORD ob_spool_mark
static const ob_column spool_marks[] = {COLUMN(id), COLUMN(stored)};
#undef RECORD

#define RECORD ob_spool_dir
static const ob_column spool_dirs[] = {COLUMN(id), COLUMN(path)};
#undef RECORD

#define TABLE(key, record, columns, ...)                                                           \
  [key] = {"svelty_outbox_" #columns, sizeof(record), columns,                                     \
           OB_COUNT(columns),         .id = key,      __VA_ARGS__}

const ob_table ob_tables[] = {
    TABLE(OB_HEAD, ob_head, head, .key_count = 1),
    TABLE(OB_STATE, ob_state, state, .key_count = 1),
    TABLE(OB_EVENTS, ob_event, events, .key_count = 1, .insert_only = true),
    TABLE(OB_SUBSCRIPTIONS, ob_subscription, subscriptions, .key_count = 1),
    TABLE(OB_LANES, ob_lane, lanes, .key_count = 1),
    TABLE(OB_QUEUE, ob_queued, queue, .key_count = 2),
    TABLE(OB_RETRIES, ob_retry, retries, .key_count = 2),
    TABLE(OB_RECEIPTS, ob_receipt, receipts, .key_count = 4, .insert_only = true),
    TABLE(OB_ATTEMPTS, ob_attempt, attempts, .key_count = 3, .insert_only = true),
    TABLE(OB_SAMPLES, ob_sample, samples, .key_count = 2),
    TABLE(OB_SPOOL_MARKS, ob_spool_mark, spool_marks, .key_count = 1),
    TABLE(OB_SPOOL_DIRS, ob_spool_dir, spool_dirs, .key_count = 1),
};

#define QUERY(name, ...) [name] = {.id = name, .table = __VA_ARGS__}
#define WHERE(...) .where = {__VA_ARGS__}
#define ORDER(...) .order = {__VA_ARGS__}
#define EQUALS(name)                                                                               \
  { .column = #name, .test = OB_EQUALS }
#define WITHIN(name)                                                                               \
  { .column = #name, .test = OB_WITHIN }
#define ONE_OF(name)                                                                               \
  { .column = #name, .test = OB_ONE_OF }
#define ONE_TEXT_OF(name)                                                                          \
  { .column = #name, .test = OB_ONE_OF, .is_text = true }
#define HEADERS OB_EVENTS, .width = OB_COUNT(events) - 1 /* all but the payload */
#define LABELS OB_EVENTS, .width = 8 /* as far as `size`: all that routing needs */
#define INDEX(name) .index = "svelty_outbox_" #name

const ob_query ob_queries[] = {
    QUERY(OB_EVENTS_AT, OB_EVENTS, WHERE(ONE_OF(position)), ORDER("position")),
    QUERY(OB_HEADERS_AT, HEADERS, WHERE(ONE_OF(position)), ORDER("position")),
    QUERY(OB_HEADERS_FORWARD, HEADERS, WHERE(WITHIN(position)), ORDER("position")),
    QUERY(OB_HEADERS_BACKWARD, HEADERS, WHERE(WITHIN(position)), ORDER("position"),
          .descending = true),
    QUERY(OB_HEADERS_BY_ID, HEADERS, WHERE(ONE_TEXT_OF(id)), INDEX(events_by_id)),
    QUERY(OB_LABELS_FORWARD, LABELS, WHERE(WITHIN(position)), ORDER("position")),

    QUERY(OB_SUBSCRIPTIONS_BY_ID, OB_SUBSCRIPTIONS, WHERE(WITHIN(id)), ORDER("id")),
    QUERY(OB_SUBSCRIPTIONS_BY_NAME, OB_SUBSCRIPTIONS, WHERE(ONE_TEXT_OF(name)),
          INDEX(subscriptions_by_name)),

    QUERY(OB_LANES_BY_KEY, OB_LANES, WHERE(WITHIN(lane)), ORDER("lane")),
    QUERY(OB_LANES_AT, OB_LANES, WHERE(ONE_OF(lane))),
    QUERY(OB_LANES_BY_DUE, OB_LANES, WHERE(WITHIN(due_at))),

    QUERY(OB_QUEUE_OF_LANE, OB_QUEUE, WHERE(EQUALS(lane), WITHIN(block)), ORDER("block")),
    QUERY(OB_QUEUE_OF_LANE_AT, OB_QUEUE, WHERE(EQUALS(lane), ONE_OF(block))),
    QUERY(OB_QUEUE_OF_LANES, OB_QUEUE, WHERE(ONE_OF(lane), WITHIN(block)), ORDER("lane", "block")),
    QUERY(OB_QUEUE_BY_BLOCK, OB_QUEUE, WHERE(WITHIN(block), WITHIN(lane)), ORDER("block"),
          INDEX(queue_by_block)),
    QUERY(OB_QUEUE_AT, OB_QUEUE, WHERE(ONE_OF(block)), INDEX(queue_by_block)),

    QUERY(OB_RETRIES_BY_DUE, OB_RETRIES, WHERE(EQUALS(lane), EQUALS(state), WITHIN(due_at)),
          ORDER("due_at", "position"), INDEX(retries_by_due)),
    QUERY(OB_RETRIES_OF_AGGREGATES, OB_RETRIES,
          WHERE(EQUALS(lane), EQUALS(state), ONE_OF(aggregate)), ORDER("aggregate", "position"),
          INDEX(retries_by_aggregate)),
    QUERY(OB_RETRIES_BY_POSITION, OB_RETRIES, WHERE(WITHIN(position), WITHIN(lane), WITHIN(state)),
          ORDER("position")),
    QUERY(OB_RETRIES_AT, OB_RETRIES, WHERE(ONE_OF(position), WITHIN(lane))),

    QUERY(OB_RECEIPTS_BY_BLOCK, OB_RECEIPTS, WHERE(WITHIN(block), WITHIN(settled_at)),
          ORDER("block")),
    QUERY(OB_RECEIPTS_AT, OB_RECEIPTS, WHERE(ONE_OF(block))),
    QUERY(OB_ATTEMPTS_AT, OB_ATTEMPTS, WHERE(ONE_OF(position))),
    QUERY(OB_SAMPLES_BY_MINUTE, OB_SAMPLES, WHERE(WITHIN(minute)), ORDER("minute")),
    QUERY(OB_SPOOL_MARK, OB_SPOOL_MARKS, WHERE(EQUALS(id))),
    QUERY(OB_SPOOL_DIRS_BY_ID, OB_SPOOL_DIRS, WHERE(WITHIN(id))),
};
