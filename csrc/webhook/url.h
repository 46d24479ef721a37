/* A webhook's URL, taken apart by libcurl, so that what is checked is what is used. */
#pragma once

#include "base/arena.h"

/* All of it is NUL-terminated. */
typedef struct {
  ob_text target; /* without credentials */
  ob_text shown;  /* with *** for credentials and for the query's values */
  ob_text host;   /* without an IPv6 address's brackets */
  ob_text user, password;
  ob_texts query_values;
  bool is_https;
} ob_url;

/* Before any other call to it. */
bool ob_start_libcurl(ob_error *error);

/* Takes only http and https. A failure goes to the arena's error, which never quotes `text`. */
bool ob_url_parse(ob_arena *arena, ob_text text, ob_url *url);
