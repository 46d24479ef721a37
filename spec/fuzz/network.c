/* CIDR ranges. One that is accepted has a sound length, and lets its own address be reached. */
#include "fuzz.h"
#include "webhook/guard.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  ob_network network;
  if (!ob_network_parse(text_of(data, size), &network)) return 0;
  assert(network.bits >= 0 && network.bits <= 128);
  for (size_t i = 0; i < size; i++) assert(data[i] && strchr("0123456789abcdefABCDEF.:/", data[i]));

  ob_guard with = {&network, 1}, without = {0};
  ob_address inside = network.address, outside = inside;
  ob_address ipv4 = ob_address_from_ipv4(inside.bytes + 12);
  bool is_ipv4 = !memcmp(&inside, &ipv4, sizeof ipv4);
  if (!is_ipv4 || network.bits >= 96) assert(!ob_guard_refusal(&with, inside));
  if (!network.bits) return 0;
  int last = network.bits - 1;
  outside.bytes[last / 8] ^= (uint8_t)(0x80 >> last % 8);
  assert(ob_guard_refusal(&with, outside) == ob_guard_refusal(&without, outside));
  return 0;
}
