/* Selecting and removing records. Values are written into the statement's text. */
#include <inttypes.h>

#include "store/mariadb/connection.h"

enum { LONG_SCRIPT = 256 << 10 };

/* The session is in UTF-8, where no byte of a longer character looks like one of these. */
void ob_mariadb_write_text(ob_sql *sql, ob_text text) {
  if (!ob_reserve(sql->arena, &sql->text, 2 * text.size + sizeof "''")) return;
  char *out = sql->text.items + sql->text.count;
  *out++ = '\'';
  out += mysql_escape_string(out, text.size ? text.data : "", text.size);
  *out++ = '\'';
  *out = '\0';
  sql->text.count = (size_t)(out - sql->text.items);
}

static void write_integers(ob_sql *sql, const char *before, const int64_t *integers, size_t count,
                           const char *after) {
  for (size_t i = 0; i < count; i++) ob_sql_add(sql, "%s%" PRId64, i ? "," : before, integers[i]);
  ob_sql_add(sql, "%s", after);
}

/* What no row can hold is left out: the server would refuse it, or compare a part of it. */
static void write_text_list(ob_sql *sql, const ob_text *texts, size_t count) {
  size_t written = 0;
  ob_sql_add(sql, " IN (");
  for (size_t i = 0; i < count; i++) {
    if (texts[i].size > OB_LONGEST_NAME || ob_utf8_span(texts[i]) < texts[i].size) continue;
    if (written++) ob_append(sql->arena, &sql->text, OB_TEXT(","));
    ob_mariadb_write_text(sql, texts[i]);
  }
  ob_sql_add(sql, written ? ")" : "NULL)");
}

static void write_test(ob_sql *sql, const ob_condition *condition, size_t index) {
  const ob_match *match = &sql->matches[index];
  if (condition->is_text) write_text_list(sql, match->texts, match->count);
  else if (match->integers) write_integers(sql, " IN (", match->integers, match->count, ")");
  else if (match->low == match->high) ob_sql_add(sql, " = %" PRId64, match->low);
  else ob_sql_add(sql, " BETWEEN %" PRId64 " AND %" PRId64, match->low, match->high);
}

/* Tables that fill and empty all the time have statistics that mislead the optimizer. */
static void force_index(ob_sql *sql, const char *index) {
  ob_sql_add(sql, " FORCE INDEX (%s)", index ? index : "PRIMARY");
}

static void write_hint(ob_sql *sql, const ob_query *query) { force_index(sql, query->index); }

const ob_dialect ob_mariadb_dialect = {'`', write_test, write_hint};

/* A query's matches, with its list cut to what one statement takes. */
typedef struct {
  const ob_query *query;
  const ob_match *whole;
  ob_match part[OB_MOST_CONDITIONS];
  ob_match *list; /* among those, or NULL */
  size_t done;
  bool ended;
} parts;

static bool next_part(parts *self) {
  if (self->ended) return false;
  self->ended = true;
  for (size_t i = 0; i < OB_MOST_CONDITIONS && self->query->where[i].column; i++) {
    self->part[i] = self->whole[i];
    if (self->query->where[i].test != OB_ONE_OF) continue;
    ob_match *list = self->list = &self->part[i];
    list->count = (size_t)ob_min((int64_t)(list->count - self->done), OB_MARIADB_LONGEST_LIST);
    if (list->texts) list->texts += self->done;
    else list->integers += self->done;
    self->done += list->count;
    self->ended = self->done == self->whole[i].count;
  }
  return true;
}

/* Consecutive integers are faster to read as a range. */
static void try_range(ob_match *list) {
  int64_t first = list->integers[0], last = list->integers[list->count - 1];
  if ((uint64_t)last - (uint64_t)first == list->count - 1)
    *list = (ob_match)OB_BETWEEN(first, last);
}

static void read_row(ob_mariadb *self, MYSQL_ROW row, const ob_query *query, ob_rows *rows) {
  const ob_table *table = &ob_tables[query->table];
  const unsigned long *sizes = mysql_fetch_lengths(self->result);
  void *record = ob_store_add_row(&self->base, table, rows);
  for (size_t i = 0, width = ob_query_width(query); record && i < width; i++) {
    const ob_column *column = &table->columns[i];
    if (column->is_text)
      ob_set_text(record, column, ob_copy(&self->base.arena, (ob_text){row[i], sizes[i]}));
    else ob_set_integer(record, column, ob_mariadb_integer(row, i));
  }
}

void ob_mariadb_select(ob_store *store, const ob_query *query, const ob_match *matches,
                       int64_t limit, ob_rows *rows) {
  ob_mariadb *self = (ob_mariadb *)store;
  parts cut = {query, matches};
  while (ob_store_ok(store) && (int64_t)rows->count < limit && next_part(&cut)) {
    if (cut.list && cut.list->integers) try_range(cut.list);
    self->script.matches = cut.part;
    ob_sql_select(&self->script, query);
    ob_mariadb_add(self, " LIMIT %" PRId64 ";", limit - (int64_t)rows->count);
    ob_mariadb_send(self);
    for (MYSQL_ROW row; (row = ob_mariadb_next_row(self));) read_row(self, row, query, rows);
  }
}

void ob_mariadb_hold(ob_mariadb *self) {
  ob_mariadb_add(self, ";");
  if (self->script.text.count > LONG_SCRIPT) ob_mariadb_send(self);
}

/* A DELETE waits for each row that it looks at, even one of an open transaction that it would not
 * take. With an IN list it may scan the table, whatever the hint. A join looks up just the keys. */
void ob_mariadb_delete_listed(ob_mariadb *self, const char *table, const char *index,
                              const int64_t *integers, size_t count) {
  ob_mariadb_add(self, "DELETE %s FROM JSON_TABLE(", table);
  write_integers(&self->script, "'[", integers, count, "]'");
  ob_mariadb_add(self, ", '$[*]' COLUMNS (listed BIGINT PATH '$')) list STRAIGHT_JOIN %s", table);
  force_index(&self->script, index);
}

static void write_delete_test(ob_sql *sql, const ob_condition *condition, size_t index) {
  if (sql->matches[index].integers) ob_sql_add(sql, " = listed");
  else write_test(sql, condition, index);
}

void ob_mariadb_remove(ob_store *store, const ob_query *query, const ob_match *matches) {
  static const ob_dialect deleting = {'`', write_delete_test};
  ob_mariadb *self = (ob_mariadb *)store;
  const char *table = ob_tables[query->table].name;
  for (parts cut = {query, matches}; next_part(&cut);) {
    if (cut.list && cut.list->integers)
      ob_mariadb_delete_listed(self, table, query->index, cut.list->integers, cut.list->count);
    else ob_mariadb_add(self, "DELETE FROM %s", table);
    self->script.matches = cut.part;
    self->script.dialect = &deleting;
    ob_sql_where(&self->script, query);
    self->script.dialect = &ob_mariadb_dialect;
    ob_mariadb_hold(self);
  }
}
