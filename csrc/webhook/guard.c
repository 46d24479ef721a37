#include "webhook/guard.h"

#include <arpa/inet.h>

#include "base/numbers.h"

enum { ALL_BITS = 128, MAPPED_BITS = 96, IPV4_SIZE = 4 };

ob_address ob_address_from_ipv4(const void *four_bytes) {
  ob_address address = {{[10] = 0xFF, [11] = 0xFF}};
  memcpy(address.bytes + MAPPED_BITS / 8, four_bytes, IPV4_SIZE);
  return address;
}

/* -1 unless it is one to three digits. */
static int parse_length(const char *digits) {
  int length = 0, count = 0;
  for (; count < 3 && digits[count] >= '0' && digits[count] <= '9'; count++)
    length = length * 10 + (digits[count] - '0');
  return count && !digits[count] ? length : -1;
}

bool ob_network_parse(ob_text text, ob_network *network) {
  char copy[INET6_ADDRSTRLEN + sizeof "/128"] = "";
  if (!text.size || text.size >= sizeof copy || memchr(text.data, '\0', text.size)) return false;
  memcpy(copy, text.data, text.size);
  char *slash = strchr(copy, '/');
  if (slash) *slash = '\0';

  uint8_t ipv4[IPV4_SIZE];
  int implied = inet_pton(AF_INET, copy, ipv4) == 1 ? MAPPED_BITS : 0;
  if (implied) network->address = ob_address_from_ipv4(ipv4);
  else if (inet_pton(AF_INET6, copy, network->address.bytes) != 1) return false;
  int length = slash ? parse_length(slash + 1) : ALL_BITS - implied;
  network->bits = implied + length;
  return length >= 0 && network->bits <= ALL_BITS;
}

static bool is_ipv4(ob_address address) {
  ob_address mapped = ob_address_from_ipv4(address.bytes + MAPPED_BITS / 8);
  return !memcmp(&address, &mapped, sizeof address);
}

/* An IPv6 range, even ::/0, holds no IPv4 address. */
static bool holds(const ob_network *network, ob_address address) {
  int whole = network->bits / 8, rest = network->bits % 8;
  if (is_ipv4(address) && network->bits < MAPPED_BITS) return false;
  if (memcmp(network->address.bytes, address.bytes, (size_t)whole) != 0) return false;
  return !rest || !((network->address.bytes[whole] ^ address.bytes[whole]) >> (8 - rest));
}

/* From IANA's registries of special-purpose addresses. The first range that matches decides. */
static const struct {
  const char *range;
  const char *kind; /* NULL if it is public */
  size_t ipv4_at;   /* where it holds the IPv4 address that it leads to, which decides; or 0 */
} ranges[] = {
    {"0.0.0.0/8", "reserved"},        {"10.0.0.0/8", "private"},
    {"100.64.0.0/10", "shared"},      {"127.0.0.0/8", "loopback"},
    {"169.254.0.0/16", "link-local"}, {"172.16.0.0/12", "private"},
    {"192.0.0.0/24", "reserved"},     {"192.0.2.0/24", "reserved"},
    {"192.88.99.0/24", "reserved"},   {"192.168.0.0/16", "private"},
    {"198.18.0.0/15", "reserved"},    {"198.51.100.0/24", "reserved"},
    {"203.0.113.0/24", "reserved"},   {"224.0.0.0/4", "multicast"},
    {"240.0.0.0/4", "reserved"},      {"0.0.0.0/0", NULL},

    {"::1/128", "loopback"},          {"64:ff9b::/96", .ipv4_at = 12}, /* NAT64 */
    {"2001::/23", "reserved"},                                         /* Teredo among them */
    {"2001:db8::/32", "reserved"},    {"2002::/16", .ipv4_at = 2},     /* 6to4 */
    {"3fff::/20", "reserved"},        {"2000::/3", NULL},
    {"fc00::/7", "private"},          {"fe80::/10", "link-local"},
    {"ff00::/8", "multicast"},
};

static const char *kind_of(ob_address address) {
  for (size_t i = 0; i < OB_COUNT(ranges); i++) {
    ob_network network;
    if (!ob_network_parse(ob_text_of(ranges[i].range), &network) || !holds(&network, address))
      continue;
    size_t at = ranges[i].ipv4_at;
    return at ? kind_of(ob_address_from_ipv4(address.bytes + at)) : ranges[i].kind;
  }
  return "reserved";
}

const char *ob_guard_refusal(const ob_guard *guard, ob_address address) {
  for (size_t i = 0; i < guard->count; i++)
    if (holds(&guard->allowed[i], address)) return NULL;
  return kind_of(address);
}
