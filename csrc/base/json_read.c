#include "base/json_read.h"

#include <locale.h>
#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <yajl/yajl_parse.h>

typedef struct {
  ob_arena *arena;
  ob_text text;
  yajl_handle yajl;
  bool keeps_tokens; /* a check needs none, and they can be twelve times the text's size */
  OB_LIST(ob_json) tokens;
  size_t open[OB_JSON_DEEPEST + 1]; /* the token of each container that is not closed yet */
  int depth, deepest;
  ob_json_part *part; /* or NULL */
  bool in_part;
  jmp_buf out_of_memory;
} reader;

/* yajl does not check its allocations. They are all the arena's, so we may simply leave. */
static void *allocate(void *context, size_t size) {
  reader *self = context;
  size_t *block = ob_alloc(self->arena, sizeof *block + size);
  if (!block) longjmp(self->out_of_memory, 1);
  *block = size;
  return block + 1;
}

static void *reallocate(void *context, void *old, size_t size) {
  void *grown = allocate(context, size);
  if (old) memcpy(grown, old, ((size_t *)old)[-1]);
  return grown;
}

static void release(void *context, void *block) { (void)context, (void)block; }

static const char *read_so_far(const reader *self) {
  return self->text.data + yajl_get_bytes_consumed(self->yajl);
}

static int add_token(reader *self, ob_json token) {
  if (!ob_reserve(self->arena, &self->tokens, 1)) return false;
  if (self->depth) self->tokens.items[self->open[self->depth - 1]].count++;
  self->tokens.items[self->tokens.count++] = token;
  return true;
}

/* After a value that got no token. If it was all of the part, a null stands in for it. */
static int pass(reader *self) {
  if (!self->in_part || self->depth > 1) return true;
  ob_text *json = &self->part->json;
  json->data += strspn(json->data, ": \t\r\n");
  json->size = (size_t)(read_so_far(self) - json->data);
  self->part->depth = self->deepest - 1;
  self->in_part = false;
  self->keeps_tokens = true;
  return add_token(self, (ob_json){.kind = OB_JSON_NULL});
}

static int add(reader *self, ob_json token) {
  return self->keeps_tokens ? add_token(self, token) : pass(self);
}

static int on_null(void *self) { return add(self, (ob_json){.kind = OB_JSON_NULL}); }

static int on_boolean(void *self, int value) {
  return add(self, (ob_json){.kind = OB_JSON_BOOLEAN, .integer = value});
}

/* False for what only a double can hold: fractions, exponents, -0, and more than 64 bits. */
static bool read_integer(ob_text text, int64_t *integer) {
  bool negative = text.data[0] == '-';
  int64_t value = 0;
  for (size_t i = negative; i < text.size; i++) {
    int digit = text.data[i] - '0';
    if (digit < 0 || digit > 9 || __builtin_mul_overflow(value, 10, &value) ||
        __builtin_add_overflow(value, negative ? -digit : digit, &value))
      return false;
  }
  *integer = value;
  return value || !negative;
}

static int on_number(void *context, const char *digits, size_t size) {
  reader *self = context;
  ob_text text = {digits, size};
  ob_json token = {.kind = OB_JSON_INTEGER};
  if (read_integer(text, &token.integer)) return add(self, token);

  locale_t plain = newlocale(LC_ALL_MASK, "C", NULL); /* the host's may want a decimal comma */
  if (!plain) return ob_fail_memory(self->arena->error);
  ob_arena_mark mark = ob_arena_here(self->arena);
  double number = strtod_l(ob_copy(self->arena, text).data, NULL, plain);
  ob_arena_rewind(self->arena, mark);
  freelocale(plain);
  if (isinf(number)) return ob_fail(self->arena->error, OB_INVALID, "a number is out of range");
  return add(self, (ob_json){.kind = OB_JSON_FLOAT, .number = number});
}

static int on_string(void *context, const unsigned char *bytes, size_t size) {
  reader *self = context;
  ob_text string = {(const char *)bytes, size};
  bool unescaped_by_yajl = (uintptr_t)bytes - (uintptr_t)self->text.data >= self->text.size;
  if (unescaped_by_yajl && self->keeps_tokens) string = ob_copy(self->arena, string);
  return add(self, (ob_json){.kind = OB_JSON_STRING, .string = string});
}

static int on_key(void *context, const unsigned char *bytes, size_t size) {
  reader *self = context;
  if (!on_string(self, bytes, size)) return false;
  if (!self->part || self->depth > 1 ||
      !ob_text_equal((ob_text){(const char *)bytes, size}, self->part->name))
    return true;
  self->part->json.data = read_so_far(self);
  self->deepest = self->depth;
  self->in_part = true;
  self->keeps_tokens = false;
  return true;
}

static int open_container(reader *self, ob_json_kind kind) {
  if (self->depth == OB_JSON_DEEPEST + self->in_part)
    return ob_fail(self->arena->error, OB_INVALID, "it is more than %d levels deep",
                   OB_JSON_DEEPEST);
  if (self->keeps_tokens && !add_token(self, (ob_json){.kind = kind, .count = 0})) return false;
  self->open[self->depth++] = self->tokens.count - 1;
  if (self->depth > self->deepest) self->deepest = self->depth;
  return true;
}

static int on_object(void *self) { return open_container(self, OB_JSON_OBJECT); }

static int on_array(void *self) { return open_container(self, OB_JSON_ARRAY); }

static int on_close(void *context) {
  reader *self = context;
  size_t index = self->open[--self->depth];
  if (!self->keeps_tokens) return pass(self);
  ob_json *container = &self->tokens.items[index];
  container->span = self->tokens.count - index;
  if (container->kind == OB_JSON_OBJECT) container->count /= 2;
  return true;
}

static bool run_yajl(reader *self) {
  static const yajl_callbacks callbacks = {
      .yajl_null = on_null,
      .yajl_boolean = on_boolean,
      .yajl_number = on_number,
      .yajl_string = on_string,
      .yajl_map_key = on_key,
      .yajl_start_map = on_object,
      .yajl_end_map = on_close,
      .yajl_start_array = on_array,
      .yajl_end_array = on_close,
  };
  yajl_alloc_funcs memory = {allocate, reallocate, release, self};
  yajl_handle yajl = self->yajl = yajl_alloc(&callbacks, &memory, self);
  yajl_config(yajl, yajl_dont_validate_strings, 1);
  bool parsed =
      yajl_parse(yajl, (const unsigned char *)self->text.data, self->text.size) == yajl_status_ok;
  size_t at = yajl_get_bytes_consumed(yajl);
  if (parsed && yajl_complete_parse(yajl) == yajl_status_ok) return !self->arena->error->code;
  const char *reason = (const char *)yajl_get_error(yajl, 0, NULL, 0);
  return ob_fail(self->arena->error, OB_INVALID, "at byte %zu, %.*s", at,
                 (int)strcspn(reason, "\n"), reason);
}

static bool read_tokens(reader *self, ob_arena *arena, ob_text text, bool keeps_tokens,
                        ob_json_part *part) {
  self->keeps_tokens = keeps_tokens;
  self->arena = arena;
  self->text = text;
  self->depth = self->deepest = 0;
  self->part = part;
  self->in_part = false;
  memset(&self->tokens, 0, sizeof self->tokens);
  if (keeps_tokens && !ob_reserve(arena, &self->tokens, 64)) return false;
  if (setjmp(self->out_of_memory)) return false;
  return run_yajl(self);
}

const ob_json *ob_json_parse(ob_arena *arena, ob_text text) {
  reader self;
  return read_tokens(&self, arena, text, true, NULL) ? self.tokens.items : NULL;
}

/* 1 or 2 if an escape of the first or second half of a surrogate pair starts here, else 0. */
static int surrogate_half(ob_text text, size_t at) {
  if (at + 6 > text.size || text.data[at] != '\\' || text.data[at + 1] != 'u') return 0;
  if ((text.data[at + 2] | 0x20) != 'd') return 0;
  int digit = text.data[at + 3] | 0x20;
  return digit < '8' ? 0 : digit <= 'b' ? 1 : 2;
}

/* What yajl lets through: two kinds of white space that JSON lacks, a string that is opened after
 * the value and never closed, and half a surrogate pair, which it would decode as '?'. */
static bool check_strictly(ob_text text, ob_error *error) {
  bool quoted = false;
  for (size_t at = 0; at < text.size; at++) {
    char byte = text.data[at];
    if (byte == '"') quoted = !quoted;
    if (byte == '\f' || byte == '\v')
      return ob_fail(error, OB_INVALID, "at byte %zu, a control character", at + 1);
    if (byte != '\\') continue;
    int half = surrogate_half(text, at);
    if (half == 2 || (half == 1 && surrogate_half(text, at + 6) != 2))
      return ob_fail(error, OB_INVALID, "at byte %zu, half a surrogate pair", at + 1);
    at += half ? 11 : 1;
  }
  return !quoted || ob_fail(error, OB_INVALID, "a string is not closed");
}

static bool check_size(size_t size, ob_error *error) {
  return size <= OB_JSON_LARGEST || ob_fail(error, OB_INVALID, "it is larger than 4 MiB");
}

static bool check_encoding(ob_text text, ob_error *error) {
  size_t valid = ob_utf8_span(text);
  return valid == text.size ||
         ob_fail(error, OB_INVALID, "at byte %zu, a NUL or invalid UTF-8", valid + 1);
}

int ob_json_check(ob_arena *arena, ob_text text) {
  reader self;
  ob_arena_mark mark = ob_arena_here(arena);
  bool valid = check_size(text.size, arena->error) && check_encoding(text, arena->error) &&
               read_tokens(&self, arena, text, false, NULL) && check_strictly(text, arena->error);
  ob_arena_rewind(arena, mark);
  return valid ? self.deepest : -1;
}

const ob_json *ob_json_parse_around(ob_arena *arena, ob_text text, ob_json_part *part) {
  reader self;
  ob_error *error = arena->error;
  bool valid = check_size(text.size / 2, error) && check_encoding(text, error) &&
               read_tokens(&self, arena, text, true, part) && check_strictly(text, error) &&
               check_size(part->json.size, error) && check_size(text.size - part->json.size, error);
  return valid ? self.tokens.items : NULL;
}

const ob_json *ob_json_member(const ob_json *object, const char *name, ob_json_kind kind) {
  if (!object || object->kind != OB_JSON_OBJECT) return NULL;
  for (const ob_json *key = object + 1; key < ob_json_after(object); key = ob_json_after(key + 1))
    if (key[1].kind == kind && ob_text_equal(key->string, ob_text_of(name))) return key + 1;
  return NULL;
}

int64_t ob_json_integer(const ob_json *object, const char *name, int64_t otherwise) {
  const ob_json *member = ob_json_member(object, name, OB_JSON_INTEGER);
  return member ? member->integer : otherwise;
}

bool ob_json_boolean(const ob_json *object, const char *name, bool otherwise) {
  const ob_json *member = ob_json_member(object, name, OB_JSON_BOOLEAN);
  return member ? member->integer != 0 : otherwise;
}

ob_text ob_json_string(const ob_json *object, const char *name) {
  const ob_json *member = ob_json_member(object, name, OB_JSON_STRING);
  return member ? member->string : OB_TEXT("");
}
