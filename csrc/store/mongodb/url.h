/* From the user's URL to libmongoc's. */
#pragma once

#include <mongoc/mongoc.h>

#include "base/error.h"

/* With the settings that the store depends on. NULL on failure, whose message has no password. */
mongoc_uri_t *ob_mongodb_read_url(const char *url, int32_t timeout_ms, ob_error *error);
