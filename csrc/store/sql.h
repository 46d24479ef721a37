/* The tables and queries of schema.h as SQL, for the three stores that speak it. */
#pragma once

#include "store/store.h"

typedef struct ob_sql ob_sql;

typedef struct {
  char quote; /* around a column's name */
  /* Writes what follows the name of a condition's column, such as " BETWEEN ? AND ?". */
  void (*write_test)(ob_sql *sql, const ob_condition *condition, size_t index);
  /* Optional. Writes what follows the table's name to make a SELECT use the query's index. */
  void (*write_hint)(ob_sql *sql, const ob_query *query);
} ob_dialect;

/* A statement being written. Its text is NUL-terminated after each of the calls below. */
struct ob_sql {
  const ob_dialect *dialect;
  ob_arena *arena;
  const ob_match *matches; /* for a dialect that writes values into the text */
  int parameters;          /* for a dialect that numbers them */
  ob_bytes text;
};

#define ob_sql_add(sql, ...) ob_append_format((sql)->arena, &(sql)->text, __VA_ARGS__)

/* `count` columns from `first` on, quoted and separated by commas. */
void ob_sql_columns(ob_sql *sql, const ob_table *table, size_t first, size_t count);

void ob_sql_where(ob_sql *sql, const ob_query *query);

/* SELECT ... WHERE ... ORDER BY ..., to which the caller adds its LIMIT. */
void ob_sql_select(ob_sql *sql, const ob_query *query);
void ob_sql_delete(ob_sql *sql, const ob_query *query);

/* INSERT INTO table (columns), to which the caller adds the rows. */
void ob_sql_insert(ob_sql *sql, const ob_table *table);
/* The standard ON CONFLICT clause that makes an insert a put, if the table needs one. */
void ob_sql_on_conflict(ob_sql *sql, const ob_table *table);
