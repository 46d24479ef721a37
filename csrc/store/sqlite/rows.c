/* Selecting, removing and putting records. */
#include "store/sql.h"
#include "store/sqlite/connection.h"

enum { ROWS_A_STATEMENT = 32 };

/* A statement costs no round trip here, so "one of" runs once for each text, and once for each run
 * of consecutive integers, which it reads as a range. */
static void write_test(ob_sql *sql, const ob_condition *condition, size_t index) {
  (void)index;
  ob_sql_add(sql, condition->test == OB_EQUALS || condition->is_text ? " = ?" : " BETWEEN ? AND ?");
}

/* Unhinted, the planner prefers a covering index, and scans a whole lane to delete one row. */
static void write_hint(ob_sql *sql, const ob_query *query) {
  const ob_table *table = &ob_tables[query->table];
  if (query->index) ob_sql_add(sql, " INDEXED BY %s", query->index);
  else if (table->key_count > 1) ob_sql_add(sql, " INDEXED BY sqlite_autoindex_%s_1", table->name);
}

static void write_delete(ob_sql *sql, const ob_query *query) {
  ob_sql_add(sql, "DELETE FROM %s", ob_tables[query->table].name);
  write_hint(sql, query);
  ob_sql_where(sql, query);
}

static ob_sql new_sql(ob_sqlite *self) {
  static const ob_dialect dialect = {'"', write_test, write_hint};
  return (ob_sql){.dialect = &dialect, .arena = &self->base.arena};
}

static void bind_text(sqlite3_stmt *statement, int parameter, ob_text text) {
  sqlite3_bind_text(statement, parameter, text.size ? text.data : "", (int)text.size,
                    SQLITE_STATIC);
}

/* Binds the conditions, with the list's values from `*next` on. Returns whether values remain. */
static bool bind_matches(sqlite3_stmt *statement, const ob_query *query, const ob_match *matches,
                         size_t *next) {
  bool more = false;
  int parameter = 1;
  for (size_t i = 0; query->where[i].column; i++) {
    ob_match match = matches[i];
    if (match.texts) {
      bind_text(statement, parameter++, match.texts[(*next)++]);
    } else {
      if (match.integers) {
        match.low = match.high = match.integers[(*next)++];
        while (*next < match.count && match.integers[*next] == match.high + 1)
          match.high = match.integers[(*next)++];
      }
      sqlite3_bind_int64(statement, parameter++, match.low);
      if (query->where[i].test != OB_EQUALS) sqlite3_bind_int64(statement, parameter++, match.high);
    }
    more |= *next < match.count;
  }
  return more;
}

static void read_row(ob_sqlite *self, sqlite3_stmt *statement, const ob_query *query,
                     ob_rows *rows) {
  const ob_table *table = &ob_tables[query->table];
  void *record = ob_store_add_row(&self->base, table, rows);
  for (size_t i = 0, width = ob_query_width(query); record && i < width; i++) {
    const ob_column *column = &table->columns[i];
    if (column->is_text) ob_set_text(record, column, ob_sqlite_text(self, statement, (int)i));
    else ob_set_integer(record, column, sqlite3_column_int64(statement, (int)i));
  }
}

static sqlite3_stmt *statement_for(ob_sqlite *self, sqlite3_stmt **cache, const ob_query *query,
                                   void (*write)(ob_sql *, const ob_query *)) {
  ob_sql sql = new_sql(self);
  if (!*cache) write(&sql, query);
  return ob_sqlite_prepare(self, self->db, cache, sql.text.items);
}

void ob_sqlite_select(ob_store *store, const ob_query *query, const ob_match *matches,
                      int64_t limit, ob_rows *rows) {
  ob_sqlite *self = (ob_sqlite *)store;
  sqlite3_stmt *statement = statement_for(self, &self->selects[query->id], query, ob_sql_select);
  sqlite3_stmt *pin = NULL;
  size_t next = 0;
  for (bool more = statement; more && (int64_t)rows->count < limit;) {
    more = bind_matches(statement, query, matches, &next);
    /* Outside a transaction, each run would lock and unlock the log anew. */
    if (more && !pin && !store->in_transaction)
      ob_sqlite_step(
          self, pin = ob_sqlite_fixed(self, OB_SQLITE_SCHEMA_VERSION, "PRAGMA schema_version"));
    while ((int64_t)rows->count < limit && ob_sqlite_step(self, statement))
      read_row(self, statement, query, rows);
  }
  sqlite3_reset(statement);
  sqlite3_reset(pin);
}

void ob_sqlite_remove(ob_store *store, const ob_query *query, const ob_match *matches) {
  ob_sqlite *self = (ob_sqlite *)store;
  sqlite3_stmt *statement = statement_for(self, &self->deletes[query->id], query, write_delete);
  size_t next = 0;
  for (bool more = statement; more;) {
    more = bind_matches(statement, query, matches, &next);
    ob_sqlite_step(self, statement);
  }
}

/* OR FAIL spares each statement a journal of its own: any failure undoes the whole transaction. */
static sqlite3_stmt *put_statement(ob_sqlite *self, const ob_table *table, size_t rows) {
  sqlite3_stmt **cache = rows > 1 ? &self->put_many[table->id] : &self->put_one[table->id];
  ob_sql sql = new_sql(self);
  if (!*cache) {
    ob_sql_add(&sql, "INSERT OR %s INTO %s VALUES ", table->insert_only ? "FAIL" : "REPLACE",
               table->name);
    for (size_t i = 0; i < rows * table->column_count; i++)
      ob_sql_add(&sql, "%s?", i % table->column_count ? ", " : i ? "), (" : "(");
    ob_sql_add(&sql, ")");
  }
  return ob_sqlite_prepare(self, self->db, cache, sql.text.items);
}

void ob_sqlite_put(ob_store *store, const ob_table *table, const void *records, size_t count) {
  ob_sqlite *self = (ob_sqlite *)store;
  for (size_t done = 0; done < count;) {
    size_t end = done + (count - done >= ROWS_A_STATEMENT ? ROWS_A_STATEMENT : 1);
    sqlite3_stmt *statement = put_statement(self, table, end - done);
    if (!statement) return;
    for (int parameter = 1; done < end; done++) {
      const void *record = ob_record_at(table, records, done);
      for (size_t i = 0; i < table->column_count; i++, parameter++) {
        const ob_column *column = &table->columns[i];
        if (column->is_text) bind_text(statement, parameter, ob_text_in(record, column));
        else sqlite3_bind_int64(statement, parameter, ob_integer_in(record, column));
      }
    }
    ob_sqlite_step(self, statement);
  }
}
