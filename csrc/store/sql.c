#include "store/sql.h"

static void add_name(ob_sql *sql, const char *before, const char *name) {
  ob_sql_add(sql, "%s%c%s%c", before, sql->dialect->quote, name, sql->dialect->quote);
}

void ob_sql_columns(ob_sql *sql, const ob_table *table, size_t first, size_t count) {
  for (size_t i = 0; i < count; i++) add_name(sql, i ? ", " : "", table->columns[first + i].name);
}

void ob_sql_where(ob_sql *sql, const ob_query *query) {
  for (size_t i = 0; query->where[i].column; i++) {
    add_name(sql, i ? " AND " : " WHERE ", query->where[i].column);
    sql->dialect->write_test(sql, &query->where[i], i);
  }
}

void ob_sql_select(ob_sql *sql, const ob_query *query) {
  const ob_table *table = &ob_tables[query->table];
  ob_sql_add(sql, "SELECT ");
  ob_sql_columns(sql, table, 0, ob_query_width(query));
  ob_sql_add(sql, " FROM %s", table->name);
  if (sql->dialect->write_hint) sql->dialect->write_hint(sql, query);
  ob_sql_where(sql, query);
  for (size_t i = 0; query->order[i]; i++) {
    add_name(sql, i ? ", " : " ORDER BY ", query->order[i]);
    if (query->descending) ob_sql_add(sql, " DESC");
  }
}

void ob_sql_delete(ob_sql *sql, const ob_query *query) {
  ob_sql_add(sql, "DELETE FROM %s", ob_tables[query->table].name);
  ob_sql_where(sql, query);
}

void ob_sql_insert(ob_sql *sql, const ob_table *table) {
  ob_sql_add(sql, "INSERT INTO %s (", table->name);
  ob_sql_columns(sql, table, 0, table->column_count);
  ob_sql_add(sql, ")");
}

void ob_sql_on_conflict(ob_sql *sql, const ob_table *table) {
  if (table->insert_only) return;
  ob_sql_add(sql, " ON CONFLICT (");
  ob_sql_columns(sql, table, 0, table->key_count);
  ob_sql_add(sql, ") DO UPDATE SET ");
  for (size_t i = table->key_count; i < table->column_count; i++) {
    add_name(sql, i > table->key_count ? ", " : "", table->columns[i].name);
    add_name(sql, " = excluded.", table->columns[i].name);
  }
}
