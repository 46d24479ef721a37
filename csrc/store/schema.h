/* The records' tables, and every question that the engine asks of them, as data. A store turns
 * these into its own language, so each is written once for all stores. */
#pragma once

#include <stddef.h>

#include "store/records.h"

/* The format of what is stored. A store migrates older ones and refuses newer ones. */
enum { OB_FORMAT_VERSION = 1 };

typedef struct {
  const char *name;
  bool is_text;
  size_t offset;
} ob_column;

typedef enum {
  OB_HEAD,
  OB_STATE,
  OB_EVENTS,
  OB_SUBSCRIPTIONS,
  OB_LANES,
  OB_QUEUE,
  OB_RETRIES,
  OB_RECEIPTS,
  OB_ATTEMPTS,
  OB_SAMPLES,
  OB_SPOOL_MARKS,
  OB_SPOOL_DIRS,
  OB_TABLE_COUNT
} ob_table_id;

enum { OB_MOST_COLUMNS = 24 };

typedef struct {
  const char *name;
  size_t record_size;
  const ob_column *columns;
  size_t column_count;
  size_t key_count; /* the leading columns are the primary key */
  ob_table_id id;
  bool insert_only; /* a put never meets an existing key */
} ob_table;

typedef enum {
  OB_EQUALS = 1,
  OB_WITHIN, /* both ends included */
  OB_ONE_OF, /* at most one for each query */
} ob_test;

typedef struct {
  const char *column;
  ob_test test;
  bool is_text; /* only with OB_ONE_OF */
} ob_condition;

enum { OB_MOST_CONDITIONS = 3, OB_MOST_ORDER_COLUMNS = 3 };

typedef enum {
  OB_EVENTS_AT,
  OB_HEADERS_AT,
  OB_HEADERS_FORWARD,
  OB_HEADERS_BACKWARD,
  OB_HEADERS_BY_ID,
  OB_LABELS_FORWARD,
  OB_SUBSCRIPTIONS_BY_ID,
  OB_SUBSCRIPTIONS_BY_NAME,
  OB_LANES_BY_KEY,
  OB_LANES_AT,
  OB_LANES_BY_DUE,
  OB_QUEUE_OF_LANE,
  OB_QUEUE_OF_LANE_AT,
  OB_QUEUE_OF_LANES,
  OB_QUEUE_BY_BLOCK,
  OB_QUEUE_AT,
  OB_RETRIES_BY_DUE,
  OB_RETRIES_OF_AGGREGATES,
  OB_RETRIES_BY_POSITION,
  OB_RETRIES_AT,
  OB_RECEIPTS_BY_BLOCK,
  OB_RECEIPTS_AT,
  OB_ATTEMPTS_AT,
  OB_SAMPLES_BY_MINUTE,
  OB_SPOOL_MARK,
  OB_SPOOL_DIRS_BY_ID,
  OB_QUERY_COUNT
} ob_query_id;

typedef struct {
  ob_query_id id;
  ob_table_id table;
  ob_condition where[OB_MOST_CONDITIONS + 1];   /* all hold; ends at one without a column */
  const char *order[OB_MOST_ORDER_COLUMNS + 1]; /* ends at NULL; starts with any OB_ONE_OF column */
  bool descending;
  size_t width;      /* if not 0, it reads only so many leading columns */
  const char *index; /* the one that serves it, or NULL for the primary key */
} ob_query;

extern const ob_table ob_tables[OB_TABLE_COUNT];
extern const ob_query ob_queries[OB_QUERY_COUNT];

/* How many leading columns the query reads. */
static inline size_t ob_query_width(const ob_query *query) {
  return query->width ? query->width : ob_tables[query->table].column_count;
}

static inline const void *ob_record_at(const ob_table *table, const void *records, size_t index) {
  return (const char *)records + index * table->record_size;
}

static inline int64_t ob_integer_in(const void *record, const ob_column *column) {
  return *(const int64_t *)((const char *)record + column->offset);
}

static inline ob_text ob_text_in(const void *record, const ob_column *column) {
  return *(const ob_text *)((const char *)record + column->offset);
}

static inline void ob_set_integer(void *record, const ob_column *column, int64_t value) {
  *(int64_t *)((char *)record + column->offset) = value;
}

static inline void ob_set_text(void *record, const ob_column *column, ob_text value) {
  *(ob_text *)((char *)record + column->offset) = value;
}
