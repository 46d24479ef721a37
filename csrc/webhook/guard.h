/* Which addresses a webhook may connect to. These are pure functions. */
#pragma once

#include "base/text.h"

/* IPv6. An IPv4 address is kept in its mapped form, ::ffff:a.b.c.d. */
typedef struct {
  uint8_t bytes[16];
} ob_address;

typedef struct {
  ob_address address;
  int bits; /* of all 128 */
} ob_network;

/* The exceptions to the rule that only public addresses are reached. */
typedef struct {
  const ob_network *allowed;
  size_t count;
} ob_guard;

/* "10.0.0.0/8", "fd00::/8", or one address. `text` may be any bytes. */
bool ob_network_parse(ob_text text, ob_network *network);

ob_address ob_address_from_ipv4(const void *four_bytes);

/* What kind of address it is, such as "loopback", if it may not be reached. NULL if it may. */
const char *ob_guard_refusal(const ob_guard *guard, ob_address address);
