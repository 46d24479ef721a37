/* Event ids, and random numbers. */
#pragma once

#include "base/text.h"

enum { OB_ID_SIZE = 36 };

/* A UUID in lower case, NUL-terminated. */
typedef struct {
  char text[OB_ID_SIZE + 1];
} ob_id;

/* A source of ascending UUIDv7. It starts zeroed, and must be zeroed again in a forked child. */
typedef struct {
  int64_t millisecond;
  uint64_t counter;
  uint16_t salt;
} ob_id_source;

ob_id ob_id_next(ob_id_source *source, int64_t now_ms);

/* The same tenant and key always give the same id. */
ob_id ob_id_named(ob_text tenant, ob_text key);

bool ob_id_parse(ob_text text, ob_id *id);

static inline ob_text ob_id_text(const ob_id *id) { return (ob_text){id->text, OB_ID_SIZE}; }

/* Positive, and random in 62 bits. Too slow to call for each event. */
int64_t ob_random(void);
