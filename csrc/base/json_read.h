/* JSON text to a flat list of tokens, by yajl. */
#pragma once

#include "base/arena.h"

enum { OB_JSON_DEEPEST = 200, OB_JSON_LARGEST = 4 << 20 };

typedef enum {
  OB_JSON_NULL,
  OB_JSON_BOOLEAN,
  OB_JSON_INTEGER,
  OB_JSON_FLOAT,
  OB_JSON_STRING,
  OB_JSON_ARRAY,  /* its values follow */
  OB_JSON_OBJECT, /* its keys and values follow, in turn */
} ob_json_kind;

typedef struct {
  ob_json_kind kind;
  union {
    int64_t integer; /* and booleans */
    double number;
    ob_text string;
    struct {
      size_t count; /* values or members */
      size_t span;  /* tokens, this one included */
    };
  };
} ob_json;

/* The root token, or NULL with the arena's error set. Strings point into `text` or the arena.
 * It trusts the text's encoding: what comes from outside goes through ob_json_check first. */
const ob_json *ob_json_parse(ob_arena *arena, ob_text text);

/* Whether `text` may be a payload: JSON in UTF-8, within the limits, that decodes without loss.
 * Returns how deep it nests, or -1 with the arena's error set. */
int ob_json_check(ob_arena *arena, ob_text text);

/* A member of the outermost object that stays text. It starts zeroed, but for its name. */
typedef struct {
  ob_text name;
  ob_text json; /* empty if there is no such member */
  int depth;
} ob_json_part;

/* Checks and parses in one pass. A null stands for the part, and the limits apply to it and to the
 * rest separately. */
const ob_json *ob_json_parse_around(ob_arena *arena, ob_text text, ob_json_part *part);

/* The token after `value` and all that it holds. */
static inline const ob_json *ob_json_after(const ob_json *value) {
  return value + (value->kind >= OB_JSON_ARRAY ? value->span : 1);
}

/* A loop over an array's values. NULL is an empty array. */
#define OB_JSON_EACH(value, array)                                                                 \
  for (const ob_json *value = (array) ? (array) + 1 : NULL; value && value < ob_json_after(array); \
       value = ob_json_after(value))

/* An object's member of that kind, or NULL. `object` may be NULL. */
const ob_json *ob_json_member(const ob_json *object, const char *name, ob_json_kind kind);
int64_t ob_json_integer(const ob_json *object, const char *name, int64_t otherwise);
bool ob_json_boolean(const ob_json *object, const char *name, bool otherwise);
/* Empty if it is absent. */
ob_text ob_json_string(const ob_json *object, const char *name);
