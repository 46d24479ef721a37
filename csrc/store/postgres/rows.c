/* Selecting, removing and putting records, each in one prepared statement. */
#include "store/postgres/connection.h"
#include "store/sql.h"

/* From this many rows on, COPY is worth its own round trips. */
enum { COPY_ROWS = 128 };

typedef struct {
  ob_sql sql;
  const ob_query *query;
  bool removes;
} statement;

/* The query's condition that takes a list of integers, or NULL. */
static const ob_condition *integer_list(const ob_query *query) {
  for (const ob_condition *condition = query->where; condition->column; condition++)
    if (condition->test == OB_ONE_OF && !condition->is_text) return condition;
  return NULL;
}

/* A select reads each run of consecutive integers as one range: see write_select. A delete takes
 * the list as it is, with its ends, which bound the scan even where the planner only filters by it.
 */
static void write_test(ob_sql *sql, const ob_condition *condition, size_t index) {
  const statement *self = (const statement *)sql;
  bool is_list = condition->test == OB_ONE_OF;
  if (condition->test == OB_EQUALS) {
    ob_sql_add(sql, " = $%d::bigint", ++sql->parameters);
  } else if (condition->is_text) {
    ob_sql_add(sql, " = ANY($%d::text[])", ++sql->parameters);
  } else if (is_list && !self->removes) {
    ob_sql_add(sql, " BETWEEN run.low AND run.high");
  } else {
    if (is_list)
      ob_sql_add(sql, " = ANY($%d::bigint[]) AND \"%s\"", ++sql->parameters, condition->column);
    ob_sql_add(sql, " BETWEEN $%d::bigint AND $%d::bigint", sql->parameters + 1,
               sql->parameters + 2);
    sql->parameters += 2;
  }
  if (index == 0 && self->query->index && !condition->is_text)
    ob_sql_add(sql, " AND " OB_PG_BY_INDEX);
}

static statement new_statement(ob_pg *self, const ob_query *query) {
  static const ob_dialect dialect = {'"', write_test};
  return (statement){{.dialect = &dialect, .arena = &self->scratch}, query};
}

/* $1 is the limit. The runs' lows and highs come last, and their order is that of the rows. */
static const char *write_select(ob_pg *self, const ob_query *query) {
  statement select = new_statement(self, query);
  ob_sql *sql = &select.sql;
  const ob_condition *list = integer_list(query);
  sql->parameters = 1;
  ob_sql_select(sql, query);
  if (list && !query->order[0]) ob_sql_add(sql, " ORDER BY \"%s\"", list->column);
  ob_sql_add(sql, " LIMIT $1::bigint");
  if (!list) return sql->text.items;
  return ob_format(&self->scratch,
                   "SELECT found.* FROM unnest($%d::bigint[], $%d::bigint[]) AS run (low, high),"
                   " LATERAL (%.*s) AS found LIMIT $1",
                   sql->parameters + 1, sql->parameters + 2, OB_SHOW(ob_bytes_text(&sql->text)))
      .data;
}

static const char *write_delete(ob_pg *self, const ob_query *query) {
  statement delete = new_statement(self, query);
  delete.removes = true;
  ob_sql_delete(&delete.sql, query);
  return delete.sql.text.items;
}

static void bind_matches(ob_pg *self, const ob_query *query, const ob_match *matches,
                         bool removes) {
  for (size_t i = 0; query->where[i].column; i++) {
    ob_match match = matches[i];
    if (match.texts) ob_pg_bind_texts(self, match.texts, match.count);
    if (match.texts || (match.integers && !removes)) continue;
    if (match.integers) {
      ob_pg_bind_integers(self, match.integers, match.count);
      match = (ob_match)OB_BETWEEN(match.integers[0], match.integers[match.count - 1]);
    }
    ob_pg_bind_integer(self, match.low);
    if (query->where[i].test != OB_EQUALS) ob_pg_bind_integer(self, match.high);
  }
}

static void bind_runs(ob_pg *self, const ob_match *match) {
  ob_integers lows = {0}, highs = {0};
  const int64_t *values = match->integers;
  for (size_t i = 0; i < match->count; i++) {
    if (i == 0 || values[i - 1] != values[i] - 1) ob_push(&self->scratch, &lows, values[i]);
    if (i + 1 == match->count || values[i + 1] - 1 != values[i])
      ob_push(&self->scratch, &highs, values[i]);
  }
  ob_pg_bind_integers(self, lows.items, lows.count);
  ob_pg_bind_integers(self, highs.items, highs.count);
}

void ob_pg_select(ob_store *store, const ob_query *query, const ob_match *matches, int64_t limit,
                  ob_rows *rows) {
  ob_pg *self = (ob_pg *)store;
  const ob_table *table = &ob_tables[query->table];
  const ob_condition *list = integer_list(query);
  int which = OB_PG_SELECTS + (int)query->id;
  ob_pg_bind_integer(self, limit);
  bind_matches(self, query, matches, false);
  if (list) bind_runs(self, &matches[list - query->where]);
  ob_pg_send(self, which, self->prepared[which] ? NULL : write_select(self, query));

  int count = ob_pg_await(self);
  if (count)
    ob_grow(&store->arena, &rows->items, &rows->capacity, rows->count, (size_t)count,
            table->record_size);
  for (int row = 0; row < count; row++)
    ob_pg_read_record(self, row, table, ob_query_width(query),
                      ob_store_add_row(store, table, rows));
}

void ob_pg_remove(ob_store *store, const ob_query *query, const ob_match *matches) {
  ob_pg *self = (ob_pg *)store;
  int which = OB_PG_DELETES + (int)query->id;
  bind_matches(self, query, matches, true);
  ob_pg_send(self, which, self->prepared[which] ? NULL : write_delete(self, query));
}

static const char *write_put(ob_pg *self, const ob_table *table, bool many) {
  ob_sql sql = new_statement(self, NULL).sql;
  ob_sql_insert(&sql, table);
  for (size_t i = 0; i < table->column_count; i++)
    ob_sql_add(&sql, many ? "%s unnest($%zu::%s[])" : "%s $%zu::%s", i ? "," : " SELECT", i + 1,
               table->columns[i].is_text ? "text" : "bigint");
  ob_sql_on_conflict(&sql, table);
  return sql.text.items;
}

static void copy(ob_pg *self, const ob_table *table, const void *records, size_t count) {
  ob_sql sql = new_statement(self, NULL).sql;
  ob_sql_add(&sql, "COPY %s (", table->name);
  ob_sql_columns(&sql, table, 0, table->column_count);
  ob_sql_add(&sql, ") FROM STDIN (FORMAT binary)");
  if (!ob_pg_begin_copy(self, sql.text.items)) return;
  ob_pg_copy_records(self, table, records, count);
  ob_pg_end_copy(self);
}

void ob_pg_put(ob_store *store, const ob_table *table, const void *records, size_t count) {
  ob_pg *self = (ob_pg *)store;
  if (table->id == OB_QUEUE) self->churn += (int64_t)count;
  if (table->insert_only && count >= COPY_ROWS) {
    copy(self, table, records, count);
    return;
  }
  int which = (count > 1 ? OB_PG_PUT_MANY : OB_PG_PUT_ONE) + (int)table->id;
  for (size_t i = 0; i < table->column_count; i++)
    ob_pg_bind_column(self, table, &table->columns[i], records, count);
  ob_pg_send(self, which, self->prepared[which] ? NULL : write_put(self, table, count > 1));
}
