/* BSON and relaxed Extended JSON, whatever the locale. */
#pragma once

#include <bson/bson.h>

#include "base/arena.h"

/* NULL with `error` set. */
bson_t *ob_bson_from_json(ob_text text, ob_error *error);

/* Empty if the value holds text that is not UTF-8. */
ob_text ob_bson_to_json(const bson_iter_t *value, ob_arena *arena);
