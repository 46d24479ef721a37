/* Putting records. A few join the script, which saves a round trip. More go by the bulk protocol,
 * which spares the server the parsing, in as many packets as it takes. */
#include <inttypes.h>

#include "store/mariadb/connection.h"

enum {
  FEW_BYTES = 8 << 10,
  PACKET_HEADER = 1 << 10, /* more than a bulk packet has before its rows */
  VALUE_BYTES = 10,        /* the most that a value takes there, besides its text */
};

static size_t size_of(const ob_table *table, const void *record) {
  size_t size = table->column_count * VALUE_BYTES;
  for (size_t i = 0; i < table->column_count; i++)
    if (table->columns[i].is_text) size += ob_text_in(record, &table->columns[i]).size;
  return size;
}

static size_t count_fitting(const ob_table *table, const void *records, size_t count, size_t room) {
  for (size_t i = 0; i < count; i++) {
    size_t size = size_of(table, ob_record_at(table, records, i));
    if (size > room) return i;
    room -= size;
  }
  return count;
}

static void write_replacement(ob_sql *sql, const ob_table *table) {
  for (size_t i = table->key_count; !table->insert_only && i < table->column_count; i++) {
    const char *name = table->columns[i].name;
    ob_sql_add(sql, "%s `%s` = VALUES(`%s`)",
               i == table->key_count ? " ON DUPLICATE KEY UPDATE" : ",", name, name);
  }
}

static void put_in_script(ob_mariadb *self, const ob_table *table, const void *records,
                          size_t count) {
  ob_sql *sql = &self->script;
  ob_sql_insert(sql, table);
  for (size_t row = 0; row < count; row++) {
    const void *record = ob_record_at(table, records, row);
    for (size_t i = 0; i < table->column_count; i++) {
      const ob_column *column = &table->columns[i];
      ob_append(sql->arena, &sql->text, ob_text_of(i ? "," : row ? "),(" : " VALUES ("));
      if (column->is_text) ob_mariadb_write_text(sql, ob_text_in(record, column));
      else ob_sql_add(sql, "%" PRId64, ob_integer_in(record, column));
    }
  }
  ob_sql_add(sql, ")");
  write_replacement(sql, table);
  ob_mariadb_hold(self);
}

/* The script must be empty. */
static MYSQL_STMT *statement_for(ob_mariadb *self, const ob_table *table) {
  if (self->puts[table->id]) return self->puts[table->id];
  ob_sql_insert(&self->script, table);
  for (size_t i = 0; i < table->column_count; i++) ob_mariadb_add(self, i ? ", ?" : " VALUES (?");
  ob_mariadb_add(self, ")");
  write_replacement(&self->script, table);
  return self->puts[table->id] = ob_mariadb_prepare(self);
}

static MYSQL_BIND bind_integers(ob_arena *arena, const ob_table *table, const ob_column *column,
                                const void *records, size_t count) {
  int64_t *values = ob_alloc(arena, count * sizeof *values);
  for (size_t i = 0; values && i < count; i++)
    values[i] = ob_integer_in(ob_record_at(table, records, i), column);
  return (MYSQL_BIND){.buffer_type = MYSQL_TYPE_LONGLONG, .buffer = values};
}

/* As blobs, which the server checks once as it stores them. Strings get another pass before. */
static MYSQL_BIND bind_texts(ob_arena *arena, const ob_table *table, const ob_column *column,
                             const void *records, size_t count) {
  const char **values = ob_alloc(arena, count * sizeof *values);
  unsigned long *sizes = ob_alloc(arena, count * sizeof *sizes);
  for (size_t i = 0; values && sizes && i < count; i++) {
    ob_text text = ob_text_in(ob_record_at(table, records, i), column);
    values[i] = text.size ? text.data : "";
    sizes[i] = text.size;
  }
  return (MYSQL_BIND){.buffer_type = MYSQL_TYPE_LONG_BLOB, .buffer = values, .length = sizes};
}

static void put_packet(ob_mariadb *self, const ob_table *table, const void *records, size_t count) {
  ob_arena *arena = &self->base.arena;
  ob_arena_mark mark = ob_arena_here(arena);
  MYSQL_BIND columns[OB_MOST_COLUMNS];
  for (size_t i = 0; i < table->column_count; i++) {
    const ob_column *column = &table->columns[i];
    columns[i] =
        (column->is_text ? bind_texts : bind_integers)(arena, table, column, records, count);
  }
  ob_mariadb_execute(self, statement_for(self, table), columns, (unsigned)count);
  ob_arena_rewind(arena, mark);
}

/* An event that no packet holds came through the intake table, far over the limit, and is a dead
 * letter already. It keeps what fits of its payload, rather than block all that stand behind it. */
static void put_oversized(ob_mariadb *self, const ob_table *table, const void *record,
                          size_t room) {
  if (table->id != OB_EVENTS || !((const ob_event *)record)->defect.size) {
    ob_fail(&self->base.error, OB_INVALID, "%s: a row of %s is larger than max_allowed_packet",
            self->address.label, table->name);
    return;
  }
  ob_event event = *(const ob_event *)record;
  event.payload.size -= size_of(table, record) - room;
  event.payload.size = ob_utf8_span(event.payload);
  event.size = (int64_t)event.payload.size;
  put_packet(self, table, &event, 1);
}

void ob_mariadb_put(ob_store *store, const ob_table *table, const void *records, size_t count) {
  ob_mariadb *self = (ob_mariadb *)store;
  if (count_fitting(table, records, count, FEW_BYTES) == count) {
    put_in_script(self, table, records, count);
    return;
  }
  size_t room = self->packet_bytes - PACKET_HEADER;
  ob_mariadb_send(self);
  for (size_t done = 0; done < count && ob_store_ok(store);) {
    const void *rest = ob_record_at(table, records, done);
    size_t fitting = count_fitting(table, rest, count - done, room);
    if (fitting) put_packet(self, table, rest, fitting);
    else put_oversized(self, table, rest, room);
    done += fitting ? fitting : 1;
  }
}
