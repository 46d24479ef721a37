/* Selecting, removing and putting records.
 *
 * A record's key is its document's `_id`. A key of several columns is a document there, and has an
 * index named TABLE_by_key, since the one on `_id` cannot search by its parts. */
#include "store/mongodb/connection.h"

enum { MANY_ROWS = 16, MOST_KEYS = 16384 };

typedef struct {
  char text[64];
} name;

static name path_of(const ob_table *table, const char *column) {
  bool in_key = false;
  for (size_t i = 0; i < table->key_count; i++) in_key |= !strcmp(table->columns[i].name, column);
  name path = {"_id"};
  if (!in_key || table->key_count > 1)
    snprintf(path.text, sizeof path.text, "%s%s", in_key ? "_id." : "", column);
  return path;
}

static name index_of(const ob_query *query) {
  const ob_table *table = &ob_tables[query->table];
  name index = {"_id_"};
  if (query->index) snprintf(index.text, sizeof index.text, "%s", query->index);
  else if (table->key_count > 1) snprintf(index.text, sizeof index.text, "%s_by_key", table->name);
  return index;
}

static void append_text(bson_t *document, const char *key, ob_text text) {
  bson_append_utf8(document, key, -1, text.size ? text.data : "", (int)text.size);
}

static void append_list(bson_t *test, const ob_match *match) {
  bson_t list;
  BSON_APPEND_ARRAY_BEGIN(test, "$in", &list);
  for (uint32_t i = 0; i < match->count; i++) {
    char digits[16];
    const char *key;
    bson_uint32_to_string(i, &key, digits, sizeof digits);
    if (match->texts) append_text(&list, key, match->texts[i]);
    else if (match->integers) BSON_APPEND_INT64(&list, key, match->integers[i]);
  }
  bson_append_array_end(test, &list);
}

/* Consecutive integers are read as a range, which spares a search for each. */
static void append_test(bson_t *filter, const char *path, ob_match match) {
  if (match.integers) {
    match.low = match.integers[0];
    match.high = match.integers[match.count - 1];
    if ((uint64_t)match.high - (uint64_t)match.low == match.count - 1) match.count = 0;
  }
  bson_t test;
  BSON_APPEND_DOCUMENT_BEGIN(filter, path, &test);
  if (match.count) append_list(&test, &match);
  else if (match.low == match.high) BSON_APPEND_INT64(&test, "$eq", match.low);
  else BCON_APPEND(&test, "$gte", BCON_INT64(match.low), "$lte", BCON_INT64(match.high));
  bson_append_document_end(filter, &test);
}

static void write_filter(bson_t *filter, const ob_query *query, const ob_match *matches) {
  for (size_t i = 0; query->where[i].column; i++)
    append_test(filter, path_of(&ob_tables[query->table], query->where[i].column).text, matches[i]);
}

static void write_find_options(bson_t *options, const ob_query *query, int64_t limit) {
  const ob_table *table = &ob_tables[query->table];
  BCON_APPEND(options, "limit", BCON_INT64(limit), "batchSize", BCON_INT64(limit));
  BSON_APPEND_UTF8(options, "hint", index_of(query).text);
  bson_t projection, sort;
  BSON_APPEND_DOCUMENT_BEGIN(options, "projection", &projection);
  for (size_t i = ob_query_width(query); i < table->column_count; i++)
    BSON_APPEND_BOOL(&projection, table->columns[i].name, false);
  bson_append_document_end(options, &projection);
  BSON_APPEND_DOCUMENT_BEGIN(options, "sort", &sort);
  for (const char *const *column = query->order; *column; column++)
    BSON_APPEND_INT32(&sort, path_of(table, *column).text, query->descending ? -1 : 1);
  bson_append_document_end(options, &sort);
}

static void read_value(ob_mongodb *self, const ob_column *column, const bson_iter_t *value,
                       void *record) {
  if (column->is_text) {
    uint32_t size;
    const char *text = bson_iter_utf8(value, &size);
    ob_set_text(record, column, ob_copy(&self->base.arena, (ob_text){text, size}));
  } else {
    ob_set_integer(record, column, bson_iter_as_int64(value));
  }
}

/* Fields are written in the columns' order, so each search starts after the last one found. */
static void read_fields(ob_mongodb *self, const ob_table *table, bson_iter_t *field, void *record) {
  for (size_t next = 0; bson_iter_next(field);) {
    const char *key = bson_iter_key(field);
    bson_iter_t part;
    if (strcmp(key, "_id") == 0) {
      if (table->key_count == 1) read_value(self, table->columns, field, record);
      else if (bson_iter_recurse(field, &part)) read_fields(self, table, &part, record);
      next = table->key_count;
      continue;
    }
    for (size_t tried = 0; tried < table->column_count; tried++) {
      const ob_column *column = &table->columns[next++ % table->column_count];
      if (strcmp(key, column->name) != 0) continue;
      read_value(self, column, field, record);
      break;
    }
  }
}

void ob_mongodb_read_record(ob_mongodb *self, const ob_table *table, const bson_t *document,
                            void *record) {
  bson_iter_t field;
  if (bson_iter_init(&field, document)) read_fields(self, table, &field, record);
}

const bson_t *ob_mongodb_next(ob_mongodb *self, mongoc_cursor_t *cursor) {
  const bson_t *document;
  bson_error_t cause;
  if (!ob_store_ok(&self->base)) return NULL;
  if (mongoc_cursor_next(cursor, &document)) return document;
  if (mongoc_cursor_error(cursor, &cause)) ob_link_fail(&self->link, &cause);
  return NULL;
}

void ob_mongodb_select(ob_store *store, const ob_query *query, const ob_match *matches,
                       int64_t limit, ob_rows *rows) {
  ob_mongodb *self = (ob_mongodb *)store;
  const ob_table *table = &ob_tables[query->table];
  OB_BSON filter = BSON_INITIALIZER;
  OB_BSON options = BSON_INITIALIZER;
  write_filter(&filter, query, matches);
  write_find_options(&options, query, limit);
  ob_link_add_session(&self->link, &options);
  mongoc_cursor_t *cursor =
      mongoc_collection_find_with_opts(self->collections[table->id], &filter, &options, NULL);
  for (const bson_t *document; (document = ob_mongodb_next(self, cursor));) {
    void *record = ob_store_add_row(store, table, rows);
    if (record) ob_mongodb_read_record(self, table, document, record);
  }
  mongoc_cursor_destroy(cursor);
}

static void remove_matching(ob_mongodb *self, const ob_table *table, const bson_t *filter,
                            const char *index) {
  ob_link_run(&self->link, BCON_NEW("delete", BCON_UTF8(table->name), "deletes", "[", "{", "q",
                                    BCON_DOCUMENT(filter), "limit", BCON_INT32(0), "hint",
                                    BCON_UTF8(index), "}", "]"));
}

void ob_mongodb_remove(ob_store *store, const ob_query *query, const ob_match *matches) {
  OB_BSON filter = BSON_INITIALIZER;
  write_filter(&filter, query, matches);
  remove_matching((ob_mongodb *)store, &ob_tables[query->table], &filter, index_of(query).text);
}

static void append_columns(bson_t *document, const ob_column *first, const ob_column *end,
                           const void *record) {
  for (const ob_column *column = first; column < end; column++) {
    if (column->is_text) append_text(document, column->name, ob_text_in(record, column));
    else BSON_APPEND_INT64(document, column->name, ob_integer_in(record, column));
  }
}

static void append_key(bson_t *document, const char *field, const ob_table *table,
                       const void *record) {
  if (table->key_count == 1) {
    BSON_APPEND_INT64(document, field, ob_integer_in(record, table->columns));
    return;
  }
  bson_t key;
  BSON_APPEND_DOCUMENT_BEGIN(document, field, &key);
  append_columns(&key, table->columns, table->columns + table->key_count, record);
  bson_append_document_end(document, &key);
}

static void remove_keys(ob_mongodb *self, const ob_table *table, const void *records,
                        size_t count) {
  OB_BSON keys = BSON_INITIALIZER;
  OB_BSON filter = BSON_INITIALIZER;
  for (uint32_t i = 0; i < count; i++) {
    char digits[16];
    const char *index;
    bson_uint32_to_string(i, &index, digits, sizeof digits);
    append_key(&keys, index, table, ob_record_at(table, records, i));
  }
  BCON_APPEND(&filter, "_id", "{", "$in", BCON_ARRAY(&keys), "}");
  remove_matching(self, table, &filter, "_id_");
}

/* The engine has checked all text. */
static bool add_writes(mongoc_bulk_operation_t *bulk, const ob_table *table, const void *records,
                       size_t count, bool are_new, bson_error_t *cause) {
  OB_BSON key = BSON_INITIALIZER;
  OB_BSON document = BSON_INITIALIZER;
  OB_BSON options = BSON_INITIALIZER;
  BSON_APPEND_BOOL(&options, "validate", false);
  if (!are_new) BSON_APPEND_BOOL(&options, "upsert", true);
  bool added = true;
  for (size_t i = 0; added && i < count; i++) {
    const void *record = ob_record_at(table, records, i);
    bson_reinit(&document);
    append_key(&document, "_id", table, record);
    append_columns(&document, table->columns + table->key_count,
                   table->columns + table->column_count, record);
    if (are_new) {
      added = mongoc_bulk_operation_insert_with_opts(bulk, &document, &options, cause);
    } else {
      bson_reinit(&key);
      append_key(&key, "_id", table, record);
      added = mongoc_bulk_operation_replace_one_with_opts(bulk, &key, &document, &options, cause);
    }
  }
  return added;
}

/* libmongoc cuts a bulk write to the server's limits. The server plans each upsert on its own, so
 * for many rows it is several times faster to remove and insert. */
void ob_mongodb_put(ob_store *store, const ob_table *table, const void *records, size_t count) {
  ob_mongodb *self = (ob_mongodb *)store;
  bool are_new = table->insert_only || count >= MANY_ROWS;
  for (size_t done = 0; are_new && !table->insert_only && done < count; done += MOST_KEYS)
    remove_keys(self, table, ob_record_at(table, records, done),
                (size_t)ob_min((int64_t)(count - done), MOST_KEYS));
  OB_BSON options = BSON_INITIALIZER;
  ob_link_add_session(&self->link, &options);
  mongoc_bulk_operation_t *bulk =
      mongoc_collection_create_bulk_operation_with_opts(self->collections[table->id], &options);
  bson_error_t cause;
  if (ob_store_ok(store) && !(add_writes(bulk, table, records, count, are_new, &cause) &&
                              mongoc_bulk_operation_execute(bulk, NULL, &cause)))
    ob_link_fail(&self->link, &cause);
  mongoc_bulk_operation_destroy(bulk);
}
