/* JSON's scalars, exactly and whatever the locale. */
#pragma once

#include "base/arena.h"

/* False if `text` is not UTF-8. */
bool ob_json_write_string(ob_arena *arena, ob_bytes *out, ob_text text);

void ob_json_write_integer(ob_arena *arena, ob_bytes *out, int64_t integer);

/* `number` is finite. It is written so that it reads back as the same float: 42.0, not 42. */
void ob_json_write_float(ob_arena *arena, ob_bytes *out, double number);
