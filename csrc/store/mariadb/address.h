/* What a mariadb:// URL says. */
#pragma once

#include "base/arena.h"

/* A string that the URL leaves out is NULL. */
typedef struct {
  const char *host, *user, *password, *database;
  const char *socket; /* a path to connect to, instead of the host */
  const char *ssl_ca, *ssl_cert, *ssl_key;
  bool ssl;
  unsigned port;
  unsigned connect_timeout, timeout; /* in seconds */
  const char *label;                 /* for messages: it holds no credentials */
} ob_mariadb_address;

/* The strings, and any failure, go to the arena. */
bool ob_mariadb_parse_url(ob_arena *arena, const char *url, ob_mariadb_address *address);
