/* Integers, text, arrays and rows in PostgreSQL's binary formats. */
#include <endian.h>

#include "store/postgres/connection.h"

enum { BIGINT_OID = 20, TEXT_OID = 25, COPY_CHUNK = 64 << 10 };

/* The low `size` bytes of `value`, the highest first. */
static void add_number(ob_pg *self, ob_bytes *bytes, int64_t value, size_t size) {
  uint64_t big = htobe64((uint64_t)value);
  ob_append(&self->scratch, bytes, (ob_text){(const char *)(&big + 1) - size, size});
}

/* An array's element and a row's field look alike: a length, then the value. */
static void add_field(ob_pg *self, ob_bytes *bytes, const void *record, const ob_column *column) {
  if (column->is_text) {
    ob_text text = ob_text_in(record, column);
    add_number(self, bytes, (int64_t)text.size, sizeof(int32_t));
    ob_append(&self->scratch, bytes, text);
  } else {
    add_number(self, bytes, sizeof(int64_t), sizeof(int32_t));
    add_number(self, bytes, ob_integer_in(record, column), sizeof(int64_t));
  }
}

void ob_pg_bind_text(ob_pg *self, ob_text value) {
  self->values[self->bound] = value.size ? value.data : "";
  self->sizes[self->bound++] = (int)value.size;
}

void ob_pg_bind_integer(ob_pg *self, int64_t value) {
  ob_bytes bytes = {0};
  add_number(self, &bytes, value, sizeof value);
  ob_pg_bind_text(self, ob_bytes_text(&bytes));
}

static void bind_array(ob_pg *self, const char *records, size_t stride, const ob_column *column,
                       size_t count) {
  enum { DIMENSIONS = 1, HAS_NULLS = 0, FIRST_INDEX = 1 };
  const int64_t header[] = {DIMENSIONS, HAS_NULLS, column->is_text ? TEXT_OID : BIGINT_OID,
                            (int64_t)count, FIRST_INDEX};
  ob_bytes bytes = {0};
  for (size_t i = 0; i < OB_COUNT(header); i++)
    add_number(self, &bytes, header[i], sizeof(int32_t));
  for (size_t i = 0; i < count; i++) add_field(self, &bytes, records + i * stride, column);
  ob_pg_bind_text(self, ob_bytes_text(&bytes));
}

void ob_pg_bind_integers(ob_pg *self, const int64_t *values, size_t count) {
  bind_array(self, (const char *)values, sizeof *values, &(ob_column){.is_text = false}, count);
}

void ob_pg_bind_texts(ob_pg *self, const ob_text *values, size_t count) {
  bind_array(self, (const char *)values, sizeof *values, &(ob_column){.is_text = true}, count);
}

void ob_pg_bind_column(ob_pg *self, const ob_table *table, const ob_column *column,
                       const void *records, size_t count) {
  if (count > 1) bind_array(self, records, table->record_size, column, count);
  else if (column->is_text) ob_pg_bind_text(self, ob_text_in(records, column));
  else ob_pg_bind_integer(self, ob_integer_in(records, column));
}

/* In chunks, so that the server stores one while the next is written. */
void ob_pg_copy_records(ob_pg *self, const ob_table *table, const void *records, size_t count) {
  enum { TRAILER = -1 };
  ob_bytes bytes = {0};
  ob_append(&self->scratch, &bytes, OB_TEXT("PGCOPY\n\377\r\n\0"));
  add_number(self, &bytes, 0, sizeof(int64_t)); /* no flags, and no extension */
  for (size_t i = 0; i < count; i++) {
    add_number(self, &bytes, (int64_t)table->column_count, sizeof(int16_t));
    for (size_t j = 0; j < table->column_count; j++)
      add_field(self, &bytes, ob_record_at(table, records, i), &table->columns[j]);
    if (bytes.count < COPY_CHUNK) continue;
    ob_pg_copy(self, ob_bytes_text(&bytes));
    bytes.count = 0;
  }
  add_number(self, &bytes, TRAILER, sizeof(int16_t));
  ob_pg_copy(self, ob_bytes_text(&bytes));
}

int64_t ob_pg_integer(ob_pg *self, int row, int column) {
  uint64_t big = 0;
  if (PQgetlength(self->result, row, column) == sizeof big)
    memcpy(&big, PQgetvalue(self->result, row, column), sizeof big);
  else
    ob_fail(&self->base.error, OB_FORMAT, "PostgreSQL: the column %s is not a bigint",
            PQfname(self->result, column));
  return (int64_t)be64toh(big);
}

ob_text ob_pg_text(ob_pg *self, int row, int column) {
  size_t size = (size_t)PQgetlength(self->result, row, column);
  return ob_copy(&self->base.arena, (ob_text){PQgetvalue(self->result, row, column), size});
}

void ob_pg_read_record(ob_pg *self, int row, const ob_table *table, size_t width, void *record) {
  for (int i = 0; record && i < (int)width; i++) {
    const ob_column *column = &table->columns[i];
    if (column->is_text) ob_set_text(record, column, ob_pg_text(self, row, i));
    else ob_set_integer(record, column, ob_pg_integer(self, row, i));
  }
}
